//! Whether the server speaks TLS, and with which certificate.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use reqwest::{ClientBuilder, redirect};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use sha2::{Digest, Sha256};
use sqlx::PgPool;
use url::Url;

use crate::alerts::is_loopback;
use crate::options::ServeOptions;

pub struct Tls {
    pub config: RustlsConfig,
    /// What agents must pin, where no authority vouches for the certificate.
    pub pin: Option<String>,
}

/// Plain HTTP is only for loopback, or behind a proxy that the operator has named.
pub fn is_wanted(options: &ServeOptions) -> bool {
    options.tls || options.tls_cert.is_some() || !(options.listen.ip().is_loopback() || options.behind_proxy)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and builds anywhere")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn pin_of(certificate: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(certificate)))
}

/// Begins a client of a server that the operator has named. `flag` is the option that gives `ca_file`.
pub fn client_of(url: &Url, ca_file: Option<&Path>, flag: &str) -> anyhow::Result<ClientBuilder> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("gpuward/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none());
    let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
    Ok(match ca_file {
        Some(file) => builder.tls_certs_only(
            authorities(file).with_context(|| format!("cannot use {flag} {}", file.display()))?,
        ),
        // A machine with no root certificates can still speak plain HTTP.
        None if url.scheme() == "http" => builder.tls_certs_only([]),
        None => builder,
    })
}

fn authorities(file: &Path) -> anyhow::Result<Vec<reqwest::Certificate>> {
    let pem = std::fs::read(file)?;
    let certificates =
        reqwest::Certificate::from_pem_bundle(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem))?;
    anyhow::ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

impl Tls {
    pub fn from_files(certificate: &Path, key: &Path) -> anyhow::Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read the certificate {}", certificate.display()))?;
        anyhow::ensure!(!chain.is_empty(), "{} holds no PEM certificate", certificate.display());
        let private_key = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read a PEM private key from {}", key.display()))?;
        let config = config(chain, private_key).with_context(|| {
            format!("cannot serve {} with the key {}", certificate.display(), key.display())
        })?;
        Ok(Self { config, pin: None })
    }

    /// The certificate that this installation made for itself, made now if there is none.
    pub async fn own(pool: &PgPool, host_name: &str) -> anyhow::Result<Self> {
        let made = rcgen::generate_simple_self_signed([host_name.to_owned(), "localhost".to_owned()])?;
        let (certificate, key): (Vec<u8>, Vec<u8>) = sqlx::query_as(
            "INSERT INTO own_certificate (certificate, private_key) VALUES ($1, $2)
             ON CONFLICT (only_row) DO UPDATE SET only_row = true
             RETURNING certificate, private_key",
        )
        .bind(made.cert.der().as_ref())
        .bind(made.signing_key.serialize_der())
        .fetch_one(pool)
        .await?;
        let pin = pin_of(&certificate);
        Ok(Self {
            config: config(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into())?,
            pin: Some(pin),
        })
    }
}

fn config(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> anyhow::Result<RustlsConfig> {
    let mut config = rustls::ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(RustlsConfig::from_config(Arc::new(config)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn speaks_tls(flags: &str) -> bool {
        is_wanted(&ServeOptions::parse_from(["serve"].into_iter().chain(flags.split_whitespace())))
    }

    #[test]
    fn plain_http_is_for_loopback_or_a_named_proxy() {
        assert!(!speaks_tls("--listen 127.0.0.1:1"));
        assert!(!speaks_tls("--listen [::1]:1"));
        assert!(!speaks_tls("--listen 0.0.0.0:1 --behind-proxy --public-url https://gpuward.example.org"));
        assert!(speaks_tls("--listen 0.0.0.0:1"));
        assert!(speaks_tls("--listen 192.0.2.1:1"));
        assert!(speaks_tls("--listen 127.0.0.1:1 --tls"));
    }
}
