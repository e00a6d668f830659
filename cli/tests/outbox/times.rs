//! Both ends of the range of times, in every flag that takes one.

use crate::support::{Site, assert_has};

const FIRST: &str = "1970-01-01T00:00:00.000Z";
const LAST: &str = "9999-12-31T23:59:59.999Z";

on_every_backend!(the_ends_are_accepted_and_printed);

fn the_ends_are_accepted_and_printed(site: &Site) {
    for (time, printed) in [
        (FIRST, FIRST),
        ("1969-12-31T23:00-01:00", FIRST),
        (LAST, LAST),
        ("9999-12-31T23:59:59.999999999Z", LAST),
        ("9999-12-31T22:59:59.999-01:00", LAST),
        ("9999-12-31T23:30+05:30", "9999-12-31T18:00:00.000Z"),
    ] {
        let id = site.put(&format!("mail hello --at {time}"));
        let show = || site.outbox("show").arg(&id);
        assert_eq!(show().arg("--json").object()["due_at"], printed);
        assert_has(&show().ok(), printed);

        let fanout = format!("fanout sent x --targets - --id {time} --occurred-at {time}");
        let target = format!(r#"{{"kind":"hook","id":"{time}"}}"#);
        site.outbox(&fanout).input(target).ok();
        site.work("other --once", "true").ok();
        let delivery = site.outbox(&format!("list --json --group hook.{time}"));
        assert_eq!(delivery.object()["delivery"]["occurred_at"], printed);
    }
    site.kill_all("mail");
    for (list, rows) in [("list", 10), ("dead list", 2)] {
        let before = |time| site.outbox(list).words("--all --json --before").arg(time);
        assert_eq!(before(FIRST).objects().len(), 0);
        assert_eq!(before(LAST).objects().len(), rows);
    }
}

#[test]
fn the_next_millisecond_is_refused() {
    let site = Site::sqlite().migrated();
    for flag in [
        "put mail --at",
        "fanout sent x --id 1 --targets - --at",
        "fanout sent x --id 1 --targets - --occurred-at",
        "list --before",
        "dead list --before",
    ] {
        for (time, limit) in [
            ("1969-12-31T23:59:59.999Z", FIRST),
            ("1970-01-01T00:59:59.999+01:00", FIRST),
            ("9999-12-31T23:00-01:00", LAST),
        ] {
            assert_has(&site.outbox(flag).arg(time).fails(2), limit);
        }
    }
}
