//! Who may call the server: users and their sessions, tokens, and the guard in front of every route.

mod attempts;
mod cookies;
mod guard;
mod links;
mod methods;
mod oidc;
mod password_changes;
mod passwords;
mod recovery;
mod sessions;
mod tokens;
mod users;

use std::time::Duration;

pub use cookies::SESSION_COOKIE;
pub use guard::{Access, Caller, guard, lapsed};
pub use links::{administrator_link, setup_link};
pub use methods::{SignInMethods, SignInOptions};
pub use recovery::{RecoveryOptions, recover_admin};
pub use tokens::{JoinLabels, seed_tokens};

use crate::app::App;
use crate::error::Result;
use crate::http::Routes;
use crate::worker::Worker;

pub fn routes(routes: &mut Routes) {
    sessions::routes(routes);
    links::routes(routes);
    oidc::routes(routes);
    password_changes::routes(routes);
    tokens::routes(routes);
    users::routes(routes);
}

/// Deletes what has expired. Nothing relies on it: every lookup checks the expiry too.
pub struct Sweeper;

impl Worker for Sweeper {
    const NAME: &str = "sweeping expired sessions";
    const PERIOD: Duration = Duration::from_secs(10 * 60);

    async fn pass(&mut self, app: &App) -> Result<()> {
        for statement in [
            "DELETE FROM sessions WHERE expires_at <= $1",
            "DELETE FROM one_time_links WHERE expires_at <= $1",
            "DELETE FROM oidc_sign_ins WHERE expires_at <= $1",
            "DELETE FROM sign_in_attempts WHERE expires_at <= $1",
        ] {
            sqlx::query(statement).bind(app.clock.now()).execute(&app.pool).await?;
        }
        Ok(())
    }
}
