//! What an operator is asked before an action.

use storage_core::{AnyStore, Counts, JobId, Name, Owner, Result, Timestamp, Transactor};

use crate::http::Params;
use crate::view::text;

pub(crate) struct Question {
    /// Such as `Cancel 12 jobs?`
    pub(crate) title: String,
    pub(crate) consequence: &'static str,
    /// What else it will do.
    pub(crate) warning: Option<String>,
    /// `None` if there is nothing to do.
    pub(crate) button: Option<String>,
    /// How many it will touch, and the store's time when they were counted.
    count: Option<Count>,
    /// The very jobs that were counted, if a form can name them all.
    pub(super) jobs: Option<Vec<JobId>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Count {
    pub(crate) rows: u64,
    /// The count gave up before the end.
    pub(crate) is_lower_bound: bool,
    pub(crate) at: Timestamp,
}

impl Count {
    pub(super) fn none(at: Timestamp) -> Self {
        Self {
            rows: 0,
            is_lower_bound: false,
            at,
        }
    }

    pub(super) fn none_now(store: &AnyStore) -> Result<Self> {
        store.read_as(Owner::Call, |tx| tx.now()).map(Self::none)
    }

    /// Adds up `rows` over the kinds with this name and version. It reads only the stats, and so has
    /// no limit.
    pub(super) fn by_kind(
        store: &AnyStore,
        name: Option<&Name>,
        version: Option<u32>,
        rows: impl Fn(&Counts) -> u64,
    ) -> Result<Self> {
        let stats = store.read_as(Owner::Call, |tx| tx.stats())?;
        let mut count = Self::none(stats.observed_at);
        for (kind, own) in &stats.kinds {
            if name.is_none_or(|it| it == kind.name())
                && version.is_none_or(|it| it == kind.version())
            {
                count.rows += rows(&own.counts);
            }
        }
        Ok(count)
    }
}

impl Question {
    pub(super) fn new(button: String, consequence: &'static str) -> Self {
        Self {
            title: format!("{button}?"),
            consequence,
            warning: None,
            button: Some(button),
            count: None,
            jobs: None,
        }
    }

    pub(super) fn about(verb: &str, count: Count, noun: &str, consequence: &'static str) -> Self {
        let rows = text::count(count.rows, noun);
        let question = match count {
            Count {
                is_lower_bound: true,
                rows: 0,
                ..
            } => Self::new(format!("{verb} all such {noun}s"), consequence),
            Count {
                is_lower_bound: true,
                ..
            } => Self::new(format!("{verb} {rows} or more"), consequence),
            Count { rows: 0, .. } => {
                Self::needless(format!("No {noun}s to {}", verb.to_lowercase()))
            }
            _ => Self::new(format!("{verb} {rows}"), consequence),
        };
        Self {
            count: Some(count),
            ..question
        }
    }

    /// The form that takes the action, given the one that asked for it.
    pub(crate) fn answer(&self, asked: &Params) -> Params {
        let mut form = asked.clone();
        if let Some(jobs) = &self.jobs {
            form = form
                .only(&["action", "back", "when", "force"])
                .with_each("id", jobs);
        } else if let Some(count) = self.count {
            let rows = (!count.is_lower_bound).then_some(count.rows);
            form = form.with("counted_at", count.at).with_each("counted", rows);
        }
        form.with("confirmed", "yes")
    }

    pub(crate) fn is_open_ended(&self) -> bool {
        self.count.is_some_and(|count| count.is_lower_bound)
    }

    pub(super) fn warn(mut self, warning: Option<String>) -> Self {
        self.warning = if self.button.is_some() { warning } else { None };
        self
    }

    pub(super) fn needless(title: String) -> Self {
        Self {
            title,
            consequence: "Nothing that this action can change matches now.",
            warning: None,
            button: None,
            count: None,
            jobs: None,
        }
    }
}
