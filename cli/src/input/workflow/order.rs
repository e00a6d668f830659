//! Finding the line whose `after` leaves the steps with no order to run in.

use anyhow::{Result, bail};

use super::Drafts;
use crate::input::Source;

/// Fails for a step that is unknown, and for a cycle.
pub(super) fn check(drafts: &Drafts, source: &Source) -> Result<()> {
    let mut search = Search {
        drafts,
        source,
        path: Vec::new(),
        is_sound: vec![false; drafts.steps.len()],
    };
    (0..drafts.steps.len()).try_for_each(|step| search.visit(step))
}

struct Search<'a> {
    drafts: &'a Drafts,
    source: &'a Source,
    /// Each of these steps comes after the next.
    path: Vec<usize>,
    is_sound: Vec<bool>,
}

impl Search<'_> {
    /// The limit on steps bounds the recursion.
    fn visit(&mut self, index: usize) -> Result<()> {
        if self.is_sound[index] {
            return Ok(());
        }
        let step = &self.drafts.steps[index];
        self.path.push(index);
        for (name, &line) in &step.after {
            let Some(&earlier) = self.drafts.indexes.get(name) else {
                bail!(
                    "{}: the step {:?} comes after {name:?}, which no line has as its step; \
                     add one, or correct the name",
                    self.source.line(line),
                    step.name
                );
            };
            if !self.is_sound[earlier] && self.path.contains(&earlier) {
                bail!(
                    "{}: the steps have a cycle, {}; take one of these waits away",
                    self.source.line(line),
                    self.cycle_through(earlier)
                );
            }
            self.visit(earlier)?;
        }
        self.path.pop();
        self.is_sound[index] = true;
        Ok(())
    }

    /// From the last step of the path, which comes after `earlier`, and back to it.
    fn cycle_through(&self, earlier: usize) -> String {
        let rest = self.path.iter().skip_while(|&&step| step != earlier);
        let cycle = self.path.last().into_iter().chain(rest);
        let names = cycle.map(|&step| format!("{:?}", self.drafts.steps[step].name));
        Vec::from_iter(names).join(" after ")
    }
}
