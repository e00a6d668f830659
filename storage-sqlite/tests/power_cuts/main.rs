//! What a power cut leaves of the store.
//!
//! An application runs on a VFS that records each write and sync. The power is then cut at one of
//! them: a simulated disk plays the record up to there, and damages what was not synced. Whatever
//! the application did or was told after that point counts for nothing. The files that are left are
//! checked, and the next run starts on them.
//!
//! `OUTBOX_TEST_FULL=1` makes 2,000 cuts and not 50, and `--nocapture` shows where they fell.
//! `OUTBOX_POWER_CUT_SEED` runs one chain of cuts alone.

mod application;
mod chain;
mod checks;
mod disk;
mod history;
mod place;
mod setting;
mod state;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../store/support.rs"]
mod support;
mod tally;
mod vfs;
mod workload;

use anyhow::{Result, bail, ensure};

use crate::chain::{Chain, SEED_VARIABLE};
use crate::checks::{Fault, Violation};
use crate::setting::{Mode, Setting};
use crate::support::size;
use crate::tally::Tally;

/// A weakened setting must be caught within this many cuts.
const MOST_CUTS_TO_CATCH: usize = 300;

#[test]
fn full_in_wal_loses_nothing_that_was_acknowledged() -> Result<()> {
    survives(Mode::WalFull, size(17, 667))
}

#[test]
fn full_under_a_rollback_journal_loses_nothing_that_was_acknowledged() -> Result<()> {
    survives(Mode::RollbackFull, size(16, 666))
}

#[test]
fn normal_in_wal_keeps_a_prefix_of_whole_transactions() -> Result<()> {
    survives(Mode::WalNormal, size(17, 667))
}

#[test]
fn synchronous_off_is_caught() -> Result<()> {
    let off = |mode| Setting::weakened(mode, "OFF");
    catch(off(Mode::WalFull), Fault::Lost)?;
    catch(off(Mode::WalNormal), Fault::Unsound)?;
    catch(off(Mode::RollbackFull), Fault::Unsound)?;
    Ok(())
}

/// Release 1 did not sync the folder after deleting the journal. The journal can then come back,
/// and undo a commit.
#[test]
fn release_1s_full_under_a_rollback_journal_is_caught() -> Result<()> {
    let others = catch(Setting::weakened(Mode::RollbackFull, "FULL"), Fault::Lost)?;
    ensure!(others.is_empty(), "it should only lose commits: {others:?}");
    Ok(())
}

fn survives(mode: Mode, cuts: usize) -> Result<()> {
    let (setting, mut tally) = (Setting::sound(mode), Tally::default());
    if let Ok(seed) = std::env::var(SEED_VARIABLE) {
        Chain::new(setting, seed.parse()?).run(usize::MAX, &mut tally)?;
        println!("{setting}, seed {seed} alone: {tally}");
        return Ok(());
    }
    let mut seed = 0;
    while tally.cuts() < cuts {
        Chain::new(setting, seed).run(cuts - tally.cuts(), &mut tally)?;
        seed += 1;
    }
    println!("{setting}: {tally}");
    tally.check_reach(mode)
}

/// Cuts the power until the checks find `expected`. Returns the other violations that they found.
fn catch(setting: Setting, expected: Fault) -> Result<Vec<Violation>> {
    let (mut tally, mut others, mut seed) = (Tally::default(), Vec::new(), 0);
    while tally.cuts() < MOST_CUTS_TO_CATCH {
        if let Err(error) = Chain::new(setting, seed).run(usize::MAX, &mut tally) {
            let violation: Violation = error.downcast()?;
            println!("{setting}: caught at cut {}: {violation}", tally.cuts());
            if violation.fault == expected {
                return Ok(others);
            }
            others.push(violation);
        }
        seed += 1;
    }
    bail!("{setting}: no cut gave {expected:?}, so the disk or the checks are too lenient")
}
