//! Every action, by its own buttons.

use outbox::prelude::*;
use outbox::worker::{Route, Schedule};
use outbox::{Step, Workflow};

use super::driver::{Browser, ENTER, Scripts, TAB};
use super::markup::MARKUP;
use crate::support::{Backend, DAY, MOUNT, Server, Site, Switch, encoded};

const SELECTED: &str = "//form[@id='selected']";
const MATCHING: &str = "//form[@id='matching']";

struct Tour {
    browser: Browser,
    server: Server,
    site: Site,
}

impl Tour {
    fn open(&self, page: &str) {
        self.browser.open(&self.server, page);
    }

    /// Answers the question that the last button led to.
    #[track_caller]
    fn agree(&self, question: &str, result: &str) {
        self.browser.shows(question);
        self.browser.follow("#confirm button");
        self.browser.shows(result);
    }

    fn jobs(&self) {
        let Self { browser, site, .. } = self;
        let job = || NewJob::new(MARKUP, MARKUP).group(MARKUP);
        let [first, second, ..] = [(); 5].map(|()| site.put(job()));
        site.put(NewJob::new("other", ""));

        self.open(&format!("job?id={first}"));
        browser.fill("[name=when]", "2h");
        browser.press("Reschedule");
        browser.shows("It is due in 2h");
        browser.press("Run now");
        browser.shows("It is due, and waits");
        browser.press("Cancel");
        self.agree("Cancel 1 job?", &format!("Cancelled job {first}."));

        site.lease(MARKUP);
        self.open(&format!("job?id={second}"));
        browser.press("Release");
        self.agree("Release 1 job?", "Released job");

        self.open("jobs");
        browser.fill("[name=group]", MARKUP);
        browser.press("Filter");
        browser.click(&format!("[value='{second}']"));
        browser.press_in(SELECTED, "Cancel");
        self.agree("Cancel 1 job?", &format!("Cancelled job {second}."));
        browser.fill("#matching [name=when]", "1d");
        browser.press_in(MATCHING, "Reschedule");
        self.agree("Reschedule 3 jobs?", "Rescheduled 3 jobs.");
        self.open(&format!("jobs?name={}", encoded(MARKUP)));
        browser.press_in(MATCHING, "Cancel");
        self.agree("Cancel 3 jobs?", "Cancelled 3 jobs.");
        assert_eq!(site.counts().total(), 1);
    }

    fn dead_letters(&self) {
        let Self { browser, site, .. } = self;
        let ids =
            [MARKUP, MARKUP, "a", "b", "c"].map(|it| site.bury(NewJob::new("sms", it), "sms"));
        self.open("errors");
        browser.press("Replay");
        self.agree("Replay 2 dead letters?", "Replayed 2 dead letters.");
        self.open(&format!("job?id={}", ids[2]));
        browser.press("Purge");
        self.agree("Purge 1 dead letter?", "Purged 1 dead letter.");
        browser.click("td input");
        browser.press_in(SELECTED, "Replay");
        browser.shows("Replayed 1 dead letter.");
        browser.press_in(MATCHING, "Purge");
        self.agree("this is about every name", "Purged 1 dead letter.");
        let is_queued = ids.map(|id| site.store.job(id).unwrap().is_some());
        assert_eq!(
            (is_queued, site.counts().dead),
            ([true, true, false, false, true], 0)
        );
    }

    fn pauses_and_policies(&self) {
        let Self { browser, site, .. } = self;
        site.put(NewJob::new(MARKUP, "").group(MARKUP));
        self.open(&format!("overview?name={}", encoded(MARKUP)));
        browser.press("Pause");
        browser.shows(&format!("Paused “{MARKUP}” until it is resumed."));
        browser.press("Resume");
        browser.press("Groups");
        browser.press("Pause");
        self.open("policies");
        browser.press("Resume");
        browser.shows(&format!("Resumed the group “{MARKUP}” of “{MARKUP}”."));
        assert!(site.store.pauses().unwrap().is_empty());

        browser.press("New policy");
        browser.fill("[name=names]", MARKUP);
        browser.fill("[name=rate]", "5");
        browser.press("Save");
        browser.shows("Go back in your browser");
        browser.back();
        browser.await_truth("document.querySelector('[name=rate]').value === '5'");
        browser.fill("[name=rate]", "/1m");
        browser.press("Save");
        browser.follow("td.lead a");
        browser.fill("#override [name=group]", MARKUP);
        browser.fill("#override [name=group_concurrency]", "4");
        browser.press("Add");
        let policy = site.store.policies().unwrap().remove(0);
        assert_eq!(
            (policy.names.text(), policy.rate),
            (MARKUP, "5/1m".parse().ok())
        );
        assert_eq!(
            policy.overrides[&MARKUP.parse().unwrap()].concurrency,
            Some(4)
        );
        browser.press("Clear");
        self.agree("Clear 1 policy and 1 override?", "No policies");
    }

