//! What a history has come across. A rollback takes none of it back.

use std::collections::{BTreeMap, BTreeSet};

use storage_core::backend::{IdParts, Position};
use storage_core::{JobId, Lease, Result, Timestamp, Token};

use super::compare::broken;
use super::history::Tag;
use super::reach::{Hard, Reached};
use super::story::Story;

#[derive(Debug, Default)]
pub(super) struct Record {
    /// That of the call under way.
    pub(super) tag: Tag,
    /// What later steps pick from.
    pub(super) jobs: Vec<(Tag, Position)>,
    pub(super) letters: Vec<(Tag, Position)>,
    pub(super) leases: Vec<(Tag, Lease)>,
    /// The id of every job and dead letter, with its tag.
    ids: BTreeMap<u128, Tag>,
    tokens: BTreeSet<Token>,
    pub(super) reached: Reached,
    pub(super) story: Story,
}

impl Record {
    pub(super) fn reach(&mut self, state: Hard, reached: bool) {
        if reached {
            self.reached.insert(state);
        }
    }

    /// Notes the id of a job or a dead letter that the backend made at `time`.
    pub(super) fn new_id(&mut self, time: Timestamp, id: u128) -> Result<(Tag, Position)> {
        self.tag = self.tag.wrapping_add(1);
        if self.ids.insert(id, self.tag).is_some() || IdParts::split(id).is_none() {
            let came = JobId::from_u128(id);
            let expected = format_args!("a new UUIDv7");
            return Err(broken("ids are never reused", expected, came));
        }
        Ok((self.tag, Position { time, id }))
    }

    pub(super) fn new_token(&mut self, token: Token) -> Result<()> {
        self.story.add_token(token);
        if !self.tokens.insert(token) {
            let expected = format_args!("a new one");
            return Err(broken("each claim has a fresh token", expected, token));
        }
        Ok(())
    }

    pub(super) fn add_lease(&mut self, lease: Lease) {
        let job_tag = self.ids.get(&lease.job.as_u128()).copied();
        self.leases.push((self.tag ^ job_tag.unwrap_or(0), lease));
    }

    /// `id` with one bit flipped.
    pub(super) fn near_id(&mut self, id: u128, bit: u32) -> u128 {
        let (real, near) = (JobId::from_u128(id), JobId::from_u128(id ^ 1 << bit));
        (self.story).tell(format!("  ({near} is {real} with bit {bit} flipped)"));
        near.as_u128()
    }

    /// `token` with one bit flipped.
    pub(super) fn near_token(&mut self, token: Token, bit: u32) -> Option<Token> {
        let (real, near) = (token.as_i64(), token.as_i64() ^ 1 << bit);
        (self.story).tell(format!("  ({near} is {real} with bit {bit} flipped)"));
        Token::from_i64(near).inspect(|&near| self.story.add_token(near))
    }

    /// Leaves only the `kept` oldest and newest of each sort to pick from. Among a large state's
    /// rows, picks would otherwise never meet the few that differ from the rest.
    pub(super) fn keep_ends(&mut self, kept: usize) {
        fn keep<T>(items: &mut Vec<T>, kept: usize) {
            if items.len() > 2 * kept {
                items.drain(kept..items.len() - kept);
            }
        }
        keep(&mut self.jobs, kept);
        keep(&mut self.letters, kept);
        keep(&mut self.leases, kept);
    }
}
