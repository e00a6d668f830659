//! `outbox migrate`

use anyhow::Result;
use storage_sqlite::database::JournalMode;

use crate::database::Database;
use crate::output::{self, Output};

/// Create the outbox, or bring its tables up to date
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox migrate
  outbox --db shop.db --prefix jobs_ migrate
  outbox migrate --print > outbox.sql
  outbox migrate --print --from 1 > upgrade.sql")]
pub(crate) struct Migrate {
    /// Print the SQL for another migration tool, and open nothing
    #[arg(long)]
    print: bool,

    /// Print only what comes after format N
    #[arg(long, value_name = "N", requires = "print")]
    from: Option<u32>,

    /// Do not switch a SQLite file to WAL, for file systems where that cannot work
    #[arg(long, conflicts_with = "print")]
    keep_journal_mode: bool,
}

impl Migrate {
    pub(super) fn run(self, database: &Database) -> Result<()> {
        if self.print {
            let sql = database.migration_sql_after(self.from.unwrap_or(0))?;
            if sql.is_empty() {
                output::note("note: that is the newest format, so there is nothing to print");
                return Ok(());
            }
            return Output::with(|out| out.line(sql.trim_end()));
        }
        database.migrate(if self.keep_journal_mode {
            JournalMode::Unchanged
        } else {
            JournalMode::Wal
        })?;
        output::say("the outbox is up to date")
    }
}
