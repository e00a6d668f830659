//! The queue's four steps, and the two of fan-out.

use crate::backend::{CheckedEvent, CheckedJob, Editor, GroupStore, HistoryStore, RecordStore};
use crate::{Claim, Error, Fenced, JobId, Lease, LeaseTtl, LeasedJob, Receipt, Result, Settlement};

/// Puts, claims, extends and settles, inside a write transaction.
///
/// Applications put through [`StoreExt`](crate::StoreExt) and leave the rest to a worker.
///
/// Every call is atomic. An invalid or conflicting one writes nothing and leaves the transaction
/// usable. After any other error, the transaction either holds no part of the call or refuses to
/// commit.
pub trait Store {
    /// Stores `jobs` and returns a receipt for each, in order.
    ///
    /// # Contract
    ///
    /// A job gets a new UUIDv7, the store's time as its creation time, and the last place in put
    /// order, whatever the clock does. It is blocked while an older job has its ordering key.
    ///
    /// A known unique key stores nothing and gives
    /// [`UniqueKey::repeat_of`](crate::backend::UniqueKey::repeat_of); repeats within `jobs` act in
    /// sequence. Of two racing puts of a key one creates, and if it rolls back the other does.
    ///
    /// Checked by `put::*`, `unique::*`, `limits::*`, `transaction::refused_call_leaves_it_usable`,
    /// `ordering::late_commit_never_joins_a_running_head`, `durability::put_order_goes_on` and
    /// `race::each_unique_key_has_one_creator`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if a key is known with other content.
    /// No job of the batch is stored.
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>>;

    /// Leases due jobs under one [fresh token](Claim::token), by priority, then due time, then put order.
    ///
    /// # Contract
    ///
    /// It takes only the claim's exact kinds, and no job that is blocked, paused, or leased until
    /// after now. Each job gains an attempt; one whose lease ran out keeps its place in line and
    /// gains a lapse instead. A row that cannot be read moves to the dead letters. The amortised
    /// cost does not grow with future, blocked, paused, dead or other-kind jobs. Concurrent claims
    /// may skip each other's rows.
    ///
    /// Checked by `claim::*`, `ordering::*`, `lease::hides_the_job_until_it_ends`,
    /// `lease::takeover_adds_a_lapse_not_an_attempt`, `lease::lapsed_job_keeps_its_place`,
    /// `lease::survives_a_claim_that_passes_it_over`, `race::no_job_is_lost_or_under_two_leases`
    /// and `race::each_key_keeps_its_order`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>>;

    /// Makes each lease last until at least `ttl` from now, and reports on each, in order.
    ///
    /// # Contract
    ///
    /// It acts only where the job's token matches, and never shortens a lease. A lease that ran out
    /// is still good if no claim took the job: safety rests on the token, never on a clock. For
    /// [`Owner::Worker`](crate::Owner::Worker), a lease that is past its middle may be reported
    /// lost if another transaction has locked its job, so that the others are extended in time.
    ///
    /// Checked by `lease::stale_holder_cannot_extend`,
    /// `lease::lapsed_lease_that_nobody_took_is_good`,
    /// `lease::extend_counts_from_now_and_never_shortens` and
    /// `lease::extend_reports_on_each_lease`.
    ///
    /// # Errors
    ///
    /// If the store fails. A lost lease is a result, not an error.
    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>>;

    /// Ends each lease with its [`Verdict`](crate::Verdict), and reports on each, in order.
    ///
    /// # Contract
    ///
    /// Comparing the token and applying the verdict are one step. Items act in sequence; a lost
    /// one changes nothing and does not stop the others. A job that is done or dead frees its
    /// ordering key for the next.
    ///
    /// Checked by `settle::*`, `lease::stale_holder_cannot_settle`, `lease::ends_with_any_verdict`,
    /// `lease::each_lease_of_a_batch_is_fenced_by_its_own_token`,
    /// `ordering::done_dead_or_cancelled_head_frees_the_key`,
    /// `ordering::put_that_overlaps_the_heads_end_is_not_stranded` and
    /// `dead::letter_keeps_the_whole_job`.
    ///
    /// # Errors
    ///
    /// If the store fails. A lost lease is a result, not an error.
    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>>;

