//! Listing workflows, and waiting for one.

use std::thread;

use storage_core::{Outbox, Paging, Result, Workflow, WorkflowState};

use super::{export, run};
use crate::check::{Outcome, none, same};
use crate::rig::{LEASE, MOMENT, PATIENCE, Rig, job, join, ms};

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
