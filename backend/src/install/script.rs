//! The one line that a person pastes, and the script that it runs.

use anyhow::Context;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;
use sha2::{Digest, Sha256};
use sqlx::PgPool;

use crate::app::App;

pub const SCRIPT_PATH: &str = "/install.sh";

/// It ends with the arguments of `gpuward-agent install`, so that more can be added.
///
/// A pipe into `sh` would report success after a failed download, and would run half of a script. The token
/// goes in a variable, since any user of the host can read a process's flags.
pub fn command(app: &App, token: &str) -> String {
    let url = in_quotes(&app.site.url);
    // With a pin, -k skips only the check by an authority: curl still refuses any other key.
    let trust =
        app.installer.key_pin.as_ref().map(|pin| format!(" -k --pinnedpubkey {pin}")).unwrap_or_default();
    let plain = if app.site.is_https() { "" } else { " --allow-http" };
    format!(
        "s=$(curl -fsSg{trust} '{url}{SCRIPT_PATH}') && GPUWARD_JOIN_TOKEN={token} sh -c \"$s\" install{plain}"
    )
}

/// Like the dashboard's files it needs no credential: it holds only what any TLS handshake shows.
pub async fn script(State(app): State<App>) -> impl IntoResponse {
    let text = include_str!("install.sh")
        .replace("@SERVER@", &in_quotes(&app.site.url))
        .replace("@CERTIFICATE_PIN@", app.site.pin.as_deref().unwrap_or_default())
        .replace("@KEY_PIN@", app.installer.key_pin.as_deref().unwrap_or_default());
    ([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], text)
}

/// curl pins a certificate's public key, and not the whole certificate as an agent does.
pub(super) async fn key_pin(pool: &PgPool) -> anyhow::Result<String> {
    let der: Vec<u8> = sqlx::query_scalar("SELECT certificate FROM own_certificate").fetch_one(pool).await?;
    let der = CertificateDer::from(der);
    let certificate = ParsedCertificate::try_from(&der).context("the server's own certificate is damaged")?;
    Ok(format!("sha256//{}", STANDARD.encode(Sha256::digest(certificate.subject_public_key_info()))))
}

/// Text as it must be between a shell's single quotes.
fn in_quotes(text: &str) -> String {
    text.replace('\'', r"'\''")
}
