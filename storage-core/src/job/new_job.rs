//! A job on its way into a store.

use sha2::{Digest, Sha256};

use super::options::{OnWaiting, Options, Put};
use super::unique::{KeySpace, UniqueKey};
use crate::encoding::Encoder;
use crate::{
    Clock, Error, Headers, IntoKind, Job, JobId, Key, Kind, Priority, Result, SystemClock,
    Timestamp, When, limits,
};

/// A job to put. The first invalid argument, if any, is the error of the put.
///
/// ```
/// use std::time::Duration;
/// use storage_core::{NewJob, Priority};
///
/// let job = NewJob::new("email.send", "order 17")
///     .priority(Priority::High)
///     .due(Duration::from_secs(60))
///     .unique_key("receipt-17");
/// ```
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until it is put"]
pub struct NewJob(Result<Draft>);

#[derive(Clone, Debug)]
struct Draft {
    job: CheckedJob,
    key: Option<(KeySpace, Key)>,
    options: Option<Box<Options>>,
}

impl NewJob {
    /// A job that is due at once, at normal priority. `kind` is a name or `(name, version)`.
    pub fn new(kind: impl IntoKind, payload: impl Into<Vec<u8>>) -> Self {
        let job = kind.into_kind().and_then(Kind::unreserved);
        let job = job.and_then(|kind| CheckedJob::plain(kind, payload.into()));
        Self(job.map(|job| Draft {
            job,
            key: None,
            options: None,
        }))
    }

    #[cfg(feature = "serde")]
    pub(crate) fn failed(error: Error) -> Self {
        Self(Err(error))
    }

    fn edit(self, change: impl FnOnce(&mut Draft) -> Result<()>) -> Self {
        Self(
            self.0
                .and_then(|mut draft| change(&mut draft).map(|()| draft)),
        )
    }

    pub(super) fn set_option(self, change: impl FnOnce(&mut Options) -> Result<()>) -> Self {
        self.edit(|draft| change(draft.options.get_or_insert_default()))
    }

    /// Sets the priority.
    pub fn priority(self, priority: Priority) -> Self {
        self.edit(|draft| {
            draft.job.priority = priority;
            Ok(())
        })
    }

    /// Holds the job back until a [`Timestamp`], or for a [`Duration`](std::time::Duration).
    pub fn due(self, when: impl Into<When>) -> Self {
        self.edit(|draft| check_due(when.into()).map(|due| draft.job.due = due))
    }

    /// Makes the put happen once for `key`.
    ///
    /// A later put with the same key and content returns the first job's id, even after that job is
    /// gone, until the key is pruned. With other content it is a conflict. Content is the kind, the
    /// payload, the ordering key, and the due time if that is given as an instant.
    pub fn unique_key(self, key: impl AsRef<str>) -> Self {
        self.keyed(KeySpace::Job, key.as_ref())
    }

    pub(crate) fn keyed(self, space: KeySpace, key: &str) -> Self {
        self.edit(|draft| {
            Key::named("the unique key", key).map(|key| draft.key = Some((space, key)))
        })
    }

    /// The same job with no unique key.
    pub(crate) fn unkeyed(self) -> Self {
        Self(self.0.map(|draft| Draft { key: None, ..draft }))
    }

    /// Runs jobs with the same `key` one at a time, in the order in which they were put.
    pub fn ordering_key(self, key: impl AsRef<str>) -> Self {
        let key = Key::named("the ordering key", key.as_ref());
        self.edit(|draft| key.map(|key| draft.job.ordering_key = Some(key)))
    }

    /// Labels the job with a tenant or a subscriber, for filters.
    pub fn group(self, group: impl AsRef<str>) -> Self {
        let group = Key::named("the group", group.as_ref());
        self.edit(|draft| group.map(|group| draft.job.group = Some(group)))
    }

    /// Sets a header.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.edit(|draft| draft.job.headers.insert(name, value))
    }
}

impl Put {
    /// Checks `job`, fingerprints it if it has a unique key, and applies the put hook.
    pub(crate) fn new(job: impl Into<NewJob>) -> Result<Self> {
        let Draft {
            mut job,
            key,
            options,
        } = job.into().0?;
        job.unique = key.map(|(space, key)| UniqueKey::new(space, key, job.content()));
        job.headers.apply_put_hook();
        if let Some(options) = &options {
            options.check(&job)?;
        }
        Ok(Self { job, options })
    }
}

