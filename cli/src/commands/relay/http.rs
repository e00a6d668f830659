//! `outbox relay http`

use std::env;

use anyhow::{Context, Result, ensure};
use relay::Sink;
use relay::http::{Endpoint, Network, Webhooks};
use storage_core::__private::DELIVERY_PREFIX;

use super::{Jobs, run, with_default};
use crate::database::Database;
use crate::exit::Usage;

const SECRET: &str = "OUTBOX_WEBHOOK_SECRET";

/// Post jobs as webhooks, signed by the Standard Webhooks specification
#[derive(Debug, clap::Args)]
#[command(mut_args(|flag| with_default(flag, Webhooks::DEFAULTS)))]
#[command(after_help = "\
With --url, every job goes there, signed with each secret in OUTBOX_WEBHOOK_SECRET. Spaces separate
them. To make one: echo \"whsec_$(openssl rand -base64 32)\"

Without it, each fan-out delivery goes to the `url` of its target's snapshot, signed with the
`secret` there. Those URLs are not trusted: only public addresses are connected to.

2xx is done, 410 makes a dead letter, and anything else is retried. Retry-After pauses the job's
group. No redirect is followed, and no proxy is used.

Examples:
  outbox relay http 'order.*' --url https://billing.example/hooks
  outbox relay http 'fanout.webhook.*' --allow-network 10.8.0.0/16")]
pub(crate) struct Http {
    /// Where to post every job; it is trusted, and may have any address
    #[arg(long)]
    url: Option<String>,

    /// Let snapshots' URLs lead into this network, though it is not public; may be repeated
    #[arg(long, value_name = "CIDR")]
    allow_network: Vec<Network>,

    #[command(flatten)]
    jobs: Jobs,
}

impl Http {
    pub(super) fn run(self, database: &Database) -> Result<()> {
        let sink = match &self.url {
            Some(url) => {
                let secrets = env::var_os(SECRET).unwrap_or_default();
                let secrets = secrets.to_string_lossy().parse().context(SECRET)?;
                Webhooks::to(Endpoint::new(url, secrets).context("--url")?)?
            }
            None => {
                // A forgotten `--url` would make a dead letter of every job.
                let mistake = "only fan-out deliveries have URLs of their own; \
                               give --url, or names such as 'fanout.webhook.*'";
                ensure!(
                    self.jobs.names.text().starts_with(DELIVERY_PREFIX),
                    Usage(mistake)
                );
                Webhooks::to_targets(self.allow_network)?
            }
        };
        run(self.jobs.describe(database.open()?, sink)?.build()?)
    }
}
