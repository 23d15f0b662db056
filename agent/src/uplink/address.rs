//! Where the server is, and how far to trust the way there.

use std::str::FromStr;

use anyhow::bail;
use url::{Host, Url};

/// The options that say how to reach the server.
#[derive(Debug, Clone, clap::Args)]
pub struct Address {
    /// The server's URL, such as https://gpuward.example.com:8480
    #[arg(long, env = "GPUWARD_SERVER", value_name = "URL", value_parser = parse_url)]
    pub server: Url,

    /// Trust only the server certificate with this SHA-256 fingerprint, in place of the system's roots
    #[arg(long, env = "GPUWARD_PIN", value_name = "sha256:HEX")]
    pub pin: Option<Pin>,

    /// Allow plain HTTP to a server that is not on this machine
    #[arg(long, env = "GPUWARD_ALLOW_HTTP", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_http: bool,
}

impl Address {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let server = &self.server;
        if self.is_plain() && self.pin.is_some() {
            bail!("--pin needs an https:// server, and {server} has no certificate to check");
        }
        if self.is_plain() && !self.is_loopback() && !self.allow_http {
            bail!(
                "{server} would carry credentials unencrypted: use https://, or accept that with --allow-http"
            );
        }
        Ok(())
    }

    pub(super) fn is_plain(&self) -> bool {
        self.server.scheme() == "http"
    }

    pub(super) fn is_loopback(&self) -> bool {
        match self.server.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
            None => false,
        }
    }

    /// The URL of one of the server's paths, under any prefix that a proxy adds.
    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.server.clone();
        url.set_path(&format!("{}{path}", self.server.path().trim_end_matches('/')));
        url
    }
}

pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let (scheme, _) = text.split_once("://").unwrap_or_default();
    if !["http", "https"].contains(&scheme.to_ascii_lowercase().as_str()) {
        return Err("the URL must start with https:// or http://".to_owned());
    }
    let url = Url::parse(text).map_err(|error| format!("this is not a URL: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some() {
        return Err("the URL must have no user name, password, query or fragment".to_owned());
    }
    Ok(url)
}

/// The SHA-256 of a certificate's DER form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pin(pub(super) [u8; 32]);

impl FromStr for Pin {
    type Err = &'static str;

    /// Also reads the capitals and colons that browsers and openssl show.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.strip_prefix("sha256:").unwrap_or(&text).replace(':', "");
        let mut digest = [0; 32];
        hex::decode_to_slice(digits, &mut digest)
            .map_err(|_| "a pin is sha256: and then 64 hexadecimal digits, as the server prints it")?;
        Ok(Self(digest))
    }
}

impl std::fmt::Display for Pin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str) -> Address {
        Address { server: parse_url(url).unwrap(), pin: None, allow_http: false }
    }

    #[test]
    fn plain_http_is_for_loopback_unless_allowed() {
        for url in ["http://localhost:1", "http://127.0.0.2", "http://[::1]:1", "https://gpuward.example"] {
            address(url).check().unwrap();
        }
        let remote = address("http://localhost.example");
        assert!(remote.check().unwrap_err().to_string().contains("--allow-http"));
        Address { allow_http: true, ..remote }.check().unwrap();
    }

    #[test]
    fn a_pin_is_never_silently_unused() {
        let pinned = Address { pin: Some(Pin([0; 32])), ..address("http://localhost") };
        assert!(pinned.check().unwrap_err().to_string().contains("https://"));
    }

    #[test]
    fn a_wrong_url_says_why() {
        assert!(parse_url("localhost:8480").unwrap_err().contains("must start with"));
        assert!(parse_url("https://host:port").unwrap_err().contains("port"));
        assert!(parse_url("https://user:secret@host").unwrap_err().contains("password"));
    }

    #[test]
    fn a_prefix_is_kept() {
        assert_eq!(address("https://host/gpu/").url("/agent").as_str(), "https://host/gpu/agent");
    }

    #[test]
    fn a_pin_reads_in_each_usual_spelling() {
        let pin = Pin([0xab; 32]);
        assert_eq!(pin.to_string().parse(), Ok(pin));
        assert_eq!(["AB"; 32].join(":").parse(), Ok(pin));
        assert!("sha256:abcd".parse::<Pin>().is_err());
    }
}
