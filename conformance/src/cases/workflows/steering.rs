//! Replaying and cancelling a workflow, or one of its members.

use storage_core::{
    DeadFilter, JobFilter, JobOutcome, Outbox, SteerExt, Transactor, Workflow, WorkflowState,
};

use super::{export, id_of, run, stands};
use crate::cases::history::keep_history;
use crate::check::{Outcome, none, same};
use crate::rig::{LEASE, Rig, abort, aborted, job, jobs, ms, numbered};
use crate::settings;

pub(crate) fn replay_resumes_what_a_dead_member_holds_up(t: Rig) -> Outcome {
    t.put_workflow(export("w"))?;
    same(
        run(&t, "a")?,
        ["a", "b"],
        "a dead member leaves the next step waiting",
    );
    stands(
        &t,
        WorkflowState::Stuck,
        &[[2, 1, 1, 0], [1, 0, 0, 0]],
        "and its workflow stuck",
    )?;
    aborted(t.write(|tx| tx.replay_workflow("w").and_then(|_| abort())))?;
    same(
        [t.replay_workflow("w")?, t.replay_workflow("x")?],
        [Some(1), None],
        "it is replayed",
    );
    stands(
        &t,
        WorkflowState::Running,
        &[[2, 1, 0, 0], [1, 0, 0, 0]],
        "in the same commit",
    )?;
    same(run(&t, "")?, ["a", "zip"], "a replay resumes the workflow");
    stands(
        &t,
        WorkflowState::Done,
        &[[2, 2, 0, 0], [1, 1, 0, 0]],
        "to its end",
    )?;
    Ok(())
}

pub(crate) fn cancelled_or_purged_member_cancels_what_follows(t: Rig) -> Outcome {
    keep_history(&t)?;
    t.put_workflow(export("w"))?;
    let zip = id_of(&t, "zip")?;
    let _ = t.cancel(id_of(&t, "a")?, false)?;
    same(
        t.queued()?,
        ["b"],
        "a cancelled member cancels the steps after it, and no other job",
    );
    let outcome = t.find_job(zip)?.and_then(|record| record.outcome());
    same(
        outcome,
        Some(JobOutcome::Cancelled),
        "their jobs are recorded as cancelled",
    );
    run(&t, "")?;
    stands(
        &t,
        WorkflowState::Cancelled,
        &[[2, 1, 0, 1], [1, 0, 0, 1]],
        "the workflow then ends",
    )?;

    t.put_workflow(export("purged"))?;
    run(&t, "a")?;
    t.purge_all(DeadFilter::all())?.total()?;
    none(t.queued()?, "a purged member cancels the steps after it");
    t.put_workflow(Workflow::batch(
        "expired",
        [job("a").expires(ms(1)).drop_when_expired()],
        job("zip"),
    ))?;
    t.advance(1);
    none(run(&t, "")?, "so does one that is dropped at its expiry");
    none(t.queued()?, "so does one that is dropped at its expiry");
    Ok(())
}

pub(crate) fn is_cancelled_as_a_whole(t: Rig) -> Outcome {
    let count = usize::try_from(settings::BACKLOG.get()?)? + 200;
    t.put_workflow(Workflow::batch("w", jobs(count), job("zip")))?;
    t.put(job("other"))?;
    let running = t.claim_next(&numbered(count)[0])?.job.id;
    aborted(t.write(|tx| tx.cancel_workflow("w").and_then(|_| abort())))?;
    let cancels = [
        t.cancel_workflow("w")?,
        t.cancel_workflow("w")?,
        t.cancel_workflow("x")?,
    ];
    same(
        cancels,
        [true, false, false],
        "a workflow is cancelled once",
    );
    same(
        t.stats()?.counts.total(),
        2,
        "a running member and other jobs are left",
    );
    let _ = t.release(running)?;
    same(
        t.queued()?,
        ["other"],
        "a member of a cancelled workflow gets no further attempt",
    );
    let count = count as u64;
    stands(
        &t,
        WorkflowState::Cancelled,
        &[[count, 0, 0, count], [1, 0, 0, 1]],
        "all are counted",
    )?;
    Ok(())
}

pub(crate) fn lapsed_member_of_a_cancelled_workflow_never_starts(t: Rig) -> Outcome {
    t.put_workflow(export("w"))?;
    t.claim_next("a")?;
    t.cancel_workflow("w")?;
    t.advance(LEASE);
    none(t.run(|_, _| Ok(()))?, "a crash gives no further attempt");
    let steps = [[2, 0, 0, 2], [1, 0, 0, 1]];
    stands(&t, WorkflowState::Cancelled, &steps, "it is cancelled")?;
    Ok(())
}

pub(crate) fn cancel_by_filter_tells_the_workflow(t: Rig) -> Outcome {
    t.put_workflow(Workflow::batch(
        "w",
        [job("a").group("g"), job("b")],
        job("zip"),
    ))?;
    same(
        t.cancel_all(JobFilter::all().try_group("g")?)?.total()?,
        1,
        "it counts the jobs that match",
    );
    stands(
        &t,
        WorkflowState::Running,
        &[[2, 0, 0, 1], [1, 0, 0, 1]],
        "what follows is cancelled",
    )?;
    Ok(())
}
