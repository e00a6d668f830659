//! What the examples' tests share, and the pages whose Rust blocks run as doctests.

#![forbid(unsafe_code)]

use std::process::{Command, Termination};

/// A command that runs an example's `main` as a process of its own.
///
/// The process is this test binary again, told to run only `test`, which must call this first.
///
/// # Errors
///
/// If the path of the test binary is unknown.
pub fn process<T: Termination>(test: &str, main: fn() -> T) -> std::io::Result<Command> {
    const MARK: &str = "OUTBOX_EXAMPLE_PROCESS";
    if std::env::var_os(MARK).is_some() {
        let succeeded = main().report() == std::process::ExitCode::SUCCESS;
        std::process::exit(i32::from(!succeeded));
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args([test, "--exact", "--nocapture", "--quiet"]);
    command.env(MARK, "1");
    Ok(command)
}

/// What such a [`process`] printed, without the test harness's words or the last line ending.
///
/// # Errors
///
/// If it cannot be started, or fails.
pub fn printed<T: Termination>(test: &str, main: fn() -> T) -> std::io::Result<String> {
    let output = process(test, main)?.output()?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    match stdout.split_once("running 1 test\n") {
        Some((_, own)) if output.status.success() => Ok(Vec::from_iter(own.lines()).join("\n")),
        _ => Err(std::io::Error::other(format!("{output:?}"))),
    }
}

/// Makes the test that an example's `main` prints just `$expected`, in its module `test`.
#[macro_export]
macro_rules! prints_what_happened {
    ($expected:expr) => {
        #[test]
        fn prints_what_happened() -> std::io::Result<()> {
            let printed = $crate::printed("test::prints_what_happened", super::main)?;
            assert_eq!(printed, $expected);
            Ok(())
        }
    };
}

macro_rules! pages {
    ($($(#[$when:meta])? $name:ident = $path:literal,)*) => {$(
        #[cfg(doctest)]
        $(#[$when])?
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme = "README.md",
    architecture = "docs/architecture.md",
    backends = "docs/backends.md",
    cli = "docs/cli.md",
    dashboard = "docs/dashboard.md",
    #[cfg(feature = "drivers")]
    drivers = "docs/drivers.md",
    guarantees = "docs/guarantees.md",
    guide = "docs/guide.md",
    guide_fan_out = "docs/guide/fan-out.md",
    guide_first_worker = "docs/guide/first-worker.md",
    guide_handlers = "docs/guide/handlers.md",
    guide_housekeeping = "docs/guide/housekeeping.md",
    guide_jobs = "docs/guide/jobs.md",
    guide_observability = "docs/guide/observability.md",
    guide_schedules = "docs/guide/schedules.md",
    guide_sinks = "docs/guide/sinks.md",
    guide_testing = "docs/guide/testing.md",
    guide_transactions = "docs/guide/transactions.md",
    guide_workers = "docs/guide/workers.md",
    history = "docs/history.md",
    keys = "docs/keys.md",
    #[cfg(feature = "drivers")]
    postgres = "docs/postgres.md",
    relays = "docs/relays.md",
    sqlite = "docs/sqlite.md",
    tenants = "docs/tenants.md",
    upgrading = "docs/upgrading.md",
    workflows = "docs/workflows.md",
}
