//! A scratch folder with an outbox.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use storage_core::AnyStore;
use tempfile::TempDir;

use super::{Call, eventually};

pub(crate) struct Site {
    folder: TempDir,
    pub(crate) target: String,
    #[cfg(feature = "postgres")]
    schema: Option<super::postgres::Schema>,
}

impl Site {
    pub(crate) fn sqlite() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            target: "outbox.db".into(),
            #[cfg(feature = "postgres")]
            schema: None,
        }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres() -> Self {
        let schema = super::postgres::Schema::new();
        Self {
            target: schema.url(),
            schema: Some(schema),
            ..Self::sqlite()
        }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn role_with_grants(&self) -> super::postgres::Role<'_> {
        self.schema.as_ref().unwrap().role_with_grants()
    }

    pub(crate) fn migrated(self) -> Self {
        self.outbox("migrate").ok();
        self
    }

    /// For what only the library can do.
    pub(crate) fn store(&self) -> AnyStore {
        #[cfg(feature = "postgres")]
        if self.schema.is_some() {
            return AnyStore::new(storage_postgres::PostgresStore::open(&self.target).unwrap());
        }
        AnyStore::new(storage_sqlite::SqliteStore::open(self.path(&self.target)).unwrap())
    }

    /// The command with `words` as its arguments, in this folder and on this outbox.
    pub(crate) fn outbox(&self, words: &str) -> Call {
        self.program(env!("CARGO_BIN_EXE_outbox").as_ref(), words)
    }

    pub(crate) fn program(&self, program: &Path, words: &str) -> Call {
        Call::new(program, self.folder.path(), &self.target).words(words)
    }

    /// The command, started through a `launcher` such as `env`.
    pub(crate) fn through(&self, launcher: &[&str], words: &str) -> Call {
        let call = self.program(launcher[0].as_ref(), "");
        let call = launcher[1..].iter().fold(call, Call::arg);
        call.arg(env!("CARGO_BIN_EXE_outbox")).words(words)
    }

    /// Whether a `launcher` that needs privileges works here. If not, says that `test` is skipped.
    #[cfg(target_os = "linux")]
    pub(crate) fn can_launch(&self, launcher: &[&str], test: &str) -> bool {
        use std::io::Write;

        let mut trial = self.through(launcher, "--version").command;
        let reason = match trial.stderr(std::process::Stdio::piped()).output() {
            Ok(ended) if ended.status.success() => return true,
            Ok(ended) => String::from_utf8_lossy(&ended.stderr).into_owned(),
            Err(error) => error.to_string(),
        };
        // Unlike `eprintln!`, this is shown for a test that passes.
        let note = format!("skipped: {test}, as `{}` fails here: {reason}", launcher[0]);
        writeln!(std::io::stderr(), "{note}").ok();
        false
    }

    /// `outbox work`, with a shell script as its command.
    pub(crate) fn work(&self, words: &str, script: &str) -> Call {
        self.outbox(&format!("work {words} -- sh -c")).arg(script)
    }

    /// `outbox put`, giving the id.
    pub(crate) fn put(&self, words: &str) -> String {
        self.outbox("put").words(words).ok().trim_end().to_owned()
    }

    /// `outbox workflow put`, with `lines` on standard input.
    pub(crate) fn put_workflow(&self, id: &str, lines: impl AsRef<[u8]>) -> Call {
        self.outbox("workflow put --jobs - --id")
            .arg(id)
            .input(lines)
    }

    pub(crate) fn job(&self, id: &str) -> Value {
        self.outbox("show --json").arg(id).object()
    }

    /// Makes a dead letter of every available job called `name`.
    pub(crate) fn kill_all(&self, name: &str) {
        self.work(&format!("{name} --once"), "exit 65").ok();
    }

    pub(crate) fn stats(&self) -> Value {
        self.outbox("stats --json").object()
    }

    /// All jobs, newest first.
    pub(crate) fn jobs(&self) -> Vec<Value> {
        self.outbox("list --all --json").objects()
    }

    pub(crate) fn dead_letters(&self) -> Vec<Value> {
        self.outbox("dead list --all --json").objects()
    }

    /// Asserts that `count` jobs are queued, that none is held or dead, and that none has paid.
    #[track_caller]
    pub(crate) fn assert_unharmed(&self, count: usize) {
        let jobs = self.jobs();
        assert_eq!((jobs.len(), self.dead_letters().len()), (count, 0));
        for job in jobs {
            assert_eq!([&job["attempts"], &job["lapses"]], [0, 0], "{job}");
            assert!(job["lease_ends_at"].is_null(), "{job}");
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, file: &str) {
        eventually(&format!("{file} exists"), || self.path(file).exists());
    }

    /// The name and content of each file in `folder`.
    pub(crate) fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path(folder)).unwrap().map(Result::unwrap);
        entries
            .filter(|entry| entry.path().is_file())
            .map(|entry| {
                (
                    entry.file_name().into_string().unwrap(),
                    fs::read(entry.path()).unwrap(),
                )
            })
            .collect()
    }
}
