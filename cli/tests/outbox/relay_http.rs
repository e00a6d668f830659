//! `outbox relay http`, against servers that the tests start on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use rustix::process::Signal;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::support::{Call, Site, assert_has, column, eventually};

const SECRET: &str = "whsec_b3V0Ym94IHRlc3RzOiB0aGUgZmlyc3Qga2V5";
const OLD_SECRET: &str = "whsec_b3V0Ym94IHRlc3RzOiBhIHNlY29uZCBrZXkhIQ==";

/// Keeps the body of each request with a good signature. It answers the body `gone` with 410, and
/// `hang` not at all.
struct Receiver {
    url: String,
    bodies: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

impl Receiver {
    fn start() -> Self {
        let (runtime, bodies) = (Runtime::new().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let own = Arc::clone(&bodies);
        let receive = async move |headers: HeaderMap, body: String| {
            let verifier = standardwebhooks::Webhook::new(SECRET).unwrap();
            if verifier.verify(body.as_bytes(), &headers).is_err() {
                return StatusCode::UNAUTHORIZED;
            }
            own.lock().unwrap().push(body.clone());
            match body.as_str() {
                "gone" => StatusCode::GONE,
                "hang" => std::future::pending().await,
                _ => StatusCode::OK,
            }
        };
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self {
            url,
            bodies,
            _runtime: runtime,
        }
    }

    fn bodies(&self) -> Vec<String> {
        self.bodies.lock().unwrap().clone()
    }
}

fn relay(site: &Site, words: &str, url: &str) -> Call {
    let call = site.outbox("relay http").words(words).arg("--url").arg(url);
    call.with(|it| it.env("OUTBOX_WEBHOOK_SECRET", format!("{OLD_SECRET} {SECRET}")))
}

fn every_name_with_the_prefix_is_relayed_in_the_order_of_its_key(site: &Site) {
    let receiver = Receiver::start();
    for (number, name) in [
        "order.placed",
        "order.paid --schema-version 2",
        "order.sent",
    ]
    .iter()
    .enumerate()
    {
        site.put(&format!("{name} {number} --ordering-key 17"));
    }
    site.put("mail left");
    let ended = relay(site, "order.* --once --log trace", &receiver.url)
        .start()
        .exits(0);

    assert_eq!(receiver.bodies(), ["0", "1", "2"]);
    site.assert_unharmed(1);
    assert_eq!(ended.stdout(), "");
    assert!(!ended.stderr().contains(&SECRET[6..22]));
}

fn deliveries_go_to_their_snapshots_past_any_proxy(site: &Site) {
    let (receiver, proxy) = (Receiver::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let snapshot = json!({"url": receiver.url, "secret": SECRET});
    let target = json!({"kind": "hook", "id": "acme", "snapshot": snapshot}).to_string();
    site.outbox("fanout placed hello --id 1 --targets -")
        .input(target)
        .ok();
    let run = |flags: &str| {
        let mut call =
            site.outbox("relay http fanout.hook.* --until-empty --max-attempts 1 --timeout 10s");
        for name in ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"] {
            call.command
                .env(name, format!("http://{}", proxy.local_addr().unwrap()));
        }
        call.words(flags)
            .with(|it| it.env_remove("no_proxy").env_remove("NO_PROXY"))
            .ok();
    };

    run("");
    assert_has(
        &column(&site.dead_letters(), "reason")[0],
        "127.0.0.1 is a loopback address",
    );
    site.outbox("dead replay --all").ok();
    run("--allow-network fd00::/8 --allow-network 127.0.0.0/8");
    assert_eq!(receiver.bodies(), ["hello"]);
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
}

fn a_running_relay_is_listed_and_finds_new_names(site: &Site) {
    let receiver = Receiver::start();
    let running = relay(site, "order.*", &receiver.url).start();
    let workers = || site.outbox("workers --json").objects();
    eventually("it is listed", || !workers().is_empty());
    assert_eq!(workers()[0]["names"], json!(["order.*"]));
    site.put("order.new hello");
    eventually("it is sent", || receiver.bodies() == ["hello"]);
    running.signal(Signal::TERM);
    running.exits(0);
    site.assert_unharmed(0);
}

on_every_backend!(
    every_name_with_the_prefix_is_relayed_in_the_order_of_its_key,
    deliveries_go_to_their_snapshots_past_any_proxy,
    a_running_relay_is_listed_and_finds_new_names,
);

#[test]
fn the_flags_of_work_apply() {
    let (site, receiver) = (Site::sqlite().migrated(), Receiver::start());
    site.outbox("put a --lines - --ordering-key k")
        .input("gone\nnext\n")
        .ok();
    site.put("a other --schema-version 2");
    relay(
        &site,
        "a --once --hold-key --schema-version 1",
        &receiver.url,
    )
    .ok();
    assert_eq!(receiver.bodies(), ["gone"]);
    assert_eq!([&site.stats()["stopped"], &site.stats()["total"]], [1, 3]);
    assert_has(&site.outbox("relay http --help").ok(), "[default: 24]");
}

#[test]
fn a_request_that_outlasts_the_drain_costs_no_attempt() {
    let (site, receiver) = (Site::sqlite().migrated(), Receiver::start());
    site.put("a hang");
    let running = relay(&site, "a --timeout 1h --drain-timeout 100ms", &receiver.url).start();
    eventually("it is sent", || receiver.bodies() == ["hang"]);
    running.signal(Signal::INT);
    running.exits(1);
    site.assert_unharmed(1);
}

#[test]
fn a_bad_secret_or_url_is_refused_unquoted_before_any_job_is_touched() {
    let (site, receiver) = (Site::sqlite().migrated(), Receiver::start());
    site.put("a hello");
    for (secret, url, error) in [
        (
            "",
            &*receiver.url,
            "OUTBOX_WEBHOOK_SECRET: there is no secret",
        ),
        (
            "hunter2!",
            &receiver.url,
            "OUTBOX_WEBHOOK_SECRET: secret 1 is not valid",
        ),
        (SECRET, "hunter2", "--url: the URL is not valid"),
        (
            SECRET,
            "file:///hunter2",
            "--url: the URL's scheme is refused",
        ),
    ] {
        let stderr = relay(&site, "a", url)
            .with(|it| it.env("OUTBOX_WEBHOOK_SECRET", secret))
            .fails(1);
        assert!(
            stderr.contains(error) && !stderr.contains("hunter2"),
            "{stderr}"
        );
    }
    site.assert_unharmed(1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_shortage_of_descriptors_costs_no_attempt() {
    let (site, receiver) = (Site::sqlite().migrated(), Receiver::start());
    site.outbox("put a --lines -")
        .input("hang\n".repeat(100))
        .ok();
    let words = "relay http a --concurrency 100 --timeout 1h --drain-timeout 0s --url";
    let call = site.through(&["sh", "-c", r#"ulimit -n 64 && exec "$0" "$@""#], words);
    let running = call
        .arg(&receiver.url)
        .with(|it| it.env("OUTBOX_WEBHOOK_SECRET", SECRET))
        .start();
    // By then the first that failed have been settled, and tried again.
    eventually("it has said so often", || {
        running.stderr().matches("too many open files").count() > 100
    });
    running.signal(Signal::TERM);
    running.exits(1);
    site.assert_unharmed(100);
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let site = Site::sqlite().migrated();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    site.write("own.pem", own.cert.pem());
    site.write("other.pem", other.cert.pem());
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config = Arc::new(
        config
            .with_single_cert(vec![own.cert.der().clone()], key)
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let answer = |stream: std::io::Result<_>| {
            let session = rustls::ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = rustls::StreamOwned::new(session, stream?);
            let mut lines = BufReader::new(&mut stream).lines();
            while lines
                .next()
                .transpose()?
                .is_some_and(|line| !line.is_empty())
            {}
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
        };
        Vec::from_iter(listener.incoming().take(2).map(|it| answer(it).is_ok()))
    });

    let id = site.put("a --file /dev/null");
    let trusting = |file| {
        let call = relay(&site, "a --once --backoff 1h", &url);
        call.with(|it| it.env("SSL_CERT_FILE", file).env_remove("SSL_CERT_DIR"))
            .ok()
    };
    trusting("other.pem");
    assert_has(
        site.job(&id)["last_error"].as_str().unwrap(),
        "invalid peer certificate",
    );
    site.outbox("run-now").arg(&id).ok();
    trusting("own.pem");
    site.assert_unharmed(0);
    assert_eq!(server.join().unwrap(), [false, true]);
}

#[cfg(not(feature = "nats"))]
#[test]
fn a_build_without_nats_says_how_to_get_it() {
    let error = Site::sqlite()
        .outbox("relay nats a --url nats://nats.example")
        .fails(1);
    assert_has(&error, "--features nats");
}
