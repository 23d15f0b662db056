//! The settings of the remote store. They are checked here and not by clap, which would echo a secret.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::client::{Connection, OWN_HEADERS, Secret};
use crate::text::check_name;

#[derive(Clone, clap::Args)]
pub struct RemoteOptions {
    /// Send samples here by Prometheus remote write, instead of keeping them in PostgreSQL
    #[arg(long, env = "GPUWARD_REMOTE_WRITE_URL", value_name = "URL", hide_env_values = true)]
    remote_write_url: Option<String>,

    /// That store's Prometheus API, for charts: the part before /api/v1/query
    #[arg(long, env = "GPUWARD_REMOTE_QUERY_URL", value_name = "URL", hide_env_values = true)]
    remote_query_url: Option<String>,

    /// The label `site` of every series. It must be this database's alone, and never change
    #[arg(long, env = "GPUWARD_REMOTE_SITE", value_name = "NAME")]
    remote_site: Option<String>,

    /// The user, for a store that takes basic authentication
    #[arg(long, env = "GPUWARD_REMOTE_USER", value_name = "NAME")]
    remote_user: Option<String>,

    /// That user's password or, with no user, a bearer token. Prefer the variable: flags show in `ps`
    #[arg(long, env = "GPUWARD_REMOTE_SECRET", value_name = "SECRET", hide_env_values = true)]
    remote_secret: Option<String>,

    /// A file that holds the secret. It is read for each request, so it can be replaced
    #[arg(long, env = "GPUWARD_REMOTE_SECRET_FILE", value_name = "FILE")]
    remote_secret_file: Option<PathBuf>,

    /// Headers for every request, with commas between them, such as X-Scope-OrgID=gpus
    #[arg(long, env = "GPUWARD_REMOTE_HEADERS", value_name = "LIST", hide_env_values = true)]
    remote_headers: Option<String>,

    /// PEM certificates to trust for the store, instead of this machine's roots
    #[arg(long, env = "GPUWARD_REMOTE_CA_FILE", value_name = "FILE")]
    remote_ca_file: Option<PathBuf>,

    /// How long samples wait in PostgreSQL for a store that does not take them
    #[arg(long, env = "GPUWARD_KEEP_UNSENT", value_name = "TIME", default_value = "12hours", value_parser = patience)]
    pub(super) keep_unsent: Duration,
}

pub(super) struct Settings {
    pub connection: Connection,
    pub site: String,
}

impl RemoteOptions {
    /// `None` where no store is wanted.
    pub(super) fn checked(&self) -> Result<Option<Settings>> {
        let [write, query, site, user, secret, headers] = [
            &self.remote_write_url,
            &self.remote_query_url,
            &self.remote_site,
            &self.remote_user,
            &self.remote_secret,
            &self.remote_headers,
        ]
        // A setting that is blank, as templates leave them, is not set.
        .map(|setting| setting.as_deref().map(str::trim).filter(|text| !text.is_empty()));
        let Some(write) = write else {
            let has_file = self.remote_secret_file.is_some() || self.remote_ca_file.is_some();
            let has_text = query.or(site).or(user).or(secret).or(headers).is_some();
            ensure!(!has_file && !has_text, "the other --remote-* options need --remote-write-url");
            return Ok(None);
        };
        let query =
            query.context("--remote-write-url needs --remote-query-url, from which charts are drawn")?;
        let site = site.context("--remote-write-url needs --remote-site, a name for this installation")?;
        check_name("--remote-site", site)?;
        let secret = match (secret, &self.remote_secret_file) {
            (Some(_), Some(_)) => bail!("give --remote-secret or --remote-secret-file, not both"),
            (Some(text), None) => Some(Secret::Given(text.to_owned())),
            (None, file) => file.clone().map(Secret::File),
        };
        ensure!(
            user.is_none() || secret.is_some(),
            "--remote-user needs --remote-secret or --remote-secret-file"
        );
        ensure!(!user.is_some_and(|user| user.contains(':')), "--remote-user cannot hold a colon");
        let query = url(query).context("cannot use --remote-query-url")?;
        ensure!(!query.path().contains("/api/v1"), "--remote-query-url must end before /api/v1");
        let connection = Connection {
            write: url(write).context("cannot use --remote-write-url")?,
            query,
            user: user.map(str::to_owned),
            secret,
            headers: header_list(headers.unwrap_or_default()).context("cannot use --remote-headers")?,
            ca_file: self.remote_ca_file.clone(),
        };
        Ok(Some(Settings { connection, site: site.to_owned() }))
    }
}

