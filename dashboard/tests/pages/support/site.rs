//! A new outbox with a clock of its own, and short ways to fill it.

use std::time::Duration;

use outbox::backend::Claimer;
use outbox::prelude::*;
use outbox::worker::{Failure, Payload, Route, Worker, WorkerBuilder};
use outbox::{AnyStore, Claim, Counts, JobId, Kind, LeaseTtl, ManualClock, SqliteStore, Timestamp};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    Sqlite,
    #[cfg(feature = "test-postgres")]
    Postgres,
}

pub(crate) struct Site {
    pub(crate) store: AnyStore,
    pub(crate) clock: ManualClock,
    place: Place,
}

enum Place {
    Folder(TempDir),
    #[cfg(feature = "test-postgres")]
    Schema(postgres::Schema),
}

impl Site {
    pub(crate) fn new(backend: Backend) -> Self {
        let site = Self::in_format_1(backend);
        let clock = site.clock.clone();
        let store = match &site.place {
            Place::Folder(folder) => {
                let store = SqliteStore::builder(folder.path().join("outbox.db"));
                AnyStore::new(store.clock(clock).migrate().unwrap())
            }
            #[cfg(feature = "test-postgres")]
            Place::Schema(schema) => AnyStore::new(schema.store().clock(clock).migrate().unwrap()),
        };
        Self { store, ..site }
    }

    pub(crate) fn in_format_1(backend: Backend) -> Self {
        let start: Timestamp = "2030-01-31T09:00:30Z".parse().unwrap();
        let (clock, prefix) = (ManualClock::new(start), outbox::Prefix::default());
        let first_of = |all: String, later: String| all.strip_suffix(&later).unwrap().to_owned();
        let (store, place) = match backend {
            Backend::Sqlite => {
                use outbox::diesel::connection::{Connection, SimpleConnection};
                use outbox::sqlite::{migration_sql, migration_sql_after};

                let folder = tempfile::tempdir().unwrap();
                let path = folder.path().join("outbox.db");
                let sql = first_of(
                    migration_sql(&prefix),
                    migration_sql_after(&prefix, 1).unwrap(),
                );
                let connection =
                    outbox::diesel::SqliteConnection::establish(path.to_str().unwrap());
                connection.unwrap().batch_execute(&sql).unwrap();
                let store = SqliteStore::builder(path).clock(clock.clone()).open();
                (AnyStore::new(store.unwrap()), Place::Folder(folder))
            }
            #[cfg(feature = "test-postgres")]
            Backend::Postgres => {
                use outbox::postgres::{migration_sql, migration_sql_after};

                let schema = postgres::Schema::new();
                schema.run(&first_of(
                    migration_sql(&prefix),
                    migration_sql_after(&prefix, 1).unwrap(),
                ));
                let store = schema.store().clock(clock.clone()).open();
                (AnyStore::new(store.unwrap()), Place::Schema(schema))
            }
        };
        Self {
            store,
            clock,
            place,
        }
    }

    /// Each job is put a millisecond after the last, so that their order is plain.
    pub(crate) fn put(&self, job: NewJob) -> JobId {
        self.clock.advance(Duration::from_millis(1));
        self.store.put(job).unwrap().id
    }

    pub(crate) fn worker(&self) -> WorkerBuilder<AnyStore> {
        Worker::builder(self.store.clone()).batch(1000)
    }

    /// Finishes the due jobs of `name`.
    pub(crate) fn finish(&self, name: &str) {
        let worker = self.worker().unlisted().handle(name, |_, _| Ok(()));
        worker.build().unwrap().run_due().unwrap();
    }

    /// Fails the due jobs of `route` for good, each with its payload as the error.
    pub(crate) fn fail(&self, route: Route<Payload>) {
        self.clock.advance(Duration::from_millis(1));
        let worker = self.worker().unlisted().handle(route, |payload, _| {
            Err(Failure::permanent(String::from_utf8_lossy(&payload)))
        });
        worker.build().unwrap().run_due().unwrap();
    }

    /// Makes a dead letter.
    pub(crate) fn bury(&self, job: NewJob, name: &str) -> JobId {
        let id = self.put(job);
        self.fail(Route::raw(name));
        id
    }

    /// Leases one job of `name`, as a worker that then goes silent.
    pub(crate) fn lease(&self, name: &str) {
        let claim = Claim::new(1, LeaseTtl::new(super::MINUTE * 30).unwrap()).unwrap();
        let claim = claim.with_kind(Kind::new(name, 1).unwrap(), 1);
        let leased = self.store.write(|tx| Claimer::new().claim(tx, &claim));
        assert_eq!(leased.unwrap().len(), 1);
    }

    pub(crate) fn counts(&self) -> Counts {
        self.store.stats().unwrap().counts
    }
}

#[cfg(feature = "test-postgres")]
mod postgres {
    use outbox::diesel::PgConnection;
    use outbox::diesel::connection::{Connection, SimpleConnection};
    use outbox::postgres::{PostgresBuilder, PostgresStore};

    pub(super) struct Schema {
        name: String,
        url: String,
    }

    impl Schema {
        pub(super) fn new() -> Self {
            let server = std::env::var("OUTBOX_TEST_POSTGRES_URL").expect(
                "OUTBOX_TEST_POSTGRES_URL is not set; run this under scripts/with-postgres",
            );
            let name = format!("dashboard_{:x}", fastrand::u64(..));
            let joint = if server.contains('?') { '&' } else { '?' };
            let url = format!("{server}{joint}options=-csearch_path%3D{name}");
            let schema = Self { name, url };
            schema.run(&format!("CREATE SCHEMA {}", schema.name));
            schema
        }

        pub(super) fn store(&self) -> PostgresBuilder {
            PostgresStore::builder(&self.url)
        }

        pub(super) fn run(&self, sql: &str) {
            let mut connection = PgConnection::establish(&self.url).unwrap();
            let sql = format!("SET client_min_messages = error; {sql}");
            connection.batch_execute(&sql).unwrap();
        }
    }

    impl Drop for Schema {
        fn drop(&mut self) {
            self.run(&format!("DROP SCHEMA {} CASCADE", self.name));
        }
    }
}
