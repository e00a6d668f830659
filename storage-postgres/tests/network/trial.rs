//! One run: a victim works alone until its connection breaks, and then beside a healthy worker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use storage_core::prelude::*;
use storage_core::{Event, Prefix, Target};
use storage_postgres::PostgresStore;
use tempfile::TempDir;

use crate::child::{LEASE, Process, Role};
use crate::support::proxy::{Fault, Proxy, Trail};
use crate::support::{Schema, eventually};

/// The work is done so many leases after a fault: the server's limit on an idle transaction, a
/// lease that was committed unseen, a handler's limit, the work itself, and some to spare.
const FEW_LEASES: u32 = 8;
/// Both workers together. A healthy run takes up to two thirds of its limit, and spinning thousands.
const STATEMENTS_A_SECOND: f64 = 100.0;
/// What the work itself takes at most.
const STATEMENTS_FOR_WORK: f64 = 300.0;

const TARGETS: usize = 3;
const TICKS: usize = 2;

pub(crate) struct Trial {
    // Dropped in this order: the schema can go only once its sessions have.
    victim: Process,
    proxy: Proxy,
    store: PostgresStore,
    schema: Schema,
    prefix: Prefix,
    folder: TempDir,
    role: Role,
    expected: Vec<String>,
    began: Instant,
}

impl Trial {
    pub(crate) fn start(role: Role, fault: Option<(Trail, Fault)>) -> Result<Self> {
        let (schema, folder) = (Schema::new()?, tempfile::tempdir()?);
        // A channel is named by the prefix alone. With the same one, trials would wake each other's
        // workers, and count the polls that follow as their own.
        let prefix = Prefix::new(&format!("outbox_{}_", fastrand::u32(..)))?;
        let store = schema.builder().prefix(prefix.clone()).migrate()?;
        let expected = put_work(&store, role)?;
        let proxy = Proxy::start(&schema.url, move |trail| {
            let (at, fault) = fault.as_ref()?;
            (trail == at).then_some(*fault)
        })?;
        Ok(Self {
            victim: Process::start(role, &proxy.url, &prefix, folder.path(), "victim")?,
            proxy,
            store,
            schema,
            prefix,
            folder,
            role,
            expected,
            began: Instant::now(),
        })
    }

    /// What follows `verb` on the journal's lines.
    fn noted(&self, verb: &str) -> Vec<String> {
        let journal = fs::read_to_string(self.folder.path().join("journal")).unwrap_or_default();
        let rest = |line: &str| Some(line.strip_prefix(verb)?.trim_start().to_owned());
        journal.lines().filter_map(rest).collect()
    }

    /// For lines that end in a job's id, the ids by what precedes them.
    fn jobs_by_subject(&self, verb: &str) -> BTreeMap<String, BTreeSet<String>> {
        let mut jobs = BTreeMap::<_, BTreeSet<_>>::new();
        for line in self.noted(verb) {
            let (subject, id) = line.rsplit_once(' ').unwrap_or_default();
            jobs.entry(subject.to_owned())
                .or_default()
                .insert(id.to_owned());
        }
        jobs
    }

    /// A schedule always has its next tick in the queue.
    fn is_queue_empty(&self) -> Result<bool> {
        let counts = self.store.stats()?.counts;
        ensure!(counts.dead == 0, "a job died");
        Ok(counts.total() == u64::from(self.role == Role::Scheduler) && counts.available == 0)
    }

    /// Lets the victim work alone. True if the fault struck before it was done.
    pub(crate) fn run_alone(&mut self) -> Result<bool> {
        eventually("the victim is struck or done", || {
            self.victim.check_alive()?;
            Ok(self.proxy.struck_at().is_some()
                || match self.role {
                    Role::Producer => !self.noted("produced").is_empty(),
                    Role::Scheduler => self.jobs_by_subject("ticked").len() >= TICKS,
                    Role::Worker | Role::Dispatcher => self.is_queue_empty()?,
                })
        })?;
        // Its last commit is followed by a notification and a poll.
        thread::sleep(Duration::from_millis(200));
        Ok(self.proxy.struck_at().is_some())
    }

    pub(crate) fn statements(&self) -> BTreeSet<Trail> {
        self.proxy.seen().into_iter().collect()
    }

