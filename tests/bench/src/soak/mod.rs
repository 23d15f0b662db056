use crate::rig::{Figures, Programs};

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_: &Programs, _: Options) -> anyhow::Result<Figures> {
    anyhow::bail!("not written yet")
}
