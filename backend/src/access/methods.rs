//! The ways in which people may sign in to this server.

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use sqlx::PgExecutor;

use super::oidc::{OidcOptions, Provider};
use super::users;
use crate::error::Result;

#[derive(Clone, clap::Args)]
pub struct SignInOptions {
    /// Whether people may sign in with a password. Turning it off needs --oidc-issuer
    #[arg(long, env = "GPUWARD_PASSWORD_SIGN_IN", value_name = "BOOL", default_value_t = true,
        action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    password_sign_in: bool,

    #[command(flatten)]
    oidc: OidcOptions,
}

pub struct SignInMethods {
    pub(super) passwords: bool,
    pub(super) provider: Option<Provider>,
}

impl SignInMethods {
    /// Calls nobody, so the server starts while its identity provider is down.
    pub fn configured(options: &SignInOptions) -> anyhow::Result<Self> {
        let provider = Provider::configured(&options.oidc)?;
        anyhow::ensure!(
            options.password_sign_in || provider.is_some(),
            "with --password-sign-in false and no --oidc-issuer, nobody could sign in"
        );
        Ok(Self { passwords: options.password_sign_in, provider })
    }

    /// Whether the first administrator has yet to be set up with a password.
    pub(super) async fn need_setup(&self, db: impl PgExecutor<'_>) -> Result<bool> {
        let provider_gives_one = self.provider.as_ref().is_some_and(|it| it.roles.has_administrators());
        Ok(self.passwords && !provider_gives_one && !users::any_can_sign_in(db).await?)
    }
}
