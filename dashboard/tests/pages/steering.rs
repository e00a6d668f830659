//! Actions on single jobs, names, policies and workflows.

use outbox::prelude::*;
use outbox::worker::{Route, Schedule};
use outbox::{JobState, PolicyChange, Step, Workflow, WorkflowState};

use crate::support::{Backend, DAY, MINUTE, Server, Site, assert_has};

fn a_job_is_moved_released_and_cancelled(backend: Backend) {
    let site = Site::new(backend);
    let (server, id) = (Server::new(&site.store), site.put(NewJob::new("mail", "")));
    let state = || site.store.job(id).unwrap().map(|it| it.state);
    let form = |action: &str| format!("id={id}&action={action}");

    assert_eq!(
        server.act(&form("reschedule&when=1h")),
        format!("Rescheduled job {id}.")
    );
    assert_eq!(state(), Some(JobState::Scheduled));
    server.act(&form("reschedule&when=2031-02-03+04:05"));
    let due = site.store.job(id).unwrap().unwrap().job.due;
    assert_eq!(due.to_string(), "2031-02-03T04:05:00.000Z");
    server.act(&form("run_now"));
    assert_eq!(state(), Some(JobState::Available));

    assert_has(&server.act(&form("run_now")), "is due already");

    site.lease("mail");
    let left = format!("Nothing was changed: job {id} is running.");
    assert_eq!(server.act(&form("run_now")), left);
    assert_has(&server.ask(&form("cancel")).text(), "No jobs to cancel");
    let released = format!("Released job {id}.");
    assert_eq!(
        server.agree(&form("release")),
        ["Release 1 job?", &released]
    );
    assert_eq!(state(), Some(JobState::Available));

    site.lease("mail");
    let question = server.ask(&form("cancel&force=yes"));
    assert_eq!(state(), Some(JobState::Processing));
    assert_eq!(server.act(&question.form()), format!("Cancelled job {id}."));
    assert_eq!(state(), None);
}

fn a_selection_is_all_that_is_touched(backend: Backend) {
    let site = Site::new(backend);
    let dead = ["a", "b", "c"].map(|it| site.bury(NewJob::new("sms", it), "sms"));
    let [a, b, c] = dead.map(|it| site.store.dead_letter_of(it).unwrap().unwrap().id);
    let [running, one, two, spared] = [(); 4].map(|()| site.put(NewJob::new("mail", "")));
    site.lease("mail");

    let server = Server::new(&site.store);
    assert_eq!(
        server.agree(&format!(
            "action=cancel&id={running}&id={one}&id={two}&id={two}"
        )),
        ["Cancel 2 jobs?", "Cancelled 2 jobs."]
    );
    assert_eq!(server.page("jobs").jobs(), [spared, running]);
    let said = server.act(&format!(
        "action=reschedule&when=1h&id={running}&id={spared}"
    ));
    assert_eq!(
        said,
        "Rescheduled 1 job, and left 1. One of those is running."
    );

    assert_eq!(
        server.act(&format!("action=replay&id={a}")),
        "Replayed 1 dead letter."
    );
    assert_eq!(
        server.agree(&format!("action=purge&id={a}&id={b}")),
        [
            "Purge 1 dead letter?",
            "Purged 1 dead letter; 1 had been replayed or purged already."
        ]
    );
    assert!(site.store.job(dead[0]).unwrap().is_some());
    assert!(site.counts().dead == 1 && site.store.dead_letter(c).unwrap().is_some());
}

fn names_and_groups_are_paused_and_resumed(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    let said = server.act("action=pause&name=mail");
    assert_eq!(
        said,
        "Paused “mail” until it is resumed. Running jobs may finish."
    );
    assert_has(&server.act("action=pause&name=mail"), "was paused already");
    let said = server.act("action=pause&name=sms&group=acme&until=90m");
    assert_has(&said, "Paused the group “acme” of “sms” for 1h 30m.");
    server.shows(
        "policies",
        "mail all when resumed Resume sms acme in 1h 30m Resume",
    );

    assert_has(&server.act("action=resume&name=sms"), "was not paused");
    server.act("action=resume&name=sms&group=acme");
    assert_eq!(server.act("action=resume&name=mail"), "Resumed “mail”.");
    server.shows("policies", "Nothing is paused");
}

