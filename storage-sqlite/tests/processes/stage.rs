//! Running this binary again as child processes, and hearing what they say.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, PipeWriter, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};

use anyhow::{Context, Result, bail, ensure};
use storage_sqlite::SqliteStore;
use tempfile::TempDir;

use crate::child::{self, Child, FILE};
use crate::support::PATIENCE;

pub(crate) type Role = (&'static str, fn(Child) -> Result<()>);

/// A child's number, from 1 in the order of their starts.
pub(crate) type ChildId = usize;

/// One line from a child.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub(crate) from: ChildId,
    pub(crate) word: String,
    pub(crate) detail: String,
}

impl Note {
    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.strip_prefix('@')?.splitn(3, ' ');
        Some(Self {
            from: parts.next()?.parse().ok()?,
            word: parts.next()?.to_owned(),
            detail: parts.next()?.to_owned(),
        })
    }
}

/// A folder, and the children that work in it. Dropping it kills them.
///
/// All children write to one pipe, so their notes have one order and outlive a kill.
pub(crate) struct Stage {
    folder: TempDir,
    children: HashMap<ChildId, std::process::Child>,
    started: usize,
    pipe: PipeWriter,
    incoming: Receiver<Note>,
    notes: Vec<Note>,
    /// How many notes `expect` has passed.
    passed: usize,
}

impl Stage {
    /// The first call of a test. A child runs the same test, and here plays its role and exits.
    pub(crate) fn new(roles: &[Role]) -> Result<Self> {
        child::play_if_asked(roles);
        let ((reader, pipe), (sender, incoming)) = (std::io::pipe()?, channel());
        std::thread::spawn(move || {
            for line in BufReader::new(reader).lines().map_while(Result::ok) {
                match Note::parse(&line) {
                    Some(note) => drop(sender.send(note)),
                    None => eprintln!("child: {line}"),
                }
            }
        });
        Ok(Self {
            folder: tempfile::tempdir()?,
            children: HashMap::new(),
            started: 0,
            pipe,
            incoming,
            notes: Vec::new(),
            passed: 0,
        })
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// A new handle on the children's outbox.
    pub(crate) fn store(&self) -> Result<SqliteStore> {
        Ok(SqliteStore::builder(self.path(FILE)).migrate()?)
    }

    pub(crate) fn start(&mut self, role: &str) -> Result<ChildId> {
        self.started += 1;
        let test = std::thread::current();
        let child = Command::new(std::env::current_exe()?)
            .args([test.name().context("no test")?, "--exact", "--nocapture"])
            .env(child::ROLE, format!("{role} {}", self.started))
            .current_dir(self.folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(self.pipe.try_clone()?)
            .spawn()?;
        self.children.insert(self.started, child);
        Ok(self.started)
    }

    pub(crate) fn is_running(&self, id: ChildId) -> bool {
        self.children.contains_key(&id)
    }

    /// Ends one wait of the child for a cue.
    pub(crate) fn cue(&mut self, id: ChildId) -> Result<()> {
        let input = self.children.get(&id).and_then(|it| it.stdin.as_ref());
        Ok(input.context("no such child")?.write_all(b"\n")?)
    }

    /// Waits for the next note with this word, from any child.
    pub(crate) fn expect(&mut self, word: &str) -> Result<Note> {
        loop {
            if self.passed == self.notes.len() {
                self.receive()
                    .with_context(|| format!("no {word:?} came"))?;
            }
            self.passed += 1;
            if self.notes[self.passed - 1].word == word {
                return Ok(self.notes[self.passed - 1].clone());
            }
        }
    }

    /// Every note written so far.
    pub(crate) fn notes(&mut self) -> Result<&[Note]> {
        self.pipe.write_all(b"@0 end \n")?;
        while self.receive()?.from != 0 {}
        self.notes.pop();
        Ok(&self.notes)
    }

    /// The detail of every note so far with this word.
    pub(crate) fn details(&mut self, word: &str) -> Result<Vec<String>> {
        let notes = self.notes()?.iter().filter(|note| note.word == word);
        Ok(notes.map(|note| note.detail.clone()).collect())
    }

    fn receive(&mut self) -> Result<&Note> {
        let note = self.incoming.recv_timeout(PATIENCE)?;
        if note.word == child::FAILED {
            bail!("child {} failed: {}", note.from, note.detail);
        }
        self.notes.push(note);
        Ok(&self.notes[self.notes.len() - 1])
    }

    /// Sends SIGKILL, which the child must still be there to get.
    pub(crate) fn kill(&mut self, id: ChildId) -> Result<()> {
        let child = self.children.get_mut(&id).context("no such child")?;
        ensure!(child.try_wait()?.is_none(), "child {id} ended by itself");
        child.kill()?;
        self.wait(id).map(drop)
    }

    pub(crate) fn kill_all(&mut self) -> Result<()> {
        let ids: Vec<_> = self.children.keys().copied().collect();
        ids.into_iter().try_for_each(|id| self.kill(id))
    }

    /// Waits until the child has ended, and fails if it reported an error.
    pub(crate) fn wait(&mut self, id: ChildId) -> Result<ExitStatus> {
        let mut child = self.children.remove(&id).context("no such child")?;
        // `wait` would close it, which tells a child that its parent is gone.
        let _input = child.stdin.take();
        let status = child.wait()?;
        self.notes()?;
        Ok(status)
    }

    /// Runs a child to its good end.
    pub(crate) fn run(&mut self, role: &str) -> Result<()> {
        let id = self.start(role)?;
        let status = self.wait(id)?;
        ensure!(status.success(), "the {role} ended with {status}");
        Ok(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        for child in self.children.values_mut() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}
