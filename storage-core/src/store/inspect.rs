//! Looking at a store.

use crate::backend::{KeySweep, Position, ReadGroups, ReadHistory, ReadRecords, Sweep};
use crate::{
    DeadFilter, DeadLetter, JobFilter, JobId, Key, Kind, Names, QueuedJob, Result, Stats, Timestamp,
};

/// A checked request for the rows of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scan<F> {
    /// Which rows.
    pub filter: F,
    /// Only rows whose position is strictly below this.
    pub before: Option<Position>,
    /// The most rows to return: 1 to 1,001.
    pub limit: usize,
    /// The payload bytes after which the page ends; see [`page_filler`](Self::page_filler).
    pub byte_budget: usize,
}

impl<F> Scan<F> {
    /// A scan with no byte budget.
    pub fn new(filter: F, before: Option<Position>, limit: usize) -> Self {
        Self {
            filter,
            before,
            limit,
            byte_budget: usize::MAX,
        }
    }

    /// Given each row's payload size in turn, tells whether the byte budget lets it on the page.
    ///
    /// To save memory, a backend may leave out what follows the first row that is refused. It must
    /// return that row, which shows that there is a next page.
    pub fn page_filler(&self) -> impl FnMut(usize) -> bool + use<F> {
        let mut left = Some(self.byte_budget);
        move |size| {
            let has_room = left.is_some();
            left = left.and_then(|left| left.checked_sub(size));
            has_room
        }
    }
}

/// How [`Inspect::search_due`] and [`Inspect::queued_kinds`] look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Search {
    /// The worker only needs to know when to claim. If a job is due, any time that is not in the
    /// future will do. If none is, the time may be too early, but never too late.
    Quick,
    /// The worker will end its run if nothing is due. The answer is that of `next_due`, and rests
    /// on nothing that the backend remembers from earlier calls.
    Full,
}

/// A dead letter or a unique key that lies ahead of a replay, purge or prune.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweepRow {
    /// A dead letter's own position, or that of a key's job.
    pub position: Position,
    /// About how many bytes a batch would move or delete with it. `None` if it would pass it over.
    pub bytes: Option<usize>,
}

impl SweepRow {
    /// A row with these fields.
    pub fn new(position: Position, bytes: Option<usize>) -> Self {
        Self { position, bytes }
    }
}

/// Reads, inside a read or a write transaction. Applications use [`InspectExt`](crate::InspectExt).
///
/// A row that cannot be read never fails a call; it is shown as well as it can be.
pub trait Inspect {
    /// The store's time.
    ///
    /// Checked by `transaction::time_is_the_stores_clock`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn now(&mut self) -> Result<Timestamp>;

    /// A random number, fixed when the outbox was made, that ties cursors to it.
    ///
    /// Checked by `listing::cursor_belongs_to_one_listing_and_outbox` and
    /// `durability::cursor_still_works`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn outbox_id(&mut self) -> Result<u64>;

    /// Exact counts, from one snapshot and one reading of the clock.
    ///
    /// Checked by `stats::each_job_has_one_state`, `stats::counts_each_kind` and
    /// `stats::oldest_available_ignores_other_states`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn stats(&mut self) -> Result<Stats>;

    /// The jobs that match, by creation time and id, descending.
    ///
    /// Checked by `listing::*`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>>;

    /// The dead letters that match, by their own time and id, descending.
    ///
    /// Checked by `listing::pages_newest_first_through_ties`,
    /// `listing::byte_budget_ends_a_page_and_loses_no_row`,
    /// `listing::cursor_survives_the_deletion_of_its_row`,
    /// `listing::cursor_from_a_time_is_strictly_before_it` and
    /// `dead::filters_choose_what_is_swept`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>>;

