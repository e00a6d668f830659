//! Steps of jobs that wait for each other.

use std::thread;

use storage_core::worker::{Context, Failure, Worker};
use storage_core::{
    Blocker, DeadFilter, ErrorKind, JobFilter, JobId, JobOutcome, Name, NewJob, Outbox, Paging,
    Rescheduled, Result, SteerExt, Step, StoreExt, Transactor, Verdict, Workflow, WorkflowState,
};

use super::history::keep_history;
use crate::check::{Outcome, holds, none, refused, same};
pub(crate) use crate::model::workflows_agree_with_the_model as agrees_with_the_model;
pub(crate) use crate::race::each_step_begins_once;
use crate::rig::{
    LEASE, MOMENT, PATIENCE, Rig, WORK, abort, aborted, dead, job, jobs, join, label, labels, ms,
    numbered,
};
use crate::settings;

/// Two parts, and then a zip.
fn export(id: &str) -> Workflow {
    Workflow::batch(id, [job("a"), job("b")], job("zip"))
}

/// The state, and the total, done, dead and cancelled jobs of each step.
fn standing(t: &Rig, id: &str) -> Result<Option<(WorkflowState, Vec<[u64; 4]>)>> {
    Ok(t.workflow(id)?.map(|status| {
        let steps = status.steps.iter().map(|step| step.counts);
        let counts = steps.map(|it| [it.total, it.done, it.dead, it.cancelled]);
        (status.summary.state, counts.collect())
    }))
}

#[track_caller]
fn stands(t: &Rig, state: WorkflowState, steps: &[[u64; 4]], rule: &str) -> Result<()> {
    same(standing(t, "w")?, Some((state, steps.to_vec())), rule);
    Ok(())
}

fn id_of(t: &Rig, wanted: &str) -> Outcome<JobId> {
    let row = t.rows()?.into_iter().find(|row| label(&row.job) == wanted);
    Ok(row.ok_or("a member is missing from the queue")?.job.id)
}

/// Runs what is due, with `fails` failing for good, and returns the labels that started.
fn run(t: &Rig, fails: &'static str) -> Result<Vec<String>> {
    t.run(move |payload, context| {
        context.set_result(payload);
        if payload == fails.as_bytes() {
            Err(Failure::permanent("no"))
        } else {
            Ok(())
        }
    })
}

pub(crate) fn is_put_whole_and_once(t: Rig) -> Outcome {
    aborted(t.write(|tx| tx.put_workflow(export("w")).and_then(|_| abort())))?;
    same(
        (t.queued()?.len(), standing(&t, "w")?),
        (0, None),
        "a workflow rolls back whole",
    );
    same(
        t.put_workflow(export("w"))?.created,
        true,
        "a workflow is put",
    );
    run(&t, "")?;
    t.write(|tx| {
        same(
            tx.put_workflow(export("w"))?.created,
            false,
            "a repeat stores nothing",
        );
        let other = tx.put_workflow(Workflow::batch("w", [job("a")], job("zip")));
        refused(
            other,
            ErrorKind::Conflict,
            "the same id with other content is a conflict",
        );
        tx.put(job("after"))
    })?;
    same(t.queued()?, ["after"], "and leaves the transaction usable");
    Ok(())
}

pub(crate) fn waiting_member_says_what_it_waits_for(t: Rig) -> Outcome {
    let last = Step::new("last")
        .job(job("last").ordering_key("k"))
        .after("quick")
        .after("slow");
    let workflow = Workflow::new("w")
        .step(last)
        .step(Step::new("quick").job(job("quick")));
    t.put_workflow(workflow.step(Step::new("slow").job(job("slow").due(ms(LEASE)))))?;
    t.put(job("free").ordering_key("k"))?;
    let id = id_of(&t, "last")?;
    let _ = t.run_now(id)?;
    same(
        t.reschedule(id, ms(0))?,
        Rescheduled::WaitsForSteps,
        "a waiting member is not moved",
    );
    same(
        run(&t, "")?,
        ["quick", "free"],
        "it neither starts nor holds its ordering key",
    );

    let row = t.row(id)?;
    same(
        row.blocked_by,
        Some(Blocker::Steps(vec![Name::new("slow")?])),
        "it names the step",
    );
    let member = row.job.member().map(|it| (it.workflow, it.step));
    same(
        member,
        Some(("w", "last")),
        "a member names its workflow and its step",
    );
    t.put(job("head").ordering_key("k").due(ms(2 * LEASE)))?;
    t.advance(LEASE);
    same(
        run(&t, "")?,
        ["slow"],
        "a member that is let go waits for its ordering key",
    );
    t.advance(LEASE);
    same(run(&t, "")?, ["head", "last"], "and then runs");
    Ok(())
}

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

