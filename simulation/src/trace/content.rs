//! What a job holds: as the store has it, and as its put meant it.

use std::fmt;
use std::rc::Rc;

use storage_core::{Key, Name, Priority, Timestamp};

use super::CallNo;
use crate::plan::{JobNo, JobPlan, StepNo, WorkflowNo};

/// A job as a change has left it.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub(crate) kind: Name,
    pub(crate) priority: Priority,
    pub(crate) key: Option<Key>,
    pub(crate) group: Option<Key>,
    pub(crate) due: Timestamp,
    pub(crate) attempts: u32,
    pub(crate) lapses: u32,
    pub(crate) expires_at: Option<Timestamp>,
    pub(crate) coalescing_key: Option<String>,
    /// Whether it waits for steps of its workflow.
    pub(crate) is_waiting: bool,
    /// Present if it has marks, and the change has given it a payload.
    pub(crate) content: Option<Rc<Content>>,
}

/// One put of a job with marks: an expiry, a coalescing key or a workflow. Its payload is its
/// number, so the checks can tell whose content is stored or started.
pub(crate) struct Content {
    pub(crate) number: usize,
    pub(crate) plan: JobPlan,
    pub(crate) step: Option<(WorkflowNo, StepNo)>,
    pub(crate) addition: Option<Addition>,
}

/// Where a job that was added to a workflow comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Addition {
    pub(crate) by: JobNo,
    pub(crate) call: CallNo,
    /// In [`JobPlan::adds`].
    pub(crate) position: usize,
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.number)?;
        if let Some((workflow, step)) = self.step {
            write!(f, " in step {step} of workflow {workflow}")?;
        }
        if let Some((key, mode)) = self.plan.coalescing {
            write!(f, " ({mode:?} `{key}`)")?;
        }
        if let Some(life) = self.plan.expires_after {
            write!(f, " for {life:?}")?;
        }
        self.addition.map_or(Ok(()), |it| write!(f, ", {it:?}"))
    }
}