    /// This store's fan-out, if it has one.
    ///
    /// Checked by `fanout::*`.
    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        None
    }

    /// This store's records, if it has them. Policies need these, [`groups`](Self::groups), and
    /// their two namesakes on [`Inspect`](crate::Inspect).
    ///
    /// Checked by `records::*` and `steer::policy_is_obeyed_or_refused`.
    fn records(&mut self) -> Option<&mut dyn RecordStore> {
        None
    }

    /// This store's leases of chosen jobs, if it has them.
    ///
    /// Checked by `groups::*`.
    fn groups(&mut self) -> Option<&mut dyn GroupStore> {
        None
    }

    /// This store's history, if it has one. It is of use only with policies, which turn it on.
    ///
    /// Checked by `history::*` and `steer::history_is_kept_or_refused`.
    fn history(&mut self) -> Option<&mut dyn HistoryStore> {
        None
    }

    /// Runs `work` once, on this store's [`Editor`]. That needs records and a history.
    ///
    /// # Contract
    ///
    /// All of `work` is one atomic call, also on a borrowed connection with no transaction open.
    /// When it fails with `Invalid` or `Conflict` it has written nothing, and the transaction must
    /// stay usable.
    ///
    /// Checked by `editing::*` and `steer::options_are_obeyed_or_refused`.
    ///
    /// # Errors
    ///
    /// That of `work`. [`Unsupported`](crate::ErrorKind::Unsupported) on a backend with no editor,
    /// and [`NotMigrated`](crate::ErrorKind::NotMigrated) on tables that lack the records; both
    /// leave the transaction usable.
    fn edit(&mut self, _work: &mut dyn FnMut(&mut dyn Editor) -> Result<()>) -> Result<()> {
        Err(super::editor::no_editor())
    }

    /// The latest failure of a statement on this transaction's connection, the application's own
    /// included. By it the worker tells whether a transactional handler failed through the store's
    /// fault, which costs the job no attempt.
    ///
    /// Checked by `transaction::begins_with_no_last_failure`.
    fn last_failure(&mut self) -> LastFailure {
        LastFailure::Unknown
    }

    /// Says that a transactional handler has returned, and that only the end of its job and the
    /// commit are to come. If the worker now falls silent, a backend on a server should end the
    /// transaction within about `lease`.
    ///
    /// Checked by `transaction::every_owner_commits_and_rolls_back`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn expect_commit(&mut self, _lease: LeaseTtl) -> Result<()> {
        Ok(())
    }
}

/// What [`Store::last_failure`] knows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum LastFailure {
    /// The backend keeps no record. The worker then blames the store for any retryable [`Error`]
    /// that a handler passes on, even one from another store.
    Unknown,
    /// No statement of this transaction has failed.
    Nothing,
    /// This failure, with the driver's error as its innermost source.
    Failed(Error),
}

/// The two steps that fan-out needs of a backend, which opts in through [`Store::fanout`].
///
/// An event is an ordinary unique job with pages of targets attached. Pages are opaque.
pub trait FanoutStore {
    /// Stores the event's job as [`Store::insert`] does and, if that created it, its pages.
    ///
    /// # Contract
    ///
    /// Pages last as long as their job: through death and replay, until it is done, cancelled or
    /// purged.
    ///
    /// Checked by `fanout::event_is_one_job_until_dispatched`, `fanout::repeat_is_a_no_op`,
    /// `fanout::refused_event_writes_nothing`, `fanout::event_ids_and_unique_keys_never_meet`,
    /// `fanout::pages_survive_death_and_replay` and `fanout::pages_go_with_their_job`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if the event's id is known with other
    /// content.
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt>;

    /// Removes and returns the first page that is left of the event `job`.
    ///
    /// # Contract
    ///
    /// Its cost does not grow with the number of pages.
    ///
    /// Checked by `fanout::pages_are_taken_once_in_order`, `fanout::many_pages_keep_their_order`,
    /// `fanout::each_target_gets_one_job_whatever_fails` and
    /// `fanout::racing_dispatchers_reach_each_target_once`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>>;
}
