//! Keeping customers' URLs away from the relay's own network.
//!
//! The guard is the client's resolver, so the addresses that it checks are the very ones that are
//! connected to. A client asks no resolver about a literal address, so those are checked first.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use storage_core::BoxError;
use url::{Host, Url};

use super::network::{Class, Network, classify};

type Addresses = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;
type Lookup = fn(String) -> Addresses;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{address} is a {class} address; if targets may be there, allow its network")]
pub(super) struct Refusal {
    address: IpAddr,
    class: Class,
}

#[derive(Clone, Debug)]
pub(super) struct Guard {
    allowed: Arc<[Network]>,
    lookup: Lookup,
}

impl Guard {
    pub(super) fn new(allowed: Arc<[Network]>) -> Self {
        let lookup: Lookup =
            |name| Box::pin(async move { Ok(tokio::net::lookup_host((name, 0)).await?.collect()) });
        Self { allowed, lookup }
    }

    /// The parser has turned every way to write an address, such as `0x7f.1`, into that address.
    pub(super) fn check_literal(&self, url: &Url) -> Result<(), Refusal> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }

    fn check(&self, address: IpAddr) -> Result<(), Refusal> {
        let is_allowed = self.allowed.iter().any(|network| network.contains(address));
        match classify(address) {
            Some(class) if !is_allowed => Err(Refusal { address, class }),
            _ => Ok(()),
        }
    }

    /// The addresses of `name` that may be connected to. It is refused only if it has no other.
    async fn permitted(self, name: String) -> Result<Vec<SocketAddr>, BoxError> {
        let (mut permitted, mut refusal) = (Vec::new(), None);
        for address in (self.lookup)(name).await? {
            match self.check(address.ip()) {
                Ok(()) => permitted.push(address),
                Err(refused) => refusal = refusal.or(Some(refused)),
            }
        }
        match refusal {
            Some(refusal) if permitted.is_empty() => Err(refusal.into()),
            _ => Ok(permitted),
        }
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let permitted = self.clone().permitted(name.as_str().to_owned());
        Box::pin(async { Ok(Box::new(permitted.await?.into_iter()) as Addrs) })
    }
}

/// Nothing here connects to anything.
#[cfg(test)]
mod tests {
    use super::*;

    /// Its resolver reads the addresses from the name, where `+` separates them.
    fn guard(allowed: &[&str]) -> Guard {
        let lookup: Lookup = |name| {
            let address =
                |text: &str| Ok(SocketAddr::new(text.parse().map_err(io::Error::other)?, 0));
            Box::pin(std::future::ready(name.split('+').map(address).collect()))
        };
        let allowed = allowed.iter().map(|it| it.parse().unwrap()).collect();
        Guard { allowed, lookup }
    }

    async fn resolved(allowed: &[&str], name: &str) -> String {
        match guard(allowed).permitted(name.to_owned()).await {
            Ok(all) => Vec::from_iter(all.iter().map(|it| it.ip().to_string())).join("+"),
            Err(error) if error.is::<Refusal>() => error.to_string(),
            Err(_) => "not found".to_owned(),
        }
    }

    #[tokio::test]
    async fn a_name_keeps_only_its_permitted_addresses() {
        let mixed = "10.0.0.1+11.0.0.1+::1+2003::1";
        assert_eq!(resolved(&[], mixed).await, "11.0.0.1+2003::1");
        assert_eq!(
            resolved(&["10.0.0.0/8"], mixed).await,
            "10.0.0.1+11.0.0.1+2003::1"
        );
    }

    #[tokio::test]
    async fn a_name_with_none_is_refused_and_an_unknown_one_is_not() {
        let refusal = resolved(&["10.0.0.0/8"], "::ffff:169.254.0.7+127.0.0.1").await;
        assert!(refusal.starts_with("::ffff:169.254.0.7 is a link-local address"));
        assert_eq!(resolved(&[], "unknown").await, "not found");
    }

    #[test]
    fn every_way_to_write_a_literal_is_checked() {
        for host in [
            "127.0.0.1",
            "127.0.0.1.",
            "127.1",
            "2130706433",
            "0x7f.1",
            "0177.0.0.1",
            "%31%32%37.0.0.1",
            "１２７。０。０。１",
            "[::ffff:7f00:1]",
            "[0:0:0:0:0:ffff:127.0.0.1]",
            "example.com@127.0.0.1",
            "127.0.0.1\\@example.com",
            "127.0.0.1#@example.com",
        ] {
            let url = Url::parse(&format!("http://{host}/")).unwrap();
            let refusal = guard(&["10.0.0.0/8"]).check_literal(&url).unwrap_err();
            assert_eq!(refusal.class, Class::Loopback, "{host}");
            assert_eq!(guard(&["127.0.0.0/8"]).check_literal(&url), Ok(()));
        }
    }

    #[tokio::test]
    async fn the_client_asks_the_guard_and_its_error_has_the_refusal() {
        // The test's own port, which a client that went past the guard would reach.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "http://name.test:{}/",
            listener.local_addr().unwrap().port()
        );
        let lookup: Lookup = |_| Box::pin(async { Ok(vec![([127, 0, 0, 1], 0).into()]) });
        let guard = Guard {
            lookup,
            ..guard(&[])
        };
        let clients = crate::http::client::Clients::new(Some(guard)).unwrap();

        let request = clients.current().unwrap().post(url);
        let sent = request.timeout(std::time::Duration::from_secs(10)).send();
        let refusal =
            storage_core::__private::find_cause::<Refusal>(&sent.await.unwrap_err()).copied();
        assert_eq!(refusal.map(|it| it.class), Some(Class::Loopback));
    }
}
