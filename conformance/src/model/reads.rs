//! The reads of a [`Twin`].

use storage_core::backend::{Position, Scan, Search};
use storage_core::{
    Cursor, DeadFilter, DeadLetter, DeadLetterId, Inspect, InspectExt, JobFilter, JobId, Kind,
    Paging, QueuedJob, Result, Stats, Timestamp,
};

use super::calls::bytes;
use super::compare::{agree, agree_on_rows};
use super::history::Pages;
use super::reach::Hard;
use super::story::{self, list, part};
use super::twin::Twin;
use crate::rig::HasJob;

/// A listing is followed no further, or small pages of a large state would take most of a run.
const MOST_PAGES: usize = 25;

impl Pages {
    pub(super) fn of(limit: usize) -> Self {
        Self {
            after: None,
            limit,
            byte_budget: None,
        }
    }

    fn paging(self, cursor: Option<Cursor>) -> Paging {
        let paging = Paging::limit(self.limit).after(cursor);
        (self.byte_budget).map_or(paging, |budget| paging.byte_budget(bytes(budget)))
    }

    fn told(self, what: &str, after: Option<Position>, filter: &str) -> String {
        let from = part("after", after.map(|at| JobId::from_u128(at.id)));
        let budget = part("budget", self.byte_budget);
        format!("  list {what} by {}{budget}{from}{filter}", self.limit)
    }
}

impl<Tx: Inspect + ?Sized> Twin<'_, Tx> {
    pub(super) fn page_through_jobs(&mut self, filter: JobFilter, pages: Pages) -> Result<()> {
        let after = (pages.after).and_then(|pick| pick.among(&self.record.jobs, |_| true));
        let line = pages.told("jobs", after, &story::job_filter(&filter));
        self.record.story.tell(line);
        let mut cursor = after.map(|at| Cursor::after_job(at.time, JobId::from_u128(at.id)));
        let mut last_time = None;
        for _ in 0..MOST_PAGES {
            let page = self.jobs(filter.clone(), pages.paging(cursor))?;
            let mut times = page.rows.iter().map(|row| row.job.created_at);
            let is_tie = last_time.is_some() && last_time == times.clone().next();
            self.record.reach(Hard::PageInTie, is_tie);
            (cursor, last_time) = (page.next, times.next_back());
            if cursor.is_none() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn page_through_letters(&mut self, filter: DeadFilter, pages: Pages) -> Result<()> {
        let after = (pages.after).and_then(|pick| pick.among(&self.record.letters, |_| true));
        let line = pages.told("dead letters", after, &story::dead_filter(&filter));
        self.record.story.tell(line);
        let mut cursor =
            after.map(|at| Cursor::after_dead_letter(at.time, DeadLetterId::from_u128(at.id)));
        for _ in 0..MOST_PAGES {
            cursor = (self.dead_letters(filter.clone(), pages.paging(cursor))?).next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn look_for_due(&mut self, kinds: &[Kind]) -> Result<()> {
        let line = format!("  next due of {}", list(kinds, story::kind));
        self.record.story.tell(line);
        let expected = self.next_due(kinds)?;
        let came = self.tx.search_due(kinds, Search::Full);
        agree("search_due", came, Ok(expected)).map(drop)
    }

    /// Compares all that a reader can see, but only the newest `rows` jobs and dead letters.
    pub(super) fn survey(&mut self, kinds: &[Kind], rows: usize) -> Result<()> {
        self.scan_jobs(&Scan::new(JobFilter::all(), None, rows))?;
        self.scan_dead(&Scan::new(DeadFilter::all(), None, rows))?;
        self.stats()?;
        self.next_due(kinds).map(drop)
    }
}

/// A backend may leave out what follows the first row that the byte budget refuses.
fn agree_on_page<F, T: HasJob + PartialEq + std::fmt::Debug>(
    call: &str,
    scan: &Scan<F>,
    came: Result<Vec<T>>,
    mut expected: Vec<T>,
) -> Result<Vec<T>> {
    let mut bytes_before = 0;
    let on_page = expected.iter().take_while(|row| {
        let has_room = bytes_before <= scan.byte_budget;
        bytes_before += row.job().payload.len();
        has_room
    });
    let needed = on_page.count() + 1;
    expected.truncate(needed.max(came.as_ref().map_or(0, Vec::len)));
    agree_on_rows(call, came, expected)
}

impl<Tx: Inspect + ?Sized> Inspect for Twin<'_, Tx> {
    fn now(&mut self) -> Result<Timestamp> {
        agree("now", self.tx.now(), Ok(self.model.now))
    }

    fn outbox_id(&mut self) -> Result<u64> {
        self.tx.outbox_id()
    }

    fn stats(&mut self) -> Result<Stats> {
        agree("stats", self.tx.stats(), Ok(self.model.stats()))
    }

    fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        let came = self.tx.scan_jobs(scan);
        agree_on_page("scan_jobs", scan, came, self.model.scan_jobs(scan))
    }

    fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
        let came = self.tx.scan_dead(scan);
        agree_on_page("scan_dead", scan, came, self.model.scan_dead(scan))
    }

    fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        let came = self.tx.next_due(kinds);
        agree("next_due", came, Ok(self.model.next_due(kinds)))
    }
}
