//! Workers that end the members of the same workflows at once.

use std::sync::mpsc;

use storage_core::worker::Worker;
use storage_core::{Outbox, Result, Step, StoreExt, Workflow, WorkflowState};

use super::race;
use crate::check::{Outcome, none, same};
use crate::rig::{Rig, WORK, job, retrying};

const PARTS: u64 = 4;

pub(crate) fn each_step_begins_once(t: Rig) -> Outcome {
    let (log, callbacks) = mpsc::channel();
    let work = |t: &Rig| -> Result<()> {
        let (log, store) = (log.clone(), (**t).clone());
        let worker =
            Worker::builder((**t).clone())
                .unlisted()
                .handle(WORK, move |payload, context| {
                    let id = context
                        .job()
                        .member()
                        .map(|it| it.workflow)
                        .unwrap_or_default();
                    match &*payload {
                        b"adds" => context.add_to_step("parts", job("part"))?,
                        b"last" => {
                            let status = retrying(|| store.workflow(id))?;
                            log.send((id.to_owned(), status.map(|it| it.summary.counts.done)))?;
                        }
                        _ => {}
                    }
                    Ok(())
                });
        let mut worker = worker.build()?;
        retrying(|| worker.run_due()).map(drop)
    };
    let mut created = race(&t, |racer, ledger| {
        if racer.round % 4 != 0 {
            return Ok(());
        }
        // Every thread puts the same workflow.
        let id = racer.round.to_string();
        let workflow = Workflow::new(&id)
            .step(Step::new("parts").jobs(["adds", "part", "part"].map(job)))
            .step(Step::new("last").job(job("last")).after("parts"));
        if racer
            .commit(|tx| tx.put_workflow(workflow.clone()))?
            .created
        {
            ledger.push(id);
        }
        work(racer.t)
    })?;
    work(&t)?;

    created.sort();
    let mut callbacks = Vec::from_iter(callbacks.try_iter());
    callbacks.sort();
    let expected = Vec::from_iter(created.iter().map(|id| (id.clone(), Some(PARTS))));
    same(
        callbacks,
        expected,
        "a step runs once, after every job before it, of one creator",
    );
    let state = |id: &String| Ok(t.workflow(id)?.map(|it| it.summary.state));
    let mut states = created.iter().map(state).collect::<Result<Vec<_>>>()?;
    states.retain(|&state| state != Some(WorkflowState::Done));
    none(states, "no count is lost");
    Ok(())
}
