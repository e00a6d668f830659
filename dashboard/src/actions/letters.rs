//! Replaying and purging dead letters.

use std::ops::ControlFlow::Continue;

use storage_core::backend::{Position, Sweep};
use storage_core::{
    AnyStore, DeadFilter, DeadLetterId, Outbox, Result, Timestamp, Transaction, limits,
};

use super::cascade::Cascade;
use super::form::{allow_only, selection};
use super::tasks::{self, BATCH, Wording, Work};
use super::{Action, Count, Effect, Question};
use crate::http::{Flash, Params, Problem, Visit};
use crate::reading::{DeadQuery, Query, Source, through, walk};
use crate::view::{Placeholder, text};

const NOUN: &str = "dead letter";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verb {
    Replay,
    Purge,
}

impl Verb {
    fn wording(self) -> Wording {
        let (doing, done, noun) = match self {
            Self::Replay => ("Replaying", "Replayed", NOUN),
            Self::Purge => ("Purging", "Purged", NOUN),
        };
        Wording { doing, done, noun }
    }

    fn question(self, count: Count) -> Question {
        let (verb, consequence) = match self {
            Self::Replay => (
                "Replay",
                "Each job goes back to the queue, due now and with all its attempts, in the order \
                 in which they died.",
            ),
            Self::Purge => ("Purge", "Their jobs and payloads are deleted for good."),
        };
        Question::about(verb, count, NOUN, consequence)
    }

    fn apply(self, tx: &mut dyn Transaction, letter: Position) -> Result<bool> {
        let only = DeadFilter::one(DeadLetterId::from_u128(letter.id));
        let sweep = Sweep::new(only, letter, 1);
        let taken = match self {
            Self::Replay => tx.replay_batch(&sweep)?,
            Self::Purge => tx.purge_batch(&sweep)?,
        };
        Ok(!taken.is_empty())
    }
}

pub(super) fn parse(name: &str, form: &Params) -> Result<Box<dyn Action>, Problem> {
    let verb = match name {
        "replay" => Verb::Replay,
        _ => Verb::Purge,
    };
    if let Some(ids) = selection(form)? {
        allow_only(form, &[&["id"]])?;
        return Ok(Box::new(Selected(verb, ids)));
    }
    allow_only(form, &[&["scope"], DeadQuery::FIELDS])?;
    Ok(Box::new(Matching(verb, DeadQuery::parse(form)?)))
}

struct Selected(Verb, Vec<DeadLetterId>);

impl Selected {
    /// Those that are still there, oldest first.
    fn find(&self, store: &AnyStore) -> Result<(Vec<Position>, Cascade)> {
        let (mut found, mut cascade) = (Vec::new(), Cascade::default());
        for id in &self.1 {
            let Some(letter) = store.dead_letter(*id)? else {
                continue;
            };
            found.push(Position::from(&letter));
            if self.0 == Verb::Purge {
                cascade.add(&letter.job);
            }
        }
        found.sort();
        Ok((found, cascade))
    }
}

impl Action for Selected {
    fn needs_consent(&self) -> bool {
        self.0 == Verb::Purge
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let mut count = Count::none(visit.now);
        let (letters, cascade) = self.find(visit.store)?;
        count.rows = letters.len() as u64;
        Ok(Ok(self.0.question(count).warn(cascade.warning())))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let (verb, (letters, cascade)) = (self.0, self.find(store)?);
        let taken = tasks::commit_each(store, &letters, |tx, &letter| verb.apply(tx, letter))?;
        let did = format!("{} {}", verb.wording().done, text::count(taken, NOUN));
        let beyond = cascade.aftermath(store);
        Ok(Effect::Done(match self.1.len() - taken {
            0 => Flash::done(format!("{did}.{beyond}")),
            gone => Flash::short(format!(
                "{did}; {gone} had been replayed or purged already.{beyond}"
            )),
        }))
    }
}

#[derive(Clone, Debug)]
struct Matching(Verb, DeadQuery);

impl Query for Matching {
    type Answer = Count;

    fn read(self, store: &AnyStore) -> Result<Count> {
        let (query, mut count) = (&self.1, Count::none_now(store)?);
        let mut by_kind = DeadFilter::all();
        (by_kind.name, by_kind.version) = (query.filter.name.clone(), query.filter.version);
        if query.is_native() && query.filter == by_kind {
            return Count::by_kind(store, by_kind.name.as_ref(), by_kind.version, |it| it.dead);
        }
        let start = (Some(through(count.at)), limits::PAGE_ROWS);
        let walked = walk(store, query, start, |_| {
            count.rows += 1;
            Continue(())
        })?;
        count.is_lower_bound = walked.rest.is_some();
        Ok(count)
    }
}

impl Action for Matching {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let warning = match self.0 {
            Verb::Purge => Cascade::general_warning(visit.store)?,
            Verb::Replay => None,
        };
        let count = visit.count(self.clone())?;
        Ok(count.map(|count| self.0.question(*count).warn(warning)))
    }

    fn perform(self: Box<Self>, store: &AnyStore, form: &Params) -> Result<Effect, Problem> {
        let (Self(verb, query), store) = (*self, store.clone());
        let cutoff = query.last_death(form.require::<Timestamp>("counted_at")?);
        let steps = if query.is_native() {
            let batches = match verb {
                Verb::Replay => store.replay_all(query.filter)?,
                Verb::Purge => store.purge_all(query.filter)?,
            };
            Box::new(batches.up_to(cutoff)?)
        } else {
            // All are found first, since the listing begins at the newest and a replay must not.
            let (mut after, mut found) = (Some(through(cutoff)), Vec::new());
            tasks::steps(move || {
                if after.is_some() {
                    let page = query.page(&store, limits::PAGE_ROWS, after)?;
                    let letters = page.rows.iter().filter(|it| query.keeps(it));
                    found.extend(letters.map(Position::from));
                    after = page.next;
                    return Ok(Some(0));
                }
                let oldest = found.drain(found.len().saturating_sub(BATCH)..).rev();
                let batch = Vec::from_iter(oldest);
                if batch.is_empty() {
                    return Ok(None);
                }
                tasks::commit_each(&store, &batch, |tx, &letter| verb.apply(tx, letter)).map(Some)
            })
        };
        Ok(Effect::Begun(Work {
            wording: verb.wording(),
            expected: form.get("counted")?,
            steps,
            gauge: None,
        }))
    }
}
