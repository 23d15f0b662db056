//! Reading `--database-url`. No message quotes it, since it may hold a password.

use std::fs::File;

use anyhow::{Context, bail, ensure};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

const SHAPE: &str = "--database-url must look like postgres://USER:PASSWORD@HOST/DATABASE, with one host. \
                     In a password, write / ? # @ % as %2F %3F %23 %40 %25";

/// sqlx would log any other with its value and go on, so a misspelt `sslmode` would leave the link unchecked.
const PARAMETERS: [&str; 13] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "options",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "statement-cache-capacity",
];

const FILES: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];

pub fn parse(text: &str) -> anyhow::Result<PgConnectOptions> {
    let url = Url::parse(text).context(SHAPE)?;
    ensure!(matches!(url.scheme(), "postgres" | "postgresql") && url.has_authority(), SHAPE);
    // A password that was not escaped spills into what follows it.
    ensure!(url.fragment().is_none() && !url.path().contains('@'), SHAPE);
    if let Some((name, _)) = url.query_pairs().find(|(name, _)| !PARAMETERS.contains(&&**name)) {
        ensure!(!url.query().is_some_and(|query| query.contains('@')), SHAPE);
        bail!("--database-url cannot have `{name}`. It takes: {}", PARAMETERS.join(", "));
    }
    for (name, path) in url.query_pairs().filter(|(name, _)| FILES.contains(&&**name)) {
        File::open(&*path).with_context(|| format!("cannot read the {name} of --database-url"))?;
    }
    let target = PgConnectOptions::from_url(&url).context("cannot use --database-url")?;
    let has_root = url.query_pairs().any(|(name, _)| name == "sslrootcert");
    Ok(match target.get_ssl_mode() {
        // As libpq does. sqlx would take any certificate.
        PgSslMode::Require if has_root => target.ssl_mode(PgSslMode::VerifyCa),
        _ => target,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_certificate_that_is_given_is_checked() {
        let mode =
            |more| parse(&format!("postgres://db/gpuward?sslmode=require{more}")).unwrap().get_ssl_mode();
        assert!(matches!(mode(""), PgSslMode::Require));
        assert!(matches!(mode("&sslrootcert=/dev/null"), PgSslMode::VerifyCa));
    }
}