fn url(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    ensure!(matches!(url.scheme(), "http" | "https"), "it must begin with http:// or https://");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "it holds a credential, which belongs in --remote-user and --remote-secret"
    );
    Ok(url)
}

fn header_list(list: &str) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (place, pair) in (1..).zip(list.split(',').filter(|pair| !pair.trim().is_empty())) {
        let header = pair.split_once('=').and_then(|(name, value)| {
            Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        });
        let (name, mut value) = header.with_context(|| format!("header {place} is not NAME=VALUE"))?;
        ensure!(!OWN_HEADERS.contains(&name.as_str()), "gpuward sets {name} itself");
        value.set_sensitive(true);
        ensure!(headers.insert(&name, value).is_none(), "{name} is given twice");
    }
    Ok(headers)
}

fn patience(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if (10 * 60..=30 * 24 * 60 * 60).contains(&duration.as_secs()) {
        Ok(duration)
    } else {
        Err("expected between 10minutes and 30days".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::super::RemoteStore;
    use crate::ServeOptions;

    const WRITE: &str = "--remote-write-url=http://127.0.0.1:1/api/v1/write";
    const QUERY: &str = "--remote-query-url=http://127.0.0.1:1";
    const SITE: &str = "--remote-site=lab";

    #[test]
    fn a_half_set_or_bad_store_is_explained_without_its_secrets() {
        let _ = crate::tls::provider().install_default();
        let cases: &[(&[&str], &str)] = &[
            (&[QUERY], "need --remote-write-url"),
            (&[WRITE, SITE], "needs --remote-query-url"),
            (&[WRITE, QUERY, "--remote-site= "], "needs --remote-site"),
            (&[WRITE, SITE, "--remote-query-url=http://127.0.0.1:1/api/v1/query"], "before /api/v1"),
            (&[WRITE, SITE, "--remote-query-url=store:8428"], "must begin with http"),
            (&[QUERY, SITE, "--remote-write-url=http://me:hunter2@127.0.0.1:1"], "holds a credential"),
            (&[WRITE, QUERY, SITE, "--remote-user=me"], "needs --remote-secret"),
            (&[WRITE, QUERY, SITE, "--remote-secret=hunter2", "--remote-secret-file=/a"], "not both"),
            (&[WRITE, QUERY, SITE, "--remote-secret=hunter2\nmore"], "control character"),
            (&[WRITE, QUERY, SITE, "--remote-secret-file=/no/such"], "/no/such"),
            (&[WRITE, QUERY, SITE, "--remote-secret-file=/dev/null"], "empty"),
            (&[WRITE, QUERY, SITE, "--remote-ca-file=/dev/null"], "no PEM certificate"),
            (&[WRITE, QUERY, SITE, "--remote-headers=A=b,Key: hunter2"], "header 2 is not NAME=VALUE"),
            (&[WRITE, QUERY, SITE, "--remote-headers=Authorization=hunter2"], "sets authorization itself"),
        ];
        for (flags, words) in cases {
            let options = ServeOptions::parse_from(["serve"].iter().chain(*flags));
            let error = format!("{:#}", RemoteStore::configured(&options.remote).err().unwrap());
            assert!(error.contains(words) && !error.contains("hunter2"), "{flags:?}: {error}");
        }
    }
}
