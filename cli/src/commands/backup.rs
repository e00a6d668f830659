//! `outbox backup`

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::database::Database;
use crate::output::{self, Output, text};

/// Copy a SQLite database, with all its tables, to a new file while it is in use
#[derive(Debug, clap::Args)]
#[command(after_help = "\
For PostgreSQL, use pg_dump.

Examples:
  outbox backup backup.db
  outbox --db shop.db backup \"shop-$(date +%F).db\"")]
pub(crate) struct Backup {
    /// The file to create; it must not exist
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,

    /// Print {"file", "bytes"}
    #[arg(long)]
    json: bool,
}

impl Backup {
    pub(super) fn run(self, database: &Database) -> Result<()> {
        if self.file.as_os_str() == "-" {
            bail!("a backup cannot go to standard output; give the name of a file");
        }
        let Some(source) = database.open_file()? else {
            bail!("`outbox backup` is for SQLite; back PostgreSQL up with pg_dump");
        };
        let bytes = source.backup(&self.file)?;
        let file = self.file.to_string_lossy();
        if self.json {
            return Output::with(|out| {
                out.json(&serde_json::json!({"file": file, "bytes": bytes}))
            });
        }
        output::say(format!("wrote {} to {file}", text::count(bytes, "byte")))
    }
}