fn a_policy_changes_only_in_what_was_edited(backend: Backend) {
    let site = Site::new(backend);
    let server = Server::new(&site.store);
    let policy = || site.store.policies().unwrap().remove(0);
    server.act("action=set_policy&names=mail*&concurrency=3&rate=10/1s&fair=true&burst=");
    server.act("action=set_policy&names=mail*&group=acme&group_concurrency=2");
    server.shows("policies", "mail* 3 10/1s 1 yes");

    // Someone else changes it while the form is open.
    site.store
        .set_policy(PolicyChange::new("mail*").concurrency(5))
        .unwrap();
    let form = "action=set_policy&names=mail*&concurrency=3&was_concurrency=3&rate=&was_rate=10/1s";
    assert_eq!(server.act(form), "Changed the policy of “mail*”: rate.");
    assert_eq!(
        (policy().concurrency, policy().rate, policy().fair),
        (Some(5), None, Some(true))
    );

    let [question, _] = server.agree("action=set_policy&names=mail*&history=7d");
    assert_eq!(question, "Keep the history for 7d?");
    site.put(NewJob::new("mail", ""));
    site.finish("mail");
    site.clock.advance(MINUTE * 90);
    server.agree("action=set_policy&names=mail*&history=8d&was_history=7d");
    let question = server.ask("action=set_policy&names=mail*&history=1h&was_history=8d");
    assert_has(
        &question.text(),
        "kept for 1h, so workers delete up to 1 older record.",
    );
    assert_eq!(policy().history, Some(DAY * 8));

    // Without an age of its own, it would have that of a shorter prefix.
    site.store
        .set_policy(PolicyChange::new("m*").history(MINUTE))
        .unwrap();
    for form in ["set_policy&history=&was_history=8d", "clear_policy"] {
        let question = server.ask(&format!("names=mail*&action={form}"));
        assert_has(&question.text(), "kept for 1m, so workers delete up to 1");
    }
    site.store.clear_policy("m*").unwrap();

    let [question, _] = server.agree("action=clear_policy&names=mail*");
    assert_eq!(question, "Clear 1 policy and 1 override?");
    assert!(site.store.policies().unwrap().is_empty());
}

fn a_stuck_workflow_is_replayed_or_cancelled(backend: Backend) {
    let site = Site::new(backend);
    let parts = Step::new("parts").jobs(["x", "y"].map(|it| NewJob::new("part", it)));
    let zip = Step::new("zip")
        .job(NewJob::new("zip", "").due(MINUTE))
        .after("parts");
    site.store
        .put_workflow(Workflow::new("w").step(parts).step(zip))
        .unwrap();
    site.fail(Route::raw("part"));

    let server = Server::new(&site.store);
    server.shows("workflows", "w stuck 0 of 3 2");
    let page = server.shows("workflow?id=w", "It is held up by 2 dead jobs in “parts”.");
    assert_eq!(page.between("class=\"node ", "\""), ["bad", "plain"]);
    assert_eq!(server.page("dead?workflow=w&step=parts").jobs().len(), 2);
    let zip = server.page("jobs?name=zip").jobs()[0];
    assert_has(
        &server.act(&format!("action=run_now&id={zip}")),
        "waits for earlier steps",
    );

    let replay = server.agree("action=replay_workflow&workflow=w");
    assert_eq!(replay, ["Replay 2 dead jobs?", "Replayed 2 dead jobs."]);
    assert_eq!(
        server.agree("action=cancel_workflow&workflow=w"),
        [
            "Cancel the workflow and its 3 queued jobs?",
            "Cancelled the workflow and 3 jobs."
        ]
    );
    let workflow = site.store.workflow("w").unwrap().unwrap();
    assert_eq!(workflow.summary.state, WorkflowState::Cancelled);
    assert_eq!(
        server.agree("action=cancel_workflow&workflow=w")[0],
        "The workflow has ended"
    );
}

