//! The conformance kit, whose clock is injected.

use storage_core::{BoxError, ManualClock};
use storage_postgres::PostgresStore;

use crate::steps::own_prefix;
use crate::support::Schema;

struct Postgres(Schema, ManualClock);

impl conformance::Fixture for Postgres {
    type Store = PostgresStore;

    fn create(clock: ManualClock) -> Result<Self, BoxError> {
        let schema = Schema::new()?;
        schema.builder().prefix(own_prefix(&schema)?).migrate()?;
        Ok(Self(schema, clock))
    }

    fn open(&self) -> Result<PostgresStore, BoxError> {
        let builder = self.0.builder().prefix(own_prefix(&self.0)?);
        Ok(builder.clock(self.1.clone()).open()?)
    }
}

conformance::suite!(
    #[ignore = "needs a server"]
    Postgres,
    fanout,
    durability
);
