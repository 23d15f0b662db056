//! What `install` is told, and how that changes the stored settings.

use clap::builder::BoolishValueParser;
use url::Url;

use super::Host;
use super::settings::{ALLOW_HTTP, JOIN_TOKEN, NAME, PIN, REPAIRS, SERVER, Settings};
use crate::cli::run::{parse_label, parse_name, parse_repairs};
use crate::uplink::{Pin, check_join_token, parse_url};

/// The service must reach the server the way that the installer did.
const PROXY_VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
];

/// A setting that is not given stays as it is in /etc/gpuward/agent.env.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The server's URL, such as https://gpuward.example.com:8480
    #[arg(long, env = SERVER, value_name = "URL", value_parser = parse_url)]
    server: Option<Url>,

    /// Trust only the server certificate with this SHA-256 fingerprint, in place of the system's roots
    #[arg(long, env = PIN, value_name = "sha256:HEX")]
    pin: Option<Pin>,

    /// Allow plain HTTP to a server that is not on this machine
    #[arg(long, env = ALLOW_HTTP, value_parser = BoolishValueParser::new())]
    allow_http: bool,

    /// The token that lets this host enrol. Prefer the variable: flags show in `ps`
    #[arg(long, env = JOIN_TOKEN, value_name = "TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    join_token: Option<String>,

    /// This host's name [default: its host name]
    #[arg(long, env = NAME, value_parser = parse_name)]
    name: Option<String>,

    /// A label for this host, such as rack=r12. Repeat it, or separate several with commas
    #[arg(long, env = "GPUWARD_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    label: Vec<(String, String)>,

    /// Let the server run repairs here: all, none, or a list such as reload-uvm,reset-gpu,reboot
    #[arg(long, env = REPAIRS, value_name = "LIST", num_args = 0..=1, default_missing_value = "all",
        value_parser = |text: &str| parse_repairs(text).map(|_| text.to_owned()))]
    allow_repairs: Option<String>,

    /// Install the files, but neither enrol nor start: for a disk image, or a host with no systemd
    #[arg(long, env = "GPUWARD_NO_START", value_parser = BoolishValueParser::new())]
    pub(super) no_start: bool,

    #[command(flatten)]
    pub(super) host: Host,
}

impl Options {
    fn join_token(&self) -> Option<&str> {
        self.join_token.as_deref().filter(|token| !token.is_empty())
    }

    pub(super) fn has_join_token(&self) -> bool {
        self.join_token().is_some()
    }

    pub(super) fn apply_to(&self, settings: &mut Settings) -> anyhow::Result<()> {
        let trust = [
            (PIN, self.pin.map(|pin| pin.to_string())),
            (ALLOW_HTTP, self.allow_http.then(|| "true".to_owned())),
        ];
        let mut given = Vec::from(trust.clone());
        if let Some(server) = &self.server {
            // How far one server was trusted says nothing about the next.
            trust.iter().filter(|(_, value)| value.is_none()).for_each(|(name, _)| settings.unset(name));
            given.push((SERVER, Some(server.to_string())));
            given.extend(PROXY_VARIABLES.map(|name| (name, std::env::var(name).ok())));
        }
        let labels: Vec<_> = self.label.iter().map(|(key, value)| format!("{key}={value}")).collect();
        given.extend([
            (JOIN_TOKEN, self.join_token().map(check_join_token).transpose()?),
            (NAME, self.name.clone()),
            ("GPUWARD_LABEL", (!labels.is_empty()).then(|| labels.join(","))),
            (REPAIRS, self.allow_repairs.clone()),
        ]);
        for (name, value) in given {
            if let Some(value) = value {
                settings.set(name, value.trim());
            }
        }
        Ok(())
    }
}
