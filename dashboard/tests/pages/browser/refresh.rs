//! Pages that follow the store in place.

use outbox::Pause;
use outbox::prelude::*;
use serde_json::json;

use super::driver::{Browser, Scripts};
use crate::support::{Backend, MINUTE, Server, Site, Switch, assert_has, assert_lacks};

const STATE: &str = "({
    is_same_page: document.isFirst,
    focus: document.activeElement.name,
    typed: document.querySelector('[name=group]').value,
    ticked: [...document.querySelectorAll('td input:checked')].map((it) => it.value),
})";

#[test]
#[ignore = "needs Chromium"]
fn a_refresh_keeps_focus_typing_ticks_and_selected_text() {
    let site = Site::new(Backend::Sqlite);
    let [ticked, selected, other] = ["a", "b", "c"].map(|name| site.put(NewJob::new(name, "")));
    let (server, browser) = (Server::new(&site.store), Browser::new(Scripts::On));
    browser.open(&server, "jobs");
    browser.eval("document.isFirst = true");
    browser.click(&format!("[value='{ticked}']"));
    browser.fill("[name=group]", "half a wor");
    let expected = json!({
        "is_same_page": true, "focus": "group", "typed": "half a wor", "ticked": [ticked.to_string()],
    });

    let newer = site.put(NewJob::new("d", ""));
    browser.shows(&newer.to_string());
    assert_eq!(browser.eval(STATE), expected);

    // Even rows that have left the page stay while they are in use.
    let row = format!("document.querySelector(\"[data-key='{selected}'] small\")");
    browser.eval(&format!("getSelection().selectAllChildren({row})"));
    for name in ["a", "b", "c"] {
        site.finish(name);
    }
    site.clock.advance(MINUTE);
    assert_lacks(&browser.shows("1m ago"), &other.to_string());
    assert_eq!(
        browser.eval("getSelection().toString()"),
        selected.to_string()
    );
    assert_eq!(browser.eval(STATE)["ticked"], expected["ticked"]);
    assert_eq!(
        browser.eval("document.querySelectorAll('tr.outdated').length"),
        2
    );

    browser.click("[data-select-all]");
    assert_eq!(browser.eval(STATE)["ticked"].as_array().unwrap().len(), 3);
    assert!(browser.errors().is_empty());
}

#[test]
#[ignore = "needs Chromium"]
fn a_focused_button_keeps_its_own_row() {
    let site = Site::new(Backend::Sqlite);
    let pause = |name| {
        site.store
            .set_pause(Pause::new(name).until(MINUTE))
            .unwrap()
    };
    pause("m");
    let (server, browser) = (Server::new(&site.store), Browser::new(Scripts::On));
    browser.open(&server, "policies");
    browser.shows("in 1m");
    browser.eval("document.querySelector('td button').focus()");
    pause("a-first");
    browser.shows("a-first");
    browser.keys(" ");
    browser.shows("Resumed “m”.");
}

#[test]
#[ignore = "needs Chromium"]
fn an_open_page_says_an_outage_and_recovers() {
    let site = Site::new(Backend::Sqlite);
    let id = site.put(NewJob::new("mail", "")).to_string();
    let store = Switch::new(&site.store);
    let (server, browser) = (Server::new(&store), Browser::new(Scripts::On));
    browser.open(&server, "jobs");

    store.set_down(true);
    let shown = browser.shows("this page is out of date. The database is unavailable (a <b>cut");
    assert_has(&shown, &id);
    store.set_down(false);
    site.put(NewJob::new("after", ""));
    assert_lacks(&browser.shows("after"), "out of date");

    store.set_down(true);
    browser.open(&server, "jobs");
    browser.shows("The store is not answering");
    store.set_down(false);
    assert_lacks(&browser.shows(&id), "not answering");
    assert_eq!(browser.eval("document.title"), "Jobs · Outbox");

    drop(server);
    assert_has(&browser.shows("The dashboard cannot be reached"), &id);
}
