//! What holds for every command: help, exit statuses, and what is safe to print.

use crate::support::{Site, assert_has, column, numbers};

const COMMANDS: [&str; 37] = [
    "",
    "migrate",
    "put",
    "fanout",
    "work",
    "relay",
    "relay http",
    "stats",
    "list",
    "show",
    "cancel",
    "run-now",
    "reschedule",
    "release",
    "forget",
    "workflow",
    "workflow put",
    "workflow list",
    "workflow show",
    "workflow wait",
    "workflow results",
    "workflow cancel",
    "workflow replay",
    "pause",
    "resume",
    "policy",
    "policy set",
    "policy list",
    "policy clear",
    "prune",
    "dead",
    "dead list",
    "dead show",
    "dead replay",
    "dead purge",
    "ui",
    "completions",
];

#[test]
fn every_help_has_examples() {
    let site = Site::sqlite();
    for command in COMMANDS {
        let help = site.outbox(command).arg("--help").ok();
        let (_, examples) = help.split_once("Examples:\n").expect(command);
        assert_has(examples, &format!("outbox {command}"));
    }
    let bare = site.outbox("").with(|it| it.env_remove("OUTBOX_DB"));
    assert_eq!(bare.fails(2), site.outbox("--help").ok());
    assert_has(&site.outbox("--version").ok(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn completions_need_no_database() {
    let site = Site::sqlite();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        assert_has(&site.outbox("completions").arg(shell).ok(), "until-empty");
    }
    assert!(site.files("").is_empty());
}

#[test]
fn a_mistake_in_the_command_line_exits_with_2() {
    let site = Site::sqlite().migrated();
    for words in [
        "unknown",
        "put",
        "put mail a --file b",
        "put mail a --lines b",
        "put mail --lines - --key k",
        "put mail a --delay 5",
        "put mail a --delay 5m --at 2030-01-01T00:00Z",
        "put mail a --priority urgent",
        "put mail a --header novalue",
        "fanout topic --id 1 --targets -",
        "work mail",
        "work mail --once --until-empty -- true",
        "relay http",
        "relay http mail",
        "relay http fanout.* --allow-network 10.0.0.0/33",
        "relay http fanout.* --schema-version 2",
        "stats --json --prometheus",
        "stats --interval 1s",
        "stats --watch --interval 0s",
        "list --all --limit 5",
        "list --state dead",
        "list --schema-version 2",
        "prune",
        "forget",
        "reschedule --delay 5m",
        "dead show",
        "dead replay --key k --all",
        "dead replay --key k --name mail",
        "workflow put --id w",
        "workflow results w",
    ] {
        assert_has(&site.outbox(words).fails(2), "error: ");
    }
    assert_eq!(site.stats()["total"], 0);
}

#[test]
fn control_characters_are_escaped() {
    let site = Site::sqlite().migrated();
    let text = "a\x1b[2J\t\r\n\u{9b}\u{202e}z";
    let escaped = r"a\u{1b}[2J\t\r\n\u{9b}\u{202e}z";
    let put = || {
        site.outbox("put mail")
            .arg(text)
            .arg("--header")
            .arg(format!("h={text}"))
            .ok()
    };
    put();
    site.work("mail --once", "cat >&2; exit 65").ok();
    let (job, letter) = (put(), &column(&site.dead_letters(), "id")[0]);
    for command in [
        "list",
        "dead list",
        &format!("show {job}"),
        &format!("dead show {letter}"),
    ] {
        let printed = site.outbox(command).ok();
        assert_has(&printed, escaped);
        assert!(
            printed
                .chars()
                .all(|c| c == '\n' || (' '..='~').contains(&c)),
            "{printed:?}"
        );
    }
    assert_eq!(column(&site.jobs(), "payload"), [text]);
    for (call, code) in [
        (site.outbox("show"), 2),
        (site.outbox("stats --db"), 1),
        (site.outbox("pause"), 1),
    ] {
        assert!(
            !call
                .arg(text)
                .fails(code)
                .contains(['\x1b', '\r', '\u{9b}'])
        );
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let site = Site::sqlite().migrated();
    let closed = || std::io::pipe().unwrap().1;
    for command in [
        "put mail --lines -",
        "put mail a",
        "list --all",
        "list --all --json",
        "list",
        "stats",
        "stats --watch",
        "stats --prometheus",
        "migrate --print",
        "completions bash",
        "--help",
    ] {
        let call = site
            .outbox(command)
            .input(numbers(3000))
            .with(|it| it.stdout(closed()));
        assert_eq!(call.start().exits(0).stderr(), "", "{command}");
    }
    assert_eq!(site.stats()["total"], 3001);

    site.put("loud hello");
    site.outbox("show --key none")
        .with(|it| it.stderr(closed()))
        .fails(1);
    site.work("loud --once", "echo no >&2; exit 65")
        .with(|it| it.stderr(closed()))
        .ok();
    assert_eq!(
        column(&site.dead_letters(), "reason"),
        ["no (exit status: 65)"]
    );
}

#[track_caller]
fn assert_hidden(site: &Site, target: &str) {
    let from_variable = |words| site.outbox(words).with(|it| it.env("OUTBOX_DB", target));
    for printed in [
        from_variable("--log trace migrate").fails(1),
        from_variable("stats --help").ok(),
        site.outbox("stats --db").arg(target).fails(1),
        site.outbox("stats").arg(target).fails(2),
        site.outbox("show").arg(target).fails(2),
        site.outbox("stats")
            .arg(format!("--database={target}"))
            .fails(2),
    ] {
        assert!(!printed.contains("sesame"), "{target} gave {printed}");
    }
    assert!(site.files("").is_empty());
}

#[test]
fn a_password_is_never_printed() {
    let site = Site::sqlite();
    // The one server that these name is a socket in an empty folder.
    let host = format!("host={}", site.path("").display());
    for target in [
        format!("postgres://ada:sesame@/shop?{host}"),
        format!("postgresql://ada:a@b/c sesame\"@/shop?{host}"),
        format!("postgres://ada:sesame%zz@/shop?{host}"),
        format!("postgres:///shop?{host}&password=sesame"),
        format!("postgres:/ada:sesame@/shop?{host}"),
        format!("jdbc:postgresql://ada:sesame@/shop?{host}"),
        format!("{host} password=sesame"),
        format!("{host} password = sesame"),
        format!("{host};PWD=sesame"),
        format!("POSTGRES://ada:sesame@/shop?{host}"),
        format!("\"postgres://ada:sesame@/shop?{host}\""),
        format!("postgresql+psycopg://ada:sesame@/shop?{host}"),
        "file://ada:sesame@nowhere/shop.db".into(),
        "sqlite:shop.db;Password=sesame".into(),
        "postgres//ada:sesame@nowhere/shop".into(),
        "ada:sesame@nowhere".into(),
        "//ada:open sesame@nowhere/shop".into(),
        "mysql://ada:sesame@/shop".into(),
        "sqlite://ada:sesame@nowhere/shop.db".into(),
    ] {
        assert_hidden(&site, &target);
    }
}

#[cfg(feature = "postgres")]
#[test]
fn a_password_that_the_server_refuses_is_not_printed() {
    let site = Site::postgres();
    assert_hidden(
        &site,
        &format!("{}&user=no_such_role&password=sesame", site.target),
    );
}
