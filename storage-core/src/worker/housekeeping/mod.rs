//! What a worker does beside its handlers: fan-out, schedules, expiry and retention. The machine
//! decides when; this is what a step does to the store.

mod agenda;
mod duties;
mod sweep;
mod task;

pub(crate) use duties::Duties;
pub(crate) use task::Task;
