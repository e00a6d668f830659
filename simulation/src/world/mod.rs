//! Playing a plan: the workers' threads, their handlers, the store and the application.

mod actions;
mod agenda;
mod calls;
mod capabilities;
mod editor;
mod faults;
mod handlers;
mod jobs;
mod operator;
mod process;
mod side_effects;
mod state;
mod store;
mod time;
mod transaction;
mod workflows;

pub(crate) use state::play;
