//! Progress on standard error. It is drawn only on a terminal, and vanishes when dropped.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar towards `total`, or a running count if that is unknown.
pub(crate) fn start(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{msg} {human_pos}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style)
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}
