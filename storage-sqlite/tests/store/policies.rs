//! Policies on a connection that the application owns, on damaged rows, and what their claims cost.

use std::time::Duration;

use anyhow::Result;
use storage_core::backend::Claimer;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{Pause, PolicyChange, Rate, Verdict};
use storage_sqlite::SqliteStore;

use crate::costs::Metered;
use crate::site::{NAME, Site, claim, job};
use crate::support::{HOUR, Sql, dead_letters, queued, size};

fn policy() -> PolicyChange {
    PolicyChange::new(NAME)
}

#[test]
fn steering_commits_or_rolls_back_with_the_callers_transaction() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    let id = store.put(job(1))?.id;
    for (end, kept) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        conn.run("BEGIN; INSERT INTO orders VALUES (1)")?;
        let mut outbox = store.on(&mut conn);
        outbox.set_policy(policy().concurrency(2))?;
        outbox.set_pause(Pause::new(NAME).group("acme"))?;
        outbox.set_pause(Pause::new("other"))?;
        let _ = outbox.cancel(id, false)?;
        conn.run(end)?;

        let (policies, pauses) = (store.policies()?.len(), store.pauses()?.len());
        let (paused, cancelled) = (store.stats()?.paused.len(), 1 - queued(&store)?);
        let changes = [site.orders()?.len(), policies, pauses, paused, cancelled];
        assert_eq!(changes, [kept; 5]);
    }
    Ok(())
}

#[test]
fn a_job_whose_group_cannot_be_read_dies_and_stops_no_other() -> Result<()> {
    for group in ["''", "CAST(x'ff' AS TEXT)"] {
        for change in [policy().fair(true), policy().group_concurrency(1)] {
            let site = Site::new()?;
            let store = site.store()?;
            store.set_policy(change)?;
            let jobs = (0..100).map(|number| job(number).group((number % 2).to_string()));
            store.put_all(jobs)?;
            site.connect()?.run(&format!(
                "UPDATE outbox_jobs SET job_group = {group} WHERE payload = CAST('7' AS BLOB)"
            ))?;

            let worker = Worker::builder(store.clone()).handle(NAME, |_, _| Ok(()));
            assert_eq!(worker.build()?.run_due()?.done, 99, "{group}");
            assert_eq!(dead_letters(&store)?[0].job.payload, b"7");
        }
    }
    Ok(())
}

/// The instructions for a claim of one small group's job, after `others` have been put.
fn cost_beside(change: PolicyChange, others: impl Iterator<Item = NewJob>) -> Result<usize> {
    let (metered, mut claimer) = (Metered::new()?, Claimer::new());
    let store = &metered.store;
    store.set_policy(change)?;
    store.put_all(others)?;
    let mut take = |jobs| store.write(|tx| anyhow::Ok(claimer.claim(tx, &claim(jobs)?)?));
    take(1)?;

    let mut costs = Vec::new();
    for round in 0..3 {
        metered.clock.advance(Duration::from_millis(1));
        let id = store.put(job("").group(format!("small {round}")))?.id;
        let (cost, held) = metered.cost(|| take(2))?;
        assert!(held.iter().any(|leased| leased.job.id == id));
        let done = held.iter().map(|it| it.lease().settle(Verdict::Done));
        store.write(|tx| tx.settle(&Vec::from_iter(done)))?;
        costs.push(cost);
    }
    // The first rounds may prepare statements.
    Ok(costs[2])
}

fn assert_cost_ignores(change: &PolicyChange, other: impl Fn(usize) -> NewJob) -> Result<()> {
    let many = size(3_000, 1_000_000);
    let beside_few = cost_beside(change.clone(), (0..100).map(&other))?;
    let beside_many = cost_beside(change.clone(), (0..many).map(&other))?;
    println!("{beside_few} instructions beside 100 jobs, {beside_many} beside {many}");
    assert!(beside_many <= beside_few + beside_few / 10, "{change:?}");
    Ok(())
}

#[test]
fn a_claim_does_not_pay_for_another_groups_backlog() -> Result<()> {
    let rate = policy().group_rate(Rate::new(1, HOUR)?);
    for change in [policy().fair(true), policy().group_concurrency(1), rate] {
        assert_cost_ignores(&change, |_| job("").group("large"))?;
    }
    Ok(())
}

#[test]
fn a_claim_does_not_pay_for_groups_with_nothing_due() -> Result<()> {
    let later = |group: usize| job("").group(group.to_string()).due(HOUR);
    assert_cost_ignores(&policy().fair(true), later)
}

#[test]
fn groups_are_indexed_from_the_first_rule_that_goes_by_group() -> Result<()> {
    type Rule = fn(&SqliteStore) -> storage_core::Result<bool>;
    let rules: [(Rule, usize); 7] = [
        (|it| it.set_policy(policy().concurrency(2).fair(false)), 0),
        (|it| it.set_policy(policy().history(HOUR)), 0),
        (|it| it.set_pause(Pause::new(NAME).until(HOUR)), 0),
        (|it| it.set_policy(policy().fair(true)), 1),
        (|it| it.set_policy(policy().group_concurrency(2)), 1),
        (
            |it| it.set_policy(policy().group_rate(Rate::per_second(1)?)),
            1,
        ),
        (|it| it.set_pause(Pause::new(NAME).group("acme")), 1),
    ];
    for (number, (rule, indexes)) in rules.into_iter().enumerate() {
        let site = Site::new()?;
        rule(&site.store()?)?;
        let sql = "SELECT name FROM sqlite_schema WHERE name = 'outbox_jobs_by_turn'";
        assert_eq!(site.connect()?.texts(sql)?.len(), indexes, "rule {number}");
    }
    Ok(())
}
