//! What is particular to the SQLite store, and the faults that it must survive with a real worker.
//!
//! `OUTBOX_TEST_FULL=1` runs the heavy cases at full size. With `--nocapture` they say what they
//! counted.

mod borrowed;
mod concrete;
mod costs;
mod damage;
mod editing;
mod failures;
mod format;
mod format_2;
mod full_worker;
mod group_commit;
mod growth;
mod history;
mod lapsed;
mod modes;
mod plain_sql;
mod policies;
mod prefixes;
#[cfg(unix)]
mod replaced;
mod runs;
mod runtime;
mod schema;
mod site;
mod support;
mod sweeps;
mod workers;
