//! Policies, coalescing, workflows and a soak of everything, under real processes, on each SQL backend.
//!
//! `OUTBOX_TEST_FULL=1` runs each at its full size, for minutes (the soak for 30), and prints what it
//! measured:
//!
//! ```text
//! OUTBOX_TEST_FULL=1 scripts/with-postgres cargo test --release -p outbox --features postgres \
//!     --test processes -- --include-ignored --nocapture --test-threads 1
//! ```

#![cfg(all(unix, feature = "sqlite-system"))]

mod caps;
mod child;
mod debounce;
mod fairness;
mod ledger;
mod rates;
mod site;
mod soak;
mod workers;
mod workflow;

#[cfg(feature = "postgres")]
#[allow(dead_code, reason = "shared with the backend's tests")]
#[path = "../../../storage-postgres/tests/support/mod.rs"]
mod support;

fn is_full_size() -> bool {
    std::env::var_os("OUTBOX_TEST_FULL").is_some_and(|value| value == "1")
}

fn size<T>(small: T, full: T) -> T {
    if is_full_size() { full } else { small }
}

macro_rules! on_each_backend {
    ($($module:ident::$test:ident,)*) => {
        mod sqlite {$(
            #[test]
            fn $test() -> anyhow::Result<()> {
                crate::child::play_if_asked();
                crate::$module::$test(&crate::site::Site::sqlite()?)
            }
        )*}

        #[cfg(feature = "postgres")]
        mod postgres {$(
            #[test]
            #[ignore = "needs a server"]
            fn $test() -> anyhow::Result<()> {
                crate::child::play_if_asked();
                crate::$module::$test(&crate::site::Site::postgres()?)
            }
        )*}
    };
}

on_each_backend! {
    caps::no_group_passes_its_cap_while_workers_are_killed_and_frozen,
    rates::no_span_passes_the_rate_and_waiting_writes_nothing,
    fairness::one_job_gets_past_a_large_backlog,
    debounce::last_edit_of_each_document_is_run_while_workers_fail_and_are_killed,
    workflow::step_after_many_jobs_starts_once_while_workers_are_killed,
    soak::ledger_balances_and_resources_level_off,
}
