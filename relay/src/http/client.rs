//! The HTTP client: no redirects, no proxies, and a bounded number of connections.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Client, redirect, retry};
use rustls::{ClientConfig, RootCertStore};
use storage_core::__private::{find_cause, lock};
use tower::util::MapRequestLayer;

use super::Error;
use super::guard::Guard;

/// A client's pool has no limit across hosts, and thousands of endpoints would use up the process's
/// descriptors. So one that has opened this many connections is replaced, which closes them.
const CONNECTIONS_PER_CLIENT: usize = 512;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Below the 5 s after which common servers close an idle connection. A request that meets such a
/// close fails, and costs its job an attempt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct Clients {
    tls: ClientConfig,
    guard: Option<Guard>,
    current: Mutex<Counted>,
}

#[derive(Debug)]
struct Counted {
    client: Client,
    connections: Arc<AtomicUsize>,
}

impl Clients {
    pub(super) fn new(guard: Option<Guard>) -> Result<Self, Error> {
        let tls = tls().map_err(|error| Error::Client(error.into()))?;
        Ok(Self {
            current: Mutex::new(Counted::new(&tls, guard.as_ref())?),
            tls,
            guard,
        })
    }

    /// Closes the idle connections, at the next request.
    pub(super) fn retire(&self) {
        let current = lock(&self.current);
        current
            .connections
            .store(CONNECTIONS_PER_CLIENT, Ordering::Relaxed);
    }

    pub(super) fn current(&self) -> Result<Client, Error> {
        let mut current = lock(&self.current);
        if current.connections.load(Ordering::Relaxed) >= CONNECTIONS_PER_CLIENT {
            *current = Counted::new(&self.tls, self.guard.as_ref())?;
        }
        Ok(current.client.clone())
    }
}

impl Counted {
    fn new(tls: &ClientConfig, guard: Option<&Guard>) -> Result<Self, Error> {
        let connections = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&connections);
        let mut builder = Client::builder()
            .tls_backend_preconfigured(tls.clone())
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            // A proxy would resolve the name itself, past the guard.
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .user_agent(concat!("outbox/", env!("CARGO_PKG_VERSION")))
            .connector_layer(MapRequestLayer::new(move |destination| {
                counter.fetch_add(1, Ordering::Relaxed);
                destination
            }));
        if let Some(guard) = guard {
            builder = builder.dns_resolver(guard.clone());
        }
        Ok(Self {
            client: builder.build().map_err(|it| Error::Client(it.into()))?,
            connections,
        })
    }
}

/// It names its cryptography, so that it neither needs nor sets the process's default.
fn tls() -> Result<ClientConfig, rustls::Error> {
    let (found, mut roots) = (
        rustls_native_certs::load_native_certs(),
        RootCertStore::empty(),
    );
    for error in &found.errors {
        tracing::warn!(%error, "some root certificates cannot be read");
    }
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        tracing::warn!("there are no root certificates, so https will fail; set SSL_CERT_FILE");
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Whether the process or the system has run out of file descriptors.
pub(super) fn is_shortage(error: &reqwest::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    let code = find_cause::<std::io::Error>(error).and_then(std::io::Error::raw_os_error);
    cfg!(unix) && matches!(code, Some(ENFILE | EMFILE))
}
