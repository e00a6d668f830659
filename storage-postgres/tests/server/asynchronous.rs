//! Puts that share a diesel-async transaction.

use anyhow::{Result, bail};
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use storage_core::prelude::*;
use storage_core::{ErrorKind, Event, Target};

use crate::errors::REFUSE_COMMITS;
use crate::steps::{bulky_jobs, drain, failure, job, outbox};

#[tokio::test]
#[ignore = "needs a server"]
async fn rows_jobs_and_events_commit_or_vanish_together() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute("CREATE TABLE orders (id integer)")?;
    let mut connection = AsyncPgConnection::establish(&schema.url).await?;
    for (commit, orders, jobs) in [(false, 0, 0), (true, 1, 4)] {
        let transaction = connection.transaction(async |connection| {
            connection
                .batch_execute("INSERT INTO orders VALUES (17)")
                .await?;
            let mut outbox = store.on_async(connection);
            outbox.put(job("a")).await?;
            outbox.put_all([job("b"), job("c")]).await?;
            let event = Event::new("order-17", "placed", "").targets([Target::new("hook", "a")]);
            outbox.publish(event).await?;
            assert_eq!(store.stats()?.counts.total(), 0);
            if commit { Ok(()) } else { bail!("declined") }
        });
        let result = transaction.await;
        assert_eq!(result.is_ok(), commit, "{result:?}");
        assert_eq!(schema.number("SELECT count(*) FROM orders")?, orders);
        assert_eq!(store.stats()?.counts.total(), jobs);
    }
    assert_eq!(drain(&store)?, ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a server"]
async fn both_drivers_share_unique_keys_on_any_task() -> Result<()> {
    let (schema, store) = outbox()?;
    let first = store.put(job("a").unique_key("k"))?;
    let mut connection = AsyncPgConnection::establish(&schema.url).await?;
    let repeat = async move {
        let mut outbox = store.on_async(&mut connection);
        outbox.put_all(vec![job("a").unique_key("k")]).await
    };
    let repeat = tokio::spawn(repeat).await??[0];
    assert_eq!((repeat.id, repeat.created), (first.id, false));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a server"]
async fn a_put_of_several_statements_is_still_atomic() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(job("first").unique_key("taken"))?;
    let mut connection = AsyncPgConnection::establish(&schema.url).await?;
    for (begin, commit) in [("SELECT", "SELECT"), ("BEGIN", "COMMIT")] {
        connection.batch_execute(begin).await?;
        let batch = bulky_jobs().chain([job("other").unique_key("taken")]);
        let refused = store.on_async(&mut connection).put_all(batch).await;
        assert_eq!(failure(refused), Some(ErrorKind::Conflict));
        connection.batch_execute(commit).await?;
        assert_eq!(store.stats()?.counts.total(), 1, "after {begin}");
    }
    store
        .on_async(&mut connection)
        .put_all(bulky_jobs())
        .await?;
    assert_eq!(store.stats()?.counts.total(), 4);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a server"]
async fn errors_are_known_by_their_code() -> Result<()> {
    let (schema, store) = outbox()?;
    let mut connection = AsyncPgConnection::establish(&schema.url).await?;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT";
    connection.batch_execute(begin).await?;
    store.put(job("a").unique_key("k"))?;
    let stale = store
        .on_async(&mut connection)
        .put(job("a").unique_key("k"))
        .await;
    assert_eq!(failure(stale), Some(ErrorKind::Busy));
    connection.batch_execute("ROLLBACK").await?;

    schema.execute(REFUSE_COMMITS)?;
    let refused = store.on_async(&mut connection).put(job("b")).await;
    assert_eq!(failure(refused), Some(ErrorKind::Full));

    connection.batch_execute("BEGIN").await?;
    schema.terminate("true")?;
    let cut_off = store.on_async(&mut connection).put(job("c")).await;
    assert!(cut_off.is_err_and(|error| error.is_retryable()));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a server"]
async fn an_option_that_it_cannot_carry_out_is_refused() -> Result<()> {
    let (schema, store) = outbox()?;
    let mut connection = AsyncPgConnection::establish(&schema.url).await?;
    let hour = std::time::Duration::from_secs(3600);
    for job in [job("a").expires(hour), job("a").debounce("k", hour)] {
        let put = store.on_async(&mut connection).put(job).await;
        assert_eq!(failure(put), Some(ErrorKind::Unsupported));
    }
    assert_eq!(store.stats()?.counts.total(), 0);
    Ok(())
}
