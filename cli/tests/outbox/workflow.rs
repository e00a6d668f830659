//! A workflow's life, once it is put.

use serde_json::{Value, json};

use crate::support::{Site, assert_fields, assert_has, column, unaligned};

on_every_backend!(
    steps_run_in_order_and_leave_results,
    a_waiting_job_says_what_it_waits_for,
    a_replay_resumes_a_stuck_workflow,
    a_cancel_removes_its_jobs,
    a_step_that_runs_after_failure_is_told_the_counts,
    workflows_and_results_are_paged
);

const EXPORT: &str = r#"
{"step":"zip","name":"zip","after":["parts"]}
{"step":"parts","name":"part","payload":"a"}
{"step":"parts","name":"part","payload":"b\n"}
"#;
const ECHO: &str = r#"cat > "$OUTBOX_RESULT_FILE""#;

fn show(site: &Site) -> Value {
    site.outbox("workflow show export --json").object()
}

fn steps_run_in_order_and_leave_results(site: &Site) {
    assert_eq!(site.put_workflow("export", EXPORT).ok(), "export\n");
    let mut parts = column(&site.outbox("list --name part --json").objects(), "id");
    parts.reverse();
    assert_eq!(site.work("zip --once", "echo early").ok(), "");
    let timed_out = site
        .outbox("workflow wait export --timeout 0s")
        .start()
        .exits(1);
    assert_has(&timed_out.stderr(), "has not ended");

    site.work("part --once", ECHO).ok();
    let mut shown = show(site);
    assert!(shown["created_at"].take().is_string());
    let expected = json!({
        "id": "export", "state": "running", "created_at": null, "ended_at": null,
        "total": 3, "queued": 1, "done": 2, "dead": 0, "cancelled": 0,
        "steps": [
            {
                "step": "parts", "state": "done", "after": [], "even_after_failure": false,
                "total": 2, "queued": 0, "done": 2, "dead": 0, "cancelled": 0,
            },
            {
                "step": "zip", "state": "running", "after": ["parts"], "even_after_failure": false,
                "total": 1, "queued": 1, "done": 0, "dead": 0, "cancelled": 0,
            },
        ],
    });
    assert_eq!(shown, expected);
    assert_has(
        &unaligned(&site.outbox("workflow show export").ok()),
        "parts done 2 0 2 0 0 - zip running 1 1 0 0 0 parts",
    );

    // No name has a history.
    assert_eq!(site.outbox("workflow results export parts").ok(), "a\nb\n");
    let results = site
        .outbox("workflow results export parts --json")
        .objects();
    assert_eq!(column(&results, "result"), ["a", "b\n"]);
    assert_eq!(column(&results, "job_id"), parts);
    assert_has(
        &site.outbox("workflow results export part").fails(1),
        "no step",
    );

    let waiter = site
        .outbox("workflow wait export --timeout 1h --json")
        .start();
    let zip = site.work("zip --once", "echo $OUTBOX_WORKFLOW $OUTBOX_STEP");
    assert_eq!(zip.ok(), "export zip\n");
    let ended: Value = serde_json::from_str(&waiter.exits(0).stdout()).unwrap();
    assert_eq!(ended["state"], "done");
    assert_eq!(ended, show(site));
    assert_has(&site.outbox("workflow cancel export").fails(1), "is done");
}

fn a_waiting_job_says_what_it_waits_for(site: &Site) {
    site.put_workflow("export", EXPORT).ok();
    let zip = site.outbox("list --name zip --json").object();
    let id = zip["id"].as_str().unwrap();
    let expected = json!({
        "state": "blocked", "blocked_by": "steps", "awaited_steps": ["parts"],
        "workflow": "export", "step": "zip", "headers": {},
    });
    assert_fields(&zip, &expected);
    assert_fields(&site.outbox("find --json").arg(id).object(), &expected);
    assert_has(
        &unaligned(&site.outbox("list").ok()),
        "steps: parts export zip",
    );
    for command in ["show", "find"] {
        let shown = unaligned(&site.outbox(command).arg(id).ok());
        assert_has(&shown, "waits for the step parts");
        assert_has(&shown, "workflow export step zip");
    }
    for command in ["run-now", "reschedule --delay 1h"] {
        assert_has(
            &site.outbox(command).arg(id).fails(1),
            "waits for the step parts",
        );
    }
    assert_eq!(site.outbox("list --name zip --json").object(), zip);
}

