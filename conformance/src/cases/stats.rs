//! States, counts and the next due time.

use storage_core::backend::Search;
use storage_core::{
    JobFilter, JobState, Kind, Name, Names, NewJob, Outbox, Paging, Priority, StoreExt, Transactor,
    Verdict,
};

use crate::check::{Outcome, same};
use crate::rig::{LEASE, Rig, WORK, job, kind, label, ms, up_to};

pub(crate) fn each_job_has_one_state(t: Rig) -> Outcome {
    t.bury([job("dead")])?;
    t.put(job("processing").ordering_key("k"))?;
    let held = t.claim_next("processing")?;
    t.put_all([
        job("blocked").ordering_key("k").due(ms(5)),
        job("scheduled").due(ms(1)),
        job("available"),
    ])?;
    for row in t.rows()? {
        same(
            row.state.as_str(),
            label(&row.job),
            "a job's state is the first that holds",
        );
        same(
            t.jobs(JobFilter::all().state(row.state), Paging::default())?
                .rows,
            [row],
            "a filter by state agrees with the state",
        );
    }
    let counts = || {
        t.stats()
            .map(|stats| stats.counts)
            .map(|c| [c.available, c.scheduled, c.blocked, c.processing, c.dead])
    };
    let rule = "counts are exact (available, scheduled, blocked, processing, dead)";
    same(counts()?, [1; 5], rule);
    t.clock.set(held.lease_end);
    same(counts()?, [3, 0, 1, 0, 1], rule);
    let row = t.row(held.job.id)?;
    same(
        (row.state, row.lease_end),
        (JobState::Available, Some(held.lease_end)),
        "a job is available from the end of its lease",
    );
    Ok(())
}

pub(crate) fn counts_each_kind(t: Rig) -> Outcome {
    same(t.stats()?.kinds.len(), 0, "an empty outbox has no kinds");
    t.put(job("finished"))?;
    t.drain()?;
    t.bury([NewJob::new("a", ""), NewJob::new("a", "")])?;
    t.put_all([("b", 1), ("b", 2), ("b", 2)].map(|kind| NewJob::new(kind, "")))?;
    t.pause("idle")?;
    t.pause("b")?;
    let stats = t.stats()?;
    let kinds = stats.kinds.iter().map(|(kind, of)| {
        format!(
            "{kind}: {} available, {} dead, paused {}",
            of.counts.available, of.counts.dead, of.paused
        )
    });
    same(
        kinds.collect::<Vec<_>>(),
        [
            "a v1: 0 available, 2 dead, paused false",
            "b v1: 1 available, 0 dead, paused true",
            "b v2: 2 available, 0 dead, paused true",
        ],
        "stats list each kind that has a job or a dead letter",
    );
    same(
        stats.paused,
        [Name::new("b")?, Name::new("idle")?],
        "stats list every paused name",
    );
    Ok(())
}

pub(crate) fn oldest_available_ignores_other_states(t: Rig) -> Outcome {
    let oldest = || {
        t.stats()
            .map(|stats| stats.kinds.values().find_map(|kind| kind.oldest_available))
    };
    t.put_all([
        job("a").ordering_key("k").due(t.at(-50)),
        job("").ordering_key("k").due(t.at(-90)),
        job("").due(ms(5)),
    ])?;
    let held = t.claim_next("a")?;
    let rule = "the oldest available time is the earliest due time of an available job";
    same(oldest()?, None, rule);
    t.put_all([
        job("").priority(Priority::High),
        job("").priority(Priority::Low).due(t.at(-7)),
    ])?;
    same(oldest()?, Some(t.at(-7)), rule);
    t.advance(LEASE);
    same(oldest()?, Some(held.job.due), rule);
    Ok(())
}

pub(crate) fn next_due_covers_due_times_and_lease_ends(t: Rig) -> Outcome {
    same(t.next_due()?, None, "with no job, nothing is due");
    t.put(job("later").due(ms(2 * LEASE)).priority(Priority::High))?;
    same(
        t.next_due()?,
        Some(t.at(2 * LEASE as i64)),
        "the next due time covers scheduled jobs",
    );
    t.put(job("a").due(t.at(-5)).priority(Priority::Low))?;
    same(
        t.next_due()?,
        Some(t.at(-5)),
        "the next due time covers overdue jobs",
    );
    let end = t.claim_next("a")?.lease_end;
    same(
        t.next_due()?,
        Some(end),
        "a leased job is next due when its lease ends",
    );
    t.advance(LEASE + 5);
    same(
        t.next_due()?,
        Some(end),
        "the next due time covers leases that ran out",
    );
    Ok(())
}

pub(crate) fn every_search_finds_what_is_due(t: Rig) -> Outcome {
    let kinds = [Kind::new(WORK, 1)?];
    let check = || -> Outcome {
        let (now, quick, full, exact) = t.read(|tx| {
            let quick = tx.search_due(&kinds, Search::Quick)?;
            let full = tx.search_due(&kinds, Search::Full)?;
            storage_core::Result::<_>::Ok((tx.now()?, quick, full, tx.next_due(&kinds)?))
        })?;
        same(full, exact, "a full search gives the next due time");
        let is_in_time = exact.is_none_or(|due| quick.is_some_and(|time| time <= due.max(now)));
        same(is_in_time, true, "a quick search is never late");
        Ok(())
    };
    check()?;
    t.put_all([job("later").due(ms(2 * LEASE)), job("a")])?;
    check()?;
    let held = t.claim_next("a")?;
    check()?;
    t.second_handle()?.put(job("overdue").due(t.at(-5)))?;
    check()?;
    t.extend(&held, 3 * LEASE)?;
    t.claim_next("overdue")?;
    check()?;
    t.advance(LEASE);
    check()
}

