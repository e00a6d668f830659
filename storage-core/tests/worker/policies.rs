//! A worker under limits, turns and pauses.

use storage_core::backend::ReadRecords;
use storage_core::worker::Failure;
use storage_core::{OnWaiting, Pause, PolicyChange, Rate, Verdict};

use crate::support::*;

fn limit(store: &MemoryStore, change: PolicyChange) {
    store.set_policy(change).unwrap();
}

fn put_in(store: &MemoryStore, groups: &str) {
    let job = |group: char| NewJob::new("a", group.to_string()).group(group.to_string());
    store.put_all(groups.chars().map(job)).unwrap();
}

fn records(store: &MemoryStore) -> usize {
    let all = store.read(|tx| tx.range(&[0], &[0xff], 10_000));
    all.unwrap().len()
}

#[test]
fn run_due_leaves_the_jobs_that_a_rate_holds_back() {
    let (store, clock) = frozen();
    let rate = Rate::per_second(1).unwrap();
    limit(&store, PolicyChange::new("a").rate(rate).burst(2));
    put_many(&store, "a", 5);
    put_many(&store, "b", 3);
    let builder = worker(&store).handle("a", succeed).handle("b", succeed);
    let mut worker = builder.batch(10).built();

    assert_eq!(run_due(&mut worker), "5 done");
    assert_eq!(run_due(&mut worker), "");
    assert!(queue(&store).iter().all(|row| row.job.attempts == 0));
    clock.advance(secs(1));
    assert_eq!(run_due(&mut worker), "1 done");
}

/// `prepare` puts a job that is not to start, and the job `next` behind it. They share one permit.
fn check_next_gets_the_permit(max_lapses: u32, prepare: impl FnOnce(&MemoryStore)) {
    let ((store, clock), ran) = (frozen(), Log::new());
    let rate = Rate::new(1, DAY).unwrap();
    limit(&store, PolicyChange::new("a").rate(rate));
    prepare(&store);
    clock.advance(HOUR);
    let worker = worker(&store)
        .handle("a", record(&ran))
        .max_lapses(max_lapses);
    worker.run_due();
    assert_eq!(ran.all(), ["next"]);
}

#[test]
fn a_job_that_is_dropped_for_its_successor_uses_no_permit() {
    check_next_gets_the_permit(5, |store| {
        let job = |label| NewJob::new("a", label).coalesce("k", OnWaiting::Replace);
        store.put(job("crashed").ordering_key("k")).unwrap();
        claim(store, "a", 1);
        store.put(job("next").ordering_key("k")).unwrap();
    });
}

#[test]
fn an_expired_job_uses_no_permit() {
    check_next_gets_the_permit(5, |store| {
        let jobs = [
            NewJob::new("a", "late").expires(secs(1)),
            NewJob::new("a", "next"),
        ];
        store.put_all(jobs).unwrap();
    });
}

#[test]
fn a_poison_job_uses_no_permit() {
    check_next_gets_the_permit(1, |store| {
        let job = |label| NewJob::new("a", label).ordering_key("k");
        store.put_all([job("poison"), job("next")]).unwrap();
        claim(store, "a", 1);
    });
}

#[test]
fn run_due_reserves_jobs_beside_an_idle_kind_with_a_rate() {
    let (store, _) = frozen();
    limit(
        &store,
        PolicyChange::new("a").rate(Rate::per_second(1).unwrap()),
    );
    put_many(&store, "b", 320);
    let spy = Spy::on(&store);
    let builder = worker(&spy).handle("a", succeed).handle("b", succeed);
    assert_eq!(builder.batch(32).run_due(), "320 done");
    assert!(spy.writes.begun() < 40, "{} writes", spy.writes.begun());
}

#[test]
fn run_due_gives_the_groups_turns() {
    let ((store, _), ran) = (frozen(), Log::new());
    limit(&store, PolicyChange::new("a").fair(true));
    put_in(&store, "xxxxyyz");
    assert_eq!(worker(&store).handle("a", record(&ran)).run_due(), "7 done");
    assert_eq!(ran.all().concat(), "xyzxyxx");
}

#[test]
fn a_worker_waits_for_a_slot_without_writing_and_wakes_when_it_is_freed() {
    let ((store, _), ran) = (frozen(), Log::new());
    limit(&store, PolicyChange::new("a").concurrency(1));
    put_many(&store, "a", 2);
    let elsewhere = claim(&store, "a", 1);
    let spy = Spy::on(&store);
    let builder = worker(&spy).handle("a", record(&ran));
    let run = builder.until(Until::Empty).start();

    spy.assert_rests();
    let writes = spy.writes.begun();
    put(&store, "other");
    spy.assert_rests();
    assert_eq!((ran.len(), spy.writes.begun()), (0, writes));

    let done = [elsewhere[0].lease().settle(Verdict::Done)];
    store.write(|tx| tx.settle(&done)).unwrap();
    assert_eq!(run.join(), "1 done");
}

#[test]
fn a_running_worker_follows_a_change_of_policy() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::opened());
    gate.close();
    limit(&store, PolicyChange::new("a").concurrency(2));
    put_many(&store, "a", 9);
    let builder = worker(&store).handle("a", held(&ran, &gate));
    let run = builder.concurrency(8).batch(8).start();
    ran.wait_for(2);
    linger();
    assert_eq!(processing(&store), 2);

    limit(&store, PolicyChange::new("a").concurrency(5));
    ran.wait_for(5);
    linger();
    assert_eq!(processing(&store), 5);
    gate.open();
    ran.wait_for(9);
    assert_eq!(run.drain(), "9 done");
}

#[test]
fn until_idle_does_not_wait_for_a_paused_group() {
    let (store, _) = frozen();
    store.set_pause(Pause::new("a").group("x")).unwrap();
    put_in(&store, "xxy");
    let run = worker(&store).handle("a", succeed).until(Until::Idle);
    assert_eq!(run.start().join(), "1 done");
}

#[test]
fn a_handlers_pause_stops_the_jobs_that_were_reserved_until_it_ends() {
    let (store, clock) = frozen();
    put_in(&store, "xxxy");
    let refused_until = clock.now().saturating_add(secs(30));
    let provider = clock.clone();
    let post = move |payload: Payload, _| {
        if text(&payload) == "x" && provider.now() < refused_until {
            return Err(Failure::defer(secs(30)).pause_group(secs(30)));
        }
        Ok(())
    };
    let mut worker = worker(&store).handle("a", post).batch(10).built();

    assert_eq!(run_due(&mut worker), "1 done, 1 deferred");
    clock.advance(secs(29));
    assert_eq!(run_due(&mut worker), "");
    clock.advance(secs(1));
    assert_eq!(run_due(&mut worker), "3 done");
}

#[test]
fn a_worker_removes_the_state_of_idle_groups() {
    let (store, clock) = frozen();
    let rate = Rate::per_second(1).unwrap();
    limit(&store, PolicyChange::new("a").group_rate(rate));
    let before = records(&store);
    let job = |group: u32| NewJob::new("a", "").group(group.to_string());
    store.put_all((0..1500).map(job)).unwrap();
    let mut worker = worker(&store)
        .handle("a", succeed)
        .batch(500)
        .unlisted()
        .built();
    assert_eq!(run_due(&mut worker), "1500 done");
    assert_eq!(records(&store), before + 1500);

    clock.advance(secs(90));
    assert_eq!(run_due(&mut worker), "");
    assert_eq!(records(&store), before);
}
