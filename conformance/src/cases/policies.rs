//! Limits, turns and pauses, as core builds them on a backend's records and groups.

use storage_core::backend::{Claimer, dispatch_step};
use storage_core::{
    Claim, ErrorKind, Event, Fenced, Key, Kind, LeasedJob, Limit, NewJob, Outbox, Pause,
    PolicyChange, PolicyExt, Priority, Rate, Result, Target, Timestamp, Transactor, Verdict,
};

use super::groups::grouped;
use super::records::{keys, records};
use crate::check::{Outcome, none, refused, same};
pub(crate) use crate::model::agrees_with_the_model;
pub(crate) use crate::race::no_limit_is_passed;
use crate::rig::{
    LEASE, Rig, WORK, abort, aborted, job, jobs, kind, labels, ms, retry_in, sorted, up_to, work,
};
use crate::settings;

/// What claims in one worker process: a handle and a claimer of its own.
struct Host {
    t: Rig,
    claimer: Claimer,
}

impl Host {
    fn new(t: &Rig) -> Outcome<Self> {
        Ok(Self {
            t: t.second_handle()?,
            claimer: Claimer::new(),
        })
    }

    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        self.t.write(|tx| self.claimer.claim(tx, claim))
    }

    fn take(&mut self, total: usize) -> Result<Vec<LeasedJob>> {
        self.claim(&work(total)?)
    }

    fn next_due(&mut self) -> Result<Option<Timestamp>> {
        self.t.read(|tx| self.claimer.next_due(tx, &[kind(WORK)?]))
    }
}

fn policy() -> PolicyChange {
    PolicyChange::new(WORK)
}

fn one_in(millis: u64) -> Result<Rate> {
    Rate::new(1, ms(millis))
}

fn held_by(t: &Rig) -> Result<Option<Limit>> {
    let mut kinds = t.stats()?.kinds;
    Ok(kinds.remove(&kind(WORK)?).and_then(|it| it.held_by))
}

pub(crate) fn changes_commit_or_roll_back(t: Rig) -> Outcome {
    let other = t.second_handle()?;
    aborted(t.write(|tx| {
        tx.set_policy(policy().concurrency(1))?;
        tx.set_pause(Pause::new(WORK).group("a"))?;
        abort()
    }))?;
    none(other.policies()?, "a rollback undoes a policy");
    none(other.pauses()?, "a rollback undoes a pause");

    t.set_policy(policy().concurrency(2).fair(true))?;
    t.set_policy(policy().concurrency(None).rate(one_in(10)?))?;
    t.set_policy(policy().group("a").group_concurrency(5))?;
    for zero in [policy().concurrency(0), policy().group_concurrency(0)] {
        let rule = "a limit of 0 is refused";
        refused(t.set_policy(zero), ErrorKind::Invalid, rule);
    }
    let stored = other.policies()?.into_iter();
    same(
        Vec::from_iter(stored.map(|it| (it.concurrency, it.rate, it.fair, it.overrides.len()))),
        [(None, Some(one_in(10)?), Some(true), 1)],
        "a change replaces the settings that it names, and keeps the others",
    );
    t.clear_policy(WORK)?;
    none(other.policies()?, "a policy is cleared with its overrides");
    Ok(())
}

pub(crate) fn concurrency_is_shared_by_all_handles(t: Rig) -> Outcome {
    let (mut one, mut two) = (Host::new(&t)?, Host::new(&t)?);
    t.set_policy(policy().concurrency(3))?;
    t.put_all(["a", "b", "c", "d", "e"].map(job))?;
    let rule = "a limit on concurrency counts the live leases of every handle";
    let held = one.take(2)?;
    same(labels(&two.take(9)?), ["c"], rule);
    let before = t.rows()?;
    none(one.take(9)?, rule);
    same(t.rows()?, before, "a job that is held back is not changed");
    same(held_by(&t)?, Some(Limit::Concurrency), "stats name a limit");
    same(
        one.next_due()?,
        Some(t.at(LEASE as i64)),
        "a slot is free when its lease ends, at the latest",
    );

    t.settle(&held[0], Verdict::Done)?;
    same(labels(&two.take(9)?), ["d"], "a freed slot is used again");
    t.set_policy(policy().concurrency(4))?;
    same(labels(&one.take(9)?), ["e"], "a claim follows a change");
    Ok(())
}

