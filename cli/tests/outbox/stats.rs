//! `stats`

use serde_json::{Value, json};

use crate::support::{Site, assert_has, eventually};

on_every_backend!(
    json_counts_each_state,
    the_table_and_the_gauges_show_stuck_work,
    watch_follows_the_queue
);

fn fill(site: &Site) {
    site.put("mail dead");
    site.kill_all("mail");
    site.put("mail stuck --at 2001-01-01T00:00Z --ordering-key k");
    site.put("mail blocked --ordering-key k");
    site.put("mail fresh");
    site.put("a\"b\\c later --schema-version 2 --delay 1h");
    site.outbox("pause mail").ok();
}

fn json_counts_each_state(site: &Site) {
    fill(site);
    let mut stats = site.stats();
    let time = |text: &str| humantime::parse_rfc3339(text).unwrap();
    let now = time(stats["observed_at"].take().as_str().unwrap());
    let waited = now.duration_since(time("2001-01-01T00:00:00Z")).unwrap();
    let age = stats["kinds"][1]["oldest_available_age_seconds"].take();
    assert!((age.as_f64().unwrap() - waited.as_secs_f64()).abs() < 0.001);
    let expected = json!({
        "observed_at": null, "total": 4, "available": 2, "scheduled": 1, "blocked": 1,
        "processing": 0, "dead": 1, "paused_names": ["mail"], "pauses": [], "stopped": 0,
        "held": [{"name": "mail", "limit": "pause", "jobs": 2}],
        "kinds": [
            {
                "name": "a\"b\\c", "schema_version": 2, "total": 1, "available": 0, "scheduled": 1,
                "stopped": 0,
                "blocked": 0, "processing": 0, "dead": 0, "paused": false, "held_by": null,
                "oldest_available_at": null, "oldest_available_age_seconds": null, "live_workers": 0,
            },
            {
                "name": "mail", "schema_version": 1, "total": 3, "available": 2, "scheduled": 0,
                "blocked": 1, "processing": 0, "dead": 1, "paused": true, "held_by": "pause",
                "oldest_available_at": "2001-01-01T00:00:00.000Z", "stopped": 0,
                "oldest_available_age_seconds": null, "live_workers": 0,
            },
        ],
    });
    assert_eq!(stats, expected);
}

fn the_table_and_the_gauges_show_stuck_work(site: &Site) {
    fill(site);
    let table = site
        .outbox("stats")
        .ok()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for part in [
        "c 2 0 1 0 0 0 - mail 1 2 0 1 0 1 ",
        "years",
        "(all) - 2 1 1 0 1 ",
        "paused: mail",
    ] {
        assert_has(&table, part);
    }

    let gauges = site.outbox("stats --prometheus").ok();
    for line in [
        "# TYPE outbox_jobs gauge",
        r#"outbox_jobs{name="mail",schema_version="1",state="available"} 2"#,
        r#"outbox_jobs{name="a\"b\\c",schema_version="2",state="scheduled"} 1"#,
        r#"outbox_dead_letters{name="mail",schema_version="1"} 1"#,
        r#"outbox_paused{name="mail"} 1"#,
    ] {
        assert_has(&gauges, &format!("{line}\n"));
    }
    let age = r#"outbox_oldest_available_age_seconds{name="mail",schema_version="1"} "#;
    let age = gauges
        .lines()
        .find_map(|line| line.strip_prefix(age))
        .unwrap();
    assert!(age.parse::<f64>().unwrap() > 20.0 * 365.0 * 86400.0);
}

fn watch_follows_the_queue(site: &Site) {
    let watch = site.outbox("stats --watch --json --interval 20ms").start();
    let has_seen = |total: u64| {
        let printed = watch.stdout();
        let mut whole_lines = printed
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole_lines.any(|line| serde_json::from_str::<Value>(line).unwrap()["total"] == total)
    };
    eventually("it shows an empty queue", || has_seen(0));
    site.put("mail hello");
    eventually("it shows the job", || has_seen(1));
}
