//! What a host needs to install its agent from this server alone: a command, a script and the program.

mod programs;
mod script;

use std::path::PathBuf;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use gpuward_protocol::agent::CHECKSUM_HEADER;
use sqlx::PgPool;
use utoipa_axum::routes;

use self::programs::Programs;
pub use self::script::{SCRIPT_PATH, command, script};
use crate::access::Access;
use crate::app::App;
use crate::error::Result;
use crate::http::{Path, Routes};

#[derive(Clone, clap::Args)]
pub struct InstallOptions {
    /// The folder of the agents that hosts fetch, each named as gpuward-agent-x86_64 is [default: the package's]
    #[arg(long, env = "GPUWARD_AGENTS_DIR", value_name = "DIR")]
    pub agents_dir: Option<PathBuf>,
}

pub struct Installer {
    programs: Programs,
    /// What curl pins, where agents pin the certificate.
    key_pin: Option<String>,
}

impl Installer {
    pub async fn new(options: &InstallOptions, pool: &PgPool, is_pinned: bool) -> anyhow::Result<Self> {
        let key_pin = if is_pinned { Some(script::key_pin(pool).await?) } else { None };
        Ok(Self { programs: Programs::new(options.agents_dir.as_deref())?, key_pin })
    }
}

pub fn routes(routes: &mut Routes) {
    routes.add(Access::Join, routes!(download_to_install)).add(Access::Agent, routes!(download_to_upgrade));
}

/// Download the agent, with a join token
#[utoipa::path(get, path = "/agent/v1/install/{architecture}", tag = "agent",
    params(("architecture" = String, Path, description = "As `uname -m` prints it")),
    responses((status = OK, content_type = "application/octet-stream", body = String,
        headers(("x-checksum-sha256" = String, description = "In hexadecimal")))))]
async fn download_to_install(State(app): State<App>, Path(architecture): Path<String>) -> Result<Response> {
    download(&app, &architecture).await
}

/// Download the agent, with a host's own credential
#[utoipa::path(get, path = "/agent/v1/upgrade/{architecture}", tag = "agent",
    params(("architecture" = String, Path, description = "As `uname -m` prints it")),
    responses((status = OK, content_type = "application/octet-stream", body = String,
        headers(("x-checksum-sha256" = String, description = "In hexadecimal")))))]
async fn download_to_upgrade(State(app): State<App>, Path(architecture): Path<String>) -> Result<Response> {
    download(&app, &architecture).await
}

async fn download(app: &App, architecture: &str) -> Result<Response> {
    let program = app.installer.programs.get(architecture).await?;
    let kind = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((kind, [(CHECKSUM_HEADER, program.sha256)], program.bytes).into_response())
}
