//! Helpers that the other crates of this workspace share with core. They are not part of the API,
//! and may change in any release.

pub use crate::backend::schema::check_applied_format;
pub use crate::error::find_cause;
pub use crate::fanout::codec::DELIVERY_PREFIX;
pub use crate::readable::{format_duration, is_unprintable, parse_duration};
pub use crate::store::records::unless_lacking;
pub use crate::sync::lock;
