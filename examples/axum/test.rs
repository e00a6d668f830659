use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use outbox::SqliteStore;
use outbox::prelude::*;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

const PATIENCE: Duration = Duration::from_secs(60);

/// The example, as a process.
struct Service {
    process: Child,
    log: Lines<BufReader<ChildStdout>>,
    url: String,
    http: ureq::Agent,
}

impl Service {
    fn start(command: &mut Command) -> Result<Self> {
        command.env("SHOP_LISTEN", "127.0.0.1:0");
        let mut process = command.stdout(Stdio::piped()).spawn()?;
        let log = BufReader::new(process.stdout.take().context("no stdout")?).lines();
        let http = ureq::Agent::config_builder().http_status_as_error(false);
        let mut service = Self {
            process,
            log,
            url: String::new(),
            http: http.proxy(None).build().new_agent(),
        };
        let line = service.logged("listening on")?;
        service.url = format!("http://{}", line.rsplit(' ').next().context("no address")?);
        service.await_readiness(StatusCode::OK)?;
        Ok(service)
    }

    /// The next line of the log that has `text`.
    fn logged(&mut self, text: &str) -> Result<String> {
        let mut lines = self.log.by_ref().map_while(Result::ok);
        let line = lines.find(|line| line.contains(text));
        line.with_context(|| format!("the service ended without logging {text:?}"))
    }

    fn await_readiness(&self, status: StatusCode) -> Result<()> {
        let began = Instant::now();
        while self
            .http
            .get(format!("{}/ready", self.url))
            .call()?
            .status()
            != status
        {
            ensure!(began.elapsed() < PATIENCE, "/ready never said {status}");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn order(&self, json: &str) -> Result<(StatusCode, String)> {
        let request = self.http.post(format!("{}/orders", self.url));
        let response = request.content_type("application/json").send(json)?;
        Ok((response.status(), response.into_body().read_to_string()?))
    }

    fn get(&self, path: &str) -> Result<(StatusCode, Value)> {
        let response = self.http.get(format!("{}{path}", self.url)).call()?;
        let (status, body) = (response.status(), response.into_body().read_to_string()?);
        Ok((status, serde_json::from_str(&body).unwrap_or_default()))
    }

    fn terminate(&self) -> Result<()> {
        let pid = rustix::process::Pid::from_child(&self.process);
        Ok(rustix::process::kill_process(
            pid,
            rustix::process::Signal::TERM,
        )?)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// A request's body, and the way to answer it.
type Shipment = (String, oneshot::Sender<StatusCode>);

/// A warehouse whose every answer is the test's to give.
fn warehouse(runtime: &Runtime) -> Result<(String, Receiver<Shipment>)> {
    let (requests, received) = mpsc::channel();
    let ship = async move |body: String| {
        let (answer, answered) = oneshot::channel();
        requests.send((body, answer)).expect("the test listens");
        answered.await.expect("the test answers")
    };
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}/", listener.local_addr()?);
    let app = axum::Router::new().route("/", axum::routing::post(ship));
    runtime.spawn(axum::serve(listener, app).into_future());
    Ok((url, received))
}

#[test]
fn ships_orders_and_drains_on_sigterm() -> Result<()> {
    let mut command = examples::process("test::ships_orders_and_drains_on_sigterm", super::main)?;
    let (folder, runtime) = (tempfile::tempdir()?, Runtime::new()?);
    let (path, (url, shipments)) = (folder.path().join("shop.db"), warehouse(&runtime)?);
    command
        .env("SHOP_DATABASE", &path)
        .env("SHOP_WAREHOUSE", url);
    let mut service = Service::start(&mut command)?;

    assert_eq!(service.order("{}")?.0, StatusCode::UNPROCESSABLE_ENTITY);
    let placed = service.order(r#"{"item":"teapot"}"#)?;
    assert_eq!(placed.0, StatusCode::CREATED);
    let (first, answer) = shipments.recv_timeout(PATIENCE)?;
    assert_eq!(first, r#"{"order":1,"item":"teapot"}"#);
    answer.send(StatusCode::BAD_GATEWAY).unwrap();

    // The retry is in flight when the signal comes.
    let (second, answer) = shipments.recv_timeout(PATIENCE)?;
    assert_eq!(second, first);
    service.terminate()?;
    service.await_readiness(StatusCode::SERVICE_UNAVAILABLE)?;
    assert_eq!(service.order(r#"{"item":"cup"}"#)?.0, StatusCode::CREATED);
    answer.send(StatusCode::OK).unwrap();

    let line = service.logged("the warehouse has the order")?;
    let span = r#"name="order.ship" schema_version=1 attempt=2"#;
    assert!(line.contains(span), "{line}");
    assert!(service.logged("drained")?.contains("done: 1, retried: 1"));
    assert!(service.process.wait()?.success());
    let counts = SqliteStore::open(&path)?.stats()?.counts;
    assert_eq!((counts.available, counts.total()), (1, 1));

    // The next run ships the late order, here to the example's own warehouse.
    let mut service = Service::start(command.env_remove("SHOP_WAREHOUSE"))?;
    service.logged("shipping job.order=2")?;
    service.terminate()?;
    assert!(service.process.wait()?.success());
    assert_eq!(SqliteStore::open(&path)?.stats()?.counts.total(), 0);
    Ok(())
}

#[test]
fn serves_a_jobs_progress_and_then_its_result() -> Result<()> {
    let test = "test::serves_a_jobs_progress_and_then_its_result";
    let mut command = examples::process(test, super::main)?;
    let (folder, runtime) = (tempfile::tempdir()?, Runtime::new()?);
    let (url, shipments) = warehouse(&runtime)?;
    command.env("SHOP_DATABASE", folder.path().join("shop.db"));
    let service = Service::start(command.env("SHOP_WAREHOUSE", url))?;

    let placed: Value = serde_json::from_str(&service.order(r#"{"item":"teapot"}"#)?.1)?;
    assert_eq!(placed["order"], 1);
    let job = format!("/jobs/{}", placed["job"].as_str().context("no id")?);
    let (_, answer) = shipments.recv_timeout(PATIENCE)?;
    let progress = json!({"progress": {"step": 1, "of": 2, "text": "waiting for the warehouse"}});
    let began = Instant::now();
    while service.get(&job)? != (StatusCode::ACCEPTED, progress.clone()) {
        ensure!(began.elapsed() < PATIENCE, "no progress was served");
        std::thread::sleep(Duration::from_millis(20));
    }

    answer.send(StatusCode::OK).unwrap();
    let done = json!({"outcome": "done", "result": {"shipped": "teapot"}});
    for path in [format!("{job}/result"), job] {
        assert_eq!(service.get(&path)?, (StatusCode::OK, done.clone()));
    }
    for unknown in [
        "/jobs/7",
        "/jobs/01900000-0000-7000-8000-000000000000/result",
    ] {
        assert_eq!(service.get(unknown)?.0, StatusCode::NOT_FOUND);
    }
    Ok(())
}
