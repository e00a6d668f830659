//! The application under test: its tables, its requests and their handlers.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use storage_core::prelude::*;
use storage_core::worker::{Context, Failure, HandlerResult, Route, Worker, WorkerBuilder};
use storage_core::{Delivery, Event, ManualClock, Target};
use storage_sqlite::{Source, SqliteStore, SqliteTx};

use crate::support::Sql;

/// `effects` has no unique index, so that an effect which happens twice shows as two rows.
const SCHEMA: &str = "CREATE TABLE requests (name TEXT PRIMARY KEY);
    CREATE TABLE effects (name TEXT NOT NULL)";

/// The job of a request. Its handler writes an effect and puts a notice, in one transaction.
pub(crate) const REQUEST: &str = "request";
/// A job whose handler works outside the database.
const NOTICE: &str = "notice";
const TOPIC: &str = "news";

pub(crate) const RETRY_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A job that is put alone.
    Plain,
    /// A job that is put alone and again and again, with a unique key.
    Unique,
    /// A row and its job.
    Order,
    /// The same, with an ordering key. Every other one fails once, and holds up the rest.
    Ordered,
    /// A row and a job that fails once.
    Flaky,
    /// A row and a job that fails once, and then becomes a dead letter.
    Doomed,
    /// A row and an event for a few accounts, whose handler is transactional.
    Event,
    /// A row and an event for three pages of mailboxes.
    WideEvent,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Plain,
        Self::Unique,
        Self::Order,
        Self::Ordered,
        Self::Flaky,
        Self::Doomed,
        Self::Event,
        Self::WideEvent,
    ];

    pub(crate) fn has_row(self) -> bool {
        !matches!(self, Self::Plain | Self::Unique)
    }

    /// The kind and the number of an event's targets.
    pub(crate) fn targets(self) -> Option<(&'static str, usize)> {
        match self {
            Self::Event => Some(("account", 3)),
            Self::WideEvent => Some(("mailbox", 2_010)),
            _ => None,
        }
    }
}

/// Something that the application saves. Its name, such as `Order-17`, is its job's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Request {
    pub(crate) kind: Kind,
    pub(crate) number: usize,
}

impl Request {
    pub(crate) fn save(self, store: &SqliteStore) -> Result<()> {
        if !self.kind.has_row() {
            store.put(self.job())?;
            return Ok(());
        }
        store.write(|tx| {
            let insert = format!("INSERT INTO requests VALUES ('{self}')");
            tx.connection().run(&insert)?;
            match self.kind.targets() {
                None => tx.put(self.job())?,
                Some((kind, count)) => {
                    let targets = (0..count).map(|id| Target::new(kind, id.to_string()));
                    tx.publish(Event::new(self.to_string(), TOPIC, "").targets(targets))?
                }
            };
            Ok(())
        })
    }

    fn job(self) -> NewJob {
        let job = NewJob::new(REQUEST, self.to_string());
        match self.kind {
            Kind::Unique => job.unique_key(self.to_string()),
            Kind::Ordered => job.ordering_key("account"),
            // Larger than a page, so that pages are freed and used again.
            Kind::Order => job.header("padding", "x".repeat(6_000)),
            _ => job,
        }
    }

    /// The effect comes first, so that a failure has something to undo.
    fn handle(self, context: &Context, tx: &mut SqliteTx) -> HandlerResult {
        write_effect(tx, &self.to_string())?;
        tx.put(NewJob::new(NOTICE, self.to_string()))?;
        let fails_once = match self.kind {
            Kind::Flaky | Kind::Doomed => true,
            Kind::Ordered => self.number.is_multiple_of(2),
            _ => false,
        };
        if fails_once && context.attempt() == 1 {
            return Err(Failure::retry_at(RETRY_DELAY, "not yet"));
        }
        if self.kind == Kind::Doomed {
            return Err(Failure::permanent("never"));
        }
        Ok(())
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}-{}", self.kind, self.number)
    }
}

impl FromStr for Request {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let parsed = name.split_once('-').and_then(|(word, number)| {
            let kind = (Kind::ALL.into_iter()).find(|kind| format!("{kind:?}") == word)?;
            let number = number.parse().ok()?;
            Some(Self { kind, number })
        });
        parsed.with_context(|| format!("{name:?} is not the name of a request"))
    }
}

pub(crate) fn open(source: impl Into<Source>, clock: &ManualClock) -> Result<SqliteStore> {
    let store = SqliteStore::builder(source).clock(clock.clone());
    let store = store.migrate()?;
    store.database().migrate(&[(1, SCHEMA)])?;
    Ok(store)
}

/// Handles all but the deliveries to [`mailboxes`]. It gives `send` the name in each notice.
pub(crate) fn worker(
    store: &SqliteStore,
    send: impl Fn(String) + Send + Sync + 'static,
) -> WorkerBuilder<SqliteStore> {
    let accounts = Route::deliveries("account", TOPIC, 1);
    Worker::builder(store.clone())
        .dispatch_fanout()
        .handle_in_transaction(REQUEST, |name, context, tx| {
            let request: Request = str::from_utf8(&name)?.parse()?;
            request.handle(&context, tx)
        })
        .handle_in_transaction(accounts, |delivery, _, tx| {
            Ok(write_effect(tx, &name_of(&delivery))?)
        })
        .handle(NOTICE, move |name, _| {
            send(String::from_utf8(name.to_vec())?);
            Ok(())
        })
        // A power cut is not the job's fault.
        .max_lapses(u32::MAX)
}

pub(crate) fn mailboxes() -> Route<Delivery> {
    Route::deliveries("mailbox", TOPIC, 1)
}

pub(crate) fn name_of(delivery: &Delivery) -> String {
    delivery_name(&delivery.event.id, &delivery.target.id)
}

pub(crate) fn delivery_name(event: impl fmt::Display, target: impl fmt::Display) -> String {
    format!("{event} for {target}")
}

fn write_effect(tx: &mut SqliteTx, name: &str) -> Result<()> {
    let insert = format!("INSERT INTO effects VALUES ('{name}')");
    tx.connection().run(&insert)
}
