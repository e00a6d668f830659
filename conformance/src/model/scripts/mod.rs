//! Histories that are written out, so that every call meets every near miss and every large state.
//!
//! Like random ones they assert nothing themselves: the model knows each answer.

mod backlogs;
mod numbers;
mod texts;

use storage_core::backend::{CheckedJob, Scan, Sweep};
use storage_core::{
    DeadLetterStore, ErrorText, Inspect, JobFilter, JobId, Kind, LeasedJob, NewJob,
    ReadTransaction, Result, Store, Verdict,
};

pub(super) use self::backlogs::{BACKLOGS, Backlog};
use super::calls::END;
use super::history::{Ending, JobSieve, Look, Pages, Sieve};
use super::player::{Player, claim_of};
use super::stage::Stage;
use super::twin::{MOST_ROWS, Twin, Writer};
use super::vocabulary::{FAMILIES, Family};
use crate::check::Outcome;
use crate::rig::Factory;
use crate::suite::Parts;

pub(crate) fn agrees_on_near_texts(factory: Factory, parts: Parts) -> Outcome {
    (FAMILIES.into_iter()).try_for_each(|family| run(factory, parts, family, texts::play))
}

pub(crate) fn agrees_on_near_numbers(factory: Factory, parts: Parts) -> Outcome {
    (numbers::SCRIPTS.into_iter()).try_for_each(|script| run(factory, parts, FAMILIES[0], script))
}

type Script = fn(&mut Player<'_>) -> Outcome;

fn run(factory: Factory, parts: Parts, family: Family, script: Script) -> Outcome {
    match Stage::new(factory, parts)?.play(family, script) {
        Ok(_) => Ok(()),
        Err(story) => Err(format!("the backend and the model part ways here:\n{story}").into()),
    }
}

impl Player<'_> {
    /// Runs `work`. If it passes, the story says only `summary` of it.
    fn summed_up<T>(
        &mut self,
        summary: Option<&str>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let length = self.record.story.length();
        let value = work(self)?;
        self.record.story.cut_to(length);
        if let Some(line) = summary {
            self.record.story.tell(line);
        }
        Ok(value)
    }

    /// Commits `work`, which the story calls `summary`.
    fn set_up(
        &mut self,
        summary: &str,
        work: impl FnOnce(&mut Writer<'_>) -> Result<()>,
    ) -> Result<()> {
        self.summed_up(Some(summary), |player| {
            player.write(0, Ending::Commit, |_, tx| work(tx))?;
            player.survey()
        })
    }

    /// Tries `work` and rolls it back, so that the next probe finds the same state.
    fn probe(&mut self, work: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        self.summed_up(None, |player| {
            player.write(0, Ending::RollBack, |_, tx| work(tx))
        })
    }

    fn probe_read(
        &mut self,
        work: impl FnOnce(&mut Twin<'_, dyn ReadTransaction>) -> Result<()>,
    ) -> Result<()> {
        self.summed_up(None, |player| player.read(|_, tx| work(tx)))
    }

    fn probe_look(&mut self, look: &Look) -> Result<()> {
        self.summed_up(None, |player| {
            player.read(|caller, tx| caller.look(tx, look))
        })
    }

    fn probe_job_filter(&mut self, sieve: JobSieve) -> Result<()> {
        self.probe_look(&Look::Jobs(sieve, Pages::of(MOST_ROWS)))
    }

    /// Lists, replays and purges through one filter.
    fn probe_dead_filter(&mut self, sieve: Sieve) -> Result<()> {
        self.probe_look(&Look::Letters(sieve, Pages::of(MOST_ROWS)))?;
        let sweep = Sweep::new(self.caller.filter(&sieve), END, MOST_ROWS);
        // The counts show a batch that took more than it says.
        self.probe(|tx| tx.replay_batch(&sweep).and_then(|_| tx.stats()).map(drop))?;
        self.probe(|tx| tx.purge_batch(&sweep).and_then(|_| tx.stats()).map(drop))
    }
}

impl Writer<'_> {
    fn add(&mut self, jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<JobId>> {
        let receipts = self.insert(&CheckedJob::all(jobs)?)?;
        Ok(receipts.iter().map(|receipt| receipt.id).collect())
    }

    fn settle_all(&mut self, held: &[LeasedJob], verdict: &Verdict) -> Result<()> {
        let items = held.iter().map(|job| job.lease().settle(verdict.clone()));
        self.settle(&Vec::from_iter(items)).map(drop)
    }

    /// Claims jobs of `kinds` and gives them `verdict`, until none can be claimed.
    fn end_all(&mut self, kinds: &[Kind], verdict: &Verdict) -> Result<()> {
        loop {
            match &self.claim(&claim_of(kinds, MOST_ROWS)?)?[..] {
                [] => return Ok(()),
                held => self.settle_all(held, verdict)?,
            }
        }
    }

    fn compare_jobs(&mut self) -> Result<()> {
        let scan = Scan::new(JobFilter::all(), None, MOST_ROWS);
        self.scan_jobs(&scan).map(drop)
    }
}

fn dead(reason: impl AsRef<str>) -> Verdict {
    Verdict::Dead(ErrorText::new(reason))
}
