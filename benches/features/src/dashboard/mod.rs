//! What the dashboard's pages take, and what they cost the workers.

pub(crate) mod pages;
pub(crate) mod watchers;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox::dashboard::{Access, Dashboard, Role};
use outbox::prelude::*;
use outbox::worker::{Failure, Schedule, Until, Worker};
use outbox::{JobId, PolicyChange, Step, Workflow};
use tokio::runtime::Runtime;

use crate::NAME;
use crate::site::{Engine, Site};

const DAY: Duration = Duration::from_secs(86_400);

/// This many of the oldest jobs, and of the oldest dead letters, have a name and a group of their
/// own. A listing of those has to get past all the others.
const RARE: usize = 50;

/// An outbox with `size` jobs, `size` dead letters and `size` records.
struct Filled {
    site: Site,
    job: JobId,
    /// It keeps a worker and a schedule listed.
    _worker: Worker,
}

fn job(name: &str, number: usize) -> NewJob {
    let payload =
        format!(r#"{{"order":{number},"to":"buyer{number}@example.com","items":[1,2,3]}}"#);
    NewJob::new(name, payload).group(format!("tenant-{}", number % 100))
}

impl Filled {
    fn new(engine: Engine, size: usize) -> Result<Self> {
        let mut site = Site::new(engine)?;
        let store = site.store.clone();
        store.set_policy(PolicyChange::new("dead*").history(DAY))?;
        let jobs = |name: &'static str, rare: &'static str| {
            (0..size).map(move |number| match number {
                ..RARE => job(rare, number).group("rare"),
                _ => job(name, number),
            })
        };
        site.fill(jobs("dead", "dead.rare"))?;
        let fail = |_, context: outbox::worker::Context| {
            let id = context.id();
            Err(Failure::permanent(format!(
                "{} for {id}",
                500 + id.as_u128() % 5
            )))
        };
        for name in ["dead.rare", "dead"] {
            let worker = Worker::builder(store.clone())
                .batch(1000)
                .handle(name, fail);
            worker.until(Until::Empty).build()?.run()?;
        }
        site.fill(jobs(NAME, "rare"))?;
        let job = store.put(job(NAME, size).unique_key("key"))?.id;
        let step = |name| Step::new(name).job(NewJob::new("step", ""));
        store.put_workflow(
            Workflow::new("w")
                .step(step("a"))
                .step(step("b").after("a")),
        )?;

        let schedule = Schedule::every("daily", DAY, NewJob::new("report", ""))?;
        let mut worker = Worker::builder(store).schedule(schedule).build()?;
        worker.run_due()?;
        site.settle()?;
        Ok(Self {
            site,
            job,
            _worker: worker,
        })
    }
}

/// A dashboard on loopback with connections of its own, as `outbox ui` would be.
struct Server {
    url: String,
    http: ureq::Agent,
    _runtime: Runtime,
}

struct View {
    time: Duration,
    html: String,
}

impl View {
    fn is_loading(&self) -> bool {
        self.html.contains("aria-busy")
    }
}

impl Server {
    fn new(site: &Site) -> Result<Self> {
        let runtime = Runtime::new()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}/", listener.local_addr()?);
        let pages = Dashboard::new(
            outbox::open(&site.address)?,
            Access::localhost(Role::Operator),
        );
        runtime.spawn(axum::serve(listener, pages.router()).into_future());
        Ok(Self {
            url,
            http: ureq::Agent::config_builder()
                .proxy(None)
                .build()
                .new_agent(),
            _runtime: runtime,
        })
    }

    /// As a person's click.
    fn open(&self, page: &str) -> Result<View> {
        Self::view(self.http.get(format!("{}{page}", self.url)))
    }

    /// As the page's script.
    fn refresh(&self, page: &str) -> Result<View> {
        let request = self.http.get(format!("{}{page}", self.url));
        Self::view(request.header("x-outbox-refresh", "1"))
    }

    fn view(request: ureq::RequestBuilder<ureq::typestate::WithoutBody>) -> Result<View> {
        let began = Instant::now();
        let html = request.call()?.into_body().read_to_string()?;
        let time = began.elapsed();
        ensure!(
            !html.contains("class=\"empty lacking"),
            "a page lacks its data"
        );
        Ok(View { time, html })
    }
}
