//! `outbox relay nats`

use std::error::Error as _;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use percent_encoding::percent_decode_str;
use relay::Sink;
use relay::nats::async_nats::{
    Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr, jetstream,
};
use relay::nats::{JetStream, check_names};
use storage_core::__private::lock;
use tokio::runtime::Runtime;

use super::stall::Stall;
use super::{Jobs, run, with_default};
use crate::database::Database;
use crate::exit::Usage;

/// After three of these with no answer, the client takes its server for dead and tries the others.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Publish jobs to NATS JetStream, each under its name as the subject
#[derive(Debug, clap::Args)]
#[command(mut_args(|flag| with_default(flag, JetStream::DEFAULTS)))]
#[command(mut_arg("concurrency", |flag| flag.help("How many batches are on their way at once")))]
#[command(after_help = "\
A job is done once a stream has stored it. Create the stream first, with a duplicate window of at
least two leases. While the broker is down, jobs wait and use no attempts.

Examples:
  outbox relay nats 'order.*' --url nats://nats.example:4222
  outbox relay nats 'order.*' --url tls://a.example,tls://b.example --hold-key")]
pub(crate) struct Nats {
    /// The servers, separated by commas. The first may have `user:password@` or `token@`
    #[arg(long, required = true, value_delimiter = ',')]
    #[arg(env = "OUTBOX_NATS_URL", hide_env_values = true)]
    url: Vec<String>,

    #[command(flatten)]
    jobs: Jobs,
}

impl Nats {
    pub(super) fn run(self, database: &Database, runtime: &Runtime) -> Result<()> {
        check_names(&self.jobs.names)?;
        let servers = Servers::parse(&self.url)?;
        let store = database.open()?;
        let client = runtime.block_on(self.connect(&servers))?;
        let worker = self
            .jobs
            .describe(store, JetStream::new(jetstream::new(client)))?;
        if !self.jobs.worker.once {
            return run(worker.build()?);
        }
        let stall = Stall::new(self.jobs.worker.timeout);
        let worker = worker.observer(stall.clone()).build()?;
        stall.ends(worker.control());
        run(worker)?;
        ensure!(
            !stall.has_ended_the_run(),
            "NATS takes no messages; the jobs that are left have kept their attempts"
        );
        Ok(())
    }

    /// A server that refuses the client is a mistake to report. One that is down is waited for.
    async fn connect(&self, servers: &Servers) -> Result<Client> {
        use ConnectErrorKind::{Dns, Io, TimedOut};

        let error = match servers.options().connect(&servers.addresses).await {
            Ok(client) => return Ok(client),
            Err(error) => error,
        };
        let cause = error.source().and_then(|it| it.downcast_ref::<io::Error>());
        let is_bad_certificate = cause.is_some_and(|it| it.kind() == io::ErrorKind::InvalidData);
        let is_down = matches!(error.kind(), Dns | Io | TimedOut) && !is_bad_certificate;
        if self.jobs.worker.once || !is_down {
            return Err(anyhow!("cannot connect to NATS ({error}); check --url"));
        }
        tracing::warn!(%error, "cannot connect to NATS; jobs wait until that works");
        let options = servers.options().retry_on_initial_connect();
        let client = options.connect(&servers.addresses).await;
        client.context("cannot connect to NATS")
    }
}

/// The client takes no credentials from a URL, and would log them with it.
struct Servers {
    addresses: Vec<ServerAddr>,
    user: Option<String>,
    password: Option<String>,
}

impl Servers {
    fn parse(urls: &[String]) -> Result<Self> {
        let mistake = || Usage("--url is not valid; give one such as nats://nats.example:4222");
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut servers = Self {
            addresses: Vec::new(),
            user: None,
            password: None,
        };
        for url in urls {
            let address: ServerAddr = url.trim().parse().map_err(|_| mistake())?;
            if servers.addresses.is_empty() {
                servers.user = address.username().map(decode);
                servers.password = address.password().map(decode);
            }
            let mut url = address.into_inner();
            let stripped = url.set_password(None).and_then(|()| url.set_username(""));
            stripped.map_err(|()| mistake())?;
            let address = ServerAddr::from_url(url).map_err(|_| mistake())?;
            servers.addresses.push(address);
        }
        Ok(servers)
    }

    fn options(&self) -> ConnectOptions {
        let options = match (self.user.clone(), self.password.clone()) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (Some(token), None) => ConnectOptions::with_token(token),
            (None, _) => ConnectOptions::new(),
        };
        // A denied subject gives the same error for every message.
        let last_error = Mutex::new(None);
        let log = move |event| {
            if let Event::ServerError(error) = event
                && lock(&last_error).replace(error.clone()).as_ref() != Some(&error)
            {
                tracing::warn!(%error, "NATS reports an error");
            }
            std::future::ready(())
        };
        (options.name("outbox relay"))
            .ping_interval(PING_INTERVAL)
            .event_callback(log)
    }
}
