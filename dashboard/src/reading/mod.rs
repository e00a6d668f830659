//! The reads whose cost can grow with the outbox, and the cache that keeps pages quick despite them.

mod activity;
mod cache;
mod errors;
mod filters;
mod listing;
mod survey;
mod walk;

pub(crate) use self::activity::{Activity, ActivityOf, BUCKETS, Bucket, Span};
pub(crate) use self::cache::{Cache, Cause, Lookup, Query};
pub(crate) use self::errors::{ErrorGroup, ErrorGroups, ErrorsOf};
pub(crate) use self::filters::{DeadQuery, JobQuery, state_of};
pub(crate) use self::listing::{HeadOf, Listed, PageOf, Row, ToRow};
pub(crate) use self::survey::{GroupsOf, Survey, SurveyOf, keeps_history};
pub(crate) use self::walk::{Source, through, walk};
