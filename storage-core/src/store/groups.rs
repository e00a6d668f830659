//! Finding jobs by group and leasing chosen ones: what policies need of the queue itself.
//!
//! A **line** is the jobs of one kind and priority that are neither blocked nor leased, by due time
//! and then put order.

use crate::{
    Error, ErrorKind, Inspect, JobId, JobState, Key, Kind, LeaseTtl, LeasedJob, Name, Names,
    Priority, Result, Store, Timestamp, Token,
};

/// A place in a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The due time as it is stored, in Unix milliseconds.
    pub due: i64,
    /// Any number that rises in put order.
    pub seq: i64,
}

impl Place {
    /// Before every job.
    pub const FIRST: Self = Self {
        due: i64::MIN,
        seq: i64::MIN,
    };
    /// After every job.
    pub const LAST: Self = Self {
        due: i64::MAX,
        seq: i64::MAX,
    };

    /// Before every job that is due at `time`.
    pub fn start_of(time: Timestamp) -> Self {
        Self {
            due: time.as_millis(),
            ..Self::FIRST
        }
    }

    /// After every job that is due at `time`.
    pub fn end_of(time: Timestamp) -> Self {
        Self {
            due: time.as_millis(),
            ..Self::LAST
        }
    }

    /// The first place after this one.
    #[must_use]
    pub fn next(self) -> Self {
        match self.seq.checked_add(1) {
            Some(seq) => Self { seq, ..self },
            None => Self {
                due: self.due.saturating_add(1),
                ..Self::FIRST
            },
        }
    }
}

/// A request for the first jobs of a part of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probe {
    /// The line's kind.
    pub kind: Kind,
    /// The line's priority.
    pub priority: Priority,
    /// Which of its jobs.
    pub part: Part,
    /// Only jobs at or after this place.
    pub from: Place,
    /// Only jobs at or before this place.
    pub through: Place,
    /// The most jobs to find: 1 or more.
    pub limit: usize,
}

impl Probe {
    /// A probe from the start of the line to its end.
    pub fn new(kind: Kind, priority: Priority, part: Part, limit: usize) -> Self {
        Self {
            kind,
            priority,
            part,
            from: Place::FIRST,
            through: Place::LAST,
            limit,
        }
    }
}

/// Which jobs of a line a [`Probe`] is for. Only `Ungrouped` may pass over jobs of other parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Every job.
    All,
    /// Like `All`, but the answer needs only the first job of each group, and the last job.
    Summary,
    /// The jobs with no group.
    Ungrouped,
    /// The jobs of this group.
    Group(Key),
    /// The first job of each group that sorts after this one, or of every group, in the order of
    /// the groups. The probe's places do not apply.
    GroupsAfter(Option<Key>),
    /// The one job that has this ordering key and is not blocked.
    OrderingKey(Key),
}

/// The answer to a [`Probe`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The jobs, in order.
    pub jobs: Vec<JobInLine>,
    /// How many were found, with those that a [`Part::Summary`] left out.
    pub count: usize,
}

impl Found {
    /// An answer that leaves no job out.
    pub fn all(jobs: Vec<JobInLine>) -> Self {
        Self {
            count: jobs.len(),
            jobs,
        }
    }

    /// An answer that stands for `count` jobs.
    pub fn summary(jobs: Vec<JobInLine>, count: usize) -> Self {
        Self { jobs, count }
    }
}

/// A job in a line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobInLine {
    /// Its id.
    pub id: JobId,
    /// Its place.
    pub place: Place,
    /// Its group.
    pub group: Option<Key>,
    /// The size of its payload.
    pub bytes: usize,
    /// Its stored group is not valid, so no probe for `group` finds it.
    pub(crate) is_damaged: bool,
}

impl JobInLine {
    /// A job whose group is stored as `group`, which need not be valid.
    pub fn new(id: JobId, place: Place, group: Option<&[u8]>, bytes: usize) -> Self {
        let read = group.map(|group| {
            let key = str::from_utf8(group).ok().and_then(|it| Key::new(it).ok());
            key.ok_or_else(|| Key::salvage(group))
        });
        Self {
            id,
            place,
            is_damaged: matches!(read, Some(Err(_))),
            group: read.map(|(Ok(key) | Err(key))| key),
            bytes,
        }
    }
}

/// What a claim under policies must know before it looks at any line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// The leases on jobs of the names that were to be counted, each once, in any order.
    pub slots: Vec<Slot>,
    /// Those of the kinds' names that [`set_paused`](crate::Steer::set_paused) has paused.
    pub paused: Vec<Name>,
    /// For some of the kinds, the earliest time at which [`GroupStore::prepare`] would add a job to
    /// a line, as at the end of a lease. `prepare` itself leaves this empty.
    pub pending: Vec<(Kind, Timestamp)>,
    /// The jobs that `prepare` has added to lines.
    pub added: Vec<(Kind, Priority, JobInLine)>,
}

