//! The settings of single sign-on.

use std::path::PathBuf;
use std::time::Duration;

use super::roles::Groups;

#[derive(Clone, clap::Args)]
pub struct OidcOptions {
    /// Offer single sign-on through this OpenID Connect provider. Give it exactly as the provider does
    #[arg(long, env = "GPUWARD_OIDC_ISSUER", value_name = "URL")]
    pub oidc_issuer: Option<String>,

    /// The id of gpuward's client at the provider. Its redirect URI is PUBLIC_URL/sign-in/oidc
    #[arg(long, env = "GPUWARD_OIDC_CLIENT_ID", value_name = "ID")]
    pub oidc_client_id: Option<String>,

    /// That client's secret, unless it is a public client. Prefer the variable: flags show in `ps`
    #[arg(long, env = "GPUWARD_OIDC_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    pub oidc_client_secret: Option<String>,

    /// The scopes to ask for besides openid [default: profile, email, and groups if the provider lists it]
    #[arg(long, env = "GPUWARD_OIDC_SCOPES", value_name = "LIST")]
    pub oidc_scopes: Option<String>,

    /// The claim that lists a user's groups. Dots lead into objects, as in realm_access.roles
    #[arg(long, env = "GPUWARD_OIDC_GROUPS_CLAIM", value_name = "PATH", default_value = "groups")]
    pub oidc_groups_claim: String,

    /// The groups of administrators, with commas between them. Write `\,` for a comma in a name
    #[arg(long, env = "GPUWARD_OIDC_ADMINISTRATOR_GROUPS", value_name = "LIST")]
    pub oidc_administrator_groups: Option<Groups>,

    /// The groups of operators
    #[arg(long, env = "GPUWARD_OIDC_OPERATOR_GROUPS", value_name = "LIST")]
    pub oidc_operator_groups: Option<Groups>,

    /// The groups of viewers, or `*` for everyone whom the provider signs in
    #[arg(long, env = "GPUWARD_OIDC_VIEWER_GROUPS", value_name = "LIST")]
    pub oidc_viewer_groups: Option<Groups>,

    /// PEM certificates to trust for the provider, instead of this machine's roots
    #[arg(long, env = "GPUWARD_OIDC_CA_FILE", value_name = "FILE")]
    pub oidc_ca_file: Option<PathBuf>,

    /// How long such a session lasts, and so how long a change at the provider can go unnoticed
    #[arg(long, env = "GPUWARD_OIDC_SESSION", value_name = "TIME", default_value = "8hours",
        value_parser = lifetime)]
    pub oidc_session: Duration,
}

/// A setting that is blank, as templates leave them, is not set.
pub fn given(setting: Option<&String>) -> Option<&str> {
    setting.map(|text| text.trim()).filter(|text| !text.is_empty())
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if (5 * 60..=7 * 24 * 60 * 60).contains(&duration.as_secs()) {
        Ok(duration)
    } else {
        Err("expected between 5minutes and 7days".to_owned())
    }
}
