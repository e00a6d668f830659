//! The example on the crate's front page.

#[allow(dead_code, reason = "its `main` reads the environment")]
#[path = "../../examples/orders.rs"]
mod orders;

use anyhow::Result;
use storage_core::prelude::*;

use crate::support::Schema;

#[test]
#[ignore = "needs a server"]
fn it_stores_its_order_and_finishes_its_job() -> Result<()> {
    let schema = Schema::new()?;
    orders::run_shop(&schema.url)?;
    assert_eq!(schema.number("SELECT id FROM orders")?, 17);
    assert_eq!(
        schema.number("SELECT count(*) FROM outbox_put_order WHERE is_called")?,
        1
    );
    let counts = schema.builder().open()?.stats()?.counts;
    assert_eq!((counts.total(), counts.dead), (0, 0));
    Ok(())
}
