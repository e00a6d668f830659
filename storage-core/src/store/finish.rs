//! The one place where core ends leases.

use crate::{Error, ErrorKind, Fenced, Result, Settlement, Store};

/// Settles, and returns a result for each settlement, in order.
///
/// Rounds, transactional handlers, fan-out and schedules all end their jobs here. Whatever must
/// happen exactly once with a job's end goes in the same transaction, for the items that were applied.
pub(crate) fn finish<S: Store + ?Sized>(
    tx: &mut S,
    settlements: &[Settlement],
) -> Result<Vec<Fenced>> {
    if settlements.is_empty() {
        return Ok(Vec::new());
    }
    let results = tx.settle(settlements)?;
    if results.len() != settlements.len() {
        let (given, asked) = (results.len(), settlements.len());
        let message = format!("the backend gave {given} results for {asked} settlements");
        return Err(Error::new(ErrorKind::Other, message));
    }
    Ok(results)
}