pub(crate) fn step_may_run_after_any_end_and_is_told_the_counts(t: Rig) -> Outcome {
    let parts = Step::new("parts").jobs(["done", "dead", "cancelled"].map(job));
    let report = Step::new("report")
        .job(NewJob::new("report", ""))
        .after("parts");
    t.put_workflow(
        Workflow::new("w")
            .step(parts)
            .step(report.even_after_failure()),
    )?;
    let _ = t.cancel(id_of(&t, "cancelled")?, false)?;
    run(&t, "dead")?;
    let report = t.rows()?.remove(0);
    let told = report.job.member().and_then(|member| member.before);
    let told = told.map(|it| [it.total, it.done, it.dead, it.cancelled]);
    same(
        (report.blocked_by, told),
        (None, Some([3, 1, 1, 1])),
        "it begins, and is told the counts",
    );
    Ok(())
}

pub(crate) fn member_adds_jobs_with_its_success(t: Rig) -> Outcome {
    for is_transactional in [false, true] {
        let id = format!("w{is_transactional}");
        let steps = [
            Step::new("plan").jobs(["plan", "failing", "backwards"].map(job)),
            Step::new("parts").after("plan").even_after_failure(),
            Step::new("beside"),
        ];
        t.put_workflow(steps.into_iter().fold(Workflow::new(&id), Workflow::step))?;
        let handler = |payload: &[u8], context: &Context| match payload {
            b"plan" => {
                context.add_to_step("plan", job("own"))?;
                Ok(context.add_to_step("parts", job("part"))?)
            }
            b"failing" => {
                context.add_to_step("parts", job("lost"))?;
                Err(Failure::permanent("no"))
            }
            b"backwards" => Ok(context.add_to_step("beside", job("lost"))?),
            _ => Ok(()),
        };
        let worker = Worker::builder((*t).clone());
        let worker = match is_transactional {
            true => {
                worker.handle_in_transaction(WORK, move |it, context, _| handler(&it, &context))
            }
            false => worker.handle(WORK, move |it, context| handler(&it, &context)),
        };
        let report = worker.build()?.run_due()?;
        same(
            (report.done, report.dead),
            (3, 2),
            "a job that adds to a wrong step fails",
        );
        let expected = (
            WorkflowState::Done,
            vec![[4, 2, 2, 0], [1, 1, 0, 0], [0; 4]],
        );
        same(
            standing(&t, &id)?,
            Some(expected),
            "jobs are added only with a success",
        );
    }
    let reason = t.letters()?.remove(0).reason;
    holds(
        reason.as_str().contains("\"beside\""),
        "the step",
        reason,
        "the reason names the step",
    );
    Ok(())
}

