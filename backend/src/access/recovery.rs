//! `gpuward recover-admin`: the way back in for whoever can reach the database.

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use gpuward_protocol::api::Role;
use sqlx::PgPool;
use url::Url;

use super::{links, users};
use crate::database::{Database, DatabaseOptions};
use crate::work::SERVER;

const LIFETIME: TimeDelta = TimeDelta::hours(1);

#[derive(clap::Args)]
pub struct RecoveryOptions {
    /// Whom the link signs in. They are made an administrator, and added if there is no such user
    #[arg(long, env = "GPUWARD_USER", default_value = "admin")]
    user: String,

    /// The address by which your browser reaches the server
    #[arg(long, env = "GPUWARD_PUBLIC_URL", default_value = "http://127.0.0.1:8480",
        value_parser = crate::options::public_url)]
    public_url: Url,

    #[command(flatten)]
    database: DatabaseOptions,
}

/// Gives a link that signs in as an administrator, once.
pub async fn recover_admin(options: RecoveryOptions) -> anyhow::Result<String> {
    let name = options.user.trim();
    users::check_user_name(name)?;
    let database = Database::attach(&options.database).await?;
    let token = issue(&database.pool, name).await;
    database.close().await;
    let link = format!("{}sign-in#{}", options.public_url, token?);
    eprintln!(
        "This link signs in as the administrator {name}. It works once, within an hour.\n\
         If the server is not at {}, change the link's start or give --public-url.",
        options.public_url
    );
    Ok(link)
}

/// There may be no server, and so no [`Work`](crate::work::Work).
async fn issue(pool: &PgPool, name: &str) -> anyhow::Result<String> {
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

    let account = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    let summary = format!(
        "{} on {} ran recover-admin, for a link that signs in as the administrator {name}{}",
        account.map_or_else(|| format!("User {}", nix::unistd::getuid()), |account| account.name),
        nix::unistd::gethostname()?.to_string_lossy(),
        match was {
            None => ", who was added".to_owned(),
            Some(Role::Administrator) => String::new(),
            Some(role) => format!(", whose role was {role}"),
        }
    );
    sqlx::query("INSERT INTO audit_log (at, actor, action, summary) VALUES ($1, $2, 'user.recovered', $3)")
        .bind(now)
        .bind(SERVER)
        .bind(summary)
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok(token)
}
