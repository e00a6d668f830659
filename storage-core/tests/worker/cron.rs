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
fn after_a_day_of_downtime_two_schedulers_fire_one_run() {
    let ((store, clock), ticks) = (frozen(), Log::new());
    let (schedule, start) = (cron("* * * * *", "UTC").unwrap(), clock.now());
    run_due(&mut scheduler(&store, &schedule, &ticks));
    clock.advance(DAY + secs(30));
    let spies = [(); 2].map(|()| Spy::on(&store));
    let runs = spies
        .each_ref()
        .map(|spy| Started::new(scheduler(spy, &schedule, &ticks)));
    ticks.wait_for(1);
    eventually("both have looked", || {
        spies.iter().all(|spy| spy.writes.begun() >= 2)
    });
    spies.iter().for_each(Spy::assert_rests);
    runs.into_iter().for_each(|run| drop(run.drain()));
    assert_eq!(ticks.all(), [start.saturating_add(secs(60))]);
    let queued = queue(&store).into_iter().map(|row| row.job.due);
    assert_eq!(
        Vec::from_iter(queued),
        [start.saturating_add(DAY + secs(60))]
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
