//! What changes on a terminal: questions, progress and `--watch`.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::{Call, Running, Site, assert_has, column, eventually, numbers};

struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    /// Starts `call` with its three standard streams on a new terminal.
    fn start(call: Call) -> (Self, Running) {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let (name, flags) = (
            ptsname(&master, []).unwrap(),
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        );
        let stream = || rustix::fs::open(&name, flags, Mode::empty()).unwrap();
        let call = call.with(|it| {
            it.env("TERM", "xterm")
                .stdin(stream())
                .stdout(stream())
                .stderr(stream())
        });

        let (keyboard, screen) = (File::from(master), Arc::new(Mutex::new(Vec::new())));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..read]);
            }
        });
        (Self { keyboard, screen }, call.start())
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        eventually(&format!("{text:?} is shown"), || {
            self.screen().contains(text)
        });
    }

    fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }
}

fn site_with_three_dead_letters() -> Site {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --lines -").input(numbers(3)).ok();
    site.kill_all("mail");
    site
}

#[test]
fn a_purge_asks_first_and_only_yes_means_yes() {
    let site = site_with_three_dead_letters();
    for answer in ["n\n", "\n", "yesterday\n", "\x04"] {
        let (mut terminal, purge) = Terminal::start(site.outbox("dead purge --name mail"));
        terminal.wait_for("Delete 3 dead letters for good? [y/N] ");
        terminal.type_in(answer);
        purge.exits(1);
        terminal.wait_for("nothing was purged");
    }
    assert_eq!(site.stats()["dead"], 3);
}

#[test]
fn a_purge_spares_what_dies_while_it_asks() {
    let site = site_with_three_dead_letters();
    let (mut terminal, purge) = Terminal::start(site.outbox("dead purge --all"));
    terminal.wait_for("[y/N]");
    site.put("mail late");
    site.kill_all("mail");
    terminal.type_in("Y\n");
    purge.exits(0);
    terminal.wait_for("purged 3 dead letters");
    assert_has(&terminal.screen(), "purging");
    assert_eq!(column(&site.dead_letters(), "payload"), ["late"]);
}

#[test]
fn a_cancel_by_filter_asks_first_and_spares_what_is_put_meanwhile() {
    let site = Site::sqlite().migrated();
    site.outbox("put mail --lines -").input(numbers(3)).ok();
    let ask = || {
        let (terminal, cancel) = Terminal::start(site.outbox("cancel --name mail --name mail"));
        terminal.wait_for("Cancel 3 jobs for good? [y/N] ");
        (terminal, cancel)
    };
    let (mut terminal, cancel) = ask();
    terminal.type_in("n\n");
    cancel.exits(1);
    terminal.wait_for("nothing was cancelled");

    let (mut terminal, cancel) = ask();
    site.put("mail late");
    terminal.type_in("y\n");
    cancel.exits(0);
    terminal.wait_for("cancelled 3 jobs");
    assert_has(&terminal.screen(), "cancelling");
    assert_eq!(column(&site.jobs(), "payload"), ["late"]);
}

#[test]
fn a_step_result_is_escaped_for_a_terminal() {
    let site = Site::sqlite().migrated();
    let line = r#"{"step":"a","name":"echo","payload":"\u001b[2J"}"#;
    site.put_workflow("w", line).ok();
    site.work("echo --once", r#"cat > "$OUTBOX_RESULT_FILE""#)
        .ok();
    let (terminal, _results) = Terminal::start(site.outbox("workflow results w a"));
    terminal.wait_for(r"\u{1b}[2J");
}

#[test]
fn progress_is_drawn_only_on_a_terminal() {
    let site = site_with_three_dead_letters();
    site.write("lines", numbers(1500));
    for (command, bar) in [
        ("dead replay --all", "3/3"),
        ("put text --lines lines", "/1,500"),
    ] {
        let (terminal, running) = Terminal::start(site.outbox(command));
        terminal.wait_for(bar);
        running.exits(0);
        assert_eq!(site.outbox(command).start().exits(0).stderr(), "");
    }
}

#[test]
fn watch_redraws_only_a_terminal() {
    let site = Site::sqlite().migrated();
    let (terminal, _watch) = Terminal::start(site.outbox("stats --watch --interval 20ms"));
    terminal.wait_for("\x1b[2J");
    site.put("mail hello");
    terminal.wait_for("mail");

    let piped = site.outbox("stats --watch --interval 20ms").start();
    eventually("it has printed twice", || {
        piped.stdout().matches("NAME").count() > 1
    });
    assert!(!piped.stdout().contains('\x1b'));
}

#[test]
fn a_payload_is_escaped_for_a_terminal() {
    let site = Site::sqlite().migrated();
    let id = site.put("mail \x1b]0;title\x07");
    let (terminal, _show) = Terminal::start(site.outbox("show --payload").arg(id));
    terminal.wait_for(r"\u{1b}]0;title\u{7}");
}
