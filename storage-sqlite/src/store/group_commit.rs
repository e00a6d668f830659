//! Puts from many threads that share one commit, and so one sync.
//!
//! One caller leads: it waits for the write lock, then also stores the jobs of those who queued
//! meanwhile. Nobody waits for a timer, and a caller that is alone simply leads.

use std::collections::VecDeque;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use storage_core::backend::CheckedJob;
use storage_core::{Error, ErrorKind, Receipt, Result, Store, Transactor};

use super::SqliteStore;

/// A larger put gains nothing from a shared commit, and would make the others wait or fail with it.
const MOST_JOBS: usize = 100;
const MOST_BYTES: usize = 1 << 20;
/// Keeps the shared transaction short.
const MOST_FOLLOWERS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct GroupCommit(Mutex<Queue>);

#[derive(Debug, Default)]
struct Queue {
    has_leader: bool,
    followers: VecDeque<Follower>,
}

#[derive(Debug)]
struct Follower {
    jobs: Vec<CheckedJob>,
    reply: SyncSender<Reply>,
}

enum Reply {
    Done(Result<Vec<Receipt>>),
    /// The follower's own jobs, for it to lead the next commit.
    Lead(Vec<CheckedJob>),
}

impl GroupCommit {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        crate::database::lock(&self.0)
    }

    pub(super) fn commit(
        &self,
        store: &SqliteStore,
        mut jobs: Vec<CheckedJob>,
    ) -> Result<Vec<Receipt>> {
        if jobs.len() > MOST_JOBS
            || jobs.iter().map(|job| job.payload.len()).sum::<usize>() > MOST_BYTES
        {
            return store.write(|tx| tx.insert(&jobs));
        }
        // Followers are in order of arrival, so none waits past its deadline for an earlier one's.
        let since = Instant::now();
        let mut queue = self.queue();
        if std::mem::replace(&mut queue.has_leader, true) {
            // The leader may be waiting for a transaction that this thread has open.
            store.database().check_not_writing()?;
            let (reply, replies) = sync_channel(1);
            queue.followers.push_back(Follower { jobs, reply });
            drop(queue);
            match replies.recv() {
                Ok(Reply::Done(result)) => return result,
                Ok(Reply::Lead(own)) => jobs = own,
                Err(_) => {
                    return Err(Error::classified(
                        ErrorKind::CommitUnknown,
                        "the committing thread panicked",
                    ));
                }
            }
        } else {
            drop(queue);
        }
        let _handover = Handover(self);
        self.lead(store, &jobs, since)
    }

    fn lead(
        &self,
        store: &SqliteStore,
        jobs: &[CheckedJob],
        since: Instant,
    ) -> Result<Vec<Receipt>> {
        let mut tx = store.begin(since)?;
        let own = tx.insert(jobs);
        let followers: Vec<_> = {
            let waiting = &mut self.queue().followers;
            waiting.drain(..waiting.len().min(MOST_FOLLOWERS)).collect()
        };
        // A conflict writes nothing and fails its caller alone. Any other error fails the commit.
        let results: Vec<_> = followers
            .iter()
            .map(|follower| tx.insert(&follower.jobs))
            .collect();
        let committed = tx.commit();
        for (follower, result) in followers.into_iter().zip(results) {
            follower
                .reply
                .send(Reply::Done(committed.clone().and(result)))
                .ok();
        }
        committed.and(own)
    }
}

/// Makes the next caller the leader, however this leader's commit ends.
struct Handover<'a>(&'a GroupCommit);

impl Drop for Handover<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.queue();
        match queue.followers.pop_front() {
            Some(next) => drop(next.reply.send(Reply::Lead(next.jobs))),
            None => queue.has_leader = false,
        }
    }
}