pub(crate) fn next_due_skips_what_no_claim_can_take(t: Rig) -> Outcome {
    let other = Kind::new(WORK, 2)?;
    t.put_all([
        NewJob::new(&other, "").ordering_key("k").due(ms(9)),
        job("blocked").ordering_key("k"),
    ])?;
    let rule = "the next due time leaves out blocked, paused and other-kind jobs";
    same(t.next_due()?, None, rule);
    same(t.read(|tx| tx.next_due(&[]))?, None, rule);
    same(
        t.read(|tx| tx.next_due(&[kind(WORK)?, other]))?,
        Some(t.at(9)),
        "the next due time covers every given kind",
    );
    t.put_all([job("a"), job("b")])?;
    t.claim_next("a")?;
    t.pause(WORK)?;
    same(t.next_due()?, None, rule);
    Ok(())
}

fn queued_kinds(t: &Rig, names: &str, search: Search) -> storage_core::Result<Vec<String>> {
    let names: Names = names.parse()?;
    let kinds = t.read(|tx| tx.queued_kinds(&names, search))?;
    Ok(kinds.iter().map(Kind::to_string).collect())
}

pub(crate) fn queued_kinds_are_found_by_name_or_prefix(t: Rig) -> Outcome {
    t.bury([job("dead")])?;
    for name in ["a", "a%", "a.", "a.\u{10ffff}z", "a/", "A.x", "b"] {
        t.put(NewJob::new(name, ""))?;
    }
    t.put_all([
        NewJob::new(("a.x", 10), "").due(ms(LEASE)),
        NewJob::new(("a.x", 2), "").priority(Priority::Low),
        NewJob::new(("a.x", 2), "").priority(Priority::High),
        NewJob::new("a.xy", "").ordering_key("k"),
    ])?;
    t.pause("a.")?;
    let prefixed = ["a. v1", "a.x v2", "a.x v10", "a.xy v1", "a.\u{10ffff}z v1"];
    for search in [Search::Quick, Search::Full] {
        for (names, kinds) in [
            ("a.*", &prefixed[..]),
            ("a.x", &prefixed[1..3]),
            ("a%*", &["a% v1"]),
            ("c*", &[]),
        ] {
            same(
                queued_kinds(&t, names, search)?,
                Vec::from_iter(kinds.iter().map(|kind| kind.to_string())),
                "each matching kind with a job is listed once, in order, due or not",
            );
        }
    }
    let all = queued_kinds(&t, "*", Search::Full)?;
    same(all.len(), 10, "a kind with only dead letters is not queued");
    Ok(())
}

pub(crate) fn queued_kind_is_found_once_its_key_is_free(t: Rig) -> Outcome {
    let lists = |names: &str, search| queued_kinds(&t, names, search).map(|it| it.len() == 1);
    t.put(job("head").ordering_key("k"))?;
    t.put(NewJob::new("next", "").ordering_key("k"))?;
    let head = t.claim_next("head")?;
    same(
        lists(WORK, Search::Quick)?,
        true,
        "a kind whose only job is leased is listed",
    );
    same(
        lists("next", Search::Full)?,
        true,
        "a full search lists a kind whose only job is blocked",
    );
    t.settle(&head, Verdict::Done)?;
    same(
        lists("next", Search::Quick)?,
        true,
        "a quick search lists a kind whose job has become first in its key",
    );
    Ok(())
}

pub(crate) fn few_kinds_leave_out_only_what_is_blocked(t: Rig) -> Outcome {
    t.put(NewJob::new("lapsed", ""))?;
    t.put(job("head").ordering_key("k"))?;
    t.put(NewJob::new("freed", "").ordering_key("k"))?;
    let head = t.claim_next("head")?;
    t.put_all([
        NewJob::new(("low", 2), "").priority(Priority::Low),
        NewJob::new(("low", 3), "").priority(Priority::Low),
        NewJob::new("later", "").due(ms(3 * LEASE)),
        NewJob::new("later.keyed", "")
            .due(ms(3 * LEASE))
            .ordering_key("later"),
        NewJob::new("\u{10ffff}", "").ordering_key("new"),
    ])?;
    t.claim(&up_to(1)?.with_kind(kind("lapsed")?, 1))?;
    t.advance(LEASE);

    let lists = t.write(|tx| {
        tx.settle(&[head.lease().settle(Verdict::Done)])?;
        tx.put(NewJob::new("uncommitted", ""))?;
        let lists = (0..=12).map(|most| tx.few_kinds(most));
        lists.collect::<storage_core::Result<Vec<_>>>()
    })?;
    let unblocked = [
        "freed v1",
        "lapsed v1",
        "later v1",
        "later.keyed v1",
        "low v2",
        "low v3",
        "uncommitted v1",
        "\u{10ffff} v1",
    ];
    for list in lists.into_iter().flatten() {
        let list = Vec::from_iter(list.iter().map(Kind::to_string));
        let missing = unblocked
            .into_iter()
            .filter(|&kind| !list.iter().any(|it| it == kind));
        same(
            Vec::from_iter(missing),
            Vec::<&str>::new(),
            "a list has every kind with a job that is not blocked, or there is none",
        );
    }
    Ok(())
}
