//! How the process ends: its last message and its status.

use std::process::ExitCode;

use clap::error::ErrorKind;

use crate::output::{self, Closed};
use outbox::password_start;

const USAGE: u8 = 2;

/// How the error about a malformed PostgreSQL URL ends. Hiding its "password" would spoil the advice.
const EXAMPLE_URL: &str = "postgres://user:password@host:5432/database";

/// A mistake in the command line that only shows once the command runs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) &'static str);

/// Shows help, the version, or what is wrong with the command line.
pub(crate) fn before_running(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.print().ok();
        return ExitCode::SUCCESS;
    }
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.print().ok();
    } else {
        complain(&error.render().to_string());
    }
    ExitCode::from(USAGE)
}

pub(crate) fn after_running(result: anyhow::Result<()>) -> ExitCode {
    let error = match result {
        Err(error) if !error.is::<Closed>() => error,
        _ => return ExitCode::SUCCESS,
    };
    complain(&format!("error: {}", describe(&error)));
    if error.is::<Usage>() {
        ExitCode::from(USAGE)
    } else {
        ExitCode::FAILURE
    }
}

fn complain(message: &str) {
    let message = match message.strip_suffix(EXAMPLE_URL) {
        Some(start) => format!("{} {EXAMPLE_URL}", hide_passwords(start).trim_end()),
        None => hide_passwords(message),
    };
    message.lines().for_each(output::note);
}

/// The error and its causes. The store's errors already quote theirs.
fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        parts.push(cause.to_string());
        if cause.is::<storage_core::Error>() {
            break;
        }
    }
    parts.join(": ")
}

/// Messages quote arguments, and a URL can be given in the wrong place. As a password may hold any
/// character, this hides too much rather than too little.
fn hide_passwords(message: &str) -> String {
    let url = [":/", "//"].iter().find_map(|start| message.find(start));
    let message: String = match url.map(|index| message.split_at(index + 2)) {
        Some((before, rest)) => format!("{before}{}", hide_before_host(rest)),
        None => message.split_inclusive(' ').map(hide_before_host).collect(),
    };
    let hide_parameter = |line: &str| match password_start(line) {
        Some(start) => format!("{}***\n", &line[..start]),
        None => format!("{line}\n"),
    };
    message.lines().map(hide_parameter).collect()
}

/// Hides what lies between the first `:` and the last `@`.
fn hide_before_host(text: &str) -> String {
    if let Some((credentials, host)) = text.rsplit_once('@')
        && let Some((user, _)) = credentials.split_once(':')
    {
        return format!("{user}:***@{host}");
    }
    text.to_owned()
}
