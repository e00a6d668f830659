//! Children of `fork`. The one test here has the process to itself.
#![cfg(unix)]
#![allow(unsafe_code)]

#[allow(dead_code)]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, ensure};
use storage_core::ErrorKind;
use storage_core::prelude::*;

use crate::support::Schema;

/// Whether a thread asleep at the fork can hang the child depends on addresses, hence the rounds.
const ROUNDS: u64 = 10;
const STORES: u64 = 8;

fn in_a_child(checks: impl FnOnce() -> Result<()>) {
    // SAFETY: the process's other threads are idle.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        // SAFETY: it touches no memory. A child that hangs is ended, and so fails the test.
        unsafe { libc::alarm(60) };
        let outcome = catch_unwind(AssertUnwindSafe(checks));
        // SAFETY: it touches no memory.
        unsafe { libc::_exit((!matches!(outcome, Ok(Ok(())))).into()) }
    }
    let mut status = -1;
    // SAFETY: `status` lives for the call.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0, "the child failed");
}

#[test]
#[ignore = "needs a server"]
fn a_child_is_refused_its_parents_stores_and_can_open_its_own() -> Result<()> {
    let schema = Schema::new()?;
    let open_several = || -> storage_core::Result<Vec<_>> {
        (0..STORES).map(|_| schema.builder().migrate()).collect()
    };
    for round in 1..=ROUNDS {
        let mut stores = open_several()?;
        in_a_child(|| {
            for inherited in stores.drain(..) {
                let refusal = inherited.stats().err().map(|error| error.kind());
                ensure!(refusal == Some(ErrorKind::Misuse));
            }
            for own in open_several()? {
                own.put(NewJob::new("work", "from the child"))?;
            }
            Ok(())
        });
        assert_eq!(stores[0].stats()?.counts.total(), round * STORES);
    }
    Ok(())
}