pub(crate) fn lapsed_holder_cannot_come_back_to_its_slot(t: Rig) -> Outcome {
    let mut host = Host::new(&t)?;
    t.set_policy(policy().concurrency(1))?;
    t.put(job("frozen"))?;
    let frozen = host.take(1)?;
    t.put(job("urgent").priority(Priority::High))?;
    t.advance(LEASE);
    same(
        labels(&host.take(9)?),
        ["urgent"],
        "the slot of a lapsed lease is free",
    );
    let rule = "a lease is lost once its slot has gone to another job";
    same(t.extend(&frozen[0], LEASE)?, [Fenced::LeaseLost], rule);
    same(
        t.try_settle(&frozen[0], Verdict::Release)?,
        [Fenced::LeaseLost],
        rule,
    );
    none(host.take(9)?, "a stale holder frees no slot");
    Ok(())
}

pub(crate) fn each_group_has_its_own_slots(t: Rig) -> Outcome {
    t.set_policy(policy().group_concurrency(1))?;
    t.set_policy(policy().group("b").group_concurrency(2))?;
    t.put_all(["a1", "a2", "b1", "-1", "b2", "b3", "-2"].map(grouped))?;
    let held = Host::new(&t)?.take(9)?;
    same(
        labels(&held),
        ["a1", "b1", "-1", "b2"],
        "each group has its limit or its override, and jobs with no group are one more",
    );
    t.settle(&held[2], Verdict::Done)?;
    let stats = t.group_stats(Some(WORK), 9)?.into_iter();
    let held = Some(Limit::GroupConcurrency);
    same(
        sorted(Vec::from_iter(stats.map(|it| (it.group, it.held_by)))),
        [
            (None, None),
            (Some(Key::new("a")?), held),
            (Some(Key::new("b")?), held),
        ],
        "stats say which groups are held back",
    );
    Ok(())
}

pub(crate) fn longest_match_gives_each_setting(t: Rig) -> Outcome {
    t.set_policy(PolicyChange::new("mail.*").concurrency(3))?;
    t.set_policy(PolicyChange::new("mail.bulk").concurrency(1))?;
    t.set_policy(PolicyChange::new("mail.b").fair(true))?;
    let mut host = Host::new(&t)?;
    let mut taken = Vec::new();
    for (name, version) in [("mail.bulk", 1), ("mail.a", 1), ("mail.b", 2), ("mail", 1)] {
        t.put_all(vec![NewJob::new((name, version), ""); 2])?;
        let claim = up_to(9)?.with_kind(Kind::new(name, version)?, 9);
        taken.push(host.claim(&claim)?.len());
    }
    same(
        taken,
        [1, 2, 1, 2],
        "a job counts against the longest match alone, which all its names share",
    );
    Ok(())
}

pub(crate) fn rate_spaces_starts_and_counts_retries(t: Rig) -> Outcome {
    let (mut one, mut two) = (Host::new(&t)?, Host::new(&t)?);
    t.set_policy(policy().rate(one_in(100)?).burst(2))?;
    t.put_all(jobs(2))?;
    let held = one.take(9)?;
    same(held.len(), 2, "a burst can start at once");
    t.settle_all(&held, &retry_in(0))?;
    t.put_all(jobs(9))?;
    same(two.next_due()?, Some(t.at(100)), "the next permit is known");
    same(held_by(&t)?, Some(Limit::Rate), "stats name a limit");

    let mut after = |millis| {
        t.advance(millis);
        two.take(9).map(|held| held.len())
    };
    same(
        [after(99)?, after(1)?, after(190)?, after(10)?, after(9999)?],
        [0, 1, 1, 1, 2],
        "permits come at the rate, a late claim loses none, and at most a burst is saved up",
    );
    t.step_back(500);
    none(one.take(9)?, "a small step back gives no permit");
    Ok(())
}

pub(crate) fn names_that_share_a_rate_share_its_burst(t: Rig) -> Outcome {
    let mut host = Host::new(&t)?;
    t.set_policy(PolicyChange::new("w*").rate(one_in(100)?).burst(5))?;
    t.set_policy(policy().burst(9))?;
    t.put_all(jobs(20))?;
    let rule = "a rate has the burst of its own policy, and not of a longer one";
    same(host.take(20)?.len(), 5, rule);
    t.set_policy(PolicyChange::new("w*").burst(None))?;
    t.advance(100);
    same(host.take(20)?.len(), 1, "a lower burst costs no permit");
    Ok(())
}

pub(crate) fn state_of_an_idle_group_goes_away(t: Rig) -> Outcome {
    let mut host = Host::new(&t)?;
    t.set_policy(policy().group_rate(one_in(100)?))?;
    let before = keys(&t)?;
    t.put_all(["a1", "a2", "b1", "-1", "-2"].map(grouped))?;
    let rule = "each group has a rate of its own";
    same(labels(&host.take(9)?), ["a1", "b1", "-1"], rule);
    t.advance(100);
    same(labels(&host.take(9)?), ["a2", "-2"], rule);

    t.advance(20_000);
    t.write(|tx| records(tx)?.purge_expired(100))?;
    same(keys(&t)?, before, "an idle group leaves no record");
    Ok(())
}

