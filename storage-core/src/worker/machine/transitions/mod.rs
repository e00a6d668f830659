//! The machine's events and decisions, by subject.

mod calls;
mod discovery;
mod endings;
mod lifecycle;
mod limits;
mod marks;
mod queries;
mod reserve;
mod room;
mod round_plan;
mod round_result;
mod status;
#[cfg(test)]
mod tests;
mod timers;
