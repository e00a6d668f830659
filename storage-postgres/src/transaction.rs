//! Transactions on the store's own connections.

use std::sync::Arc;

use diesel::PgConnection;
use storage_core::backend::LastFailure;
use storage_core::{Error, ErrorKind, Fenced, Lease, LeaseTtl, Owner, Result};

use crate::calls::{Recording, Session};
use crate::connection::{Access, Checkout, lock};
use crate::error::{Context, sqlstate};
use crate::ledger::{Format, Ledger};
use crate::places::Places;
use crate::store::Shared;

const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

const SAVEPOINT: &str = "SAVEPOINT application_work";
const RELEASE: &str = "RELEASE application_work";
/// A savepoint outlives the rollback to it, and each one that is left takes the server's memory.
const UNDO: &str = "ROLLBACK TO application_work; RELEASE application_work";

/// A read transaction on a [`PostgresStore`](crate::PostgresStore): one snapshot, read-only.
#[derive(Debug)]
pub struct PostgresReadTx {
    shared: Arc<Shared>,
    checkout: Checkout,
    owner: Owner,
    format: Format,
    /// `None` on format 1 and on a standby, where every search starts from the front.
    places: Option<Places>,
    open_savepoints: usize,
    has_claimed: bool,
    wakes: bool,
    recording: Recording,
}

/// A write transaction on a [`PostgresStore`](crate::PostgresStore).
#[derive(Debug)]
pub struct PostgresTx(pub(crate) PostgresReadTx);

impl PostgresReadTx {
    /// The connection, for the application's own queries.
    pub fn connection(&mut self) -> &mut PgConnection {
        self.checkout.connection().lend()
    }

    pub(crate) fn new(shared: &Arc<Shared>, access: Access, owner: Owner) -> Result<Self> {
        Ok(Self {
            checkout: shared.pool.get(access, owner)?,
            shared: shared.clone(),
            owner,
            format: lock(&shared.ledger).last_seen(),
            places: None,
            open_savepoints: 0,
            has_claimed: false,
            wakes: false,
            recording: Recording::On,
        })
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    pub(crate) fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        let (connection, places) = (self.checkout.connection(), self.places.as_mut());
        let mut session = Session::pooled(&self.shared.settings, connection, places, self.format);
        session.recording = self.recording;
        let result = call(&mut session);
        self.wakes |= session.wakes();
        result.inspect_err(|error| self.checkout.note(error))
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        let result = self.checkout.connection().execute(sql);
        result
            .map_err(crate::classify)
            .inspect_err(|error| self.checkout.note(error))
    }

    pub(crate) fn begin(&mut self, access: Access) -> Result<()> {
        let places = self.shared.places.for_transaction();
        let ledger = self.send_begin(access);
        let ledger = ledger.inspect_err(|_| self.checkout.discard())?;
        self.format = match self.owner {
            // The `BEGIN` has checked the ledger.
            _ if self.is_own() && ledger.format < 2 => Format::First,
            _ => ledger.last_seen(),
        };
        if ledger.format >= 2 && !self.checkout.connection().is_standby() {
            self.places = Some(places);
        }
        Ok(())
    }

    /// Whether no code of the application runs in it.
    fn is_own(&self) -> bool {
        matches!(
            self.owner,
            Owner::Call | Owner::Worker { .. } | Owner::Status { .. }
        )
    }

