//! The options of a put that core carries out itself: coalescing and expiry.

use std::time::Duration;

use super::new_job::{CheckedJob, check_due};
use crate::{Error, ErrorKind, Key, NewJob, Result, When};

/// What a put does to the job that is waiting with its [coalescing key](NewJob::coalesce).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnWaiting {
    /// Leaves it as it is, and stores nothing.
    Keep,
    /// Gives it this put's content, and leaves its due time.
    Update,
    /// Gives it this put's content and due time.
    #[default]
    Replace,
}

impl OnWaiting {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Update => "update",
            Self::Replace => "replace",
        }
    }
}

/// What becomes of a job whose expiry has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OnExpiry {
    #[default]
    Die,
    Drop,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) coalescing: Option<(Key, OnWaiting)>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) expiry: Option<When>,
    pub(crate) on_expiry: OnExpiry,
}

impl NewJob {
    /// Merges this put into the job of the same name and `key`, if one is waiting.
    ///
    /// A put while that job runs makes one successor, into which later puts merge. The two may
    /// overlap, unless they have an [ordering key](Self::ordering_key).
    ///
    /// ```
    /// use storage_core::prelude::*;
    /// use storage_core::OnWaiting;
    /// # let store = storage_memory::MemoryStore::new();
    ///
    /// let edit = |text: &str| NewJob::new("reindex", text).coalesce("doc-7", OnWaiting::Update);
    /// let first = store.put(edit("draft"))?;
    /// let second = store.put(edit("final"))?;
    ///
    /// assert_eq!((second.id, second.coalesced), (first.id, Some(OnWaiting::Update)));
    /// assert_eq!(store.job(first.id)?.unwrap().job.payload, b"final");
    /// # Ok::<(), storage_core::Error>(())
    /// ```
    pub fn coalesce(self, key: impl AsRef<str>, on_waiting: OnWaiting) -> Self {
        let key = Key::named("the coalescing key", key.as_ref());
        self.set_option(|options| key.map(|key| options.coalescing = Some((key, on_waiting))))
    }

    /// Runs the job once no put with this name and `key` has come for `quiet`, with the last
    /// payload. It is [`OnWaiting::Replace`] with a delay.
    pub fn debounce(self, key: impl AsRef<str>, quiet: Duration) -> Self {
        self.coalesce(key, OnWaiting::Replace).due(quiet)
    }

    /// Bounds a [debounce](Self::debounce): the job is due at most `wait` after its first put.
    pub fn max_wait(self, wait: Duration) -> Self {
        self.set_option(|options| {
            options.max_wait = Some(wait);
            Ok(())
        })
    }

    /// No attempt starts from this [`Timestamp`](crate::Timestamp) on, or once this [`Duration`]
    /// has passed since the put. The job then becomes a dead letter whose reason starts with
    /// `expired`. An attempt that has started is left to end.
    pub fn expires(self, when: impl Into<When>) -> Self {
        self.set_option(|options| check_due(when.into()).map(|when| options.expiry = Some(when)))
    }

    /// Leaves no dead letter when the job [expires](Self::expires).
    pub fn drop_when_expired(self) -> Self {
        self.set_option(|options| {
            options.on_expiry = OnExpiry::Drop;
            Ok(())
        })
    }

    /// Finds out early whether a put of this job would be invalid.
    ///
    /// # Errors
    ///
    /// The [`ErrorKind::Invalid`] that the put would give.
    pub fn check(&self) -> Result<()> {
        Put::new(self.clone()).map(drop)
    }
}

impl Options {
    pub(super) fn check(&self, job: &CheckedJob) -> Result<()> {
        let refuse = |message: &str| Err(Error::invalid(message));
        let on_waiting = self.coalescing.as_ref().map(|&(_, on_waiting)| on_waiting);
        if on_waiting.is_some() && job.unique.is_some() {
            return refuse(
                "a unique key and a coalescing key cannot go together, since the first drops the \
                 later puts that the second is to merge; keep one",
            );
        }
        if self.max_wait.is_some() && on_waiting != Some(OnWaiting::Replace) {
            let with = match on_waiting {
                None => "without a coalescing key",
                Some(OnWaiting::Keep) => "with coalescing by keep",
                Some(_) => "with coalescing by update",
            };
            return refuse(&format!(
                "a maximum wait cannot go {with}; coalesce by replace, which alone moves a due time"
            ));
        }
        if self.on_expiry == OnExpiry::Drop && self.expiry.is_none() {
            return refuse("dropping an expired job cannot go without an expiry; give one");
        }
        let is_never_due = match (job.due, self.expiry) {
            (When::After(delay), Some(When::After(life))) => {
                life <= delay.min(self.max_wait.unwrap_or(delay))
            }
            (When::At(due), Some(When::At(expiry))) => expiry <= due && self.max_wait.is_none(),
            _ => false,
        };
        if is_never_due {
            return refuse(
                "the expiry is not after the due time, so the job could never start; \
                 give a later expiry or an earlier due time",
            );
        }
        job.headers.check_room_for_marks()
    }

    /// The error of a caller that can only insert.
    pub(super) fn unsupported(&self) -> Error {
        let option = match self.coalescing {
            Some(_) => "a coalescing key",
            None => "an expiry",
        };
        let message = format!(
            "a job with {option} cannot be put by a driver's adapter, an async connection or a \
             schedule; put it through the store, one of its transactions, or `store.on(conn)`"
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

/// A checked job with its options.
#[derive(Clone, Debug)]
pub(crate) struct Put {
    pub(crate) job: CheckedJob,
    pub(crate) options: Option<Box<Options>>,
}

/// The jobs of one call.
#[derive(Debug)]
pub(crate) enum Puts {
    /// A backend can store these by itself.
    Plain(Vec<CheckedJob>),
    WithOptions(Vec<Put>),
}

impl Puts {
    pub(crate) fn new(jobs: impl IntoIterator<Item = impl Into<NewJob>>) -> Result<Self> {
        let mut puts = jobs.into_iter().map(Put::new);
        let mut plain = Vec::with_capacity(puts.size_hint().0.min(1 << 16));
        while let Some(put) = puts.next().transpose()? {
            if put.options.is_some() {
                let earlier = plain.into_iter().map(|job| Put { job, options: None });
                let all = earlier.chain([put]).map(Ok).chain(puts);
                return all.collect::<Result<_>>().map(Self::WithOptions);
            }
            plain.push(put.job);
        }
        Ok(Self::Plain(plain))
    }
}
