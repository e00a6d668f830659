//! Playing a plan: the workers' threads, their handlers, the store and the application.

mod actions;
mod agenda;
mod calls;
mod capabilities;
mod faults;
mod handlers;
mod jobs;
mod process;
mod state;
mod store;
mod time;
mod transaction;

pub(crate) use state::play;