fn a_cancel_or_a_purge_says_what_a_workflow_loses(backend: Backend) {
    let site = Site::new(backend);
    for id in ["a", "b"] {
        let step = |name| Step::new(name).job(NewJob::new(name, ""));
        let workflow = Workflow::new(id)
            .step(step(id))
            .step(step("last").after(id));
        site.store.put_workflow(workflow).unwrap();
    }
    site.fail(Route::raw("b"));
    let server = Server::new(&site.store);
    server.shows(
        "",
        "b This workflow is held up by 1 dead job, with 1 job still to run.",
    );
    site.store
        .put_all(vec![NewJob::new("other", ""); 100])
        .unwrap();
    for action in ["cancel", "purge"] {
        let question = server.ask(&format!("scope=filter&action={action}"));
        assert_has(&question.text(), "This may take jobs of workflows.");
    }

    let (job, dead) = (
        server.page("jobs?name=a").jobs()[0],
        server.page("dead").jobs()[0],
    );
    let letter = site.store.dead_letter_of(dead).unwrap().unwrap().id;
    for (id, form) in [
        ("a", format!("action=cancel&id={job}")),
        ("b", format!("action=purge&id={letter}")),
    ] {
        let question = server.ask(&form);
        assert_has(
            &question.text(),
            &format!("jobs of the workflow “{id}”. Each step that needs"),
        );
        assert_has(
            &server.act(&question.form()),
            &format!("The workflow “{id}” is cancelled."),
        );
    }
    assert_eq!(site.counts().total(), 100);
}

fn a_schedule_is_run_and_a_key_is_forgotten(backend: Backend) {
    let site = Site::new(backend);
    let schedule = Schedule::every("nightly", DAY, NewJob::new("report", "")).unwrap();
    let mut worker = site.worker().schedule(schedule).build().unwrap();
    worker.run_due().unwrap();
    let server = Server::new(&site.store);
    server.shows("schedules", "report in 14h 59m 1 Run now");
    assert_has(
        &server.act("action=run_schedule&name=nightly"),
        "an extra run of “nightly”",
    );
    worker.run_due().unwrap();
    assert_eq!(server.page("jobs?name=report").jobs().len(), 1);

    let job = || NewJob::new("mail", "").unique_key("k");
    site.put(job());
    assert_eq!(
        server.agree("action=forget_key&key=k"),
        ["Forget 1 key?", "Forgot the key “k”."]
    );
    assert!(site.store.put(job()).unwrap().created);
}

on_every_backend!(
    a_job_is_moved_released_and_cancelled,
    a_selection_is_all_that_is_touched,
    names_and_groups_are_paused_and_resumed,
    a_policy_changes_only_in_what_was_edited,
    a_stuck_workflow_is_replayed_or_cancelled,
    a_cancel_or_a_purge_says_what_a_workflow_loses,
    a_schedule_is_run_and_a_key_is_forgotten,
);

#[test]
fn what_an_action_did_is_said_once_and_not_to_a_refresh() {
    let server = Server::new(&outbox::MemoryStore::new());
    let name = "界".repeat(85);
    let group = crate::support::encoded(&"😀".repeat(256));
    let reply = server.post(&format!("action=pause&name={name}&group={group}"));
    assert!(reply.header("set-cookie").len() < 4096);
    let cookie = (
        "cookie",
        reply.header("set-cookie").split(';').next().unwrap(),
    );

    let refresh = server.send("GET", "jobs", &[cookie, ("x-outbox-refresh", "1")], "");
    assert!(!refresh.text().contains("Paused") && refresh.header("set-cookie").is_empty());
    let page = server.send("GET", "jobs", &[cookie], "");
    assert_has(&page.text(), "Paused the group “😀");
    assert_has(page.header("set-cookie"), "Max-Age=0");
}
