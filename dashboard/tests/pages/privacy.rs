//! What must never be shown.

use dashboard::{Access, Dashboard, Role};
use outbox::prelude::*;
use outbox::worker::{Failure, Route};
use outbox::{Event, JobId, PolicyChange, Target};

use crate::support::{Backend, DAY, MOUNT, PAGES, Server, Site, assert_has, assert_lacks};

/// All that the dashboard gives out about `jobs`, with the bytes that it shows in hexadecimal.
fn everything(server: &Server, jobs: &[JobId]) -> String {
    let mut all =
        String::from_iter(PAGES.map(|page| server.page(page).html + &server.page(page).text()));
    for id in jobs {
        let page = server.page(&format!("job?id={id}"));
        all += &(page.text() + &page.html);
        for part in ["payload", "result", "snapshot"] {
            all += &server.get(&format!("download?id={id}&part={part}")).html;
        }
    }
    all
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Total(u64);

impl TypedJob for Total {
    const NAME: &str = "billing.total";
}

fn with_history() -> Site {
    let site = Site::new(Backend::Sqlite);
    let history = PolicyChange::new("*").history(DAY).history_payload(true);
    site.store.set_policy(history).unwrap();
    site
}

#[test]
fn a_hidden_name_shows_no_payload_result_or_header() {
    let site = with_history();
    let job = |name, text: &str| NewJob::new(name, text).header("card", text);
    let done = site.put(job("billing.charge", "visa"));
    let dead = site.put(job("billing.refund", "visa"));
    let worker = site.worker().handle("billing.charge", |payload, context| {
        context.set_result(payload);
        Ok(())
    });
    let worker = worker.handle("billing.refund", |_, _| Err(Failure::permanent("declined")));
    let undecodable = site.put(job(Total::NAME, "\"visa\""));
    let worker = worker.handle(Total::route(), |_, _| Ok(()));
    worker.build().unwrap().run_due().unwrap();
    let queued = site.put(job("billing.charge", "visa"));
    let jobs = [
        done,
        dead,
        undecodable,
        queued,
        site.put(job("mail", "hello")),
    ];

    assert_has(&everything(&Server::new(&site.store), &jobs), "card visa");
    let dashboard = Dashboard::new(site.store.clone(), Access::localhost(Role::Operator));
    let server = Server::of(MOUNT, dashboard.hide_payloads("billing.*").unwrap());
    let shown = everything(&server, &jobs);
    assert_lacks(&shown, "visa");
    assert_has(&shown, "card hello");
    assert_has(&shown, "declined");
    assert_has(&shown, "the payload does not decode");
    assert!(server.page("dead?error=visa").jobs().is_empty());
    assert_eq!(server.get(&format!("download?id={queued}")).status, 403);
}

#[test]
fn a_snapshots_secret_is_never_shown() {
    const SECRET: &str = "whsec";
    let site = with_history();
    let snapshots = [
        r#"{"url":"https://acme.example/hook","secret":"whsec"}"#,
        r#"{"secret":"whsec","secret":["whsec"],"auth":[{"Old_Secrets":{"a":"whsec"}}]}"#,
        r#"{"\u0073ecret":"whsec"}"#,
        r#""{\"secret\":\"whsec\"}""#,
        r#"{"secret":"whsec""#,
        "secret=whsec",
    ];
    let target = |(id, text): (usize, &str)| Target::new("hook", id.to_string()).snapshot(text);
    let event = Event::new("e", "order", "order 17");
    let event = event.targets(snapshots.into_iter().enumerate().map(target));
    let server = Server::new(&site.store);
    let id = site.store.publish(event).unwrap().id;
    assert_lacks(&everything(&server, &[id]), SECRET);

    site.worker()
        .dispatch_fanout()
        .build()
        .unwrap()
        .run_due()
        .unwrap();
    let mut jobs = server.page("jobs").jobs();
    assert_eq!(jobs.len(), snapshots.len());
    // As when an application queues a delivery's bytes again, whole or cut short.
    let mut bytes = site.store.job(jobs[0]).unwrap().unwrap().job.payload;
    jobs.push(site.put(NewJob::new("copy", bytes.clone())));
    bytes.push(0);
    jobs.push(site.put(NewJob::new("fanout.hook.other", bytes)));
    let queued = everything(&server, &jobs);

    let route = Route::deliveries("hook", "order", 1);
    let worker = site
        .worker()
        .handle(route, |_, _| Err(Failure::permanent("410")));
    worker.build().unwrap().run_due().unwrap();
    for shown in [queued, everything(&server, &jobs)] {
        assert_lacks(&shown, SECRET);
        assert_lacks(&shown, "77 68");
        assert_has(&shown, "https://acme.example/hook");
        assert_has(&shown, "order 17");
    }
}
