//! Policies, pauses and extra runs of schedules, inside a transaction.

use crate::policy::{change, pause};
use crate::{Inspect, IntoNames, Key, Name, Pause, PolicyChange, Result, Steer, Store};

/// The namesakes of calls on [`Outbox`](crate::Outbox), on any write transaction or borrowed
/// connection. They commit or roll back with it, and a `bool` tells whether it changed anything.
///
/// # Errors
///
/// [`Invalid`](crate::ErrorKind::Invalid) writes nothing and leaves the transaction usable. All but
/// a whole name's pause with no end, and its resume, are
/// [`Unsupported`](crate::ErrorKind::Unsupported) on a backend without policies, and
/// [`NotMigrated`](crate::ErrorKind::NotMigrated) on format 1.
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait PolicyExt: Store + Steer + Inspect {
    /// Changes a policy.
    fn set_policy(&mut self, change: PolicyChange) -> Result<bool> {
        change::set(self, &change)
    }

    /// Removes the policy of exactly these `names`, with its overrides.
    fn clear_policy(&mut self, names: impl IntoNames) -> Result<bool> {
        change::clear(self, &names.into_names()?)
    }

    /// Starts `pause`, in place of any that its name or group has.
    fn set_pause(&mut self, pause: Pause) -> Result<bool> {
        pause::set(self, &pause)
    }

    /// Ends a pause of the whole of `name`. Its groups' own pauses go on.
    fn resume(&mut self, name: &str) -> Result<bool> {
        pause::set_for_name(self, &Name::new(name)?, false)
    }

    /// Ends the pause of one group of `name`. The empty text stands for the jobs with no group,
    /// which only a handler can have paused.
    fn resume_group(&mut self, name: &str, group: &str) -> Result<bool> {
        let group = (!group.is_empty()).then(|| Key::named("the group", group));
        pause::resume_group(self, &Name::new(name)?, group.transpose()?)
    }

    /// Asks the workers for one run of the schedule `name`, beside its ticks.
    fn run_schedule(&mut self, name: &str) -> Result<()> {
        super::workers::run_schedule(self, name)
    }
}

impl<S: Store + Steer + Inspect + ?Sized> PolicyExt for S {}
