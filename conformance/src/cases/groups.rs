//! Probes of lines, surveys of leases, and leases of chosen jobs.

use std::collections::BTreeMap;

use storage_core::backend::{Found, GroupStore, Part, Place, Probe, ReadGroups, Slot, Survey};
use storage_core::{
    Fenced, JobId, JobState, Key, Kind, LeaseTtl, LeasedJob, Name, Names, NewJob, Outbox, Priority,
    Result, Token, Transaction, Transactor, Verdict,
};

use super::records::missing;
use crate::check::{Outcome, holds, none, same};
use crate::rig::{
    LEASE, Rig, WORK, abort, aborted, dead, job, kind, label, labels, ms, retry_in, sorted,
};

pub(crate) fn groups(tx: &mut dyn Transaction) -> Result<&mut dyn GroupStore> {
    tx.groups().ok_or_else(|| missing("Store::groups"))
}

pub(crate) fn read<T>(t: &Rig, call: impl FnOnce(&mut dyn ReadGroups) -> Result<T>) -> Result<T> {
    t.read(|tx| {
        let groups = tx.read_groups();
        call(groups.ok_or_else(|| missing("Inspect::read_groups"))?)
    })
}

/// A job whose group is its label's first letter, or that has none if that is `-`.
pub(crate) fn grouped(label: &str) -> NewJob {
    match &label[..1] {
        "-" => job(label),
        group => job(label).group(group),
    }
}

fn probe_of(part: Part, limit: usize) -> Result<Probe> {
    Ok(Probe::new(kind(WORK)?, Priority::Normal, part, limit))
}

fn group(name: &str) -> Result<Part> {
    Ok(Part::Group(Key::new(name)?))
}

fn prepare(t: &Rig, counted: &[Names]) -> Result<Survey> {
    t.write(|tx| groups(tx)?.prepare(&[kind(WORK)?], counted))
}

fn work_names() -> Result<[Names; 1]> {
    Ok([Names::exact(&Name::new(WORK)?)])
}

fn ask(t: &Rig, probe: Probe) -> Result<Found> {
    let mut answers = read(t, |groups| groups.probe(&[probe]))?;
    same(answers.len(), 1, "each probe has one answer");
    Ok(answers.remove(0))
}

fn labels_of(t: &Rig, found: &Found) -> Result<Vec<String>> {
    let label = |id| Ok(label(&t.row(id)?.job));
    found.jobs.iter().map(|job| label(job.id)).collect()
}

fn find(t: &Rig, part: Part, limit: usize) -> Result<Vec<String>> {
    labels_of(t, &ask(t, probe_of(part, limit)?)?)
}

fn lease(t: &Rig, jobs: &[JobId]) -> Result<Vec<LeasedJob>> {
    t.write(|tx| groups(tx)?.lease(jobs, Token::random()?, LeaseTtl::new(ms(LEASE))?))
}

fn add_all<const N: usize>(t: &Rig, jobs: [NewJob; N]) -> Result<[JobId; N]> {
    let receipts = t.put_all(jobs)?;
    Ok(std::array::from_fn(|index| receipts[index].id))
}

pub(crate) fn line_is_one_kind_and_priority_in_order(t: Rig) -> Outcome {
    let taken = t.add(grouped("a leased"))?;
    lease(&t, &[taken])?;
    t.put_all([
        grouped("a later").due(t.at(5)),
        grouped("b1").ordering_key("k"),
        grouped("b blocked").ordering_key("k"),
        grouped("-2"),
        grouped("a overdue").due(t.at(-5)),
        grouped("a high").priority(Priority::High),
        NewJob::new((WORK, 2), "a v2").group("a"),
        NewJob::new("works", "a other").group("a"),
    ])?;
    t.pause(WORK)?;
    prepare(&t, &[])?;

    let rule = "a line has the jobs that are not blocked or leased, by due time and then put order";
    let found = ask(&t, probe_of(Part::All, 10)?)?;
    same(
        labels_of(&t, &found)?,
        ["a overdue", "b1", "-2", "a later"],
        rule,
    );
    same(find(&t, Part::All, 2)?, ["a overdue", "b1"], rule);
    same(find(&t, group("a")?, 10)?, ["a overdue", "a later"], rule);
    same(find(&t, group("b")?, 10)?, ["b1"], rule);
    same(find(&t, Part::Ungrouped, 1)?, ["-2"], rule);

    let first = &found.jobs[0];
    same(
        (first.place.due, first.group.clone(), first.bytes),
        (t.at(-5).as_millis(), Some(Key::new("a")?), 9),
        "a probe gives each job's due time, group and size",
    );
    same(found.count, 4, "a probe counts the jobs that it found");
    Ok(())
}

