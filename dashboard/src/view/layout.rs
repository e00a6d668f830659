//! What surrounds every page.

use std::time::Duration;

use askama::Template;

use super::text;
use crate::actions::Progress;
use crate::http::{Flash, Link};

const SECTIONS: [(&str, &str); 9] = [
    ("overview", "Overview"),
    ("jobs", "Jobs"),
    ("dead", "Dead letters"),
    ("history", "History"),
    ("workflows", "Workflows"),
    ("groups", "Groups"),
    ("policies", "Policies"),
    ("schedules", "Schedules"),
    ("workers", "Workers"),
];

/// Whether a page follows the store.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pace {
    Live,
    Still,
}

impl Pace {
    /// A page that took long to draw is asked for less often.
    pub(crate) fn refresh(self, cost: Duration) -> Refresh {
        let (shortest, longest) = (Duration::from_secs(3), Duration::from_secs(30));
        match self {
            Self::Live => Refresh::Every((cost * 300).clamp(shortest, longest)),
            Self::Still => Refresh::Never,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refresh {
    Never,
    Every(Duration),
    /// A cached answer is being read again.
    Soon,
    /// Something is loading or under way.
    UntilComplete,
    AfterOutage,
}

impl Refresh {
    fn interval(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::Every(interval) => Some(interval),
            Self::Soon | Self::UntilComplete => Some(Duration::from_secs(1)),
            Self::AfterOutage => Some(Duration::from_secs(3)),
        }
    }

    /// A reload takes the reader's place and focus, so it is only for a page that is of no use yet.
    fn without_scripts(self) -> Option<Duration> {
        self.interval()
            .filter(|_| matches!(self, Self::UntilComplete | Self::AfterOutage))
    }
}

#[derive(Template)]
#[template(path = "layout.html")]
pub(crate) struct Layout {
    /// What leads from the page's address back to the mount point.
    pub(crate) root: String,
    pub(crate) version: u64,
    pub(crate) section: &'static str,
    pub(crate) title: String,
    /// HTML from the page's own template.
    pub(crate) body: String,
    pub(crate) is_read_only: bool,
    pub(crate) flash: Option<Flash>,
    /// Of the oldest cached answer on the page.
    pub(crate) age: Option<Duration>,
    pub(crate) refresh: Refresh,
    pub(crate) tasks: Vec<Progress>,
}
