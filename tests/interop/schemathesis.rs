//! Every route, under requests that schemathesis makes up from the API's own description.

use std::process::Command;

use gpuward_protocol::api::{Gpu, Token};
use serde_json::json;

use crate::support::{ADMIN_TOKEN, Installation, JOIN_TOKEN, Receiver, ScriptedHost, eventually};

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance";

/// These answer only when something happens.
const ENDLESS: &str = "^/(api/v1/changes|agent/v1/actions)$";

#[tokio::test]
async fn no_request_gets_a_server_error_or_an_answer_outside_the_description() {
    let site = Installation::start(&[]).await;
    let api = &site.api;
    let receiver = Receiver::subscribe(api).await;
    let _fleet = site.simulate(4, &["xid-79", "xid-31", "cuda-999"]);
    eventually("the faults are seen", async || (api.open_incidents().await.len() >= 3).then_some(())).await;
    let gpus = api.list::<Gpu>("/api/v1/gpus").await;
    let tokens = api.list::<Token>("/api/v1/tokens").await;
    let agent = ScriptedHost::calling(api, &gpuward::Clock::default(), "node-1");
    agent.enrol().await.ok();

    let hosts = ["sim-00001", "sim-00002", "sim-00003", "sim-00004"];
    let real_values = json!({
        "id": [1, 2, 3],
        "name": hosts,
        "host": hosts,
        "hosts": [{"names": ["sim-00004"]}],
        "uuid": gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()).collect::<Vec<_>>(),
    });
    let spared: Vec<_> = tokens.iter().map(|token| token.id.to_string()).collect();
    let examples = std::env::var("SCHEMATHESIS_EXAMPLES").unwrap_or_else(|_| "20".to_owned());

    let mut faulty = Vec::new();
    // Reading comes both before and after the writing, which retires the hosts and leaves odd rows behind.
    for (credential, routes) in [
        (agent.credential.as_str(), ["--include-path", "/agent/v1/reports"]),
        (JOIN_TOKEN, ["--include-path-regex", "^/agent/v1/(?!reports)"]),
        (ADMIN_TOKEN, ["--include-method", "GET"]),
        (ADMIN_TOKEN, ["--include-method-regex", "POST|PUT|PATCH"]),
        (ADMIN_TOKEN, ["--include-method-regex", "GET|DELETE"]),
    ] {
        let mut schemathesis = Command::new("schemathesis");
        schemathesis
            .current_dir(site.folder.path())
            .env("SCHEMATHESIS_HOOKS", concat!(env!("CARGO_MANIFEST_DIR"), "/interop/schemathesis_hooks.py"))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("RECEIVER_URL", &receiver.channel.channel.destination)
            .env("REAL_VALUES", real_values.to_string())
            .env("SPARED_TOKENS", spared.join(" "))
            .args(["run", &format!("{}/api/v1/openapi.json", api.url), "--checks", CHECKS])
            .args(["--header", &format!("Authorization: Bearer {credential}")])
            .args(["--phases", "coverage,fuzzing", "--max-examples", &examples, "--max-redirects", "0"])
            .args(["--suppress-health-check", "all", "--warnings", "off", "--no-color"])
            .args(["--exclude-path-regex", ENDLESS])
            .args(routes);
        let output = tokio::process::Command::from(schemathesis).output().await.expect("schemathesis runs");
        println!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if !output.status.success() {
            faulty.push(routes);
        }
        // Had it revoked its own token, it would have seen nothing but refusals.
        api.get("/api/v1/tokens").await.ok();
    }
    assert!(faulty.is_empty(), "schemathesis found faults in {faulty:?}");
}