pub(crate) fn probe_keeps_between_its_places(t: Rig) -> Outcome {
    for (part, first) in [(Part::All, "b"), (group("a")?, "a"), (Part::Ungrouped, "-")] {
        let dues = [-9, -5, -5, -5, 0, 1].map(|millis| t.at(millis));
        let jobs = std::array::from_fn::<_, 6, _>(|n| grouped(&format!("{first}{n}")).due(dues[n]));
        let ids = add_all(&t, jobs)?;
        let all = ask(&t, probe_of(part.clone(), 10)?)?.jobs;
        same(all.len(), 6, "a probe finds jobs that are not due too");

        let spans = [
            (all[2].place, all[4].place, 2..5),
            (all[1].place.next(), all[2].place, 2..3),
            (Place::start_of(t.at(-5)), Place::end_of(t.at(-5)), 1..4),
            (Place::end_of(t.at(-5)), Place::LAST, 4..6),
            (Place::FIRST, Place::start_of(t.at(-5)), 0..1),
            (all[5].place.next(), Place::LAST, 0..0),
        ];
        let mut probes = vec![probe_of(part, 10)?; spans.len()];
        for (probe, (from, through, _)) in probes.iter_mut().zip(&spans) {
            (probe.from, probe.through) = (*from, *through);
        }
        let answers = read(&t, |groups| groups.probe(&probes))?;
        same(
            Vec::from_iter(answers.into_iter().map(|found| found.jobs)),
            spans.map(|(.., expected)| all[expected].to_vec()),
            "each probe of a call finds the jobs from its first place through its second",
        );
        for id in ids {
            let _ = t.cancel(id, false)?;
        }
    }
    Ok(())
}

pub(crate) fn summary_has_each_groups_first_job_and_the_last(t: Rig) -> Outcome {
    t.put_all(["a1", "a2", "-1", "b1", "-2", "a3", "c1"].map(grouped))?;
    let found = ask(&t, probe_of(Part::Summary, 6)?)?;
    same(
        found.count,
        6,
        "a summary counts the jobs that it leaves out",
    );
    let mut came = labels_of(&t, &found)?;
    came.retain(|label| label != "a2" && label != "-2");
    same(
        came,
        ["a1", "-1", "b1", "a3"],
        "a summary has the first job of each group and the last job, in order",
    );
    Ok(())
}

pub(crate) fn groups_are_walked_in_byte_order(t: Rig) -> Outcome {
    let names = ["A", "a", "a ", "a%", "a_", "ab", "é"];
    t.put_all(names.iter().rev().map(|it| job("second").group(*it)))?;
    t.put_all(names.map(|it| job(it).group(it).due(t.at(-1))))?;
    t.put_all([grouped("-"), grouped("z").due(t.at(9))])?;
    t.put(grouped("y").priority(Priority::Low))?;

    let after = |name: &str| Key::new(name).map(|key| Part::GroupsAfter(Some(key)));
    let rule = "the groups come in byte order, each with its first job, whether or not it is due";
    same(find(&t, Part::GroupsAfter(None), 2)?, ["A", "a"], rule);
    same(find(&t, after("a")?, 3)?, ["a ", "a%", "a_"], rule);
    same(find(&t, after("aa")?, 9)?, ["ab", "z", "é"], rule);
    for name in names {
        same(
            find(&t, group(name)?, 9)?,
            [name, "second"],
            "groups are compared byte for byte",
        );
    }
    Ok(())
}

pub(crate) fn next_job_of_an_ordering_key_joins_its_line(t: Rig) -> Outcome {
    let [first, ..] = add_all(
        &t,
        ["a1", "b2", "a3"].map(|it| grouped(it).ordering_key("k")),
    )?;
    let key = Part::OrderingKey(Key::new("k")?);
    let rule = "after `prepare`, probes find the head of an ordering key unless it is leased";
    prepare(&t, &[])?;
    same(find(&t, key.clone(), 1)?, ["a1"], rule);
    let held = lease(&t, &[first])?;
    prepare(&t, &[])?;
    none(find(&t, key.clone(), 1)?, rule);

    t.settle_all(&held, &Verdict::Done)?;
    prepare(&t, &[])?;
    for part in [key, Part::All, group("b")?, Part::GroupsAfter(None)] {
        same(find(&t, part, 9)?, ["b2"], rule);
    }
    Ok(())
}

