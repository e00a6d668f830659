//! The outbox on the application's own connection.

use diesel::PgConnection;
use storage_core::backend::{CheckedEvent, CheckedJob};
use storage_core::{
    Claim, FanoutStore, Fenced, JobId, Lease, LeaseTtl, LeasedJob, Receipt, Result, Settlement,
    Store,
};

use crate::calls::{Session, Settings};

/// A [`Store`] on a connection that the application owns, from
/// [`PostgresStore::on`](crate::PostgresStore::on).
///
/// Each call joins the open transaction, at any isolation level, and never commits, rolls back,
/// retries or reconfigures it. With no transaction open, each call commits on its own.
///
/// Pass every error on. After a failed statement PostgreSQL rolls the transaction back at its
/// commit, and Diesel reports that as a success.
#[derive(Debug)]
pub struct Borrowed<'a>(Session<'a>);

impl<'a> Borrowed<'a> {
    pub(crate) fn new(settings: &'a Settings, connection: &'a mut PgConnection) -> Self {
        Self(Session::borrowed(settings, connection))
    }
}

impl Store for Borrowed<'_> {
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        self.0.insert(jobs)
    }

    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        self.0.claim(claim)
    }

    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        self.0.extend(leases, ttl)
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        self.0.settle(settlements)
    }

    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        Some(self)
    }
}

impl FanoutStore for Borrowed<'_> {
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        self.0.insert_event(event)
    }

    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        self.0.take_page(job)
    }
}
