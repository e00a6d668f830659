//! Running a round's write transaction.

use super::engine::{Engine, Guard};
use crate::backend::history::is_in_use;
use crate::policy::pause;
use crate::store::finish::finish;
use crate::store::groups::groups_of;
use crate::store::records::{lacks_records, records_of};
use crate::sync::lock;
use crate::worker::machine::{Answer, PauseRequest, Statement};
use crate::worker::{follow_up, note};
use crate::{ErrorKind, Result, Transaction, Transactor};

impl Engine {
    /// Takes a round if one is due, letting go of the lock meanwhile.
    pub(super) fn take_due_round<'a>(&'a self, mut shared: Guard<'a>) -> Guard<'a> {
        if !shared.machine.begin_round(self.now()) {
            return shared;
        }
        drop(shared);
        self.end_round(self.run_round())
    }

    pub(crate) fn run_round(&self) -> Result<()> {
        let mut uses_claimer = false;
        let result = self.store.write(|tx| {
            let mut answer = Answer::Began;
            loop {
                let Some(statement) = self.lock().machine.next_statement(answer, self.now()) else {
                    return Ok(());
                };
                uses_claimer |= matches!(statement, Statement::ClaimRuled { .. });
                answer = self.run_statement(tx, statement)?;
            }
        });
        match result {
            Ok(()) if uses_claimer => lock(&self.claimer).committed(),
            Err(_) if uses_claimer => lock(&self.claimer).undo(),
            _ => {}
        }
        result
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn is_claiming(&self) -> bool {
        self.claimer.try_lock().is_err()
    }

    fn run_statement(&self, tx: &mut dyn Transaction, statement: Statement) -> Result<Answer> {
        Ok(match statement {
            Statement::FindLocked(ids) => Answer::Locked(follow_up::find_locked(tx, ids)?),
            Statement::FindNeedless(attempts) => {
                Answer::Needless(follow_up::find_needless(tx, &attempts)?)
            }
            Statement::CheckAdditions(attempts) => {
                Answer::Refused(follow_up::refused_additions(tx, &attempts)?)
            }
            Statement::FollowUp(jobs) => {
                Answer::Ended(follow_up::apply_without_counting(tx, &jobs)?)
            }
            Statement::Count(jobs) => follow_up::apply(tx, &jobs).map(|()| Answer::Done)?,
            Statement::Settle(items) => Answer::Fenced(finish(tx, &items)?),
            Statement::RecordHistory(notes) => {
                note::record(tx, &self.settings.identity, &notes)?;
                Answer::Done
            }
            Statement::SkipHistory => {
                if let Some(history) = tx.history()
                    && is_in_use(history)?
                {
                    tracing::warn!("the store is full; a claim is tried with no history");
                    history.skip_history();
                }
                Answer::Done
            }
            Statement::Pause(requests) => Answer::Paused(pause_all(tx, requests)?),
            Statement::Extend(leases) => Answer::Fenced(tx.extend(&leases, self.settings.lease)?),
            Statement::Track(jobs) => groups_of(tx)?.track_leases(&jobs).map(|()| Answer::Done)?,
            Statement::ListKinds(most) => Answer::Kinds(self.list_kinds(tx, most)?),
            Statement::Claim(claim) => Answer::Claimed(tx.claim(&claim)?),
            Statement::ClaimRuled {
                claim,
                capacity,
                rules_read_at,
            } => {
                let mut claimer = lock(&self.claimer);
                Answer::ClaimedRuled(claimer.claim_ruled(tx, &claim, &capacity, rules_read_at)?)
            }
            Statement::Refund(jobs) => {
                lock(&self.claimer).refund(tx, &jobs)?;
                Answer::Done
            }
            Statement::WakeWorkers => records_of(tx)?.wake_workers().map(|()| Answer::Done)?,
        })
    }

    pub(crate) fn end_round(&self, result: Result<()>) -> Guard<'_> {
        let mut shared = self.lock();
        shared.machine.on_round_ended(result, self.now());
        let mut shared = self.deliver(shared);
        shared.machine.close_round(self.now());
        self.deliver(shared)
    }
}

/// Gives the error for which the pauses were left out, if that must not keep the round's outcomes
/// from being saved.
fn pause_all(tx: &mut dyn Transaction, requests: Vec<PauseRequest>) -> Result<Result<()>> {
    for PauseRequest { name, scope, until } in requests {
        match pause::extend(tx, &name, &scope, until) {
            Err(error) if lacks_records(&error) || error.kind() == ErrorKind::Busy => {
                return Ok(Err(error));
            }
            other => other?,
        }
    }
    Ok(Ok(()))
}
