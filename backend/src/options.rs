//! The server's settings, as flags and `GPUWARD_*` variables.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use gpuward_protocol::agent::limits::SECRET_CHARS;
use url::Url;

use crate::access::SignInOptions;
use crate::database::DatabaseOptions;
use crate::install::InstallOptions;
use crate::kubernetes::KubernetesOptions;
use crate::schedulers::SlurmOptions;
use crate::telemetry::RemoteOptions;

#[derive(Clone, clap::Parser)]
pub struct ServeOptions {
    /// The address and port to listen on. Anywhere but on loopback the server speaks TLS
    #[arg(long, env = "GPUWARD_LISTEN", default_value = "127.0.0.1:8480", value_parser = address)]
    pub listen: SocketAddr,

    #[command(flatten)]
    pub database: DatabaseOptions,

    /// The address by which browsers and agents reach the server, for links and commands
    #[arg(long, env = "GPUWARD_PUBLIC_URL", value_parser = public_url)]
    pub public_url: Option<Url>,

    /// Speak TLS on loopback too
    #[arg(long, env = "GPUWARD_TLS", value_parser = BoolishValueParser::new())]
    pub tls: bool,

    /// A PEM certificate chain to serve, instead of a certificate that the server makes
    #[arg(long, env = "GPUWARD_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The PEM private key of that certificate
    #[arg(long, env = "GPUWARD_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// A reverse proxy in front ends TLS: speak plain HTTP, and believe its X-Forwarded-For
    #[arg(long, env = "GPUWARD_BEHIND_PROXY", value_parser = BoolishValueParser::new())]
    pub behind_proxy: bool,

    /// How long samples are kept
    #[arg(long, env = "GPUWARD_KEEP_SAMPLES", default_value = "14days", value_parser = retention)]
    pub keep_samples: Duration,

    /// How long hourly summaries are kept
    #[arg(long, env = "GPUWARD_KEEP_ROLLUPS", default_value = "13months", value_parser = retention)]
    pub keep_rollups: Duration,

    /// How long events are kept, other than an incident's evidence. Probes that passed go with the samples
    #[arg(long, env = "GPUWARD_KEEP_EVENTS", default_value = "13months", value_parser = retention)]
    pub keep_events: Duration,

    /// An administrator's API token, for unattended set-up. Prefer the variable: flags show in `ps`
    #[arg(long, env = "GPUWARD_ADMIN_TOKEN", hide_env_values = true)]
    pub admin_token: Option<String>,

    /// A token with which agents can enrol, for unattended set-up
    #[arg(long, env = "GPUWARD_JOIN_TOKEN", hide_env_values = true)]
    pub join_token: Option<String>,

    /// Whether to hold a critically faulty GPU at once, for unattended set-up. It yields to an earlier choice
    #[arg(long, env = "GPUWARD_HOLDING", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true",
        value_parser = BoolishValueParser::new())]
    pub holding: Option<bool>,

    #[command(flatten)]
    pub install: InstallOptions,

    #[command(flatten)]
    pub sign_in: SignInOptions,

    #[command(flatten)]
    pub kubernetes: KubernetesOptions,

    #[command(flatten)]
    pub slurm: SlurmOptions,

    #[command(flatten)]
    pub remote: RemoteOptions,
}

impl ServeOptions {
    /// What clap cannot be left to check: it would echo a token, and counts a variable that is `false` as given.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.behind_proxy || self.public_url.is_some(), "--behind-proxy needs --public-url");
        let [admin, join] =
            [&self.admin_token, &self.join_token].map(|token| token.as_deref().map(str::trim));
        for (name, token) in [("GPUWARD_ADMIN_TOKEN", admin), ("GPUWARD_JOIN_TOKEN", join)] {
            let Some(token) = token else { continue };
            let length = token.chars().count();
            anyhow::ensure!(
                length >= SECRET_CHARS,
                "{name} has {length} characters, and needs {SECRET_CHARS} or more"
            );
            anyhow::ensure!(
                !token.contains(char::is_control),
                "{name} has a line break or another control character"
            );
        }
        anyhow::ensure!(
            admin.is_none() || admin != join,
            "GPUWARD_ADMIN_TOKEN and GPUWARD_JOIN_TOKEN are the same, which would make every host an administrator"
        );
        Ok(())
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "expected an address and a port, such as 127.0.0.1:8480".to_owned())
}

pub fn public_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.path() == "/" => Ok(url),
        _ => {
            Err("expected an http or https URL with no path, such as https://gpuward.example.org".to_owned())
        }
    }
}

fn retention(text: &str) -> Result<Duration, String> {
    const DAY: u64 = 24 * 60 * 60;
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if (DAY..=100 * 366 * DAY).contains(&duration.as_secs()) {
        Ok(duration)
    } else {
        Err("expected between 1day and 100years".to_owned())
    }
}
