//! Other processes. A peer is this program running the same test, which then takes the other part.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

const DATABASE: &str = "OUTBOX_TEST_PEER_DATABASE";
/// Sets our lines apart from those of the test harness.
const MARK: &str = "peer: ";

pub(crate) struct Peer {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// Runs the calling test again, where [`database`] gives `path`.
    pub(crate) fn spawn(path: &Path) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "--nocapture",
                std::thread::current().name().unwrap(),
            ])
            .env(DATABASE, path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    /// Waits until the peer calls [`say`] with `word`.
    pub(crate) fn hear(&mut self, word: &str) {
        let mut lines = self.output.by_ref().map(Result::unwrap);
        let heard = lines.find_map(|line| Some(line.split_once(MARK)?.1.to_owned()));
        assert_eq!(heard.as_deref(), Some(word));
    }

    /// Lets the peer past one [`pause`].
    pub(crate) fn resume(&mut self) {
        writeln!(self.process.stdin.as_mut().unwrap()).unwrap();
    }

    pub(crate) fn finish(mut self) {
        assert!(self.process.wait().unwrap().success(), "a peer failed");
    }
}

/// Kills the process.
impl Drop for Peer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// The database to work on, if this process is a peer.
pub(crate) fn database() -> Option<PathBuf> {
    std::env::var_os(DATABASE).map(PathBuf::from)
}

pub(crate) fn say(word: &str) {
    println!("{MARK}{word}");
}

pub(crate) fn pause() {
    let read = std::io::stdin().read_line(&mut String::new()).unwrap();
    assert!(read > 0, "the test is gone");
}

/// Runs `test` in a process of its own, for tests that fork, count threads or change the process.
pub(crate) fn alone(test: impl FnOnce()) {
    if database().is_some() {
        test();
        return say("passed");
    }
    let mut peer = Peer::spawn(Path::new("none"));
    peer.hear("passed");
    peer.finish();
}