pub(crate) fn large_step_is_let_go_and_its_results_are_paged(t: Rig) -> Outcome {
    let count = usize::try_from(settings::BACKLOG.get()?)? + 200;
    let parts = Step::new("parts").jobs(jobs(count)).after("first");
    t.put_workflow(
        Workflow::new("w")
            .step(Step::new("first").job(job("first")))
            .step(parts),
    )?;
    let worker = Worker::builder((*t).clone())
        .batch(500)
        .handle(WORK, |payload, context| {
            context.set_result(payload);
            Ok(())
        });
    same(
        worker.build()?.run_due()?.done,
        1 + count as u64,
        "every job of a large step runs once",
    );

    let (mut results, mut paging) = (Vec::new(), Some(Paging::limit(1000).byte_budget(2000)));
    while let Some(next) = paging {
        let page = t.step_results("w", "parts", next)?;
        let bytes = page.rows.iter().map(|row| row.result.len()).sum::<usize>();
        holds(
            bytes <= 2000,
            "at most 2000",
            bytes,
            "a page of results keeps to its budget",
        );
        results.extend(
            page.rows
                .iter()
                .map(|it| String::from_utf8_lossy(&it.result).into_owned()),
        );
        paging = page.next.map(|cursor| next.after(cursor));
    }
    same(
        results,
        numbered(count),
        "results are kept with no history, in put order",
    );
    let unknown = t.step_results("w", "none", Paging::default());
    refused(
        unknown,
        ErrorKind::Invalid,
        "an unknown step is not one with no results",
    );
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

/// A direct settle tells a workflow nothing, and nor does a release 1 worker.
pub(crate) fn member_that_ends_unseen_strands_nothing(t: Rig) -> Outcome {
    t.put_workflow(Workflow::batch("w", jobs(100), job("zip")))?;
    let held = t.claim_all()?;
    t.settle_all(&held[1..], &Verdict::Done)?;
    t.settle(&held[0], dead())?;
    t.do_housekeeping()?;
    let rule = "housekeeping finds the members that have left or died";
    stands(
        &t,
        WorkflowState::Stuck,
        &[[100, 99, 1, 0], [1, 0, 0, 0]],
        rule,
    )?;
    t.replay_everything()?;
    same(t.drain()?.len(), 1, "the next step has not begun");
    t.do_housekeeping()?;
    same(
        labels(&t.claim_all()?),
        ["zip"],
        "a member that has left unseen counts as done",
    );
    Ok(())
}

pub(crate) fn is_listed_until_it_is_pruned(t: Rig) -> Outcome {
    for id in ["old", "w", "stuck"] {
        t.put_workflow(export(id).keep_for(ms(LEASE)))?;
        run(&t, if id == "stuck" { "zip" } else { "" })?;
        t.advance(10);
    }
    let listed = || -> Result<_> {
        let first = t.workflows(Paging::limit(1))?;
        let rest = first
            .next
            .map(|next| t.workflows(Paging::default().after(next)))
            .transpose()?;
        let rows = first
            .rows
            .into_iter()
            .chain(rest.into_iter().flat_map(|page| page.rows));
        Ok(Vec::from_iter(rows.map(|row| row.id.to_string())))
    };
    same(
        listed()?,
        ["stuck", "w", "old"],
        "workflows are listed newest first",
    );
    t.advance(LEASE - 30);
    t.do_housekeeping()?;
    same(
        listed()?,
        ["stuck", "w"],
        "a workflow is pruned by the age of its end",
    );
    t.advance(LEASE);
    t.do_housekeeping()?;
    same(listed()?, ["stuck"], "one that is stuck has not ended");
    same(
        t.put_workflow(Workflow::batch("w", [job("new")], job("zip")))?
            .created,
        true,
        "its id is free",
    );
    none(
        t.step_results("w", "jobs", Paging::default())?.rows,
        "and its results are gone",
    );
    Ok(())
}

pub(crate) fn waiter_learns_of_the_end_on_another_handle(t: Rig) -> Outcome {
    t.put_workflow(export("w"))?;
    let other = t.second_handle()?;
    let state = |id, timeout| {
        Ok(other
            .wait_for_workflow(id, timeout)?
            .map(|it| it.summary.state))
    };
    same(
        state("w", ms(0))?,
        Some(WorkflowState::Running),
        "a wait ends at its timeout",
    );
    same(
        state("x", PATIENCE)?,
        None,
        "an unknown workflow is not waited for",
    );
    let ended: Result<_> = thread::scope(|scope| {
        let waiter = scope.spawn(|| state("w", PATIENCE));
        thread::sleep(MOMENT);
        run(&t, "")?;
        join(waiter)
    });
    same(
        ended?,
        Some(WorkflowState::Done),
        "a waiter hears of the end",
    );
    Ok(())
}
