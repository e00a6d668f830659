//! What the person who runs the suite sees. These tests run this binary again.

use std::process::Command;

use conformance::__private::CASES;

/// Whether the tests passed, and all that they printed.
fn run(arguments: &[&str], settings: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(std::env::current_exe().expect("the path of this binary"));
    command.args(arguments).arg("--color=never");
    command.env_remove("CONFORMANCE_HISTORIES");
    command.env_remove("CONFORMANCE_SEED");
    let output = command.envs(settings.iter().copied()).output();
    let output = output.expect("this binary runs");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), text)
}

const SOUND_MODEL: [&str; 2] = ["sound::model::", "--nocapture"];

#[test]
fn a_part_that_is_left_out_shows_as_ignored_with_the_reason() {
    for part in ["fanout", "durability"] {
        let cases = CASES.iter().filter(|case| case.name.starts_with(part));
        let (cases, (_, text)) = (cases.count(), run(&[&format!("bare::{part}::")], &[]));
        assert!(cases > 0);
        assert!(
            text.contains(&format!(" 0 passed; 0 failed; {cases} ignored")),
            "{text}"
        );
        let reason = format!("ignored, the backend does not opt into {part}");
        assert_eq!(text.matches(&reason).count(), cases, "{text}");
    }
}

#[test]
fn a_part_that_is_left_out_fails_when_forced_to_run() {
    let (passed, text) = run(&["bare::durability::", "--ignored"], &[]);
    assert!(!passed && text.contains(" 0 passed;"), "{text}");
    assert!(text.contains("needs the part [durability]"), "{text}");
}

#[test]
fn a_backend_without_the_later_parts_has_none_of_their_tests() {
    let (_, text) = run(&["bare::", "--list"], &[]);
    assert!(text.contains("bare::steer::policy_is_obeyed_or_refused"));
    for topic in [
        "records",
        "groups",
        "policies",
        "history_rows",
        "history",
        "editing",
        "workflows",
    ] {
        assert!(!text.contains(&format!("bare::{topic}::")), "{text}");
    }
}

#[test]
fn every_case_is_a_test_of_its_own() {
    let (_, text) = run(&["sound::", "--list"], &[]);
    for case in CASES {
        assert!(
            text.contains(&format!("sound::{}: test\n", case.name)),
            "{text}"
        );
    }
}

#[test]
fn the_settings_in_a_failure_repeat_it() {
    let failure = |settings: &[(&str, &str)]| {
        let test = "bugs::the_model_alone_catches::SettleIgnoresTheToken";
        let (_, text) = run(&[test, "--nocapture"], settings);
        let (_, story) = text.split_once("in this history:\n").expect(&text);
        let (story, rest) = story.split_once("repeat it with ").expect(&text);
        (story.to_owned(), rest.lines().next().unwrap().to_owned())
    };
    let first = failure(&[("CONFORMANCE_SEED", "1000")]);
    let settings: Vec<_> = first
        .1
        .split(' ')
        .flat_map(|it| it.split_once('='))
        .collect();
    assert_eq!(settings[1], ("CONFORMANCE_HISTORIES", "1"));
    assert!(settings[0].1.parse::<u64>().unwrap() >= 1000);
    assert_eq!(failure(&settings), first);
    assert!(first.0.contains(" under t1 as done]"), "{}", first.0);
}

#[test]
fn the_model_reports_what_its_histories_reached() {
    let (passed, text) = run(&SOUND_MODEL, &[("CONFORMANCE_HISTORIES", "7")]);
    assert!(passed && text.contains("of 7 histories"), "{text}");
    assert!(text.contains("a claim takes over a lapsed job"), "{text}");
}

#[test]
fn a_bad_setting_fails_by_name() {
    for value in ["0", "many", "-1", "1e4"] {
        let (passed, text) = run(&SOUND_MODEL, &[("CONFORMANCE_HISTORIES", value)]);
        let message = format!("CONFORMANCE_HISTORIES is {value:?}; give a whole number");
        assert!(!passed && text.contains(&message), "{text}");
    }
}
