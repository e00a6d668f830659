//! Puts from many threads that share one commit, and so one sync.
//!
//! One caller leads: it waits for the write lock, then also stores the jobs of those who queued
//! meanwhile. Nobody waits for a timer, and a caller that is alone simply leads.

use std::collections::VecDeque;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use storage_core::backend::CheckedJob;
use storage_core::{Error, ErrorKind, Receipt, Result, Store, Transactor};

use super::SqliteStore;

/// A larger put gains nothing from company, and would make its company wait or fail with it.
const MOST_JOBS: usize = 100;
const MOST_BYTES: usize = 1 << 20;
/// Keeps the shared transaction short.
const MOST_FOLLOWERS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct GroupCommit(Mutex<Line>);

#[derive(Debug, Default)]
struct Line {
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
    fn line(&self) -> MutexGuard<'_, Line> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
        let mut line = self.line();
        if std::mem::replace(&mut line.has_leader, true) {
            // The leader may be waiting for a transaction that this thread has open.
            store.database().check_not_writing()?;
            let (reply, replies) = sync_channel(1);
            line.followers.push_back(Follower { jobs, reply });
            drop(line);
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
            drop(line);
        }
        let _succession = Succession(self);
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
            let waiting = &mut self.line().followers;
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

/// Hands the lead on, however the leader's turn ends.
struct Succession<'a>(&'a GroupCommit);

impl Drop for Succession<'_> {
    fn drop(&mut self) {
        let mut line = self.0.line();
        match line.followers.pop_front() {
            Some(next) => drop(next.reply.send(Reply::Lead(next.jobs))),
            None => line.has_leader = false,
        }
    }
}