pub(crate) fn lease_takes_the_chosen_jobs_as_a_claim_would(t: Rig) -> Outcome {
    let [a, _, c] = add_all(&t, ["a", "b", "-c"].map(grouped))?;
    aborted(t.write(|tx| {
        groups(tx)?.lease(&[a], Token::random()?, LeaseTtl::new(ms(LEASE))?)?;
        abort()
    }))?;
    let held = lease(&t, &[c, a])?;
    same(labels(&held), ["-c", "a"], "jobs come in the order asked");
    for leased in &held {
        let row = t.row(leased.job.id)?;
        same(&leased.job, &row.job, "a leased job is whole");
        same(
            (row.job.attempts, row.state, leased.lease_end, leased.token),
            (1, JobState::Processing, t.at(LEASE as i64), held[0].token),
            "a lease spends an attempt and counts from now, under one token",
        );
    }
    same(
        labels(&t.claim_all()?),
        ["b"],
        "no claim takes a leased job",
    );
    t.settle_all(&held, &Verdict::Release)?;
    let token = lease(&t, &[a])?.pop().map(|leased| leased.token);
    holds(
        token.is_some_and(|token| token != held[0].token),
        "a new token",
        token,
        "each call of `lease` has a fresh token",
    );
    Ok(())
}

pub(crate) fn lease_leaves_out_what_cannot_start(t: Rig) -> Outcome {
    let ids = add_all(
        &t,
        [
            job("gone"),
            job("leased").ordering_key("k"),
            job("blocked").ordering_key("k"),
            job("later").due(t.at(1)),
            job("free"),
        ],
    )?;
    let _ = t.cancel(ids[0], false)?;
    t.claim_next("leased")?;
    same(
        labels(&lease(&t, &ids)?),
        ["free"],
        "`lease` leaves out jobs that are gone, leased, blocked or not due",
    );
    Ok(())
}

pub(crate) fn survey_has_the_live_leases_of_the_counted_names(t: Rig) -> Outcome {
    let names = ["a_x", "a_x", "a_", "abx", "A_x", "b", "bb"];
    let mut jobs = names.map(|name| NewJob::new(name, "").group("g"));
    jobs[1] = NewJob::new(("a_x", 2), "");
    let held = lease(&t, &add_all(&t, jobs)?)?;
    t.put(NewJob::new("a_waiting", ""))?;
    t.extend(&held[0], 2 * LEASE)?;

    let exact = |name| Name::new(name).map(|name| Names::exact(&name));
    let counted = [Names::prefix("a_")?, exact("a_x")?, exact("b")?];
    let slots = || Ok::<_, storage_core::Error>(read(&t, |it| it.survey(&[], &counted))?.slots);
    let slot = |index: usize, leases: u64| {
        let (job, end) = (&held[index].job, t.at((leases * LEASE) as i64));
        Slot::new(job.kind.name().clone(), job.group.clone(), end)
    };
    let extended = slot(0, 2);
    let expected = sorted(vec![extended.clone(), slot(1, 1), slot(2, 1), slot(5, 1)]);
    let rule = "the slots are the live leases of the counted names, in all versions, each once";
    same(&sorted(slots()?), &expected, rule);
    same(&sorted(prepare(&t, &counted)?.slots), &expected, rule);
    t.advance(LEASE);
    same(slots()?, [extended], rule);
    Ok(())
}

pub(crate) fn every_end_of_a_lease_frees_its_slot(t: Rig) -> Outcome {
    t.put_all(["a"; 6].map(grouped))?;
    let held = t.write(|tx| {
        let held = tx.claim(&crate::rig::work(6)?)?;
        let ids = Vec::from_iter(held.iter().map(|it| it.job.id));
        groups(tx)?.track_leases(&ids).map(|()| held)
    })?;
    let slots = || Ok::<_, storage_core::Error>(prepare(&t, &work_names()?)?.slots.len());
    same(slots()?, 6, "a claim's tracked leases are slots");

    let defer = Verdict::Defer(ms(0).into());
    let verdicts = [Verdict::Done, dead(), retry_in(0), defer, Verdict::Release];
    for (index, verdict) in verdicts.into_iter().enumerate() {
        t.settle(&held[index], verdict)?;
        same(slots()?, 5 - index, "any verdict frees a slot");
    }
    let _ = t.cancel(held[5].job.id, true)?;
    same(slots()?, 0, "a forced cancel frees a slot");
    same(
        find(&t, group("a")?, 9)?.len(),
        3,
        "a job that is put back is in its group's line again",
    );
    Ok(())
}

