//! The parts that pages are drawn from. Each is a template, which escapes all that it is given.

mod chart;
mod content;
mod controls;
mod diagnosis;
mod graph;
mod json;
mod layout;
mod pager;
mod parts;
mod privacy;
pub(crate) mod text;

pub(crate) use self::chart::{Charts, Sparkline};
pub(crate) use self::content::Content;
pub(crate) use self::controls::{Button, Fields};
pub(crate) use self::diagnosis::{Affects, Reason, Reasons};
pub(crate) use self::graph::Graph;
pub(crate) use self::layout::{Layout, Pace, Refresh};
pub(crate) use self::pager::Pager;
pub(crate) use self::parts::{Badge, Moment, Placeholder, Shown, Tone};
pub(crate) use self::privacy::{Payload, Privacy, without_payload};

/// A part has escaped its own text, so the template that includes it must not do so again.
macro_rules! parts {
    ($($part:ty),* $(,)?) => {$(impl askama::filters::HtmlSafe for $part {})*};
}

parts!(
    Badge,
    Button,
    Charts,
    Content,
    Fields,
    Graph,
    Moment,
    Pager,
    Placeholder,
    Reasons,
    Sparkline,
);
