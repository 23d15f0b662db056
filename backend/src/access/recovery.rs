//! `gpuward recover-admin`: the way back in for whoever can reach the database.

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use gpuward_protocol::api::Role;
use sqlx::PgPool;
use url::Url;

use super::{links, users};
use crate::database::{Database, DatabaseOptions};
use crate::work::{self, About};

const LIFETIME: TimeDelta = TimeDelta::hours(1);

#[derive(clap::Args)]
pub struct RecoveryOptions {
    /// Whom the link signs in. They are made an administrator, and added if there is no such user
    #[arg(long, env = "GPUWARD_USER", default_value = "admin")]
    user: String,

    /// The address by which your browser reaches the server [default: port 8480 of this machine]
    #[arg(long, env = "GPUWARD_PUBLIC_URL", value_parser = crate::options::public_url)]
    public_url: Option<Url>,

    #[command(flatten)]
    database: DatabaseOptions,
}

/// Gives a link that signs in as an administrator, once.
pub async fn recover_admin(options: RecoveryOptions) -> anyhow::Result<String> {
    let name = options.user.trim();
    users::check_user_name(name)?;
    let database = Database::attach(&options.database).await?;
    let machine = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let site = match options.public_url {
        Some(url) => url.origin().ascii_serialization(),
        None => likely_site(&database.pool, &machine).await?,
    };
    let token = issue(&database.pool, name, &machine).await;
    database.close().await;
    let link = format!("{site}/sign-in#{}", token?);
    eprintln!(
        "This link signs in as the administrator {name}. It works once, within an hour.\n\
         If the server is not at {site}, change the link's start or give --public-url."
    );
    Ok(link)
}

/// A server that has made a certificate for itself, as a packaged one has, speaks only TLS.
async fn likely_site(pool: &PgPool, machine: &str) -> sqlx::Result<String> {
    let has_tls = sqlx::query("SELECT FROM own_certificate").fetch_optional(pool).await?.is_some();
    Ok(if has_tls { format!("https://{machine}:8480") } else { "http://127.0.0.1:8480".to_owned() })
}

/// There may be no server, and so no [`Work`](crate::work::Work).
async fn issue(pool: &PgPool, name: &str, machine: &str) -> anyhow::Result<String> {
    let (mut transaction, now) = (pool.begin().await?, Utc::now());
    let was = users::find(&mut *transaction, name).await?.map(|(user, _)| user.role);
    let user: i64 = sqlx::query_scalar(
        "INSERT INTO users (name, role, created_at) VALUES ($1, $2, $3)
         ON CONFLICT (lower(name)) DO UPDATE SET role = $2 WHERE users.issuer IS NULL RETURNING id",
    )
    .bind(name)
    .bind(Role::Administrator)
    .bind(now)
    .fetch_optional(&mut *transaction)
    .await?
    .with_context(|| format!("{name} uses single sign-on: give --user another name"))?;
    let token = links::store(&mut transaction, Some(user), now + LIFETIME).await?;

    let summary = format!(
        "Ran recover-admin on {machine}, for a link that signs in as the administrator {name}{}",
        match was {
            None => ", who was added".to_owned(),
            Some(Role::Administrator) => String::new(),
            Some(role) => format!(", whose role was {role}"),
        }
    );
    work::audit(&mut transaction, now, &work::local_actor(), About::Server, "user.recovered", &summary)
        .await?;
    transaction.commit().await?;
    Ok(token)
}
