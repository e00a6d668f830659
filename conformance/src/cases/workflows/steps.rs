//! Putting a workflow, and when its steps begin.

use storage_core::worker::{Context, Failure, Worker};
use storage_core::{
    Blocker, ErrorKind, Name, NewJob, Outbox, Paging, Rescheduled, Step, StoreExt, Transactor,
    Verdict, Workflow, WorkflowState,
};

use super::{export, id_of, run, standing, stands};
use crate::check::{Outcome, holds, refused, same};
use crate::rig::{LEASE, Rig, WORK, abort, aborted, dead, job, jobs, labels, ms, numbered};
use crate::settings;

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
        let worker = if is_transactional {
            worker.handle_in_transaction(WORK, move |it, context, _| handler(&it, &context))
        } else {
            worker.handle(WORK, move |it, context| handler(&it, &context))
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
