//! The conformance kit, whose clock is injected.

use anyhow::Result;
use storage_core::{BoxError, ManualClock};
use storage_postgres::{PostgresBuilder, PostgresStore};

use crate::steps::{format_1_sql, own_prefix};
use crate::support::Schema;

/// Runs the kit on an outbox that `$install` makes, through handles from `$builder`.
macro_rules! suite {
    ($install:path, $builder:path $(, $part:ident)*) => {
        use super::*;

        struct Postgres(Schema, ManualClock);

        impl conformance::Fixture for Postgres {
            type Store = PostgresStore;

            fn create(clock: ManualClock) -> Result<Self, BoxError> {
                let schema = Schema::new()?;
                $install(&schema)?;
                Ok(Self(schema, clock))
            }

            fn open(&self) -> Result<PostgresStore, BoxError> {
                let builder: PostgresBuilder = $builder(&self.0);
                let builder = builder.prefix(own_prefix(&self.0)?);
                Ok(builder.clock(self.1.clone()).open()?)
            }
        }

        conformance::suite!(
            #[ignore = "needs a server"]
            Postgres,
            fanout,
            durability
            $(, $part)*
        );
    };
}

fn migrate(schema: &Schema) -> Result<()> {
    schema.builder().prefix(own_prefix(schema)?).migrate()?;
    Ok(())
}

fn install_format_1(schema: &Schema) -> Result<()> {
    schema.execute(&format_1_sql(&own_prefix(schema)?)?)
}

mod newest_format {
    suite!(migrate, Schema::builder, policies, history, editing);
}

mod remembered_places {
    suite!(
        migrate,
        crate::steps::always_remembering,
        policies,
        history,
        editing
    );
}

mod format_1 {
    suite!(install_format_1, Schema::builder);
}
