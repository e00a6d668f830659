//! Every page, with markup in all the text that users choose.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use outbox::prelude::*;
use outbox::worker::{Failure, Route, Schedule, Worker};
use outbox::{Event, OnWaiting, Pause, PolicyChange, Step, Target, Workflow};
use serde_json::{Value, json};

use super::driver::{Browser, Scripts};
use crate::support::{Backend, DAY, MOUNT, Server, Site, encoded};

/// It tries to leave an attribute, each element that has rules of its own, and a query.
pub(super) const MARKUP: &str =
    r#""'></title></svg></pre><img src=x onerror=top['hit']=1>&amp;%2F+#?/ é"#;

/// Each page is opened under at most this many addresses, apart from those of jobs.
const VISITS: usize = 2;

fn marked(label: &str) -> String {
    format!("{label}{MARKUP}")
}

/// Returns the worker, which is listed until it is dropped.
fn fill(site: &Site) -> Worker {
    let store = &site.store;
    let history = PolicyChange::new("*").history(DAY).history_payload(true);
    store.set_policy(history).unwrap();
    let limit = PolicyChange::new(marked("idle")).group(marked("group"));
    store.set_policy(limit.group_concurrency(2)).unwrap();
    let job = |name: &str| {
        let job = NewJob::new(marked(name), json!({ MARKUP: MARKUP }).to_string());
        job.group(marked("group")).header(marked("header"), MARKUP)
    };
    site.put(job("done").unique_key(marked("key")));
    site.put(job("idle").coalesce(marked("coalescing"), OnWaiting::Keep));
    for _ in 0..2 {
        site.put(job("held").ordering_key(marked("order")));
    }
    let first = Step::new(marked("first")).job(job("dead"));
    let second = Step::new(marked("second"))
        .job(job("done"))
        .after(marked("first"));
    store
        .put_workflow(Workflow::new(marked("workflow")).step(first).step(second))
        .unwrap();
    let target =
        Target::new("hook", marked("target")).snapshot(json!({ MARKUP: MARKUP }).to_string());
    store
        .publish(Event::new(marked("event"), marked("topic"), MARKUP).targets([target]))
        .unwrap();
    store
        .set_pause(Pause::new(marked("idle")).group(marked("group")))
        .unwrap();

    let fail = |_, _| Err(Failure::permanent(marked("error")));
    let worker = (site.worker().version(marked("version")).dispatch_fanout())
        .schedule(Schedule::every(&marked("schedule"), DAY, job("done")).unwrap())
        .handle(marked("dead"), fail)
        .handle(Route::raw(marked("held")).hold_key(), fail)
        .handle(marked("done"), |_, context| {
            context.set_progress(1, 2, marked("progress"));
            context.set_result(marked("result"));
            Ok(())
        });
    let mut worker = worker.build().unwrap();
    worker.run_due().unwrap();
    worker
}

const FINDINGS: &str = "({
    hit: 'hit' in window,
    images: document.querySelectorAll('img').length,
    styled: getComputedStyle(document.querySelector('.site')).display === 'flex',
    scripted: document.documentElement.className === 'scripted',
    problem: document.querySelector('.problem')?.textContent ?? null,
    too_wide: document.documentElement.scrollWidth > document.documentElement.clientWidth,
    unnamed: [...document.querySelectorAll('input:not([type=hidden]), select')]
        .filter((it) => !it.labels.length && !it.ariaLabel).length,
})";

const ADDRESSES: &str = "[
    ...[...document.querySelectorAll('a[href]:not([download], .skip)')].map((it) => it.getAttribute('href')),
].map((it) => new URL(it, location).href)";

fn crawl(backend: Backend, mount: &str, width: u32) {
    let site = Site::new(backend);
    let _worker = fill(&site);
    let (server, browser) = (Server::at(mount, &site.store), Browser::new(Scripts::On));
    let screen = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
    browser.emulate("setDeviceMetricsOverride", screen);

    let mut queue = VecDeque::from(
        [
            "jobs".to_owned(),
            "history".to_owned(),
            format!("search?q={}", encoded(&marked("key"))),
            format!(
                "confirm?action=purge&scope=filter&group={}",
                encoded(&marked("group"))
            ),
        ]
        .map(|page| format!("{}{page}", server.url)),
    );
    queue.push_front(server.url.trim_end_matches('/').to_owned());
    let (mut seen, mut visits, mut text) = (BTreeSet::new(), BTreeMap::new(), String::new());
    while let Some(url) = queue.pop_front() {
        let page = url
            .split(['?', '#'])
            .next()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap();
        let count: &mut usize = visits.entry(page.to_owned()).or_default();
        if (*count >= VISITS && page != "job") || !seen.insert(url.clone()) {
            continue;
        }
        *count += usize::from(url.contains('?'));
        browser.go(&url);
        browser.await_truth("!document.querySelector('[aria-busy]')");
        let expected = json!({
            "hit": false, "images": 1, "styled": true, "scripted": true, "problem": null,
            "too_wide": false, "unnamed": 0,
        });
        assert_eq!(browser.eval(FINDINGS), expected, "{url}");
        assert_eq!(browser.errors(), [Value::Null; 0], "{url}");
        text += browser.eval("document.body.textContent").as_str().unwrap();
        for link in browser.eval(ADDRESSES).as_array().unwrap() {
            let link = link.as_str().unwrap();
            assert!(link.starts_with(&server.url), "{url} links to {link}");
            queue.push_back(link.to_owned());
        }
    }

    let pages = "confirm dead errors groups history job jobs overview policies policy schedules \
        search workers workflow workflows";
    for page in pages.split(' ') {
        assert!(visits.contains_key(page), "no link leads to {page}");
    }
    let labels = "done idle held dead group header key coalescing order first second workflow \
        target event topic version schedule error progress result";
    for label in labels.split(' ') {
        assert!(
            text.contains(&marked(label)),
            "no page shows the {label} as it is"
        );
    }
}

fn markup_stays_text_at_the_root_on_a_phone(backend: Backend) {
    crawl(backend, "", 360);
}

fn markup_stays_text_under_a_path(backend: Backend) {
    crawl(backend, MOUNT, 1300);
}

on_every_backend!(
    #[ignore = "needs Chromium"]
    markup_stays_text_at_the_root_on_a_phone,
    #[ignore = "needs Chromium"]
    markup_stays_text_under_a_path,
);

#[test]
#[ignore = "needs Chromium"]
fn it_follows_the_systems_light_or_dark() {
    let (server, browser) = (
        Server::new(&outbox::MemoryStore::new()),
        Browser::new(Scripts::On),
    );
    browser.open(&server, "");
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let feature = json!({ "name": "prefers-color-scheme", "value": scheme });
        browser.emulate("setEmulatedMedia", json!({ "features": [feature] }));
        let red = |part| format!("Number(getComputedStyle(document.body).{part}.match(/\\d+/)[0])");
        let contrast = browser.eval(&format!("{} - {}", red("backgroundColor"), red("color")));
        contrast.as_i64().unwrap()
    });
    assert!(light > 200 && dark < -200, "{light} {dark}");
}
