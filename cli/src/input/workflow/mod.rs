//! The steps of a workflow, from a file with one job a line.
//!
//! The store checks a workflow too, but as a whole, and so its errors cannot name a line.

mod line;
mod order;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use storage_core::{Name, NewJob, Step, limits};

use self::line::{FORM, Line};
use super::{Lines, Source, at_most};
use crate::output::progress;

/// What the lines so far have said of one step.
struct Draft {
    name: Name,
    jobs: Vec<NewJob>,
    /// Each with the first line that names it.
    after: BTreeMap<Name, u64>,
    /// With the first line that says so.
    even_after_failure: Option<(bool, u64)>,
}

#[derive(Default)]
struct Drafts {
    /// In the order of their first lines.
    steps: Vec<Draft>,
    indexes: BTreeMap<Name, usize>,
    jobs: usize,
}

/// Stops at the first line that passes a limit, so that endless input ends too.
pub(crate) fn read_steps(source: &Source) -> Result<Vec<Step>> {
    let (mut lines, mut drafts) = (Lines::open(source)?, Drafts::default());
    let bar = (!source.is_terminal()).then(|| progress::start("reading line", None));
    while let Some(line) = lines.read()? {
        Line::parse(line)
            .and_then(|line| drafts.add(line, lines.number()))
            .with_context(|| lines.place())?;
        bar.iter().for_each(|bar| bar.inc(1));
    }
    ensure!(drafts.jobs > 0, "{source} has no lines; {FORM}");
    order::check(&drafts, source)?;
    Ok(drafts.steps.into_iter().map(Step::from).collect())
}

impl Drafts {
    fn add(&mut self, line: Line, number: u64) -> Result<()> {
        self.jobs += 1;
        at_most(
            "the workflow",
            self.jobs,
            limits::WORKFLOW_JOBS as usize,
            "jobs",
        )?;
        let index = *self.indexes.entry(line.step).or_insert_with_key(|name| {
            self.steps.push(Draft::new(name.clone()));
            self.steps.len() - 1
        });
        at_most("the workflow", self.steps.len(), limits::STEPS, "steps")?;

        let step = &mut self.steps[index];
        step.jobs.push(line.job);
        for earlier in line.after {
            step.after.entry(earlier).or_insert(number);
        }
        if let Some(given) = line.even_after_failure {
            let (first, first_line) = *step.even_after_failure.get_or_insert((given, number));
            ensure!(
                given == first,
                "`even_after_failure` is {given} here and {first} on line {first_line}, but it is \
                 for the whole step {:?}; make them agree",
                step.name
            );
        }
        Ok(())
    }
}

impl Draft {
    fn new(name: Name) -> Self {
        Self {
            name,
            jobs: Vec::new(),
            after: BTreeMap::new(),
            even_after_failure: None,
        }
    }
}

impl From<Draft> for Step {
    fn from(draft: Draft) -> Self {
        let step = Self::new(draft.name.as_str()).jobs(draft.jobs);
        let step = draft.after.keys().map(Name::as_str).fold(step, Self::after);
        match draft.even_after_failure {
            Some((true, _)) => step.even_after_failure(),
            _ => step,
        }
    }
}
