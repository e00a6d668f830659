//! `outbox ui`. The pages themselves are tested in the `dashboard` crate.

use rustix::process::Signal;

use crate::support::{Call, Running, Site, assert_has, eventually};

const PASSWORD: &str = "OUTBOX_UI_PASSWORD";

struct Ui {
    running: Running,
    url: String,
}

fn ui(site: &Site, flags: &str) -> Call {
    let call = site.outbox("ui --listen 127.0.0.1:0").words(flags);
    call.with(|it| it.env_remove(PASSWORD))
}

impl Ui {
    fn start(call: Call) -> Self {
        let running = call.start();
        eventually("it listens", || running.stdout().ends_with('\n'));
        let url = running.stdout().trim().replace("listening on ", "");
        Self { running, url }
    }

    /// A POST if there is a `form`.
    fn send(&self, page: &str, headers: &[(&str, &str)], form: &str) -> (u16, String) {
        let http = ureq::Agent::config_builder().http_status_as_error(false);
        let http = http.proxy(None).max_redirects(0).build().new_agent();
        let mut request = ureq::http::Request::builder().uri(format!("{}{page}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = match form {
            "" => http.run(request.body(()).unwrap()),
            _ => http.run(request.method("POST").body(form).unwrap()),
        };
        let response = response.unwrap();
        (
            response.status().as_u16(),
            response.into_body().read_to_string().unwrap(),
        )
    }
}

fn it_serves_acts_logs_and_ends_at_a_signal(site: &Site) {
    let id = site.put("mail hello");
    site.put("billing.charge card-number");
    let ui = Ui::start(ui(site, "--hide-payloads billing.*"));
    assert_eq!(ui.send("", &[], "").0, 200);
    let (_, jobs) = ui.send("jobs", &[], "");
    assert!(jobs.contains(&id) && jobs.contains("hello") && !jobs.contains("card-number"));
    assert_eq!(ui.send("", &[("host", "other.example")], "").0, 403);

    assert_eq!(
        ui.send("actions", &[], "action=pause&name=mail&until=9h%0A")
            .0,
        303
    );
    assert_has(&site.outbox("stats").ok(), "paused: mail");
    ui.running.signal(Signal::TERM);
    let log = ui.running.exits(0).stderr();
    let entry = r#"visitor="local" action="pause" fields="name=mail&until=9h%0A" result="Paused"#;
    assert_has(&log, entry);
}

on_every_backend!(it_serves_acts_logs_and_ends_at_a_signal);

#[test]
fn read_only_refuses_actions() {
    let site = Site::sqlite().migrated();
    let ui = Ui::start(ui(&site, "--read-only"));
    assert_eq!(ui.send("actions", &[], "action=pause&name=mail").0, 403);
    assert!(!site.outbox("stats").ok().contains("paused"));
}

#[test]
fn a_password_is_asked_for_and_never_printed() {
    let site = Site::sqlite().migrated();
    let ui = Ui::start(ui(&site, "--log trace").with(|it| it.env(PASSWORD, "sesame")));
    // ada:sesame
    let signed_in = [
        ("authorization", "Basic YWRhOnNlc2FtZQ=="),
        ("host", "ops.example"),
    ];
    assert_eq!(ui.send("", &[], "").0, 401);
    assert_eq!(
        ui.send("actions", &signed_in, "action=pause&name=mail").0,
        303
    );
    ui.running.signal(Signal::INT);
    let ended = ui.running.exits(0);
    assert_has(&ended.stderr(), r#"visitor="ada""#);
    let printed = ended.stdout() + &ended.stderr();
    assert!(!printed.contains("sesame") && !printed.contains("YWRhOnNl"));
}

#[test]
fn it_refuses_to_listen_beyond_loopback_without_a_password() {
    // With no outbox to open, a guard that failed would still listen nowhere.
    let site = Site::sqlite();
    for address in ["0.0.0.0:0", "[::]:0"] {
        let call = site.outbox("ui --listen").arg(address);
        assert_has(&call.with(|it| it.env(PASSWORD, "")).fails(2), PASSWORD);
    }
    assert_has(
        &site.outbox("ui --listen 8080").fails(2),
        "such as 127.0.0.1:8080",
    );
}

#[test]
fn a_port_that_is_taken_is_named() {
    let site = Site::sqlite().migrated();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_has(&site.outbox("ui --listen").arg(&address).fails(1), &address);
}
