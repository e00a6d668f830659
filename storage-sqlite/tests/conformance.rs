//! The conformance kit, on a SQLite file.

use storage_core::{BoxError, ManualClock};
use storage_sqlite::{SqliteStore, StoreBuilder};
use tempfile::TempDir;

struct Sqlite {
    folder: TempDir,
    clock: ManualClock,
}

impl Sqlite {
    fn builder(&self) -> StoreBuilder {
        SqliteStore::builder(self.folder.path().join("outbox.db")).clock(self.clock.clone())
    }
}

impl conformance::Fixture for Sqlite {
    type Store = SqliteStore;

    fn create(clock: ManualClock) -> Result<Self, BoxError> {
        let folder = tempfile::tempdir()?;
        let fixture = Self { folder, clock };
        fixture.builder().migrate()?;
        Ok(fixture)
    }

    fn open(&self) -> Result<SqliteStore, BoxError> {
        Ok(self.builder().open()?)
    }
}

conformance::suite!(Sqlite, fanout, durability, policies, history, editing);