    fn workflows_schedules_and_keys(&self) {
        let Self { browser, site, .. } = self;
        let step = Step::new(MARKUP).job(NewJob::new("part", MARKUP));
        let last = Step::new("last").job(NewJob::new("zip", "")).after(MARKUP);
        site.store
            .put_workflow(Workflow::new(MARKUP).step(step).step(last))
            .unwrap();
        site.fail(Route::raw("part"));
        self.open("workflows");
        browser.follow("td.lead a");
        browser.press("Replay");
        self.agree("Replay 1 dead job?", "Replayed 1 dead job.");
        self.open(&format!("workflow?id={}", encoded(MARKUP)));
        browser.press("Cancel");
        self.agree("its 2 queued jobs?", "Cancelled the workflow and 2 jobs.");

        let schedule = Schedule::every(MARKUP, DAY, NewJob::new("report", "")).unwrap();
        let mut worker = site.worker().schedule(schedule).build().unwrap();
        worker.run_due().unwrap();
        self.open("schedules");
        browser.press("Run now");
        browser.shows(&format!("an extra run of “{MARKUP}”"));

        site.put(NewJob::new("mail", "").unique_key(MARKUP));
        browser.fill("#search", &format!("{MARKUP}{ENTER}"));
        browser.press("Forget");
        self.agree("Forget 1 key?", "Forgot the key");
        self.open("policies");
        browser.fill("[name=older_than]", "30d");
        browser.press("Forget");
        browser.shows("No keys to forget");
    }
}

fn take_every_action(backend: Backend, mount: &str, scripts: Scripts) {
    let site = Site::new(backend);
    let tour = Tour {
        browser: Browser::new(scripts),
        server: Server::at(mount, &site.store),
        site,
    };
    tour.jobs();
    tour.dead_letters();
    tour.pauses_and_policies();
    tour.workflows_schedules_and_keys();
    let has_run = tour
        .browser
        .eval("document.documentElement.className === 'scripted'");
    assert_eq!(has_run, scripts == Scripts::On);
    let errors = tour.browser.errors();
    assert_eq!(
        errors.len(),
        1,
        "only the wrong rate is refused: {errors:?}"
    );
}

fn every_action_works_under_a_path_without_scripts(backend: Backend) {
    take_every_action(backend, MOUNT, Scripts::Off);
}

fn every_action_works_at_the_root(backend: Backend) {
    take_every_action(backend, "", Scripts::On);
}

on_every_backend!(
    #[ignore = "needs Chromium"]
    every_action_works_under_a_path_without_scripts,
    #[ignore = "needs Chromium"]
    every_action_works_at_the_root,
);

#[test]
#[ignore = "needs Chromium"]
fn the_keyboard_is_enough() {
    let site = Site::new(Backend::Sqlite);
    let id = site.put(NewJob::new("mail", ""));
    let (server, browser) = (Server::new(&site.store), Browser::new(Scripts::On));
    browser.open(&server, "");
    browser.keys(&format!("/{id}{ENTER}"));
    browser.shows("What it waits for");
    browser.await_truth("document.readyState === 'complete'");
    // The first stop skips the navigation.
    browser.keys(&format!("{TAB}{ENTER}{TAB}1/2"));
    assert_eq!(browser.eval("document.activeElement.value"), "1/2");
    browser.keys(&format!("{TAB}{TAB}{ENTER}"));
    browser.shows("Cancel 1 job?");
    browser.await_truth("document.readyState === 'complete'");
    browser.keys(&format!("{TAB}{ENTER}{TAB}{ENTER}"));
    browser.shows("Cancelled job");
}

#[test]
#[ignore = "needs Chromium"]
fn a_long_action_shows_its_progress_even_without_scripts() {
    for scripts in [Scripts::On, Scripts::Off] {
        let site = Site::new(Backend::Sqlite);
        site.store
            .put_all(vec![NewJob::new("mail", ""); 1200])
            .unwrap();
        let store = Switch::new(&site.store);
        let (server, browser) = (Server::new(&store), Browser::new(scripts));
        browser.open(&server, "jobs");
        browser.press_in(MATCHING, "Cancel");
        store.writes.allow(1);
        browser.follow("#confirm button");
        browser.shows("500 of 1,200 so far");
        store.writes.allow(usize::MAX);
        browser.shows("Cancelled 1,200 jobs.");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn another_site_cannot_post_a_form() {
    let site = Site::new(Backend::Sqlite);
    let (server, browser) = (Server::new(&site.store), Browser::new(Scripts::On));
    let form = format!(
        "<form method=post action='{}actions'><input name=action value=pause>\
         <input name=name value=mail><button>Win</button></form>",
        server.url
    );
    let page = axum::routing::get(async || axum::response::Html(form));
    let other = Server::serving("", axum::Router::new().route("/", page));
    browser.open(&other, "");
    browser.follow("button");
    browser.shows("This request comes from another site.");
    assert!(site.store.stats().unwrap().paused.is_empty());
}
