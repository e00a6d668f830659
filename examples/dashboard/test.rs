use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn shows_tenants_failures_a_schedule_and_a_workflow() -> Result<()> {
    let name = "test::shows_tenants_failures_a_schedule_and_a_workflow";
    let (mut command, folder) = (examples::process(name, super::main)?, tempfile::tempdir()?);
    command.env("DASHBOARD_LISTEN", "127.0.0.1:0");
    command.env("TMPDIR", folder.path()).stdout(Stdio::piped());
    let mut process = Process(command.spawn()?);
    let mut lines = BufReader::new(process.0.stdout.take().context("no stdout")?).lines();
    let url = lines.find_map(|line| Some(line.ok()?.split_once(" is at ")?.1.to_owned()));
    let url = url.context("it printed no address")?;

    let http = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent();
    let began = Instant::now();
    for (page, text) in [
        ("", "No live worker takes this kind, which has 42 jobs due"),
        ("", "It is paused until it is resumed"),
        ("", "holds its ordering key"),
        ("groups", "umbrella"),
        ("errors", "550 the mailbox of order # does not exist"),
        ("schedules", "sales-report"),
        ("workflow?id=export-acme", "It is held up by 1 dead job"),
    ] {
        loop {
            let response = http.get(format!("{url}{page}")).call()?;
            if response.into_body().read_to_string()?.contains(text) {
                break;
            }
            let is_in_time = began.elapsed() < Duration::from_secs(60);
            ensure!(is_in_time, "the page {page:?} never said {text:?}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(())
}
