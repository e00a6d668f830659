//! How many jobs are held and run at once, and in how many transactions.

use crate::support::*;

#[test]
fn settling_and_claiming_share_a_transaction() {
    let (store, _) = frozen();
    let spy = Spy::on(&store);
    put_many(&store, "a", 50);
    let worker = worker(&spy).handle("a", succeed).until(Until::Empty);
    assert_eq!(worker.start().join(), "50 done");
    assert_eq!(spy.writes.begun(), 51);
}

#[test]
fn a_batch_saves_transactions() {
    let (store, _) = frozen();
    let spy = Spy::on(&store);
    put_many(&store, "a", 50);
    assert_eq!(
        worker(&spy).handle("a", succeed).batch(10).run_due(),
        "50 done"
    );
    assert_eq!(spy.writes.begun(), 6);
}

#[test]
fn outcomes_that_pile_up_are_saved_together() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let spy = Spy::on(&store);
    put_many(&store, "a", 100);
    let run = worker(&spy).handle("a", held(&ran, &gate));
    let run = run.batch(100).until(Until::Empty).start();
    ran.wait_for(1);
    spy.writes.gate.close();
    gate.open();
    ran.wait_for(100);
    linger();
    spy.writes.gate.open();
    assert_eq!(run.join(), "100 done");
    // The claim, the round that stalled, the rest, and at worst the last job alone.
    assert!(spy.writes.begun() <= 4, "{}", spy.writes.begun());
}

#[test]
fn an_outcome_is_saved_while_the_rest_of_its_batch_runs() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    put_many(&store, "a", 3);
    let run = worker(&store)
        .handle("a", held(&ran, &gate))
        .batch(3)
        .start();
    gate.admit(1);
    eventually("the first is saved", || queue(&store).len() == 2);
    gate.open();
    ran.wait_for(3);
    assert_eq!(run.drain(), "3 done");
}

/// How many jobs a worker holds and runs, once it rests with all its handlers held up.
fn held_and_running(concurrency: usize, batch: usize, kinds: &[&str]) -> (u64, usize) {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let spy = Spy::on(&store);
    let mut builder = worker(&spy).concurrency(concurrency).batch(batch);
    for kind in kinds {
        put_many(&store, kind, 30);
        builder = builder.handle(*kind, held(&ran, &gate));
    }
    let run = builder.until(Until::Empty).start();
    ran.wait_for(concurrency);
    spy.assert_rests();
    let seen = (processing(&store), ran.len());
    gate.open();
    assert_eq!(run.join(), format!("{} done", 30 * kinds.len()));
    seen
}

#[test]
fn a_claim_fills_the_slots_and_a_batch_never_adds_any() {
    assert_eq!(held_and_running(4, 1, &["a"]), (4, 4));
    assert_eq!(held_and_running(1, 10, &["a"]), (10, 1));
    assert_eq!(held_and_running(3, 10, &["a"]), (10, 3));
    assert_eq!(held_and_running(3, 10, &["a", "b"]), (10, 3));
}

#[test]
fn nothing_more_is_claimed_while_reserved_jobs_can_fill_the_slots() {
    let ((store, _), most) = (frozen(), Log::new());
    let handler = |store: MemoryStore, most: Log<u64>| {
        move |_, _| {
            // Time for a round, which would claim if it saw room.
            std::thread::sleep(millis(2));
            most.push(store.stats()?.counts.available);
            Ok(())
        }
    };
    put_many(&store, "a", 10);
    put_many(&store, "b", 10);
    let run = worker(&store)
        .handle("a", handler(store.clone(), most.clone()))
        .handle("b", handler(store.clone(), most.clone()));
    assert_eq!(run.batch(10).until(Until::Empty).start().join(), "20 done");
    assert_eq!(most.all(), [[10; 10], [0; 10]].concat());
}

#[test]
fn threads_are_reused() {
    let ((store, _), threads, gate) = (frozen(), Log::new(), Gate::default());
    let (spy, log, inner) = (Spy::on(&store), threads.clone(), gate.clone());
    let run = worker(&spy).concurrency(3).handle("a", move |_, _| {
        log.push(format!("{:?}", std::thread::current().id()));
        inner.pass();
        Ok(())
    });
    let run = run.start();
    for wave in 1..=3 {
        put_many(&store, "a", 3);
        threads.wait_for(3 * wave);
        gate.admit(3);
        eventually("the wave is done", || queue(&store).is_empty());
        spy.assert_rests();
    }
    assert_eq!(run.drain(), "9 done");
    let mut threads = threads.sorted();
    threads.dedup();
    assert!((3..=4).contains(&threads.len()), "{threads:?}");
}

#[test]
fn jobs_start_in_claim_order_whatever_their_kinds() {
    let ((store, _), ran) = (frozen(), Log::new());
    let order = ["b", "a", "b", "b", "a"];
    order.into_iter().for_each(|name| _ = put(&store, name));
    let worker = worker(&store)
        .handle("a", record(&ran))
        .handle("b", record(&ran));
    assert_eq!(worker.batch(5).run_due(), "5 done");
    assert_eq!(ran.all(), order);
}

#[test]
fn workers_share_a_queue_and_keep_each_ordering_key_in_order() {
    let ((store, _), ran) = (frozen(), Log::new());
    let jobs =
        (0..600_u32).map(|n| NewJob::new("a", n.to_string()).ordering_key((n % 6).to_string()));
    store.put_all(jobs).unwrap();
    let runs = [1, 3, 8].map(|batch| {
        let ran = ran.clone();
        let worker = worker(&store).handle("a", move |payload, context| {
            let n: u32 = text(&payload).parse()?;
            if n.is_multiple_of(10) && context.attempt() == 1 {
                return Err(Failure::retry_at(millis(0), "once more"));
            }
            ran.push(n);
            Ok(())
        });
        worker
            .concurrency(3)
            .batch(batch)
            .until(Until::Empty)
            .start()
    });
    let reports = runs.map(|run| run.result().unwrap());
    assert_eq!(reports.iter().map(|report| report.retried).sum::<u64>(), 60);
    let mut by_key = ran.all();
    by_key.sort_by_key(|n| n % 6);
    assert_eq!(
        by_key,
        Vec::from_iter((0..6).flat_map(|key| (key..600).step_by(6)))
    );
}
