//! Windows tells nothing of a stream without a write. So no fault of the worker's standard output is
//! ever seen, and a command that fails because of one costs its job an attempt.

use std::convert::Infallible;

pub(crate) fn fault() -> Option<Infallible> {
    None
}

#[derive(Default)]
pub(crate) struct Congestion {}

impl Congestion {
    pub(crate) fn sample(&mut self) {}

    pub(crate) fn explains_a_timeout(&self) -> bool {
        false
    }

    pub(crate) fn explains_a_failure(&self) -> bool {
        false
    }
}
