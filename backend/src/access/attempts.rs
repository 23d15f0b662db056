//! The limit on failed sign-ins. It lives in the database, so it holds across servers and restarts.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use axum::http::HeaderMap;
use chrono::TimeDelta;
use gpuward_protocol::api::ProblemCode;
use sqlx::PgConnection;

use crate::app::App;
use crate::error::{Error, Result};
use crate::secret;

const WINDOW: TimeDelta = TimeDelta::minutes(15);

/// One try at a password.
pub struct Attempt {
    /// What it counts against, and how many failures each may have. The tightest limit is on the pair,
    /// so that a stranger cannot easily lock a user out.
    limits: [(String, i32); 3],
}

impl Attempt {
    /// Counts the attempt before the password is checked, so that parallel guesses cannot slip past.
    pub async fn begin(app: &App, name: &str, address: IpAddr) -> Result<Self> {
        let (name, address) = (subject_of(name), network_of(address));
        let limits = [(format!("{name} {address}"), 10), (address.to_string(), 50), (name, 200)];
        for (subject, limit) in &limits {
            count(app, subject, *limit, "failed sign-ins").await?;
        }
        Ok(Self { limits })
    }

    pub async fn succeeded(self, app: &App) -> Result<()> {
        for (subject, _) in self.limits {
            sqlx::query("UPDATE sign_in_attempts SET count = count - 1 WHERE subject = $1")
                .bind(subject)
                .execute(&app.pool)
                .await?;
        }
        Ok(())
    }
}

/// Each one costs requests to the identity provider, which a stranger must not be able to flood.
pub async fn count_single_sign_on(app: &App, address: IpAddr) -> Result<()> {
    count(app, &format!("oidc {}", network_of(address)), 300, "sign-ins from this address").await
}

/// Lets someone who locked themselves out use their new password at once.
pub async fn forget(db: &mut PgConnection, name: &str) -> Result<()> {
    let forget = sqlx::query("DELETE FROM sign_in_attempts WHERE starts_with(subject, $1)");
    forget.bind(subject_of(name)).execute(db).await?;
    Ok(())
}

/// A hash, since people do type their password into the name field.
fn subject_of(name: &str) -> String {
    hex::encode(secret::hash(&name.to_lowercase()))
}

/// Whoever has one IPv6 address usually has its whole /64.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

async fn count(app: &App, subject: &str, limit: i32, what: &str) -> Result<()> {
    let now = app.clock.now();
    let count: i32 = sqlx::query_scalar(
        "INSERT INTO sign_in_attempts AS attempts (subject, count, expires_at) VALUES ($1, 1, $3)
         ON CONFLICT (subject) DO UPDATE SET
             count = CASE WHEN attempts.expires_at > $2 THEN attempts.count + 1 ELSE 1 END,
             expires_at = CASE WHEN attempts.expires_at > $2 THEN attempts.expires_at ELSE $3 END
         RETURNING count",
    )
    .bind(subject)
    .bind(now)
    .bind(now + WINDOW)
    .fetch_one(&app.pool)
    .await?;
    if count > limit {
        let detail = format!("Too many {what}. Wait up to {} minutes.", WINDOW.num_minutes());
        return Err(Error::new(ProblemCode::TooManyRequests, detail));
    }
    Ok(())
}

/// Only the last forwarded address is the proxy's own word. Those before it are the client's.
pub fn client_address(app: &App, peer: SocketAddr, headers: &HeaderMap) -> IpAddr {
    let forwarded = headers.get_all("x-forwarded-for").iter().next_back().filter(|_| app.site.behind_proxy);
    let last = forwarded.and_then(|list| list.to_str().ok()?.rsplit(',').next()).unwrap_or_default().trim();
    // Some proxies add the port.
    last.parse().unwrap_or_else(|_| last.parse().unwrap_or(peer).ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_network_counts_as_one_address_and_a_mapped_one_as_itself() {
        let networks = ["2001:db8:0:1:a:b:c:d", "::ffff:192.0.2.7", "192.0.2.8"]
            .map(|address| network_of(address.parse().unwrap()).to_string());
        assert_eq!(networks, ["2001:db8:0:1::", "192.0.2.7", "192.0.2.8"]);
    }
}
