//! Opening a store by its address. The command's tests cover the mistakes that are refused.

use anyhow::Result;
use outbox::prelude::*;
use outbox::{Address, AnyStore, ErrorKind};

fn failure(result: outbox::Result<AnyStore>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[cfg(feature = "sqlite-system")]
#[test]
fn a_path_and_its_urls_name_one_file_that_only_migrate_creates() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("shop.db");
    assert!(outbox::open(&path).is_err() && !path.exists());

    outbox::migrate(&path)?.put(NewJob::new("a", ""))?;
    for scheme in ["sqlite:", "sqlite://", "file:"] {
        let store = outbox::open(format!("{scheme}{}", path.display()))?;
        assert_eq!(store.stats()?.counts.total(), 1);
    }
    let other = outbox::migrate("mysql://user:secret@host/shop");
    assert_eq!(failure(other), Some(ErrorKind::Invalid));
    Ok(())
}

#[test]
fn memory_is_a_new_store_or_names_its_feature() -> Result<()> {
    if cfg!(feature = "memory") {
        outbox::open("memory:")?.put(NewJob::new("a", ""))?;
        assert_eq!(outbox::migrate("memory:")?.stats()?.counts.total(), 0);
    } else {
        assert_eq!(
            failure(outbox::open("memory:")),
            Some(ErrorKind::Unsupported)
        );
    }
    Ok(())
}

#[test]
fn a_password_is_never_printed() -> Result<()> {
    let address = Address::parse("POSTGRES://user:secret@host/shop")?;
    assert_eq!(format!("{address:?}"), "Postgres(..)");
    Ok(())
}

#[cfg(not(feature = "postgres"))]
#[test]
fn postgres_names_its_feature() {
    let error = outbox::open("postgres://host/shop").err();
    assert!(error.is_some_and(|error| error.to_string().contains("feature `postgres`")));
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs a server"]
fn a_postgres_url_is_opened_once_it_is_migrated() -> Result<()> {
    let schema = support::Schema::new()?;
    assert_eq!(
        failure(outbox::open(&schema.url)),
        Some(ErrorKind::NotMigrated)
    );
    outbox::migrate(&schema.url)?.put(NewJob::new("a", ""))?;
    assert_eq!(outbox::open(&schema.url)?.stats()?.counts.total(), 1);
    Ok(())
}

#[cfg(feature = "postgres")]
#[allow(dead_code, reason = "shared with the backend's tests")]
#[path = "../../storage-postgres/tests/support/mod.rs"]
mod support;
