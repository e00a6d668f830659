//! An expiry that comes while a worker holds the job, or while it sleeps.

use storage_core::worker::BatchLimits;

use crate::support::*;

#[test]
fn a_reserved_job_that_expires_before_its_turn_never_starts() {
    let (store, ran, gate) = (MemoryStore::new(), Log::new(), Gate::default());
    store.put(NewJob::new("a", "first")).unwrap();
    let late = store
        .put(NewJob::new("a", "late").expires(secs(1)))
        .unwrap()
        .id;
    store.put(NewJob::new("a", "last").expires(HOUR)).unwrap();
    let run = worker(&store).batch(3).handle("a", held(&ran, &gate));
    let run = run.until(Until::Empty).start();
    ran.wait_for(1);
    let expiry = found(&store, late).job.expires_at().unwrap();
    eventually("the expiry", || storage_core::SystemClock.now() > expiry);
    gate.open();

    assert_eq!(
        (run.join(), ran.all()),
        ("2 done".into(), vec!["first".into(), "last".into()])
    );
    assert_eq!(deaths(&store), [(late, format!("expired at {expiry}"))]);
}

#[test]
fn a_batch_handler_is_not_given_an_expired_job() {
    let ((store, clock), sizes) = (frozen(), Log::new());
    store
        .put_all([secs(1), HOUR, HOUR].map(|life| NewJob::new("a", "").expires(life)))
        .unwrap();
    store.pause("a").unwrap();
    let log = sizes.clone();
    let handler = move |jobs: Vec<(Payload, Context)>| {
        log.push(jobs.len());
        Ok(jobs.iter().map(|(_, it)| (it.id(), Ok(()))).collect())
    };
    let mut worker = worker(&store)
        .handle_batch("a", BatchLimits::default(), handler)
        .build()
        .unwrap();
    // Housekeeping now rests, so that it is the claim which meets the expired job.
    assert_eq!(run_due(&mut worker), "");
    clock.advance(secs(1));
    store.resume("a").unwrap();
    assert_eq!(run_due(&mut worker), "2 done");
    assert_eq!((sizes.all(), deaths(&store).len()), (vec![2], 1));
}

#[test]
fn the_reason_keeps_the_last_error() {
    let (store, clock) = frozen();
    let id = store
        .put(NewJob::new("a", "").expires(millis(100)))
        .unwrap()
        .id;
    let expiry = queued(&store, id).job.expires_at().unwrap();
    let mut worker = worker(&store).handle("a", fail).build().unwrap();
    assert_eq!(run_due(&mut worker), "1 retried");
    clock.advance(secs(60));
    assert_eq!(run_due(&mut worker), "");
    assert_eq!(
        deaths(&store),
        [(id, format!("expired at {expiry}, after: no luck"))]
    );
}

#[test]
fn a_backlog_of_expired_jobs_is_worked_off_in_one_run() {
    let (store, clock) = frozen();
    let job = NewJob::new("unhandled", "")
        .expires(secs(1))
        .drop_when_expired();
    store.put_all(vec![job; 1700]).unwrap();
    clock.advance(secs(1));
    assert_eq!(
        run_due(&mut worker(&store).handle("a", succeed).build().unwrap()),
        ""
    );
    assert_eq!(
        store.stats().unwrap().counts,
        storage_core::Counts::default()
    );
}
