//! `outbox ui`

mod server;

use std::env::{self, VarError};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use dashboard::{Access, Dashboard, Role};
use storage_core::Names;

use crate::database::Database;
use crate::exit::Usage;

const PASSWORD: &str = "OUTBOX_UI_PASSWORD";

/// Serve the dashboard: pages that show the outbox, say why work is stuck, and steer it
#[derive(Debug, clap::Args)]
#[command(after_help = "\
On loopback it is open to every user of this machine, unless OUTBOX_UI_PASSWORD is set. Any other
address needs that password. It speaks plain HTTP, so put a proxy with TLS in front of it there.

Examples:
  outbox ui
  outbox ui --listen 127.0.0.1:9000 --read-only --hide-payloads 'billing.*'")]
pub(crate) struct Ui {
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,

    /// Refuse every action
    #[arg(long)]
    read_only: bool,

    /// Do not show the payloads of this name, or of a prefix followed by `*`; may be repeated
    #[arg(long, value_name = "NAME")]
    hide_payloads: Vec<Names>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    first.ok_or("give an address and a port, such as 127.0.0.1:8080")
}

impl Ui {
    pub(super) fn run(self, database: &Database) -> Result<()> {
        let access = self.access()?;
        let mut pages = Dashboard::new(database.open()?, access);
        for names in self.hide_payloads {
            pages = pages.hide_payloads(names)?;
        }
        let listener = TcpListener::bind(self.listen).with_context(|| {
            format!("cannot listen on {}; choose another --listen", self.listen)
        })?;
        server::serve(listener, pages.router())
    }

    fn access(&self) -> Result<Access> {
        let role = if self.read_only {
            Role::Viewer
        } else {
            Role::Operator
        };
        match env::var(PASSWORD) {
            Ok(password) if !password.is_empty() => {
                Access::password(role, password).context(PASSWORD)
            }
            Err(VarError::NotUnicode(_)) => bail!("{PASSWORD} is not UTF-8; choose another"),
            _ => {
                ensure!(
                    self.listen.ip().to_canonical().is_loopback(),
                    Usage(
                        "other machines can reach that address, so it needs a password; \
                         set OUTBOX_UI_PASSWORD, or listen on 127.0.0.1"
                    )
                );
                Ok(Access::localhost(role))
            }
        }
    }
}
