//! The conformance kit, whose clock is injected.

use storage_core::{BoxError, ManualClock};
use storage_postgres::PostgresStore;

use crate::support::Schema;

struct Postgres(Schema, ManualClock);

impl conformance::Fixture for Postgres {
    type Store = PostgresStore;

    fn create(clock: ManualClock) -> Result<Self, BoxError> {
        let schema = Schema::new()?;
        schema.builder().migrate()?;
        Ok(Self(schema, clock))
    }

    fn open(&self) -> Result<PostgresStore, BoxError> {
        Ok(self.0.builder().clock(self.1.clone()).open()?)
    }
}

conformance::suite!(
    #[ignore = "needs a server"]
    Postgres,
    fanout,
    durability
);
