//! `gpuward demo`: the server and a simulated fleet in one process.

use tokio_util::sync::CancellationToken;

use super::{announce, say};
use crate::{Clock, ServeOptions, Server, access, secret};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    serve: ServeOptions,

    /// How many hosts to simulate
    #[arg(long, env = "GPUWARD_HOSTS", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=99_999))]
    hosts: u32,
}

pub async fn run(Options { mut serve, hosts }: Options, stop: &CancellationToken) -> anyhow::Result<()> {
    // Its own default folder keeps simulated hosts out of a real installation.
    let data_dir = serve.database.data_dir("gpuward-demo")?;
    serve.database.data_dir = Some(data_dir.clone());
    let join_token = serve.join_token.get_or_insert_with(|| secret::generate("gwj")).clone();

    let server = Server::start(&serve, Clock::default()).await?;
    let link = access::administrator_link(server.app(), "demo").await?;
    announce(&server);
    say(&format!("The demo keeps its data in {}", data_dir.display()));
    say(&format!("Sign in: {link}"));

    let fleet = gpuward_simulator::Demo {
        server: server.local_url().parse()?,
        pin: server.pin().map(str::to_owned),
        join_token,
        state_dir: data_dir.join("simulator"),
        hosts,
    };
    // The server outlives the fleet, so that it hears each agent's last report.
    let fleet_stopped = CancellationToken::new();
    let (simulated, served) = tokio::join!(
        async {
            let _when_done = fleet_stopped.drop_guard_ref();
            gpuward_simulator::demo(fleet, stop.clone()).await
        },
        async {
            let _when_done = stop.drop_guard_ref();
            server.run_until(&fleet_stopped).await
        },
    );
    served.and(simulated)
}
