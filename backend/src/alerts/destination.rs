//! Where a webhook may be sent.
//!
//! Private and loopback addresses are allowed, since a site's receivers live there. Link-local ones are
//! not: that is where clouds serve a machine's credentials.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, ClientBuilder, redirect};
use url::{Host, Url};

use crate::error::{Error, Result};

/// Amazon's metadata service, which over IPv6 is not link-local.
const AMAZON_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

pub const TIMEOUT: Duration = Duration::from_secs(15);
/// Shorter, so that a receiver that is not there can be told from one that may have acted.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// HTTP clients that follow no redirect, and refuse a name that resolves to a forbidden address.
#[derive(Clone)]
pub struct Clients {
    /// Honours the usual proxy variables.
    remote: Client,
    local: Client,
}

impl Clients {
    pub fn new() -> reqwest::Result<Self> {
        let builder = || {
            Client::builder()
                .user_agent(concat!("gpuward/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .dns_resolver(Resolver)
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(TIMEOUT)
        };
        // A machine with no root certificates can still send to plain HTTP.
        let build = |builder: &dyn Fn() -> ClientBuilder| {
            builder().build().or_else(|_| builder().tls_certs_only([]).build())
        };
        Ok(Self { remote: build(&builder)?, local: build(&|| builder().no_proxy())? })
    }

    /// The one for a URL that has passed [`parse`].
    pub fn to(&self, url: &Url) -> &Client {
        if is_loopback(url) { &self.local } else { &self.remote }
    }
}

pub fn parse(text: &str) -> Result<Url> {
    let url =
        Url::parse(text.trim()).map_err(|error| Error::invalid(format!("The URL is not valid: {error}.")))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::invalid("The URL must begin with http:// or https://."));
    }
    if address_in(&url).is_some_and(is_forbidden) {
        return Err(Error::invalid("A webhook cannot go to a link-local, multicast or unspecified address."));
    }
    Ok(url)
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || address_in(url).is_some_and(|address| address.is_loopback())
}

fn address_in(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

fn is_forbidden(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == AMAZON_METADATA,
    };
    is_link_local || address.is_multicast() || address.is_unspecified()
}

/// Applies the rule to what a name resolves to, at the moment of connecting.
pub struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(allowed(tokio::net::lookup_host((name.as_str(), 0)).await?)?) })
    }
}

fn allowed(addresses: impl Iterator<Item = SocketAddr>) -> Result<Addrs, &'static str> {
    let allowed: Vec<_> = addresses.filter(|address| !is_forbidden(address.ip())).collect();
    match allowed.is_empty() {
        true => Err("its name resolves only to addresses that a webhook cannot go to"),
        false => Ok(Box::new(allowed.into_iter())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_refused_however_they_are_spelled() {
        for host in ["169.254.7.7", "0xa9fe0707", "[::ffff:169.254.7.7]", "[fe80::7]", "0.0.0.0", "224.0.0.7"]
        {
            assert!(parse(&format!("http://{host}/hook")).is_err(), "{host}");
        }
        assert!(parse("file:///etc/hostname").is_err());
    }

    #[test]
    fn a_sites_own_addresses_are_allowed() {
        for url in ["http://127.0.0.1:9/hook", "https://10.1.2.3/hook", " https://hooks.example.org/a?b=c\n"]
        {
            assert!(parse(url).is_ok(), "{url}");
        }
    }

    #[test]
    fn a_name_cannot_stand_in_for_a_refused_address() {
        let resolved = |addresses: &[&str]| {
            allowed(addresses.iter().map(|address| address.parse().unwrap())).map(Vec::from_iter)
        };
        assert!(resolved(&["169.254.7.7:0"]).is_err());
        assert_eq!(resolved(&["169.254.7.7:0", "10.1.2.3:0"]).unwrap(), ["10.1.2.3:0".parse().unwrap()]);
    }
}
