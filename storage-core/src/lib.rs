//! A transactional outbox and durable job store, generic over its backend.

#![forbid(unsafe_code)]

mod api;
pub mod backend;
mod changes;
mod clock;
mod encoding;
mod error;
mod fanout;
mod job;
pub mod limits;
mod store;
mod sync;
mod time;
pub mod worker;

#[cfg(feature = "tokio")]
pub use api::asynchronous::AsyncOutbox;
pub use api::listing::InspectExt;
pub use api::outbox::Outbox;
pub use api::put::StoreExt;
pub use api::sweep::Batches;
pub use backend::schema::Prefix;
pub use changes::{Mark, Wake, Watch};
pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use fanout::delivery::{Delivery, PublishedEvent};
pub use fanout::event::{Event, Target};
pub use job::headers::{Headers, set_put_hook};
pub use job::id::{DeadLetterId, DeliveryId, JobId};
pub use job::kind::{IntoKind, Kind, Priority};
pub use job::new_job::{NewJob, Receipt};
pub use job::stored::{DeadLetter, Job, JobState, QueuedJob};
pub use job::text::{ErrorText, Key, Name};
#[cfg(feature = "serde")]
pub use job::typed::TypedJob;
pub use store::any::AnyStore;
pub use store::claim::Claim;
pub use store::cursor::{Cursor, Page, Paging};
pub use store::dead_letters::DeadLetterStore;
pub use store::filter::{DeadFilter, JobFilter};
pub use store::inspect::Inspect;
pub use store::lease::{Fenced, Lease, LeaseTtl, LeasedJob, Settlement, Token, Verdict};
pub use store::queue::{FanoutStore, Store};
pub use store::stats::{Counts, KindStats, Stats};
pub use store::steer::{Cancelled, RanNow, Steer};
pub use store::transactor::{ReadTransaction, Transaction, Transactor};
pub use time::{Timestamp, When};

/// The traits, and the few types that nearly every application names.
pub mod prelude {
    #[cfg(feature = "tokio")]
    pub use crate::AsyncOutbox;
    #[cfg(feature = "serde")]
    pub use crate::TypedJob;
    pub use crate::{Inspect, InspectExt, NewJob, Outbox, Steer, Store, StoreExt, Transactor};
}
