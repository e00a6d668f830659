//! An event on its way into a store.

use sha2::{Digest, Sha256};

use super::codec::{self, Envelope};
use super::groups;
use crate::backend::{CheckedJob, KeySpace, UniqueKey};
use crate::encoding::Encoder;
use crate::job::new_job::{check_due, hash_due};
use crate::{Error, Headers, Key, Kind, Priority, Result, Timestamp, When, limits};

/// The most that one step of dispatch writes.
const STEP_JOBS: usize = 1000;
const STEP_BYTES: usize = 16 << 20;

/// One recipient of an event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// What sort of recipient it is, such as `webhook`. It selects the handler, and has no dot.
    pub kind: String,
    /// Which one it is.
    pub id: String,
    /// What the handler needs to know about it, as of the event: a URL, say.
    pub snapshot: Vec<u8>,
    /// The group of its delivery, if not the event's or the default.
    pub group: Option<String>,
}

impl Target {
    /// A target with an empty snapshot.
    pub fn new(kind: impl Into<String>, id: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            id: id.into(),
            snapshot: Vec::new(),
            group: None,
        }
    }

    /// Sets the snapshot.
    #[must_use]
    pub fn snapshot(mut self, snapshot: impl Into<Vec<u8>>) -> Self {
        self.snapshot = snapshot.into();
        self
    }

    /// Puts its delivery in `group`, so that the targets of one tenant can share their limits.
    #[must_use]
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    pub(super) fn identity(&self) -> (&str, &str) {
        (&self.kind, &self.id)
    }
}

/// Something that happened, and everyone who must hear of it. It is checked when published.
///
/// Each target gets a job named `fanout.<target kind>.<topic>`, which retries and dies alone.
/// Its group is `<target kind>.<target id>`, unless the target or the event names another.
///
/// Publishing the same id again does nothing, until the id is pruned like a unique key. With other
/// content it is a conflict; headers, the order of targets, and times left to the store do not
/// count.
///
/// ```
/// use storage_core::prelude::*;
/// use storage_core::{Event, Target};
/// # let store = storage_memory::MemoryStore::new();
///
/// let event = Event::new("order-17-placed", "order.placed", r#"{"order":17}"#).targets([
///     Target::new("webhook", "acme").snapshot("https://acme.example/hook"),
///     Target::new("email", "ada"),
/// ]);
/// assert!(store.publish(event.clone())?.created);
/// assert!(!store.publish(event)?.created);
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "an event does nothing until it is published"]
pub struct Event {
    id: String,
    topic: String,
    version: u32,
    payload: Vec<u8>,
    occurred_at: Option<Timestamp>,
    headers: Vec<(String, String)>,
    priority: Priority,
    ordering_key: Option<String>,
    group: Option<String>,
    due: When,
    targets: Vec<Target>,
}

impl Event {
    /// An event of schema version 1 with no targets, due at once.
    pub fn new(
        id: impl Into<String>,
        topic: impl Into<String>,
        payload: impl Into<Vec<u8>>,
    ) -> Self {
        Self {
            id: id.into(),
            topic: topic.into(),
            version: 1,
            payload: payload.into(),
            occurred_at: None,
            headers: Vec::new(),
            priority: Priority::Normal,
            ordering_key: None,
            group: None,
            due: When::NOW,
            targets: Vec::new(),
        }
    }

    /// Adds targets. No two may have the same kind and id.
    pub fn targets(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.targets.extend(targets);
        self
    }

    /// Sets the payload's schema version, which is also that of the deliveries.
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }

    /// Says when it happened. The default is when it is published.
    pub fn occurred_at(mut self, time: Timestamp) -> Self {
        self.occurred_at = Some(time);
        self
    }

    /// Sets a header, which every delivery gets.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the priority of the dispatch and of the deliveries.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Makes each target get the events with this `key` one at a time, in order.
    pub fn ordering_key(mut self, key: impl Into<String>) -> Self {
        self.ordering_key = Some(key.into());
        self
    }

    /// Puts the event in `group`, and every delivery whose target names none.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Holds the dispatch back until a [`Timestamp`], or for a [`Duration`](std::time::Duration).
    pub fn due(mut self, when: impl Into<When>) -> Self {
        self.due = when.into();
        self
    }

    fn check_sizes(&self) -> Result<()> {
        let targets = self.targets.len();
        limits::at_most(
            "the payload",
            self.payload.len(),
            limits::PAYLOAD_BYTES,
            "bytes",
        )?;
        limits::at_most("the event", targets, limits::TARGETS, "targets")?;
        let snapshots = self
            .targets
            .iter()
            .map(|target| target.snapshot.len())
            .sum();
        limits::at_most(
            "the set of snapshots",
            snapshots,
            limits::SNAPSHOT_BYTES,
            "bytes",
        )?;
        let copies = self.payload.len() as u64 * targets as u64;
        limits::at_most(
            "the payload times the targets",
            copies,
            limits::FANOUT_BYTES,
            "bytes",
        )
    }
}

