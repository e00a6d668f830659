//! Finding a job by its id or key, and whatever else goes by the same text.

use askama::Template;
use storage_core::__private::unless_lacking;
use storage_core::{
    DeadLetterId, JobFilter, JobId, Key, Name, Outbox, Owner, Paging, Transactor, WorkflowSummary,
};

use super::Page;
use crate::http::{Link, Problem, Visit};
use crate::reading::{Row, ToRow};
use crate::view::{Badge, text};

#[derive(Template)]
#[template(path = "pages/search.html")]
struct Search<'a> {
    visit: &'a Visit<'a>,
    words: &'a str,
    /// The job that was first put with this unique key, and its row if anything is left of it.
    keyed: Option<(JobId, Option<Row>)>,
    workflow: Option<WorkflowSummary>,
    is_ordering_key: bool,
    may_be_name: bool,
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    let (store, words) = (visit.store, visit.params.text("q"));
    if let Ok(id) = words.trim().parse::<JobId>() {
        let id = match store.dead_letter(DeadLetterId::from_u128(id.as_u128()))? {
            Some(letter) => Some(letter.job.id),
            None => store.find_job(id)?.map(|_| id),
        };
        if let Some(id) = id {
            return Ok(Page::Elsewhere(Link::to("job").with("id", id)));
        }
    }
    let words = words.trim_matches(char::is_control);
    // A key may have spaces at its ends, but more often they came along with a paste.
    let mut page = Search::new(visit, words)?;
    if !page.has_found() && words != words.trim() {
        page = Search::new(visit, words.trim())?;
    }
    Page::new("Search", &page)
}

impl<'a> Search<'a> {
    fn new(visit: &'a Visit<'a>, words: &'a str) -> Result<Self, Problem> {
        let mut page = Self {
            visit,
            words,
            keyed: None,
            workflow: None,
            is_ordering_key: false,
            may_be_name: Name::new(words).is_ok(),
        };
        if words.is_empty() {
            return Ok(page);
        }
        let (store, key) = (visit.store, Key::new(words)?);
        let id = match unless_lacking(store.read_as(Owner::Call, |tx| tx.job_of_key(&key)))? {
            Some(id) => id,
            None => store.job_by_key(words)?.map(|queued| queued.job.id),
        };
        if let Some(id) = id {
            let row = store.find_job(id)?.map(|it| it.to_row(&visit.app.privacy));
            page.keyed = Some((id, row));
        }
        let workflow = unless_lacking(store.workflow(words))?.flatten();
        page.workflow = workflow.map(|it| it.summary);
        let ordered = store.jobs(JobFilter::all().ordering_key(key), Paging::limit(1))?;
        page.is_ordering_key = !ordered.rows.is_empty();
        Ok(page)
    }

    fn has_found(&self) -> bool {
        self.keyed.is_some() || self.workflow.is_some() || self.is_ordering_key
    }
}
