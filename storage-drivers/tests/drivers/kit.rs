//! The conformance kit's cases about puts, through each adapter.

use std::sync::Arc;

use anyhow::Result;
use conformance::__private::{CASES, Parts, run};
use conformance::Fixture;
use storage_core::{BoxError, ManualClock};

use crate::driver::Driver;
use crate::routed::Routed;
use crate::site::Site;

/// On `Driver::ALL[DRIVER]`. The kit makes its fixtures from a type alone.
struct Adapted<const DRIVER: usize>(Arc<Site>);

impl<const DRIVER: usize> Fixture for Adapted<DRIVER> {
    type Store = Routed;

    fn create(clock: ManualClock) -> Result<Self, BoxError> {
        let engine = Driver::ALL[DRIVER].engine();
        Ok(Self(Arc::new(Site::with_clock(engine, Some(clock))?)))
    }

    fn open(&self) -> Result<Routed, BoxError> {
        Ok(Routed::open(Driver::ALL[DRIVER], &self.0)?)
    }
}

/// Runs every case whose name starts with one of `starts`.
fn run_cases(driver: Driver, starts: &[&str]) -> Result<()> {
    let run = match driver {
        Driver::Rusqlite => run::<Adapted<0>>,
        Driver::SqlxSqlite => run::<Adapted<1>>,
        Driver::SeaOrmSqlite => run::<Adapted<2>>,
        Driver::SqlxPostgres => run::<Adapted<3>>,
        Driver::SeaOrmPostgres => run::<Adapted<4>>,
        Driver::TokioPostgres => run::<Adapted<5>>,
    };
    for start in starts {
        let names = CASES.iter().map(|case| case.name);
        let names: Vec<_> = names.filter(|name| name.starts_with(start)).collect();
        anyhow::ensure!(!names.is_empty(), "the kit has no case {start}");
        for name in names {
            run(name, Parts::default().fanout());
        }
    }
    Ok(())
}

fn put(driver: Driver) -> Result<()> {
    run_cases(
        driver,
        &[
            "put::",
            "transaction::refused_call_leaves_it_usable",
            "ordering::one_at_a_time_in_put_order",
            "ordering::waiting_head_is_never_displaced",
            "watch::wakes_for_a_put_on_any_handle",
            "watch::wakes_after_the_commit",
        ],
    )
}

fn unique(driver: Driver) -> Result<()> {
    run_cases(
        driver,
        &["unique::", "race::each_unique_key_has_one_creator"],
    )
}

fn limits(driver: Driver) -> Result<()> {
    run_cases(
        driver,
        &[
            "limits::longest_texts_are_kept",
            "limits::largest_payload_is_kept",
            "limits::past_a_limit_nothing_is_written",
            "limits::texts_are_compared_exactly",
            "limits::earliest_and_latest_times_are_kept",
        ],
    )
}

fn publish(driver: Driver) -> Result<()> {
    run_cases(
        driver,
        &[
            "fanout::event_is_one_job_until_dispatched",
            "fanout::delivery_carries_the_event_and_its_target",
            "fanout::repeat_is_a_no_op",
            "fanout::refused_event_writes_nothing",
            "fanout::event_ids_and_unique_keys_never_meet",
            "fanout::many_pages_keep_their_order",
        ],
    )
}

crate::for_each_driver!(put, unique, limits, publish);
