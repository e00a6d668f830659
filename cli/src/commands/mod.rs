//! The commands, each beside its flags and its examples.

mod backup;
mod cancel;
mod completions;
mod consent;
mod dead;
mod fanout;
mod find;
mod flags;
mod forget;
mod history;
#[cfg(not(all(feature = "nats", feature = "ui")))]
mod lacking;
mod list;
mod migrate;
mod paging;
mod pause;
mod policy;
mod prune;
mod put;
mod put_flags;
#[cfg(feature = "relay")]
mod relay;
mod show;
mod stats;
mod steer;
mod sweep;
#[cfg(feature = "ui")]
mod ui;
mod work;
mod worker_flags;
mod workers;
mod workflow;

use crate::database::Database;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Migrate(migrate::Migrate),
    Put(put::Put),
    Fanout(fanout::Fanout),
    #[command(subcommand)]
    Workflow(workflow::Workflow),
    Work(work::Work),
    #[cfg(feature = "relay")]
    #[command(subcommand)]
    Relay(relay::Relay),
    /// Pass jobs on to another system; this build lacks the feature `relay`
    #[cfg(not(feature = "relay"))]
    Relay(lacking::Lacking),
    Stats(stats::Stats),
    List(list::List),
    Show(show::Show),
    Find(find::Find),
    Wait(find::Wait),
    History(history::History),
    Workers(workers::Workers),
    #[command(subcommand)]
    Schedule(workers::Schedule),
    Cancel(cancel::Cancel),
    RunNow(steer::RunNow),
    Reschedule(steer::Reschedule),
    Release(steer::Release),
    Pause(pause::Pause),
    Resume(pause::Resume),
    #[command(subcommand)]
    Policy(policy::Policy),
    Prune(prune::Prune),
    Forget(forget::Forget),
    #[command(subcommand)]
    Dead(dead::Dead),
    #[cfg(feature = "ui")]
    Ui(ui::Ui),
    /// Serve the dashboard; this build lacks the feature `ui`
    #[cfg(not(feature = "ui"))]
    Ui(lacking::Lacking),
    Backup(backup::Backup),
    Completions(completions::Completions),
}

impl Command {
    /// Opens the outbox before any input is read, so that a wrong target fails at once.
    pub(crate) fn run(self, database: &Database) -> anyhow::Result<()> {
        match self {
            Self::Migrate(command) => command.run(database),
            Self::Put(command) => command.run(&database.open()?),
            Self::Fanout(command) => command.run(&database.open()?),
            Self::Workflow(command) => command.run(&database.open()?),
            Self::Work(command) => command.run(database.open()?),
            #[cfg(feature = "relay")]
            Self::Relay(command) => command.run(database),
            #[cfg(not(feature = "relay"))]
            Self::Relay(command) => command.refuse("relays", "relay"),
            Self::Stats(command) => command.run(&database.open()?),
            Self::List(command) => command.run(&database.open()?),
            Self::Show(command) => command.run(&database.open()?),
            Self::Find(command) => command.run(&database.open()?),
            Self::Wait(command) => command.run(&database.open()?),
            Self::History(command) => command.run(&database.open()?),
            Self::Workers(command) => command.run(&database.open()?),
            Self::Schedule(command) => command.run(&database.open()?),
            Self::Cancel(command) => command.run(&database.open()?),
            Self::RunNow(command) => command.run(&database.open()?),
            Self::Reschedule(command) => command.run(&database.open()?),
            Self::Release(command) => command.run(&database.open()?),
            Self::Pause(command) => command.run(&database.open()?),
            Self::Resume(command) => command.run(&database.open()?),
            Self::Policy(command) => command.run(&database.open()?),
            Self::Prune(command) => command.run(&database.open()?),
            Self::Forget(command) => command.run(&database.open()?),
            Self::Dead(command) => command.run(&database.open()?),
            #[cfg(feature = "ui")]
            Self::Ui(command) => command.run(database),
            #[cfg(not(feature = "ui"))]
            Self::Ui(command) => command.refuse("dashboard", "ui"),
            Self::Backup(command) => command.run(database),
            Self::Completions(command) => command.run(),
        }
    }
}
