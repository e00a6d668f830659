//! What a backend needs and an application does not.
pub(crate) mod schema;
pub use crate::changes::Changes;
pub use schema::check_schema;