fn a_replay_resumes_a_stuck_workflow(site: &Site) {
    site.outbox("policy set part --history 1h").ok();
    site.put_workflow("export", EXPORT).ok();
    site.kill_all("part");
    assert_fields(&show(site), &json!({"state": "stuck", "dead": 2}));
    let stuck = site.outbox("workflow wait export").start().exits(1);
    assert_has(&stuck.stderr(), "stuck, with 2 dead jobs");
    for listing in ["dead list", "history"] {
        assert_has(&unaligned(&site.outbox(listing).ok()), "export parts");
        let rows = site.outbox(listing).arg("--json").objects();
        assert_eq!(column(&rows, "step"), ["parts"; 2]);
    }

    let replayed = site.outbox("workflow replay export").ok();
    assert_eq!(replayed, "replayed 2 dead letters\n");
    let again = site.outbox("workflow replay export --json").object();
    assert_eq!(again, json!({"replayed": 0}));
    site.work("part --once", "true").ok();
    assert_eq!(site.work("zip --once", "echo zipped").ok(), "zipped\n");
}

fn a_cancel_removes_its_jobs(site: &Site) {
    site.put_workflow("export", EXPORT).ok();
    site.put("part other");
    let cancel = || site.outbox("workflow cancel export").ok();
    assert_eq!(cancel(), "cancelled export\n");
    assert_eq!(cancel(), "export was cancelled already\n");
    assert_fields(&show(site), &json!({"state": "cancelled", "cancelled": 3}));
    assert_eq!(column(&site.jobs(), "payload"), ["other"]);
    let waited = site.outbox("workflow wait export").start().exits(1);
    assert_has(&waited.stderr(), "is cancelled");
}

fn a_step_that_runs_after_failure_is_told_the_counts(site: &Site) {
    let lines = EXPORT.replace(r#""after""#, r#""even_after_failure":true,"after""#);
    site.put_workflow("export", lines).ok();
    site.work("part --once", "grep -q a || exit 65").ok();
    let before = json!({"total": 2, "queued": 0, "done": 1, "dead": 1, "cancelled": 0});
    assert_eq!(site.jobs()[0]["before"], before);
    let script = "echo $OUTBOX_BEFORE_TOTAL $OUTBOX_BEFORE_DONE $OUTBOX_BEFORE_DEAD \
                  $OUTBOX_BEFORE_CANCELLED";
    assert_eq!(site.work("zip --once", script).ok(), "2 1 1 0\n");
}

fn workflows_and_results_are_paged(site: &Site) {
    let line = |number| {
        format!(
            "{}\n",
            json!({"step": "s", "name": "echo", "payload": number})
        )
    };
    site.put_workflow("a", String::from_iter((0..260).map(line)))
        .ok();
    site.work("echo --once --batch 50 --concurrency 2", ECHO)
        .ok();
    let results = site.outbox("workflow results a s").ok();
    assert_eq!(results, crate::support::numbers(260));

    site.put_workflow("b", EXPORT).ok();
    let all = site.outbox("workflow list --json").objects();
    assert_eq!(column(&all, "id"), ["b", "a"]);
    assert_eq!(column(&all, "state"), ["running", "done"]);
    let rest = site.outbox("workflow list --json --cursor");
    assert_eq!(rest.arg(&column(&all, "cursor")[0]).objects(), all[1..]);
    let table = site.outbox("workflow list --limit 1").start().exits(0);
    assert_has(&unaligned(&table.stdout()), "b running 3 3 0 0 0");
    assert_has(&table.stderr(), "there are more");
}

#[test]
fn an_unknown_workflow_fails_every_command() {
    let site = Site::sqlite().migrated();
    for words in ["show w", "wait w", "results w s", "cancel w", "replay w"] {
        let refusal = site.outbox("workflow").words(words).fails(1);
        assert_has(&refusal, "no workflow \"w\"");
    }
}

#[test]
fn a_command_inherits_no_variable_that_its_job_lacks() {
    let site = Site::sqlite().migrated();
    site.put("mail hello");
    let names = "WORKFLOW STEP BEFORE_TOTAL BEFORE_DONE BEFORE_DEAD BEFORE_CANCELLED EXPIRES_AT \
                 COALESCING_KEY";
    let variables = names
        .split(' ')
        .map(|name| (format!("OUTBOX_{name}"), "the parent's"));
    let seen = site
        .work("mail --once", "env")
        .with(|it| it.envs(variables))
        .ok();
    assert_has(&seen, "OUTBOX_JOB_NAME=mail");
    assert!(!seen.contains("the parent's"), "{seen}");
}

#[test]
fn ids_and_step_names_are_escaped() {
    let site = Site::sqlite().migrated();
    let id = "w\u{202e}";
    let mut printed = site
        .put_workflow(id, EXPORT.replace("parts", "s\u{202e}"))
        .ok();
    let zip = &column(&site.outbox("list --name zip --json").objects(), "id")[0];
    printed += &site.outbox("run-now").arg(zip).fails(1);
    for command in [
        "list",
        "workflow list",
        &format!("show {zip}"),
        &format!("workflow show {id}"),
        &format!("workflow cancel {id}"),
    ] {
        printed += &site.outbox(command).ok();
    }
    assert_has(&printed, r"s\u{202e}");
    assert!(!printed.contains('\u{202e}'), "{printed}");
}
