//! One table in one file, for small programs that want no migrations.

use diesel::SqliteConnection;
use diesel::connection::SimpleConnection;
use storage_core::{Error, ErrorKind, Result};

use super::classify::classified;
use super::connection::statements::has_table;
use super::{Builder, Database, JournalMode, Location};

/// One table that is created on first use.
///
/// Each [`run`](Self::run) opens a connection and takes the exclusive lock. By default the file's
/// journal mode is left alone and there is no deadline.
///
/// ```
/// use diesel::prelude::*;
/// use storage_sqlite::database::{Column, Table};
///
/// # let folder = tempfile::tempdir()?;
/// let scores = Table::builder(folder.path().join("scores.db"), "scores")
///     .column(Column::text("player").constraint("NOT NULL"))
///     .column(Column::integer("points"))
///     .index("player")
///     .open()?;
/// scores.run(|conn| {
///     anyhow::Ok(diesel::sql_query("INSERT INTO scores VALUES ('blue', 3)").execute(conn)?)
/// })?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Table {
    database: Database,
    name: String,
    has_columns: bool,
    /// Creates what is missing of the table and its indexes.
    setup: String,
}

impl Table {
    /// Describes the table `name` at `location`. An existing table needs no columns.
    pub fn builder(location: impl Into<Location>, name: &str) -> TableBuilder {
        TableBuilder {
            database: Database::builder(location)
                .journal_mode(JournalMode::Unchanged)
                .max_idle(0)
                .deadline(None),
            name: name.to_owned(),
            columns: Vec::new(),
            indexes: Vec::new(),
        }
    }

    /// Runs `work` in an exclusive transaction, in which the table and its indexes exist.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if the table is missing and no columns were given, or as
    /// [`Database::write`].
    pub fn run<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut SqliteConnection) -> Result<T, E>,
    ) -> Result<T, E> {
        self.database.write_exclusive(|conn| {
            // Every time, because a block that rolls back takes a new table with it.
            self.set_up(conn)?;
            work(conn)
        })
    }

    /// The database under the table, for its counters and for reads that need no lock.
    pub fn database(&self) -> &Database {
        &self.database
    }

    fn set_up(&self, conn: &mut SqliteConnection) -> Result<()> {
        if !self.has_columns && !classified(conn, |conn| has_table(conn, &self.name))? {
            let message = format!("there is no table {:?}; list its columns", self.name);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        classified(conn, |conn| conn.batch_execute(&self.setup))
    }
}

/// Describes a [`Table`]. Names are quoted, so any text will do.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    database: Builder,
    name: String,
    columns: Vec<Column>,
    indexes: Vec<String>,
}

impl TableBuilder {
    /// Adds a column. The columns of a table that exists are never changed.
    pub fn column(mut self, column: Column) -> Self {
        self.columns.push(column);
        self
    }

    /// Adds an index on one column.
    pub fn index(mut self, column: &str) -> Self {
        self.indexes.push(column.to_owned());
        self
    }

    /// Changes the settings of the database.
    pub fn settings(mut self, change: impl FnOnce(Builder) -> Builder) -> Self {
        self.database = change(self.database);
        self
    }

    /// Opens the database. Without columns, a missing file is not created.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] for a name that is empty or holds a NUL, or as [`Builder::open`].
    pub fn open(self) -> Result<Table> {
        let table = quote(&self.name)?;
        let has_columns = !self.columns.is_empty();
        let mut setup = String::new();
        if has_columns {
            let columns: Result<Vec<_>> = self.columns.iter().map(Column::sql).collect();
            setup += &format!(
                "CREATE TABLE IF NOT EXISTS {table} ({});",
                columns?.join(", ")
            );
        }
        for column in &self.indexes {
            // Not joined by `_`, which would give `a_b`.`c` and `a`.`b_c` one name.
            let (index, column) = (quote(&format!("{}({column})", self.name))?, quote(column)?);
            setup += &format!("CREATE INDEX IF NOT EXISTS {index} ON {table} ({column});");
        }
        let database = match has_columns {
            true => self.database,
            false => self.database.create(false),
        };
        Ok(Table {
            database: database.open()?,
            name: self.name,
            has_columns,
            setup,
        })
    }
}

/// A column of a [`Table`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Column {
    name: String,
    declared_type: &'static str,
    constraints: Vec<String>,
}

impl Column {
    fn new(name: &str, declared_type: &'static str) -> Self {
        Self {
            name: name.to_owned(),
            declared_type,
            constraints: Vec::new(),
        }
    }

    /// A column of whole numbers.
    pub fn integer(name: &str) -> Self {
        Self::new(name, "INTEGER")
    }

    /// A column of floating-point numbers.
    pub fn real(name: &str) -> Self {
        Self::new(name, "REAL")
    }

    /// A column of text.
    pub fn text(name: &str) -> Self {
        Self::new(name, "TEXT")
    }

    /// A column of bytes.
    pub fn blob(name: &str) -> Self {
        Self::new(name, "BLOB")
    }

    /// A column of truth values, stored as the integers 0 and 1.
    pub fn bool(name: &str) -> Self {
        Self::integer(name)
    }

    /// A column of JSON, stored as text.
    pub fn json(name: &str) -> Self {
        // Declared as plain `JSON`, it would turn the document `1.0` into the number 1.
        Self::new(name, "JSON TEXT")
    }

    /// A column that keeps each value as it is given.
    pub fn untyped(name: &str) -> Self {
        Self::new(name, "")
    }

    /// Adds a constraint such as `PRIMARY KEY` or `DEFAULT 0`. It is SQL, and is not quoted.
    pub fn constraint(mut self, sql: &str) -> Self {
        self.constraints.push(sql.to_owned());
        self
    }

    fn sql(&self) -> Result<String> {
        let (name, constraints) = (quote(&self.name)?, self.constraints.join(" "));
        Ok(format!("{name} {} {constraints}", self.declared_type)
            .trim_end()
            .to_owned())
    }
}

/// In backticks: SQLite reads a misspelt name in double quotes as a string, and would index that.
fn quote(name: &str) -> Result<String> {
    if name.is_empty() || name.contains('\0') {
        let message = format!("{name:?} cannot name a table or a column");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    Ok(format!("`{}`", name.replace('`', "``")))
}
