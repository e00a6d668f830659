//! What a job is, before and after it is stored.

#[cfg(feature = "serde")]
mod finite;
pub(crate) mod headers;
pub(crate) mod id;
pub(crate) mod kind;
pub(crate) mod marks;
pub(crate) mod new_job;
pub(crate) mod options;
pub(crate) mod stored;
pub(crate) mod text;
#[cfg(feature = "serde")]
pub(crate) mod typed;
pub(crate) mod unique;
