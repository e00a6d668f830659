//! The relative address of a page.

use std::fmt::{self, Display};

use super::Params;
use crate::pages::ROUTES;

/// Users' text goes only into its query, where it is encoded.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    page: &'static str,
    query: Params,
}

impl Link {
    pub(crate) fn to(page: &'static str) -> Self {
        Self {
            page,
            query: Params::default(),
        }
    }

    /// Accepts only the dashboard's own pages, so that a form cannot send a visitor elsewhere.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (page, query) = text.split_once('?').unwrap_or((text, ""));
        let route = ROUTES.iter().find(|route| route.path == page)?;
        Some(Self::to(route.path).query(Params::parse(query.as_bytes()).ok()?))
    }

    pub(crate) fn query(self, query: Params) -> Self {
        Self { query, ..self }
    }

    /// Sets a field. An empty value removes it.
    pub(crate) fn with(mut self, name: &str, value: impl Display) -> Self {
        self.query = self.query.with(name, value);
        self
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.page)?;
        if !self.query.is_empty() {
            write!(f, "?{}", self.query)?;
        }
        Ok(())
    }
}