pub(crate) fn groups_take_turns_within_a_priority(t: Rig) -> Outcome {
    let mut host = Host::new(&t)?;
    t.set_policy(policy().fair(true))?;
    t.put_all(["a1", "a2", "a3", "a4", "-1", "-2", "b1"].map(grouped))?;
    t.put_all(["c1", "c2"].map(|it| grouped(it).priority(Priority::High)))?;
    let rule = "groups take turns within a priority, and each keeps its order";
    same(labels(&host.take(3)?), ["c1", "c2", "a1"], rule);

    aborted(host.t.write(|tx| {
        host.claimer.claim(tx, &work(1)?)?;
        abort()
    }))?;
    host.claimer.undo();
    same(labels(&host.take(1)?), ["-1"], "a rollback uses no turn");
    same(labels(&host.take(9)?), ["b1", "a2", "-2", "a3", "a4"], rule);
    Ok(())
}

pub(crate) fn one_job_passes_a_backlog(t: Rig) -> Outcome {
    let backlog = settings::BACKLOG.get()?.try_into()?;
    t.put_all(vec![grouped("a"); backlog])?;
    let settings = [
        policy().fair(true),
        policy().fair(false).group_concurrency(1),
        policy().group_concurrency(None).group_rate(one_in(9999)?),
    ];
    let mut host = Host::new(&t)?;
    for (change, label) in settings.into_iter().zip(["b", "-", "c"]) {
        t.set_policy(change)?;
        host.take(1)?;
        t.put(grouped(label))?;
        let mut next_two = [labels(&host.take(1)?), labels(&host.take(1)?)].concat();
        next_two.retain(|it| it != "a");
        same(
            next_two,
            [label],
            "beside a backlog, another group's job is in the next claim or the one after",
        );
    }
    Ok(())
}

pub(crate) fn pause_may_have_a_group_and_an_end(t: Rig) -> Outcome {
    let mut host = Host::new(&t)?;
    t.set_pause(Pause::new(WORK).until(ms(10)))?;
    t.set_pause(Pause::new(WORK).group("a").until(ms(20)))?;
    t.set_pause(Pause::new(WORK).group("b"))?;
    t.put_all(["a", "b", "c", "-"].map(grouped))?;
    same(host.next_due()?, Some(t.at(10)), "a pause's end is known");
    same(held_by(&t)?, Some(Limit::Pause), "stats name a pause");

    let mut after = |millis| {
        t.advance(millis);
        host.take(9).map(|held| labels(&held).concat())
    };
    same(
        [after(9)?, after(1)?, after(9)?, after(1)?],
        ["", "c-", "", "a"],
        "a pause holds its name or its group until its end",
    );
    t.resume(WORK)?;
    same(after(1000)?, "", "a group's pause outlasts a name's resume");
    t.resume_group(WORK, "b")?;
    same(after(0)?, "b", "a group that is resumed is claimed again");
    none(t.pauses()?, "only pauses in force are listed");
    Ok(())
}

pub(crate) fn deliveries_count_in_the_group_that_is_named(t: Rig) -> Outcome {
    if !t.write(|tx| Ok::<_, storage_core::Error>(tx.fanout().is_some()))? {
        let refusal = t.publish(Event::new("1", "placed", "").group("acme"));
        refused(refusal, ErrorKind::Unsupported, "it has no fan-out");
        return Ok(());
    }
    t.set_policy(PolicyChange::new("*").group_concurrency(1))?;
    let targets = ["x", "y", "z"].map(|id| Target::new("hook", id));
    let [x, y, z] = targets.clone();
    let named = Event::new("1", "placed", "").group("acme");
    t.publish(named.targets([x, y, z.group("own")]))?;
    t.publish(Event::new("2", "placed", "").targets(targets))?;
    while t.write(dispatch_step)?.is_some() {}

    let claim = up_to(9)?.with_kind(kind("fanout.hook.placed")?, 9);
    let held = Host::new(&t)?.claim(&claim)?;
    let groups = held.iter().flat_map(|it| &it.job.group);
    same(
        Vec::from_iter(groups.map(Key::as_str)),
        ["acme", "own", "hook.x", "hook.y", "hook.z"],
        "a delivery is in its target's group, or else its event's, or else its target's own",
    );
    Ok(())
}
