//! A job's page, and its downloads.

use outbox::prelude::*;
use outbox::worker::{Failure, Route};
use outbox::{PolicyChange, Step, Workflow};

use crate::support::{Backend, DAY, MINUTE, Server, Site, assert_has, assert_lacks};

#[test]
fn a_payload_is_shown_in_its_form_and_downloaded_whole() {
    let site = Site::new(Backend::Sqlite);
    let server = Server::new(&site.store);
    let large_json = format!("[{}0]", "\"<é>\",".repeat(200_000));
    for (payload, shown, is_cut) in [
        (
            &br#"{"b":1,"a":[true]}"#[..],
            r#"JSON, 18 B Download { "b" : 1 , "a" : [ true ] }"#,
            false,
        ),
        (b"plain <text>\n", "text, 13 B Download plain <text>", false),
        (
            b"\x00\xffAB",
            "bytes, 4 B Download 0000: 00 ff 41 42",
            false,
        ),
        (b"", "It is empty", false),
        (large_json.as_bytes(), "JSON, 1.3 MiB", true),
        ("aé".repeat(1 << 20).as_bytes(), "text, 3.0 MiB", true),
        (&vec![1; 16 << 20], "bytes, 16.0 MiB", true),
    ] {
        let id = site.put(NewJob::new("mail", payload));
        let page = server.shows(&format!("job?id={id}"), shown);
        assert_eq!(page.text().contains("This is only its start"), is_cut);
        assert!(page.html.len() < 200_000, "{} bytes", page.html.len());

        let file = server.get(&format!("download?id={id}"));
        assert!(file.bytes == payload);
        assert_eq!(file.header("content-type"), "application/octet-stream");
        assert_has(file.header("content-disposition"), "attachment");
    }
    let newest = server.page("jobs");
    assert_eq!(newest.jobs().len(), 1, "a large payload ends a page");
    let rest = server.page(&newest.next_page().unwrap());
    assert!(rest.jobs().len() == 6 && rest.html.len() < 20_000);
}

fn attempts_progress_and_result_are_shown(backend: Backend) {
    let site = Site::new(backend);
    site.store
        .set_policy(PolicyChange::new("mail").history(DAY))
        .unwrap();
    let id = site.put(NewJob::new("mail", "private").header("trace", "t-17"));
    let worker = site.worker().handle("mail", |_, context| {
        if context.attempt() == 1 {
            return Err(Failure::retry_at(MINUTE * 5, "the server is busy"));
        }
        context.set_progress(3, 4, "nearly there");
        context.set_result("sent");
        Ok(())
    });
    let mut worker = worker.build().unwrap();
    let (server, page) = (Server::new(&site.store), format!("job?id={id}"));

    worker.run_due().unwrap();
    let text = server.shows(&page, "Its retry is due in 5m").text();
    assert_has(&text, "Last error the server is busy");
    assert_has(&text, "trace t-17");

    site.clock.advance(MINUTE * 5);
    worker.run_due().unwrap();
    let text = server.shows(&page, "Progress 3 of 4 nearly there").text();
    for part in [
        "1 retry 5m ago",
        "2 done just now",
        "does not keep payloads",
    ] {
        assert_has(&text, part);
    }
    assert_has(&text, &worker.id().to_string());
    assert_eq!(
        server.get(&format!("download?id={id}&part=result")).bytes,
        b"sent"
    );
    assert_eq!(server.get(&format!("download?id={id}")).status, 403);
}

fn it_says_what_a_job_waits_for(backend: Backend) {
    let site = Site::new(backend);
    let head = site.put(NewJob::new("sync", "no quantity").ordering_key("k"));
    let [_, last] = [(); 2].map(|()| site.put(NewJob::new("sync", "").ordering_key("k")));
    site.fail(Route::raw("sync").hold_key());
    let step = |name| Step::new(name).job(NewJob::new(name, ""));
    let workflow = Workflow::new("w")
        .step(step("a"))
        .step(step("b").after("a"));
    site.store.put_workflow(workflow).unwrap();
    let [paused, other] = ["acme", "other"].map(|it| site.put(NewJob::new("mail", "").group(it)));
    site.store
        .set_pause(outbox::Pause::new("mail").group("acme"))
        .unwrap();

    let server = Server::new(&site.store);
    let shows = |id, text: &str| server.shows(&format!("job?id={id}"), text).text();
    shows(head, "It has failed for good, and holds its ordering key");
    shows(
        last,
        &format!("The first of them is stopped {head} no quantity"),
    );
    shows(
        server.page("jobs?name=b").jobs()[0],
        "It waits for the step “a”",
    );
    shows(paused, "A pause of “acme” holds back 1 job");
    assert_lacks(&shows(other, "No live worker takes this kind"), "A pause");
}

on_every_backend!(
    attempts_progress_and_result_are_shown,
    it_says_what_a_job_waits_for
);
