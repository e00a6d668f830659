//! Cron patterns and time zones.

use storage_core::Timestamp;

use crate::schedules::scheduler;
use crate::support::*;

fn cron(pattern: &str, zone: &str) -> storage_core::Result<Schedule> {
    Schedule::cron("s", pattern, zone, NewJob::new("tick", ""))
}

fn at(time: &str) -> Timestamp {
    format!("{time}:00Z").parse().unwrap()
}

/// The ticks that two workers fire, if they look every ten minutes for `hours` from `start`.
fn fired(pattern: &str, zone: &str, start: &str, hours: u32) -> Vec<Timestamp> {
    let ((store, clock), ticks) = (frozen(), Log::new());
    let schedule = cron(pattern, zone).unwrap();
    let mut workers = [(); 2].map(|()| scheduler(&store, &schedule, &ticks));
    for step in 0..=hours * 6 {
        clock.set(at(start).saturating_add(secs(600) * step));
        workers.iter_mut().for_each(|worker| drop(run_due(worker)));
        // One that starts afresh at any moment must agree with them.
        run_due(&mut scheduler(&store, &schedule, &ticks));
    }
    ticks.all()
}

/// Paris skips 02:00 to 03:00 on 31 March 2030, and repeats that hour on 27 October.
const PARIS: &str = "Europe/Paris";

#[test]
fn half_hourly_has_no_gap_across_either_daylight_saving_change() {
    for pattern in ["*/30 * * * *", "0,30 * * * *"] {
        for start in ["2030-03-30T22:00", "2030-10-26T22:00"] {
            let expected = (1..=12).map(|n| at(start).saturating_add(secs(1800) * n));
            assert_eq!(fired(pattern, PARIS, start, 6), Vec::from_iter(expected));
        }
    }
}

#[test]
fn daily_at_half_past_two_fires_once_a_day_across_either_change() {
    let spring = ["2030-03-30T01:30", "2030-03-31T01:00", "2030-04-01T00:30"];
    assert_eq!(
        fired("30 2 * * *", PARIS, "2030-03-29T12:00", 72),
        spring.map(at)
    );
    let autumn = ["2030-10-26T00:30", "2030-10-27T00:30", "2030-10-28T01:30"];
    assert_eq!(
        fired("30 2 * * *", PARIS, "2030-10-25T12:00", 72),
        autumn.map(at)
    );
}

#[test]
fn the_next_tick_is_strictly_later() {
    let (schedule, noon) = (
        cron("*/15 * * * * *", "Asia/Kathmandu").unwrap(),
        at("2030-01-01T12:00"),
    );
    for (offset, next) in [(0, 15), (1, 15), (14_999, 15), (15_000, 30)] {
        let tick = schedule.next_after(noon.saturating_add(millis(offset)));
        assert_eq!(tick, Some(noon.saturating_add(secs(next))));
    }
    assert_eq!(schedule.next_after(Timestamp::MAX), None);
    let weekdays = cron("0 9 * * MON-FRI", "Asia/Kathmandu").unwrap();
    assert_eq!(
        weekdays.next_after(at("2030-01-04T12:00")),
        Some(at("2030-01-07T03:15"))
    );
}

#[test]
fn a_bad_pattern_or_zone_is_named() {
    for (pattern, zone, message) in [
        ("61 * * * *", "UTC", r#""61 * * * *" is not a cron pattern"#),
        ("", "UTC", "is not a cron pattern"),
        (
            "* * * * *",
            "Mars/Olympus",
            r#""Mars/Olympus" is not a known time zone"#,
        ),
        ("0 0 30 2 *", "UTC", "never ticks"),
    ] {
        let error = cron(pattern, zone).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(message), "{error}");
    }
}

/// The first `count` ticks after `start`.
fn ticks_after(pattern: &str, zone: &str, start: &str, count: usize) -> Vec<Timestamp> {
    let schedule = cron(pattern, zone).unwrap();
    let ticks = std::iter::successors(Some(at(start)), |&tick| schedule.next_after(tick));
    ticks.skip(1).take(count).collect()
}