    fn send_begin(&mut self, access: Access) -> Result<Ledger> {
        let is_own = self.is_own();
        let (connection, prefix) = (self.checkout.connection(), &self.shared.settings.prefix);
        let begin = match access {
            Access::Write => BEGIN_WRITE,
            Access::Read => BEGIN_READ,
        };
        let mut ledger = *lock(&self.shared.ledger);
        loop {
            let first_query = match access {
                _ if is_own => ledger.guard(prefix),
                // The snapshot dates from the first query, not from the `BEGIN`.
                Access::Read => "SELECT".to_owned(),
                // Any query would keep the application from choosing its isolation level.
                Access::Write => String::new(),
            };
            match connection.begin(begin, &first_query) {
                Ok(()) => return Ok(ledger),
                Err(error) if Ledger::is_failed_guard(&error) => {
                    connection.execute("ROLLBACK").map_err(crate::classify)?;
                    ledger = Ledger::read_usable(connection, prefix)?;
                    *lock(&self.shared.ledger) = ledger;
                }
                Err(error) => return Err(Context::POOLED.classify(error)),
            }
        }
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        let depth = self.checkout.connection().depth();
        if depth.map_err(crate::classify)? != 1 || self.open_savepoints > 0 {
            let message = "the transaction was ended early, or a savepoint in it was left open; \
                           let `write` and `savepoint` end their own";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        if self.wakes {
            self.announce_next();
        }
        // On its own, `COMMIT` rolls a failed transaction back and reports success.
        let result = self.checkout.connection().execute("SELECT; COMMIT");
        result
            .map_err(|error| match sqlstate(&error).as_deref() {
                Some("25P02") => {
                    let message = "a statement failed, so the transaction was rolled back; \
                                   return its error, or run it in a savepoint";
                    Error::with_source(ErrorKind::Other, message, error)
                }
                _ => Context::POOLED_COMMIT.classify(error),
            })
            .inspect_err(|error| self.checkout.note(error))?;

        if self.has_claimed {
            self.after_claims();
        }
        Ok(())
    }

    /// What makes later claims cheaper. The commit has been made, whatever comes of this.
    fn after_claims(&mut self) {
        let to_advance = self.places.as_mut().map(Places::take_to_advance);
        for kinds in to_advance.unwrap_or_default() {
            if let Err(error) = self.call(|session| session.advance_places(&Vec::from_iter(&kinds)))
            {
                return tracing::warn!(%error, "cannot find where the next claim may start");
            }
        }
        let (shared, connection) = (&self.shared, self.checkout.connection());
        let format = lock(&shared.ledger).format;
        (shared.upkeep).run_if_due(connection, &shared.settings.prefix, format);
    }

    pub(crate) fn announce_next(&mut self) {
        self.shared.announce_next(self.checkout.connection());
    }
}

impl PostgresTx {
    /// The connection, so that the application's own queries share the transaction.
    ///
    /// Do not commit or roll back on it. [`classify`](crate::classify) converts its errors.
    pub fn connection(&mut self) -> &mut PgConnection {
        self.0.connection()
    }

    /// Runs `work` in a savepoint. If it fails, its writes are undone and the transaction goes on.
    ///
    /// # Errors
    ///
    /// That of `work`, or of making or releasing the savepoint.
    pub fn savepoint<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.0.execute(SAVEPOINT)?;
        self.0.open_savepoints += 1;
        let result = work(self).and_then(|value| {
            self.0.execute(RELEASE)?;
            Ok(value)
        });
        if result.is_err()
            && let Err(error) = self.0.execute(UNDO)
        {
            tracing::warn!(%error, "cannot roll back a savepoint; the transaction will not commit");
        }
        self.0.open_savepoints -= 1;
        result
    }

    pub(crate) fn shared(&self) -> &Shared {
        self.0.shared()
    }

    pub(crate) fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        self.0.call(call)
    }

    pub(crate) fn call_to_claim<T>(
        &mut self,
        call: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        self.0.has_claimed = true;
        self.call(call)
    }

    /// The commit notifies, whichever call has made work.
    pub(crate) fn call_to_steer<T>(
        &mut self,
        call: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        self.call(call)
    }

    pub(crate) fn stop_recording(&mut self) {
        self.0.recording = Recording::Skipped;
    }

    pub(crate) fn extend_for_owner(
        &mut self,
        leases: &[Lease],
        ttl: LeaseTtl,
    ) -> Result<Vec<Fenced>> {
        match self.0.owner {
            Owner::Worker { .. } => self.call(|session| session.extend_unlocked(leases, ttl)),
            _ => self.call(|session| session.extend(leases, ttl)),
        }
    }

    pub(crate) fn recorded_failure(&mut self) -> LastFailure {
        let failure = self.0.checkout.connection().last_failure();
        failure.map_or(LastFailure::Nothing, LastFailure::Failed)
    }

    pub(crate) fn limit_time_to_commit(&mut self, lease: LeaseTtl) -> Result<()> {
        let result = self.0.checkout.connection().expect_commit(lease);
        result
            .map_err(crate::classify)
            .inspect_err(|error| self.0.checkout.note(error))
    }
}
