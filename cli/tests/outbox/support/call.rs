//! One run of the binary.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::eventually;

#[must_use]
pub(crate) struct Call {
    pub(crate) command: Command,
    stdout: File,
    stderr: File,
}

impl Call {
    pub(super) fn new(program: &Path, folder: &Path, target: &str) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut command = Command::new(program);
        command
            .current_dir(folder)
            .env("OUTBOX_DB", target)
            // A `work` that is killed cannot remove its folders for results.
            .env("TMPDIR", folder)
            .env_remove("OUTBOX_PREFIX")
            .env_remove("OUTBOX_LOG")
            .env_remove("OUTBOX_NATS_URL")
            .env_remove("OUTBOX_WEBHOOK_SECRET")
            .env_remove("OUTBOX_SYNCHRONOUS")
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        Self {
            command,
            stdout,
            stderr,
        }
    }

    pub(crate) fn words(self, words: &str) -> Self {
        words.split_whitespace().fold(self, Self::arg)
    }

    pub(crate) fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.with(|command| command.arg(argument))
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    pub(crate) fn input(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.rewind().unwrap();
        self.with(|command| command.stdin(file))
    }

    pub(crate) fn start(mut self) -> Running {
        Running {
            child: self.command.spawn().unwrap(),
            stdout: self.stdout,
            stderr: self.stderr,
        }
    }

    /// Expects success, and gives standard output.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        self.start().exits(0).stdout()
    }

    /// Expects the exit status `code` and no result, and gives standard error.
    #[track_caller]
    pub(crate) fn fails(self, code: i32) -> String {
        let ended = self.start().exits(code);
        assert_eq!(ended.stdout(), "");
        ended.stderr()
    }

    #[track_caller]
    pub(crate) fn objects(self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        self.ok().lines().map(parse).collect()
    }

    #[track_caller]
    pub(crate) fn object(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// Killed if it is dropped before it ends.
pub(crate) struct Running {
    pub(crate) child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    #[track_caller]
    pub(crate) fn exits(mut self, code: i32) -> Self {
        eventually("the command exits", || !self.is_alive());
        let status = self.child.wait().unwrap();
        assert_eq!(status.code(), Some(code), "{}", self.stderr());
        self
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn stdout_bytes(&self) -> Vec<u8> {
        so_far(&self.stdout)
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8(self.stdout_bytes()).unwrap()
    }

    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&so_far(&self.stderr)).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn so_far(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}