pub(crate) fn prepare_ends_lapsed_leases(t: Rig) -> Outcome {
    let others = ["counted", "other"].map(|name| NewJob::new(name, name));
    let ids = add_all(&t, [grouped("a1"), grouped("a2"), grouped("a3")])?;
    let (held, others) = (lease(&t, &ids[..2])?, lease(&t, &add_all(&t, others)?)?);
    t.extend(&held[1], LEASE + 1)?;
    let pending = read(&t, |groups| groups.survey(&[kind(WORK)?], &[]))?.pending;
    same(
        pending.into_iter().min(),
        Some((kind(WORK)?, t.at(LEASE as i64))),
        "a survey says when the first lease of a kind ends",
    );

    t.advance(LEASE);
    let survey = prepare(&t, &[Names::prefix("count")?])?;
    let of_work = survey
        .added
        .iter()
        .filter(|it| it.0.name().as_str() == WORK);
    same(
        Vec::from_iter(of_work.map(|(.., job)| job.id)),
        [ids[0]],
        "`prepare` lists the jobs that it has put back in line",
    );
    same(
        find(&t, group("a")?, 9)?,
        ["a1", "a3"],
        "a lapsed job keeps its place",
    );
    let fenced = [&held[0], &held[1], &others[0], &others[1]].map(|it| t.extend(it, LEASE));
    same(
        fenced.into_iter().collect::<Result<Vec<_>>>()?.concat(),
        [Fenced::LeaseLost, Fenced::Applied].repeat(2),
        "`prepare` ends the lapsed leases of its kinds and counted names, and no others",
    );
    let again = lease(&t, &ids[..1])?;
    same(
        Vec::from_iter(again.iter().map(|it| (it.job.attempts, it.job.lapses))),
        [(1, 1)],
        "the next lease of a lapsed job adds a lapse and no attempt",
    );
    Ok(())
}

pub(crate) fn survey_names_the_paused(t: Rig) -> Outcome {
    t.pause(WORK)?;
    t.pause("other")?;
    let kinds = [kind("running")?, Kind::new(WORK, 2)?];
    let surveys = [
        read(&t, |groups| groups.survey(&kinds, &[]))?,
        t.write(|tx| groups(tx)?.prepare(&kinds, &[]))?,
    ];
    for survey in surveys {
        same(
            survey.paused,
            [Name::new(WORK)?],
            "a survey has those of its kinds' names that are paused",
        );
    }
    Ok(())
}

pub(crate) fn counts_cover_every_state(t: Rig) -> Outcome {
    t.bury([grouped("a dead")])?;
    t.put_all([
        grouped("a leased").ordering_key("k"),
        grouped("a blocked").ordering_key("k"),
    ])?;
    t.claim_next("a leased")?;
    t.put_all([
        grouped("a later").due(t.at(1)),
        NewJob::new((WORK, 2), "").group("a"),
        grouped("a").due(t.at(-7)),
        grouped("-"),
        NewJob::new("other", "").group("a"),
    ])?;

    let (name, a) = (Name::new(WORK)?, Some(Key::new("a")?));
    let (mut sums, mut earliest) = (BTreeMap::new(), t.at(0));
    for count in read(&t, |groups| groups.count_groups(Some(&name)))? {
        if count.state == Some(JobState::Available) {
            earliest = earliest.min(count.earliest_due);
        }
        let state = count.state.map_or("dead", JobState::as_str);
        *sums.entry((count.group, state)).or_default() += count.jobs;
    }
    let of_a = ["dead", "processing", "blocked", "scheduled"].map(|it| ((a.clone(), it), 1));
    let mut expected = BTreeMap::from(of_a);
    expected.extend([((a, "available"), 2), ((None, "available"), 1)]);
    same(
        sums,
        expected,
        "a name's jobs are counted by group and state",
    );
    same(earliest, t.at(-7), "a count has its earliest due time");
    let all = read(&t, |groups| groups.count_groups(None))?;
    same(
        all.iter().map(|count| count.jobs).sum::<u64>(),
        8,
        "with no name, every job and dead letter is counted",
    );
    Ok(())
}
