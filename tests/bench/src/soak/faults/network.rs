//! Partitions, and clients that stop reading.

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use reqwest::{Client, Method};
use tokio::time::{Duration, sleep, timeout};

use super::Saboteur;
use crate::rig::Api;
use crate::soak::relay::{Passing, Relay};
use crate::soak::site::WITNESS;
use crate::soak::{PATIENCE, until};

/// More than a server has connections to its database.
const BROWSERS: usize = 40;

impl Saboteur {
    /// The reports that were on their way arrive late, which must not move their hosts' times.
    pub(super) async fn partition_hosts(&mut self) -> Result<String> {
        let length = self.length(6);
        let effect = obstruct(&self.site.uplink, Passing::Nothing, length).await?;
        self.site.uplink.pass(Passing::Everything);
        Ok(effect)
    }

    /// The servers store reports whose agents never hear of it, and so send them again.
    pub(super) async fn lose_answers(&mut self) -> Result<String> {
        let length = self.length(1);
        let effect = obstruct(&self.site.uplink, Passing::OnlyRequests, length).await?;
        self.site.uplink.reset();
        Ok(effect)
    }

    pub(super) async fn partition_database(&mut self) -> Result<String> {
        let length = self.length(2);
        let effect = obstruct(&self.site.database.relay, Passing::Nothing, length).await?;
        self.site.database.relay.pass(Passing::Everything);
        Ok(effect)
    }

    /// They stay stalled through the faults that follow.
    ///
    /// Socket buffers would hide a stall for hours. HTTP/2's flow control shows it to the server at once.
    pub(super) async fn stall_browsers(&mut self) -> Result<String> {
        let api = self.site.api_of(WITNESS)?;
        let stall = async |path| {
            let client =
                Client::builder().no_proxy().http2_prior_knowledge().http2_initial_stream_window_size(1);
            Api::succeed(
                client.build()?.get(format!("{}{path}", api.url)).bearer_auth(&self.site.admin_token),
            )
            .await
        };
        self.unread.clear();
        let paths = ["/api/v1/changes", "/api/v1/changes", "/api/v1/changes", "/api/v1/events?limit=100"];
        let mut unread =
            timeout(PATIENCE, try_join_all(paths.into_iter().cycle().take(BROWSERS).map(stall))).await??;

        // The stream begins with one hint of each kind, so the second of a kind is news.
        let (mut stream, mut heard) =
            (Api::succeed(api.request(Method::GET, "/api/v1/changes")).await?, String::new());
        until("a browser that reads hears of new events", async || {
            heard += &String::from_utf8_lossy(&stream.chunk().await?.unwrap_or_default());
            Ok((heard.matches("events").count() > 2).then_some(()))
        })
        .await?;
        let received = unread[0].chunk().now_or_never().transpose()?.flatten().unwrap_or_default().len();
        ensure!(received <= 1, "a stalled browser was sent {received} bytes");
        self.unread = unread;
        Ok(format!("{BROWSERS} took no more than a byte, and another still heard of new events"))
    }
}

async fn obstruct(relay: &Relay, passing: Passing, length: Duration) -> Result<String> {
    relay.take_held();
    relay.pass(passing);
    let first =
        until("a message is held up", async || Ok(Some(relay.take_held()).filter(|&held| held > 0))).await?;
    sleep(length).await;
    Ok(format!("{} messages were held up for {} s", first + relay.take_held(), length.as_secs()))
}