/// An event whose every delivery is within the limits, as a backend receives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedEvent {
    /// The unique job that stands for the event until it is dispatched.
    pub job: CheckedJob,
    /// Its targets, one page for each step of dispatch. Without targets there is none.
    pub pages: Vec<Vec<u8>>,
}

impl CheckedEvent {
    /// Checks `event` and everything that will be derived from it, and applies the put hook.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), naming the limit and the value.
    pub fn new(mut event: Event) -> Result<Self> {
        event.check_sizes()?;
        let id = Key::named("the event id", &event.id)?;
        crate::job::text::check("the topic", &event.topic, limits::NAME_BYTES)?;
        Kind::new(&event.topic, event.version)?;
        event
            .targets
            .sort_unstable_by(|a, b| a.identity().cmp(&b.identity()));
        if let Some([twice, _]) = event
            .targets
            .windows(2)
            .find(|w| w[0].identity() == w[1].identity())
        {
            let (kind, id) = twice.identity();
            return Err(Error::invalid(format!(
                "the target {kind:?} {id:?} is repeated; give it once"
            )));
        }

        let envelope = Envelope {
            id: &event.id,
            topic: &event.topic,
            version: event.version,
            occurred_at: event.occurred_at,
            payload: &event.payload,
        };
        let mut job = CheckedJob::plain(Kind::event(), envelope.encode())?;
        job.priority = event.priority;
        job.due = check_due(event.due)?;
        job.ordering_key = event
            .ordering_key
            .map(|key| Key::named("the ordering key", &key))
            .transpose()?;
        job.group = (event.group.map(|group| Key::named("the group", &group))).transpose()?;
        for (name, value) in event.headers {
            job.headers.insert(name, value)?;
        }
        job.headers.apply_put_hook();
        job.unique = Some(UniqueKey::new(
            KeySpace::Event,
            id,
            content(&job, &event.targets),
        ));
        let mut pages = Vec::new();
        for targets in paginate(&envelope, &job, &event.targets)? {
            let mut page = Vec::new();
            for target in targets {
                codec::write_target(&mut page, target);
            }
            pages.push(page);
            groups::write_section(&mut job.payload, targets);
        }
        let what = "the payload with the targets' groups";
        limits::at_most(what, job.payload.len(), limits::PAYLOAD_BYTES, "bytes")?;
        Ok(Self { job, pages })
    }
}

/// Frozen: stored fingerprints depend on it. The targets are sorted.
fn content(job: &CheckedJob, targets: &[Target]) -> Sha256 {
    let mut content = Sha256::new();
    content.bytes(&job.payload).i64(job.priority.rank());
    content.optional(job.ordering_key.as_ref().map(Key::as_str));
    hash_due(&mut content, job.due);
    for target in targets {
        codec::write_target(&mut content, target);
    }
    if job.group.is_some() || targets.iter().any(|target| target.group.is_some()) {
        // No target's kind is empty, so this cannot be taken for one more of them.
        content
            .bytes("")
            .optional(job.group.as_ref().map(Key::as_str));
        for target in targets {
            content.optional(target.group.as_ref());
        }
    }
    content
}

/// Checks each delivery, and cuts the targets into steps.
fn paginate<'a>(
    envelope: &Envelope<'_>,
    job: &CheckedJob,
    targets: &'a [Target],
) -> Result<Vec<&'a [Target]>> {
    let header_bytes = Headers::to_bytes(&job.headers).len();
    let (mut pages, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (index, target) in targets.iter().enumerate() {
        codec::address(
            envelope,
            job.ordering_key.as_ref(),
            job.group.as_ref(),
            target,
        )?;
        let size = codec::delivery_size(job.payload.len(), target);
        limits::at_most("a delivery's payload", size, limits::PAYLOAD_BYTES, "bytes")?;
        let jobs = index - start;
        if jobs == STEP_JOBS || (jobs > 0 && bytes + size + header_bytes > STEP_BYTES) {
            pages.push(&targets[start..index]);
            (start, bytes) = (index, 0);
        }
        bytes += size + header_bytes;
    }
    pages.extend(Some(&targets[start..]).filter(|rest| !rest.is_empty()));
    Ok(pages)
}
