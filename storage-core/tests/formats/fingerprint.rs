//! Fingerprints stay in databases for good. If one changes, a repeated put becomes a conflict.

use std::time::Duration;

use storage_core::backend::{CheckedEvent, CheckedJob, KeySpace};
use storage_core::{Event, NewJob, Priority, Result, Target, Timestamp};

use crate::hex;

fn of(job: CheckedJob) -> String {
    hex(&job.unique.expect("a unique key").fingerprint)
}

fn of_job(job: NewJob) -> Result<String> {
    CheckedJob::new(job.unique_key("key")).map(of)
}

fn of_event(event: Event) -> Result<String> {
    CheckedEvent::new(event).map(|event| of(event.job))
}

fn new_year() -> Timestamp {
    Timestamp::clamped(1_893_456_000_000)
}

fn event() -> Event {
    let targets = [
        Target::new("hook", "a.b").snapshot("url"),
        Target::new("email", "ada"),
    ];
    Event::new("e-1", "placed", "{}").targets(targets)
}

#[test]
fn of_a_plain_job_is_frozen() -> Result<()> {
    let frozen = "0181732cc5c2e8f4b808caa9a81f04579438b122ec1f8b2216a261153e73577619";
    let job = NewJob::new("email.send", "order 17");
    assert_eq!(of_job(job.clone())?, frozen);
    let same_content = job.priority(Priority::Low).group("g").header("h", "v");
    assert_eq!(of_job(same_content.due(Duration::from_secs(5)))?, frozen);
    Ok(())
}

#[test]
fn of_a_job_with_all_content_is_frozen() -> Result<()> {
    let job = NewJob::new(("email.send", 2), "order 17");
    assert_eq!(
        of_job(job.ordering_key("künde").due(new_year()))?,
        "01c62899a9496e56c58a508c57216eb095de520b24c94c269c843822551efb7150"
    );
    Ok(())
}

#[test]
fn of_a_plain_event_is_frozen() -> Result<()> {
    let frozen = "01e85b094d8242e07779f66ead197317001a272e330e7e0e56fc5e6b0d6c4c55b6";
    assert_eq!(of_event(event())?, frozen);
    let same_content = event().header("h", "v").due(Duration::from_secs(5));
    assert_eq!(of_event(same_content)?, frozen);
    Ok(())
}

#[test]
fn of_an_event_with_all_content_is_frozen() -> Result<()> {
    let event = event().version(3).occurred_at(Timestamp::clamped(5));
    assert_eq!(
        of_event(
            event
                .priority(Priority::High)
                .ordering_key("k")
                .due(new_year())
        )?,
        "01edb8413746192d4ee8e925d9afae53980e6d632d36328084055509ad970ebff8"
    );
    Ok(())
}

#[test]
fn of_an_event_with_groups_is_frozen() -> Result<()> {
    let event = Event::new("e-1", "placed", "{}").group("all");
    assert_eq!(
        of_event(event.targets([Target::new("email", "ada").group("own")]))?,
        "01d5c329e50de491eec947ffe46cd1c8af3cf9e1a7d2cd41f2aa0ff12c34c0fba6"
    );
    Ok(())
}

#[test]
fn fields_do_not_run_together() -> Result<()> {
    let [a, b] = [("ab", "c"), ("a", "bc")]
        .map(|(payload, key)| of_job(NewJob::new("n", payload).ordering_key(key)));
    assert_ne!(a?, b?);
    Ok(())
}

#[test]
fn stored_numbers_are_frozen() {
    let spaces = [
        KeySpace::Job,
        KeySpace::Event,
        KeySpace::Tick,
        KeySpace::RareTick,
    ];
    assert_eq!(spaces.map(KeySpace::code), [0, 1, 2, 3]);
    let priorities = [Priority::High, Priority::Normal, Priority::Low];
    assert_eq!(priorities.map(Priority::rank), [1, 2, 3]);
}