pub(crate) fn check_due(due: When) -> Result<When> {
    match due {
        When::After(delay) if delay > Timestamp::MAX.since(SystemClock.now()) => {
            Err(Error::invalid(format!(
                "a delay of {delay:?} ends after the year 9999; shorten it"
            )))
        }
        _ => Ok(due),
    }
}

/// A due time is content only as an instant: a delay means another time on every repeat.
pub(crate) fn hash_due(content: &mut Sha256, due: When) {
    match due {
        When::At(time) => content.u8(1).i64(time.as_millis()),
        When::After(_) => content.u8(0),
    };
}

/// A job that is within every limit, as a backend receives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedJob {
    /// The name and schema version.
    pub kind: Kind,
    /// The payload.
    pub payload: Vec<u8>,
    /// The headers.
    pub headers: Headers,
    /// The priority.
    pub priority: Priority,
    /// When it becomes due.
    pub due: When,
    /// The ordering key.
    pub ordering_key: Option<Key>,
    /// The group.
    pub group: Option<Key>,
    /// Present for a unique put.
    pub unique: Option<UniqueKey>,
}

impl CheckedJob {
    /// Checks `job`, fingerprints it if it has a unique key, and applies the put hook.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), naming the limit and the value.
    /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) for an expiry or a coalescing key,
    /// which an insert alone would pass over.
    pub fn new(job: impl Into<NewJob>) -> Result<Self> {
        let Put { job, options } = Put::new(job)?;
        match options {
            None => Ok(job),
            Some(options) => Err(options.unsupported()),
        }
    }

    /// Checks every job of a batch, as [`new`](Self::new) does.
    ///
    /// # Errors
    ///
    /// That of the first invalid job.
    pub fn all(jobs: impl IntoIterator<Item = impl Into<NewJob>>) -> Result<Vec<Self>> {
        jobs.into_iter().map(Self::new).collect()
    }

    pub(crate) fn plain(kind: Kind, payload: Vec<u8>) -> Result<Self> {
        limits::at_most("the payload", payload.len(), limits::PAYLOAD_BYTES, "bytes")?;
        Ok(Self {
            kind,
            payload,
            headers: Headers::new(),
            priority: Priority::Normal,
            due: When::NOW,
            ordering_key: None,
            group: None,
            unique: None,
        })
    }

    /// Frozen: stored fingerprints depend on it.
    pub(crate) fn hash_content(&self, content: &mut Sha256) {
        content
            .bytes(self.kind.name().as_str())
            .u32(self.kind.version())
            .bytes(&self.payload);
        content.optional(self.ordering_key.as_ref().map(Key::as_str));
        hash_due(content, self.due);
    }

    fn content(&self) -> Sha256 {
        let mut content = Sha256::new();
        self.hash_content(&mut content);
        content
    }

    /// The job as it stands when stored under `id` at `now`.
    pub fn to_job(&self, id: JobId, now: Timestamp) -> Job {
        Job {
            headers: self.headers.clone(),
            priority: self.priority,
            due: self.due.resolve(now),
            ordering_key: self.ordering_key.clone(),
            group: self.group.clone(),
            ..Job::new(id, self.kind.clone(), self.payload.clone(), now)
        }
    }
}

/// What a put did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The new job, the first one that was put with this unique key, or the one that it merged into.
    pub id: JobId,
    /// False if no job was added: the unique key was known, or the put merged into a waiting job.
    pub created: bool,
    /// What it did to a waiting job with its coalescing key, if there was one.
    ///
    /// A job cannot change its schema version, priority, group or ordering key. An update or a
    /// replace that has others cancels the waiting job, and so is `created` too.
    pub coalesced: Option<OnWaiting>,
}

impl Receipt {
    /// The job `id` was stored.
    pub fn created(id: JobId) -> Self {
        Self {
            id,
            created: true,
            coalesced: None,
        }
    }

    /// The key was known, from the job `id`.
    pub fn repeated(id: JobId) -> Self {
        Self {
            id,
            created: false,
            coalesced: None,
        }
    }
}