#[test]
fn days_match_as_in_system_cron() {
    for (pattern, days) in [
        // A day field that starts with `*` must match too: first Sundays, and odd Mondays.
        ("0 0 1-7 * */7", ["01-06", "02-03", "03-03"]),
        ("0 0 */2 * MON", ["01-07", "01-21", "02-11"]),
        // Otherwise either is enough.
        ("0 0 13 * FRI", ["01-04", "01-11", "01-13"]),
        ("0 0 * * 0", ["01-06", "01-13", "01-20"]),
        ("0 0 * * 7", ["01-06", "01-13", "01-20"]),
        // Six fields number their weekdays as five do.
        ("0 0 0 * * 1", ["01-07", "01-14", "01-21"]),
        ("0 0 0 */2 * 1", ["01-07", "01-21", "02-11"]),
        ("0 0 L * *", ["01-31", "02-28", "03-31"]),
        ("0 0 * * 5L", ["01-25", "02-22", "03-29"]),
        ("0 0 * * FRI#2", ["01-11", "02-08", "03-08"]),
        ("0 0 5W * *", ["01-04", "02-05", "03-05"]),
        ("0 0 1-7 * +MON", ["01-07", "02-04", "03-04"]),
        ("0 0 ? * MON", ["01-07", "01-14", "01-21"]),
        ("@monthly", ["02-01", "03-01", "04-01"]),
    ] {
        let expected = days.map(|day| at(&format!("2030-{day}T00:00")));
        let ticks = ticks_after(pattern, "UTC", "2030-01-01T12:00", 3);
        assert_eq!(ticks, expected, "{pattern}");
    }
    for refused in ["@reboot", "0~30 * * * *", "0 0 * * MONDAY"] {
        assert!(cron(refused, "UTC").is_err(), "{refused}");
    }
    assert_eq!(
        ticks_after("0 0 0 1 1 * 2031", "UTC", "2030-01-01T12:00", 3),
        [at("2031-01-01T00:00")]
    );
}

#[test]
fn daylight_saving_changes_follow_the_guide() {
    for (pattern, day, hours) in [
        // In UTC, the repeated hour is from 00:00 to 02:00.
        ("0 * * * *", "10-27", ["00:00", "01:00", "02:00"]),
        ("0 0-23/1 * * *", "10-27", ["00:00", "02:00", "03:00"]),
        ("0 0-23/2 * * *", "10-27", ["00:00", "01:00", "03:00"]),
        // The skipped hour ends at 01:00.
        ("0,30 2-4 * * *", "03-31", ["01:00", "01:30", "02:00"]),
    ] {
        let start = at(&format!("2030-{day}T00:00")).checked_sub(secs(60));
        let ticks = ticks_after(pattern, PARIS, &start.unwrap().to_string()[..16], 3);
        let expected = hours.map(|hour| at(&format!("2030-{day}T{hour}")));
        assert_eq!(ticks, expected, "{pattern}");
    }
    assert_eq!(
        ticks_after("0,30 2 * * *", PARIS, "2030-03-30T12:00", 2),
        ["2030-03-31T01:00", "2030-04-01T00:00"].map(at)
    );
}

#[test]
fn a_new_pattern_is_not_held_up_by_the_old_ones_tick() {
    let ((store, clock), ticks) = (frozen(), Log::new());
    let keyed = |pattern| {
        let job = NewJob::new("tick", "").ordering_key("k");
        Schedule::cron("s", pattern, "UTC", job).unwrap()
    };
    clock.set(at("2030-01-02T00:00"));
    run_due(&mut scheduler(&store, &keyed("0 0 1 * *"), &ticks));
    let mut worker = scheduler(&store, &keyed("*/5 * * * *"), &ticks);
    for _ in 0..=288 {
        run_due(&mut worker);
        clock.advance(secs(300));
    }
    assert_eq!(ticks.len(), 288);
}

#[test]
fn a_zone_is_known_on_a_system_that_lacks_it() {
    const NAME: &str = "cron::a_zone_is_known_on_a_system_that_lacks_it";
    if std::env::var_os("TZDIR").is_some() {
        let ticks = ticks_after("0 9 * * *", PARIS, "2030-07-01T00:00", 1);
        return assert_eq!(ticks, [at("2030-07-01T07:00")]);
    }
    // Zones are loaded once, so it takes a new process. One zone makes this the system's database.
    let zones = tempfile::tempdir().unwrap();
    std::fs::write(zones.path().join("Elsewhere"), b"TZif").unwrap();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child
        .args(["--exact", NAME])
        .env("TZDIR", zones.path())
        .output();
    let printed = text(&output.unwrap().stdout);
    assert!(printed.contains("1 passed"), "{printed}");
}

#[test]
fn a_run_until_empty_waits_for_its_schedule_only_while_that_has_ticks() {
    let start = |pattern| {
        let (store, clock) = frozen();
        clock.set(at("2030-01-02T00:00"));
        let worker = worker(&store).handle("tick", succeed).until(Until::Empty);
        worker.schedule(cron(pattern, "UTC").unwrap()).start()
    };
    assert_eq!(start("0 0 0 1 1 * 2020").result().unwrap().done, 0);
    let run = start("0 0 0 1 1 * 2040");
    run.assert_goes_on();
    run.drain();
}

#[test]
fn ticks_that_are_run_early_one_after_another_each_fire_once() {
    let ((store, clock), ticks) = (frozen(), Log::new());
    clock.set(at("2030-01-02T00:00"));
    let mut worker = scheduler(&store, &cron("0 9,17 1 * *", "UTC").unwrap(), &ticks);
    run_due(&mut worker);
    for _ in 0..2 {
        for marker in queue(&store) {
            let _ = store.run_now(marker.job.id).unwrap();
        }
        run_due(&mut worker);
    }
    while clock.now() < at("2030-02-03T00:00") {
        clock.advance(HOUR);
        run_due(&mut worker);
    }
    assert_eq!(ticks.len(), 2);
}
