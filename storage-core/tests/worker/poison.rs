//! Jobs that may be killing their workers.

use crate::support::*;

/// Plays workers that claim every job called `name` and die, so the next claim is lapse `lapses`.
fn crash(store: &MemoryStore, clock: &ManualClock, name: &str, lapses: u32) {
    for _ in 0..lapses {
        claim(store, name, 1000);
        clock.advance(HOUR);
    }
}

#[test]
fn at_its_fifth_lapse_a_job_dies_unrun() {
    for (lapses, limit, tally) in [
        (4, None, "1 done"),
        (5, None, "1 dead"),
        (3, Some(3), "1 dead"),
    ] {
        let ((store, clock), ran) = (frozen(), Log::new());
        let id = put(&store, "a");
        crash(&store, &clock, "a", lapses);
        let worker = worker(&store).handle("a", record(&ran));
        let worker = limit.into_iter().fold(worker, WorkerBuilder::max_lapses);
        assert_eq!(worker.until(Until::Empty).start().join(), tally);
        if ran.len() == 0 {
            let reason = format!(
                "its lease lapsed {lapses} times in a row: \
                 the job probably kills or hangs its worker (a poison job)"
            );
            assert_eq!(deaths(&store), [(id, reason)]);
        }
        assert_eq!(ran.len() + deaths(&store).len(), 1);
    }
}

#[test]
fn one_lapse_raises_no_suspicion() {
    let ((store, clock), ran, gate) = (frozen(), Log::new(), Gate::default());
    put_many(&store, "a", 3);
    crash(&store, &clock, "a", 1);
    let run = worker(&store)
        .handle("a", held(&ran, &gate))
        .concurrency(3)
        .start();
    ran.wait_for(3);
    gate.open();
    assert_eq!(run.drain(), "3 done");
}

#[test]
fn a_batch_of_suspects_is_released_only_once() {
    let ((store, clock), heard) = (frozen(), Log::new());
    put_many(&store, "a", 20);
    crash(&store, &clock, "a", 2);
    let worker = worker(&store)
        .handle("a", succeed)
        .batch(20)
        .observer(heard.clone());
    assert_eq!(worker.run_due(), "20 done");
    assert_eq!(heard.count("release a"), 19);
}

#[test]
fn a_suspect_does_not_share_a_batch_or_wait_for_one() {
    let ((store, clock), sizes) = (frozen(), Log::new());
    put_many(&store, "a", 2);
    crash(&store, &clock, "a", 2);
    put_many(&store, "a", 3);
    let (log, limits) = (sizes.clone(), BatchLimits::new(3, 1 << 20, HOUR));
    let run = worker(&store).handle_batch("a", limits, move |jobs| {
        log.push(jobs.len());
        Ok(jobs
            .iter()
            .map(|(_, context)| (context.id(), Ok(())))
            .collect())
    });
    assert_eq!(run.until(Until::Empty).start().join(), "5 done");
    assert_eq!(sizes.all(), [1, 1, 3]);
}

#[test]
fn work_goes_on_after_a_suspect_that_hangs() {
    let ((store, clock), ran, gate) = (frozen(), Log::new(), Gate::default());
    put(&store, "bad");
    crash(&store, &clock, "bad", 2);
    put(&store, "good");
    let run = worker(&store).handle(Route::raw("bad").timeout(millis(5)), held(&ran, &gate));
    let run = run
        .handle("good", succeed)
        .grace(millis(5))
        .until(Until::Idle);
    assert_eq!(run.start().join(), "1 done, 1 retried");
    gate.open();
}

#[test]
fn work_goes_on_after_a_suspect_is_cancelled_while_it_waits() {
    let ((store, clock), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (suspect, heard) = (put(&store, "bad"), Log::new());
    crash(&store, &clock, "bad", 2);
    store.pause("bad").unwrap();
    put(&store, "good");
    let run = worker(&store)
        .handle("bad", record(&ran))
        .handle("good", held(&ran, &gate));
    let run = run
        .concurrency(2)
        .lease(millis(30))
        .observer(heard.clone())
        .start();
    ran.wait_for(1);
    store.resume("bad").unwrap();
    heard.wait_for_line("claimed bad");
    put(&store, "good");
    let _ = store.cancel(suspect, true).unwrap();
    assert_eq!(ran.wait_for(2), ["good", "good"]);
    gate.open();
    assert_eq!(run.drain(), "2 done");
}

#[test]
fn only_the_poison_job_dies() {
    let ((store, clock), gate) = (frozen(), Gate::default());
    let poison = put_many(&store, "a", 100)[40];
    let mut restarts = 0;
    while !queue(&store).is_empty() {
        // A process that dies writes no more.
        let (spy, died, gate) = (Spy::on(&store), Log::new(), gate.clone());
        let (dying, log) = (spy.clone(), died.clone());
        let run = worker(&spy).handle("a", move |_, context| {
            if context.id() == poison {
                dying.writes.refuse(ErrorKind::Unavailable);
                log.push(());
                gate.pass();
            }
            Ok(())
        });
        let run = run.batch(32).concurrency(4).max_attempts(3).start();
        eventually("death or the end", || {
            died.len() > 0 || queue(&store).is_empty()
        });
        run.control.stop();
        run.join();
        clock.advance(HOUR);
        restarts += died.len();
    }
    gate.open();
    assert_eq!(restarts, 5);
    assert_eq!(
        Vec::from_iter(deaths(&store).iter().map(|death| death.0)),
        [poison]
    );
}
