//! The contract: the traits that a backend implements, with their requests and results.

pub(crate) mod any;
pub(crate) mod claim;
pub(crate) mod cursor;
pub(crate) mod dead_letters;
pub(crate) mod editor;
pub(crate) mod filter;
pub(crate) mod finish;
pub(crate) mod groups;
pub(crate) mod history;
pub(crate) mod inspect;
pub(crate) mod lease;
pub(crate) mod owner;
pub(crate) mod queue;
pub(crate) mod records;
pub(crate) mod stats;
pub(crate) mod steer;
pub(crate) mod transactor;