    /// Returns how long after the fault all work was done.
    pub(crate) fn finish(mut self, fault: Fault) -> Result<Duration> {
        let checked = self.check(fault);
        checked.with_context(|| format!("the victim's log:\n{}", self.victim.log()))
    }

    fn check(&mut self, fault: Fault) -> Result<Duration> {
        let struck_at = self.proxy.struck_at().context("no fault")?;
        let ticks_before = self.jobs_by_subject("ticked").len();
        let healthy_role = match self.role {
            Role::Producer => Role::Dispatcher,
            role => role,
        };
        let counter = Proxy::start(&self.schema.url, |_| None)?;
        let (prefix, folder) = (&self.prefix, self.folder.path());
        let healthy = Process::start(healthy_role, &counter.url, prefix, folder, "healthy")?;

        let survives = fault != Fault::Vanish;
        eventually("the work is done", || {
            self.victim.check_alive()?;
            let is_ready = match self.role {
                Role::Producer => !survives || !self.noted("produced").is_empty(),
                Role::Scheduler => self.jobs_by_subject("ticked").len() >= ticks_before + TICKS,
                Role::Worker | Role::Dispatcher => true,
            };
            Ok(is_ready && self.is_queue_empty()?)
        })?;
        let took = struck_at.elapsed();
        ensure!(took < FEW_LEASES * LEASE, "the work took {took:?}");
        self.check_journal()?;

        eventually("the victim logs a warning", || {
            Ok(self.victim.log().contains("WARN"))
        })?;
        self.check_nothing_spins(&counter)?;

        drop((healthy, counter));
        if survives && self.role != Role::Producer {
            self.store.put(NewJob::new("work", "afterwards 0"))?;
            let began = Instant::now();
            eventually("the victim works again", || {
                Ok(self.noted("ran afterwards").len() == 1)
            })?;
            ensure!(
                began.elapsed() < FEW_LEASES * LEASE,
                "the victim was slow to go on"
            );
        }
        Ok(took)
    }

    fn check_nothing_spins(&self, healthy: &Proxy) -> Result<()> {
        let sent = [self.proxy.seen(), healthy.seen()].concat();
        let took = self.began.elapsed();
        let allowed = STATEMENTS_FOR_WORK + STATEMENTS_A_SECOND * took.as_secs_f64();
        let mut counts = BTreeMap::<_, usize>::new();
        for label in sent.iter().filter_map(|trail| trail.last()) {
            *counts.entry(label).or_default() += 1;
        }
        ensure!(
            (sent.len() as f64) < allowed,
            "the workers sent {} statements in {took:.1?}: {counts:?}",
            sent.len()
        );
        Ok(())
    }

    fn check_journal(&self) -> Result<()> {
        let ran = self.noted("ran");
        for label in self.expected.iter().chain(&self.noted("put")) {
            ensure!(ran.contains(label), "{label} never ran");
        }
        let mut last_of_key = BTreeMap::new();
        for (key, number) in ran.iter().filter_map(|label| label.split_once(' ')) {
            let earlier = last_of_key.insert(key, number);
            ensure!(
                earlier <= Some(number),
                "key {key} ran out of order: {ran:?}"
            );
        }

        let deliveries = self.jobs_by_subject("delivered");
        if self.role == Role::Dispatcher {
            ensure!(deliveries.len() == TARGETS, "{deliveries:?}");
        }
        for (subject, jobs) in deliveries.into_iter().chain(self.jobs_by_subject("ticked")) {
            ensure!(jobs.len() == 1, "{subject} got {} jobs", jobs.len());
        }
        Ok(())
    }
}

/// Returns the labels of the jobs.
fn put_work(store: &PostgresStore, role: Role) -> Result<Vec<String>> {
    let mut labels = Vec::new();
    if role == Role::Worker {
        for number in 0..2 {
            for (name, key) in [("work", "a"), ("work", "slow"), ("transactional", "t")] {
                let label = format!("{key} {number}");
                store.put(NewJob::new(name, label.clone()).ordering_key(key))?;
                labels.push(label);
            }
        }
    }
    if role == Role::Dispatcher {
        let targets = (0..TARGETS).map(|n| Target::new("hook", n.to_string()));
        store.publish(Event::new("e", "placed", "").targets(targets))?;
    }
    Ok(labels)
}
