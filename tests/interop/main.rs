//! gpuward against the real programs that it works with. Run these with `./x interop`.

#[path = "../src/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
mod support;

mod access;
mod alertmanager;
#[path = "../src/backups/tools.rs"]
mod backup_tools;
mod chart;
mod compose;
mod container;
mod control_plane;
mod evictions;
mod least_privilege;
mod objects;
mod oidc;
mod pending;
mod postgres_versions;
mod prometheus;
mod release;
mod schemathesis;
mod slurm;
mod slurm_cluster;
mod slurm_hooks;
mod victoria;

use gpuward_protocol::api::Kubernetes;

use support::{Api, eventually};

/// Waits until the server's view of the cluster satisfies `wanted`.
async fn view_where(api: &Api, what: &str, wanted: impl Fn(&Kubernetes) -> bool) -> Kubernetes {
    eventually(what, async || Some(api.get("/api/v1/kubernetes").await.json()).filter(&wanted)).await
}