    /// The dead letter of the job `id`. By default it pages through them all, so a backend should
    /// use an index.
    ///
    /// Checked by `dead::letter_is_found_by_its_job`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn dead_letter_of(&mut self, id: JobId) -> Result<Option<DeadLetter>> {
        let mut scan = Scan::new(DeadFilter::all(), None, 100);
        scan.byte_budget = 4 << 20;
        loop {
            let letters = self.scan_dead(&scan)?;
            let Some(last) = letters.last() else {
                return Ok(None);
            };
            scan.before = Some(last.into());
            if let Some(letter) = letters.into_iter().find(|letter| letter.job.id == id) {
                return Ok(Some(letter));
            }
        }
    }

    /// The job that was first put with the application's unique `key`, wherever it is now.
    ///
    /// Checked by `rescheduling::dead_letter_is_replayed_by_its_job_or_key`.
    ///
    /// # Errors
    ///
    /// If the store fails. By default, [`Unsupported`](crate::ErrorKind::Unsupported).
    fn job_of_key(&mut self, _key: &Key) -> Result<Option<JobId>> {
        let lack = "it cannot find a job that has left the queue by its unique key";
        Err(crate::Error::classified(
            crate::ErrorKind::Unsupported,
            lack,
        ))
    }

    /// The earliest time at which a claim for `kinds` can take a job; it may be in the past.
    ///
    /// # Contract
    ///
    /// That is the least, over jobs that are neither blocked nor paused, of the lease end if the
    /// job has a token and of the due time if not.
    ///
    /// Checked by `stats::next_due_covers_due_times_and_lease_ends` and
    /// `stats::next_due_skips_what_no_claim_can_take`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>>;

    /// [`next_due`](Self::next_due) as a worker asks it, for a backend that can answer in a cheaper
    /// or in a surer way.
    ///
    /// Checked by `stats::every_search_finds_what_is_due`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn search_due(&mut self, kinds: &[Kind], _search: Search) -> Result<Option<Timestamp>> {
        self.next_due(kinds)
    }

    /// The kinds that have a job in the queue and one of `names`, sorted. A worker with a
    /// [`Route::matching`](crate::worker::Route::matching) asks once in each poll interval. By
    /// default this counts every job, so a backend should use an index.
    ///
    /// # Contract
    ///
    /// With [`Search::Full`] the answer is exact. With [`Search::Quick`] it may leave out a kind
    /// whose jobs all wait behind their ordering keys, and may have one whose jobs are gone.
    ///
    /// Checked by `stats::queued_kinds_are_found_by_name_or_prefix` and
    /// `stats::queued_kind_is_found_once_its_key_is_free`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn queued_kinds(&mut self, names: &Names, _search: Search) -> Result<Vec<Kind>> {
        let mut kinds = self.stats()?.kinds;
        kinds.retain(|kind, own| own.counts.total() > 0 && names.matches(kind.name()));
        Ok(kinds.into_keys().collect())
    }

    /// The kinds in the queue, in any order, if there are at most `most`. A worker with many kinds
    /// asks before each claim and poll, and leaves the others out. With `None` it names them all, so
    /// a backend should answer only from an index.
    ///
    /// # Contract
    ///
    /// The list has every kind with a job that is not blocked, be that due, scheduled or leased. It
    /// may also have other kinds.
    ///
    /// Checked by `stats::few_kinds_leave_out_only_what_is_blocked`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn few_kinds(&mut self, _most: usize) -> Result<Option<Vec<Kind>>> {
        Ok(None)
    }

    /// The first dead letters in the range of `sweep`, oldest first. By them,
    /// [`Batches`](crate::Batches) ends the next batch before it grows large or passes over many.
    ///
    /// # Contract
    ///
    /// The list may end anywhere, but is empty only if no letter in the range matches. Letters that
    /// do not match may be left out, if a batch that passes over them keeps no writer waiting. The
    /// bytes of an event include its pages. With `None`, only their number bounds a batch's rows.
    ///
    /// Checked by `dead::filters_choose_what_is_swept` and `dead::sweep_ends_at_its_cutoff`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn preview_dead(&mut self, _sweep: &Sweep) -> Result<Option<Vec<SweepRow>>> {
        Ok(None)
    }

    /// Like [`preview_dead`](Self::preview_dead), for the keys of a prune, in the order of their
    /// jobs' ids.
    ///
    /// # Contract
    ///
    /// A backend that gives a list must heed [`KeySweep::after_job`] and
    /// [`KeySweep::through_job`], here and in [`prune_batch`](crate::Steer::prune_batch).
    ///
    /// Checked by `prune::works_through_many_keys_of_one_time`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn preview_keys(&mut self, _sweep: &KeySweep) -> Result<Option<Vec<SweepRow>>> {
        Ok(None)
    }

    /// How many keys a prune of the whole range of `sweep` would forget, whatever its limit. By
    /// default it adds up [`preview_keys`](Self::preview_keys), and is `None` without those.
    ///
    /// Checked by `prune::count_is_what_a_prune_takes`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn count_keys(&mut self, sweep: &KeySweep) -> Result<Option<u64>> {
        let (mut sweep, mut keys) = (*sweep, 0);
        while let Some(rows) = self.preview_keys(&sweep)? {
            let last = rows.last().map(|row| JobId::from_u128(row.position.id));
            // A row with a damaged id can be listed again and again.
            if last <= sweep.after_job {
                return Ok(Some(keys));
            }
            keys += rows.iter().filter(|row| row.bytes.is_some()).count() as u64;
            sweep.after_job = last;
        }
        Ok(None)
    }

    /// The reading half of [`Store::records`](crate::Store::records).
    ///
    /// Checked by `records::*`.
    fn read_records(&mut self) -> Option<&mut dyn ReadRecords> {
        None
    }

    /// The reading half of [`Store::groups`](crate::Store::groups).
    ///
    /// Checked by `groups::*`.
    fn read_groups(&mut self) -> Option<&mut dyn ReadGroups> {
        None
    }

    /// The reading half of [`Store::history`](crate::Store::history).
    ///
    /// Checked by `history_rows::*`.
    fn read_history(&mut self) -> Option<&mut dyn ReadHistory> {
        None
    }
}
