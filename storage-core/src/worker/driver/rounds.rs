//! Running a round's write transaction.

use super::engine::{Engine, Guard};
use crate::store::finish::finish;
use crate::worker::machine::{Answer, Statement};
use crate::{Result, Transactor};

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
        self.store.write(|tx| {
            let mut answer = Answer::Began;
            loop {
                let statement = self.lock().machine.next_statement(answer, self.now());
                answer = match statement {
                    Some(Statement::Settle(items)) => Answer::Fenced(finish(tx, &items)?),
                    Some(Statement::Extend(leases)) => {
                        Answer::Fenced(tx.extend(&leases, self.settings.lease)?)
                    }
                    Some(Statement::Claim(claim)) => Answer::Claimed(tx.claim(&claim)?),
                    None => return Ok(()),
                };
            }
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
