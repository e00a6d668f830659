//! What must hold in every run. Each check sees one entry, and the [`Ledger`] of all before it.

mod coalescing;
mod coverage;
mod drains;
mod edits;
mod expiry;
mod fairness;
mod history;
mod leases;
mod ledger;
mod limits;
mod outcomes;
mod progress;
mod starts;
mod workflows;

use std::time::Duration;

use self::coalescing::Coalescing;
pub(crate) use self::coverage::Coverage;
use self::fairness::Fairness;
use self::history::Histories;
use self::ledger::Ledger;
use self::limits::Limits;
use self::workflows::Workflows;
use crate::plan::{JobNo, Plan};
use crate::trace::{Entry, Trace};
use crate::world::play;

const STORY_LINES: usize = 30;

/// Within this time a worker does what no commit has done: it ends an expired job, or lets a step go.
const HOUSEKEEPING_DELAY: Duration = Duration::from_secs(60);

struct Violation {
    what: String,
    job: Option<JobNo>,
}

type Checked = Result<(), Violation>;

/// Returns a [`Violation`], about a job or about none, unless the condition holds.
macro_rules! require {
    ($condition:expr, $job:expr, $($what:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            let (what, job) = (format!($($what)*), $job.into());
            return Err($crate::checks::Violation { what, job });
        }
    };
}
use require;

impl Plan {
    /// Plays the plan and checks the run. The error says what went wrong, with its story.
    pub(crate) fn check(&self, coverage: &mut Coverage) -> Result<Trace, String> {
        let trace = play(self);
        let (mut ledger, mut fairness) = (Ledger::new(self), Fairness::default());
        let (mut limits, mut histories) = (Limits::default(), Histories::default());
        let (mut coalescing, mut workflows) = (Coalescing::default(), Workflows::default());
        let explain = |Violation { what, job }, position: usize| {
            let story = trace.story(position, (job, trace.0[position].process), STORY_LINES);
            let subject = job.map(|job| format!("job {job}: ")).unwrap_or_default();
            format!("seed {}: {subject}{what}\n{story}", self.seed)
        };
        for (position, entry) in trace.0.iter().enumerate() {
            check_entry(&ledger, entry)
                .and_then(|()| fairness.check(&ledger, entry))
                .and_then(|()| limits.check(&ledger, entry))
                .and_then(|()| coalescing.check(&ledger, entry))
                .and_then(|()| workflows.check(&ledger, entry))
                .map_err(|violation| explain(violation, position))?;
            coverage.note(&ledger, entry);
            histories.note(&ledger, entry);
            ledger.add(entry);
        }
        progress::check_end(&ledger)
            .and_then(|()| histories.check_end(&trace.1))
            .and_then(|()| workflows.check_end(&ledger, &trace.2))
            .map_err(|violation| explain(violation, trace.0.len() - 1))?;
        coverage.note_history(&trace.1, histories.has_lost_an_end(&trace.1));
        Ok(trace)
    }

    /// Like [`check`](Self::check), and panics with the error.
    #[track_caller]
    pub(crate) fn run(&self) -> Trace {
        match self.check(&mut Coverage::default()) {
            Ok(trace) => trace,
            Err(story) => panic!("{story}"),
        }
    }
}

fn check_entry(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    expiry::check(ledger, entry)?;
    progress::check(ledger, entry)?;
    edits::check(ledger, entry)?;
    starts::check(ledger, entry)?;
    outcomes::check(ledger, entry)?;
    leases::check(ledger, entry)?;
    drains::check(ledger, entry)
}
