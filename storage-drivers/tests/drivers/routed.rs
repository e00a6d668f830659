//! A store whose puts go through a driver's adapter, so that the conformance kit can judge it.
//!
//! A driver can only put. So each other call commits what was put before it, and then runs in a
//! transaction of its own on the real store.

use std::sync::{Arc, Mutex};

use storage_core::backend::{CheckedEvent, CheckedJob, KeySweep, Position, Scan, Sweep};
use storage_core::*;

use crate::driver::{Connection, Driver, call};
use crate::site::Site;

#[derive(Clone)]
pub(crate) struct Routed {
    store: AnyStore,
    idle: Arc<Mutex<Vec<Connection>>>,
    driver: Driver,
    site: Arc<Site>,
}

impl Routed {
    pub(crate) fn open(driver: Driver, site: &Arc<Site>) -> anyhow::Result<Self> {
        Ok(Self {
            store: site.open()?,
            idle: Arc::default(),
            driver,
            site: Arc::clone(site),
        })
    }
}

pub(crate) struct Tx {
    handle: Routed,
    open: Option<Connection>,
}

fn other(error: anyhow::Error) -> Error {
    Error::classified(ErrorKind::Other, error)
}

impl Tx {
    fn begun(&mut self) -> Result<&mut Connection> {
        let connection = match self.open.take() {
            Some(open) => open,
            None => {
                let Routed { driver, site, .. } = &self.handle;
                let idle = self.handle.idle.lock().expect("not poisoned").pop();
                let mut connection = idle
                    .map_or_else(|| driver.connect(site), Ok)
                    .map_err(other)?;
                connection.execute("BEGIN").map_err(other)?;
                connection
            }
        };
        Ok(self.open.insert(connection))
    }

    fn end(&mut self, sql: &str) -> Result<()> {
        if let Some(mut connection) = self.open.take() {
            connection.execute(sql).map_err(other)?;
            let mut idle = self.handle.idle.lock().expect("not poisoned");
            idle.push(connection);
        }
        Ok(())
    }

    fn on_store<T>(&mut self, call: impl FnOnce(&mut dyn Transaction) -> Result<T>) -> Result<T> {
        self.end("COMMIT")?;
        self.handle.store.write(call)
    }
}

impl Transactor for Routed {
    type Tx = Tx;
    type ReadTx = dyn ReadTransaction;

    fn write<T, E: From<Error>>(&self, work: impl FnOnce(&mut Tx) -> Result<T, E>) -> Result<T, E> {
        let mut tx = Tx {
            handle: self.clone(),
            open: None,
        };
        let result = work(&mut tx);
        tx.end(if result.is_ok() { "COMMIT" } else { "ROLLBACK" })?;
        result
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.store.read(work)
    }

    fn watch(&self) -> Watch {
        self.store.watch()
    }
}

macro_rules! on_store {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
            self.on_store(|tx| tx.$name($($argument),*))
        }
    )*};
}

impl Store for Tx {
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        call!(self.begun()?, insert(jobs))
    }

    fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
        Some(self)
    }

    on_store! {
        claim(claim: &Claim) -> Vec<LeasedJob>;
        extend(leases: &[Lease], ttl: LeaseTtl) -> Vec<Fenced>;
        settle(settlements: &[Settlement]) -> Vec<Fenced>;
    }
}

impl FanoutStore for Tx {
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        call!(self.begun()?, insert_event(event))
    }

    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        self.on_store(|tx| tx.fanout().expect("both backends have it").take_page(job))
    }
}

impl DeadLetterStore for Tx {
    on_store! {
        replay_batch(sweep: &Sweep) -> Vec<Position>;
        purge_batch(sweep: &Sweep) -> Vec<Position>;
    }
}

impl Steer for Tx {
    on_store! {
        cancel(id: JobId, force: bool) -> Cancelled;
        run_now(id: JobId) -> RanNow;
        set_paused(name: &Name, paused: bool) -> bool;
        prune_batch(sweep: &KeySweep) -> Vec<Timestamp>;
    }
}

impl Inspect for Tx {
    on_store! {
        now() -> Timestamp;
        outbox_id() -> u64;
        stats() -> Stats;
        scan_jobs(scan: &Scan<JobFilter>) -> Vec<QueuedJob>;
        scan_dead(scan: &Scan<DeadFilter>) -> Vec<DeadLetter>;
        next_due(kinds: &[Kind]) -> Option<Timestamp>;
    }
}
