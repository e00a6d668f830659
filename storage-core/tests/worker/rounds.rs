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
