//! Several servers on one database, and a database that moves. The soak kills them at random.

use std::path::PathBuf;

use futures_util::future::join_all;
use gpuward::Clock;
use gpuward_postgres::{Postgres, Settings};
use gpuward_protocol::agent::{Command, REPORT_PATH};
use gpuward_protocol::api::{Incident, NoticeKind};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{
    ADMIN_TOKEN, Api, JOIN_TOKEN, Program, Receiver, ScriptedHost, Site, command, eventually, xid_line,
};

#[tokio::test]
async fn a_fault_that_two_servers_hear_of_is_one_alert_and_one_repair() {
    let site = Site::start().await;
    let second = site.second_server().await;
    let receiver = Receiver::subscribe(&site).await;
    let nine = json!({"percent": 0, "at_least": 9, "at_most": 9});
    let limits = json!({"fleet_at_once": nine, "fleet_per_hour": nine, "held": nine, "breaker_hosts": nine});
    let policies = json!([{"name": "all", "mode": "automatic", "up_to": "reboot"}]);
    for (setting, value) in [("limits", limits), ("policies", policies)] {
        site.put(&format!("/api/v1/automation/{setting}"), value).await.ok();
    }

    let mut hosts = join_all(["node-1", "node-2", "node-3"].map(|name| site.host(name))).await;
    join_all(hosts.iter_mut().map(async |host| {
        // The retry goes to the other server while the first try is still on its way.
        let event = host.log(xid_line(0, 79, "GPU has fallen off the bus.")).clone();
        let first_try = host.draft();
        host.events.push(event);
        let retry = host.draft();
        let other = Api::anonymous(second.local_url()).with_token(&host.credential);
        tokio::join!(host.send(&first_try), other.post(REPORT_PATH, &retry)).1.ok();
        assert_eq!(host.next_action().await.command, Command::SaveEvidence);
    }))
    .await;

    let all_sent = async || (site.count("deliveries WHERE state = 'pending'").await == 0).then_some(());
    receiver.wait_for(3).await;
    eventually("the outbox is empty", all_sent).await;
    let opened = receiver.notices().into_iter().filter(|(_, notice)| notice.kind == NoticeKind::Opened);
    assert_eq!(opened.count(), 3);
    assert_eq!(receiver.requests() as i64, site.count("deliveries").await);
    for rows in ["events WHERE code = 79", "incidents", "repairs", "actions"] {
        assert_eq!(site.count(rows).await, 3, "{rows}");
    }
}

#[tokio::test]
async fn commits_are_durable_whatever_the_database_prefers_and_a_standby_is_refused() {
    let site = Site::start().await;
    let alter = async |statement| sqlx::raw_sql(statement).execute(site.server.pool()).await.unwrap();
    alter("ALTER DATABASE postgres SET synchronous_commit = off").await;
    let second = site.second_server().await;
    let commits: String =
        sqlx::query_scalar("SHOW synchronous_commit").fetch_one(second.pool()).await.unwrap();
    assert_eq!(commits, "on");

    alter("ALTER DATABASE postgres SET default_transaction_read_only = on").await;
    let mut server =
        serve(&format!("postgres:///postgres?user=gpuward&host={}", site.socket_dir().display()));
    assert!(!server.ends().await.success());
    assert!(server.output().contains("read-only, as a standby is"));
}

#[tokio::test]
async fn servers_that_start_together_outlive_a_database_that_stops_answering_without_a_word() {
    let folder = TempDir::new().unwrap();
    let _postgres = Postgres::start(&Settings { data_dir: folder.path().to_owned(), bin_dir: None }).unwrap();
    let address = MovingAddress::of(folder.path().join("postgres/data/.s.PGSQL.5432")).await;
    let url = format!("postgres://gpuward@127.0.0.1:{}/postgres?sslmode=disable", address.port);
    let mut servers = [serve(&url), serve(&url)];
    let mut apis = Vec::new();
    for server in &mut servers {
        apis.push(Api::anonymous(&server.says("gpuward is listening on ").await).with_token(ADMIN_TOKEN));
    }
    let receiver = Receiver::subscribe(&apis[0]).await;
    let mut host = ScriptedHost::calling(&apis[0], &Clock::default(), "node-1");
    host.enrol().await.ok();
    host.report().await.ok();

    address.moved.send_replace(());
    for (server, api) in servers.iter_mut().zip(&apis) {
        server.says("lost the database").await;
        eventually("it is ready", async || api.get("/readyz").await.status.is_success().then_some(())).await;
    }
    host.log(xid_line(0, 79, "GPU has fallen off the bus."));
    host.report().await.ok();
    receiver.wait_for(1).await;
    let [incident] = apis[1].list::<Incident>("/api/v1/incidents").await.try_into().unwrap();
    let click =
        async { apis[1].post(&format!("/api/v1/incidents/{}/repairs", incident.id), json!({})).await };
    let (action, clicked) = tokio::join!(host.next_action(), click);
    clicked.ok();
    assert_eq!(action.command, Command::SaveEvidence);
}

fn serve(database_url: &str) -> Program {
    let mut server = command("gpuward");
    server.args([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--admin-token",
        ADMIN_TOKEN,
        "--join-token",
        JOIN_TOKEN,
    ]);
    Program::spawn(server.env("GPUWARD_DATABASE_URL", database_url))
}

/// A port that leads to PostgreSQL. When it moves, the connections so far stay open and hear nothing more.
struct MovingAddress {
    port: u16,
    moved: watch::Sender<()>,
    _listener: AbortOnDropHandle<()>,
}

impl MovingAddress {
    async fn of(socket: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, moved) = (listener.local_addr().unwrap().port(), watch::Sender::new(()));
        let moves = moved.clone();
        let accept = async move {
            while let Ok((mut client, _)) = listener.accept().await {
                client.set_nodelay(true).unwrap();
                let (mut database, mut moves) =
                    (UnixStream::connect(&socket).await.unwrap(), moves.subscribe());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut database) => return,
                        _ = moves.changed() => drop(database),
                    }
                    let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
                });
            }
        };
        Self { port, moved, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }
}
