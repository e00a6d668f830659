//! What a backend needs and an application does not: checked requests, and the logic that every
//! backend would otherwise repeat.
//!
//! The enums that tell a backend what to do, such as [`Edit`] and [`Part`], are exhaustive on
//! purpose. A backend could not obey a variant that it does not know, so none will be added.

pub mod history;
pub mod marked;
mod row;
pub(crate) mod schema;

pub use row::RowReader;
pub use schema::{check_format, check_schema};

pub use crate::changes::Changes;
pub use crate::fanout::dispatch::dispatch_step;
pub use crate::fanout::event::CheckedEvent;
pub use crate::job::id::{IdParts, IdSource};
pub use crate::job::new_job::CheckedJob;
pub use crate::job::unique::{KeySpace, UniqueKey};
pub use crate::policy::claimer::Claimer;
pub use crate::store::cursor::Position;
pub use crate::store::dead_letters::Sweep;
pub use crate::store::editor::{
    Edit, Editor, FoundJobs, Hold, JobLock, LockedRecords, LockedValue, Presence, RecordLock,
    StoredJob,
};
pub use crate::store::groups::{
    Found, GroupCount, GroupStore, JobInLine, Part, Place, Probe, ReadGroups, Slot, Survey,
};
pub use crate::store::history::{
    HistoryEntry, HistoryRow, HistoryRows, HistoryScan, HistoryStore, ReadHistory, TallyRange,
};
pub use crate::store::inspect::{Scan, Search, SweepRow};
pub use crate::store::queue::LastFailure;
pub use crate::store::records::{
    Fetched, ReadRecords, Record, RecordChange, RecordKey, RecordStore,
};
pub use crate::store::steer::KeySweep;
