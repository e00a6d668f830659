//! One request for a page, as the page sees it.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use storage_core::{AnyStore, Owner, Timestamp, Transactor};

use super::{Link, Params, Problem};
use crate::Visitor;
use crate::app::App;
use crate::reading::{Cause, Listed, Lookup, PageOf, Query, Source, ToRow};
use crate::view::{Button, Fields, Moment, Placeholder, Refresh, Shown};

pub(crate) struct Visit<'a> {
    pub(crate) app: &'a App,
    pub(crate) store: &'a AnyStore,
    pub(crate) params: Params,
    /// The store's time.
    pub(crate) now: Timestamp,
    path: &'static str,
    visitor: &'a Visitor,
    cause: Cause,
    /// Of the oldest cached answer that the page has used.
    age: Cell<Option<Duration>>,
    /// In place of the page's own pace.
    refresh: Cell<Option<Refresh>>,
}

impl<'a> Visit<'a> {
    /// It reads the store, so that an outage shows even on a page that is cached whole.
    pub(super) fn begin(
        app: &'a App,
        path: &'static str,
        params: Params,
        visitor: &'a Visitor,
        cause: Cause,
    ) -> Result<Self, Problem> {
        Ok(Self {
            app,
            store: &app.store,
            params,
            now: app.store.read_as(Owner::Call, |tx| tx.now())?,
            path,
            visitor,
            cause,
            age: Cell::new(None),
            refresh: Cell::new(None),
        })
    }

    /// Answers a query that can be slow, through the cache.
    pub(crate) fn read<Q: Query + Debug>(&self, query: Q) -> Result<Shown<Q::Answer>, Problem> {
        self.look_up(query, self.cause)
    }

    /// The same for a count that a question rests on.
    pub(crate) fn count<Q: Query + Debug>(&self, query: Q) -> Result<Shown<Q::Answer>, Problem> {
        self.look_up(query, Cause::Question)
    }

    fn look_up<Q>(&self, query: Q, cause: Cause) -> Result<Shown<Q::Answer>, Problem>
    where
        Q: Query + Debug,
    {
        match self.app.cache.get(query, cause) {
            Lookup::Fresh(answer) => Ok(Ok(answer)),
            Lookup::Cached {
                answer,
                age,
                is_refreshing,
            } => {
                self.age.set(self.age.get().max(Some(age)));
                if is_refreshing {
                    self.refresh.set(self.refresh.get().or(Some(Refresh::Soon)));
                }
                Ok(Ok(answer))
            }
            Lookup::Loading => {
                self.await_more();
                Ok(Err(Placeholder::Loading))
            }
            Lookup::Failed(error) => match Problem::from(error) {
                Problem::Lacking(error) => Ok(Err(Placeholder::Lacking(error))),
                other => Err(other),
            },
        }
    }

    /// The page of a listing that the URL asks for. A filter can make the store pass over any
    /// number of rows.
    pub(crate) fn list<S>(&self, source: S) -> Result<Shown<Listed>, Problem>
    where
        S: Source<Item: ToRow> + Debug + Default + PartialEq + Send + 'static,
    {
        let query = PageOf {
            source,
            after: self.params.get("after")?,
            privacy: self.app.privacy.clone(),
        };
        if query.source == S::default() {
            return Ok(Ok(query.read(self.store)?.into()));
        }
        self.read(query)
    }

    /// Makes the browser ask again soon, even without scripts.
    pub(crate) fn await_more(&self) {
        self.refresh.set(Some(Refresh::UntilComplete));
    }

    pub(super) fn refresh(&self) -> Option<Refresh> {
        self.refresh.get()
    }

    pub(super) fn age(&self) -> Option<Duration> {
        self.age.get()
    }

    pub(crate) fn may_act(&self) -> bool {
        self.visitor.may_act()
    }

    pub(crate) fn here(&self) -> Link {
        Link::to(self.path).query(self.params.clone())
    }

    pub(crate) fn moment(&self, time: &Timestamp) -> Moment {
        Moment::new(*time, self.now)
    }

    /// The hidden fields of a form that comes back to this page.
    pub(crate) fn form(&self) -> Fields {
        Fields::default().with("back", self.here())
    }

    /// A form of one button, which a viewer does not get.
    pub(crate) fn button(&self, label: &'static str, action: &str) -> Button {
        let fields = self.form().with("action", action);
        Button::new(label, self.may_act().then_some(fields))
    }
}