/// A lease, as a limit counts it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Slot {
    /// Its job's name.
    pub name: Name,
    /// Its job's group.
    pub group: Option<Key>,
    /// When it ends.
    pub lease_end: Timestamp,
}

impl Slot {
    /// Joins the parts.
    pub fn new(name: Name, group: Option<Key>, lease_end: Timestamp) -> Self {
        Self {
            name,
            group,
            lease_end,
        }
    }
}

/// How many jobs of one name and group are in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupCount {
    /// Their name.
    pub name: Name,
    /// Their group.
    pub group: Option<Key>,
    /// Their state; `None` for dead letters.
    pub state: Option<JobState>,
    /// How many they are.
    pub jobs: u64,
    /// The earliest of their due times.
    pub earliest_due: Timestamp,
}

impl GroupCount {
    /// Joins the parts.
    pub fn new(
        name: Name,
        group: Option<Key>,
        state: Option<JobState>,
        jobs: u64,
        earliest_due: Timestamp,
    ) -> Self {
        Self {
            name,
            group,
            state,
            jobs,
            earliest_due,
        }
    }
}

/// Reading lines and leases. A backend opts in through [`Inspect::read_groups`].
///
/// # Errors
///
/// As [`ReadRecords`](crate::backend::ReadRecords).
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait ReadGroups {
    /// Answers each probe, in order. It locks nothing, and takes no notice of pauses.
    ///
    /// # Contract
    ///
    /// A job whose lease has lapsed, or that has an ordering key, may be missing until
    /// [`GroupStore::prepare`] has added it. That must happen once it is due.
    ///
    /// Checked by `groups::*`.
    fn probe(&mut self, probes: &[Probe]) -> Result<Vec<Found>>;

    /// What there is to know of `kinds`, and the leases of the `counted` names that end after now.
    ///
    /// Checked by `groups::*`.
    fn survey(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey>;

    /// Exact counts for `name`, or for every name, from one snapshot. Several items may be about
    /// the same name, group and state, and then add up.
    ///
    /// Checked by `groups::*`.
    fn count_groups(&mut self, name: Option<&Name>) -> Result<Vec<GroupCount>>;
}

/// Leasing chosen jobs. A backend opts in through [`Store::groups`].
///
/// # Errors
///
/// As [`ReadRecords`](crate::backend::ReadRecords).
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait GroupStore {
    /// Ends the lapsed leases of `kinds` and of the `counted` names, and then
    /// [surveys](ReadGroups::survey).
    ///
    /// # Contract
    ///
    /// Such a job goes back to its place in line, with a lapse more and an attempt less, so that
    /// its next claim counts as a takeover does. Its old holder finds the lease lost, and so cannot
    /// come back to a slot that another job has by then. A lapsed lease that cannot be ended, as
    /// when its row is locked, is among the slots.
    ///
    /// Checked by `groups::*` and `policies::*`.
    fn prepare(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey>;

    /// Leases `jobs` under `token` as [`Store::claim`] would, and returns them in order.
    ///
    /// # Contract
    ///
    /// It leaves out those that are gone, blocked, leased, not due, or locked by another
    /// transaction. A row that cannot be read moves to the dead letters.
    ///
    /// Checked by `groups::*`.
    fn lease(&mut self, jobs: &[JobId], token: Token, ttl: LeaseTtl) -> Result<Vec<LeasedJob>>;

    /// Says that the leases on `jobs`, which [`Store::claim`] gave, must be in surveys from now on.
    /// A backend that cannot find leases by name may survey only these, and those of
    /// [`lease`](Self::lease).
    ///
    /// Checked by `groups::*`.
    fn track_leases(&mut self, _jobs: &[JobId]) -> Result<()> {
        Ok(())
    }

    /// Says that this transaction stores a policy or a pause that goes by group. Until the first
    /// such call, probes by group must be right but may be slow, so a backend can put off their index.
    ///
    /// Checked by `policies::*`.
    fn index_groups(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn groups_of<S: Store + ?Sized>(tx: &mut S) -> Result<&mut dyn GroupStore> {
    tx.groups().ok_or_else(no_groups)
}

pub(crate) fn read_groups_of<S: Inspect + ?Sized>(tx: &mut S) -> Result<&mut dyn ReadGroups> {
    tx.read_groups().ok_or_else(no_groups)
}

fn no_groups() -> Error {
    Error::classified(ErrorKind::Unsupported, "it cannot find jobs by group")
}
