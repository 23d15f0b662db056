//! Every route, tried by every kind of caller.

use std::collections::BTreeMap;

use gpuward_protocol::api::{IssuedToken, Role};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::sign_in::signed_in_as;
use crate::support::{Api, JOIN_TOKEN, Site};

/// Who may call each route. It is written out here, and not read from the server, so that it can disagree.
const CASES: &str = "
    public        GET    /healthz
    public        GET    /readyz
    public        GET    /api/v1/session
    public        POST   /api/v1/session
    public        POST   /api/v1/session/link
    public        POST   /api/v1/session/oidc
    public        POST   /api/v1/session/oidc/callback
    public        POST   /api/v1/setup
    join          POST   /agent/v1/enrol
    join          GET    /agent/v1/install/{architecture}
    agent         GET    /agent/v1/upgrade/{architecture}
    agent         POST   /agent/v1/reports
    agent         GET    /agent/v1/actions
    viewer        GET    /api/v1/acceptances
    viewer        GET    /api/v1/acceptances/{id}
    viewer        GET    /api/v1/acceptances/{id}/export
    viewer        GET    /api/v1/acceptances/{id}/hosts
    viewer        GET    /api/v1/audit
    viewer        GET    /api/v1/automation
    viewer        GET    /api/v1/automation/decisions
    viewer        GET    /api/v1/maintenance-windows
    operator      POST   /api/v1/automation/rehearsal
    operator      POST   /api/v1/automation/stop
    operator      DELETE /api/v1/automation/stop
    operator      DELETE /api/v1/automation/breaker
    operator      POST   /api/v1/maintenance-windows
    operator      POST   /api/v1/maintenance-windows/{id}/end
    administrator PUT    /api/v1/automation/holding
    administrator PUT    /api/v1/automation/limits
    administrator PUT    /api/v1/automation/policies
    viewer        GET    /api/v1/bindings
    viewer        GET    /api/v1/changes
    viewer        GET    /api/v1/compat
    viewer        GET    /api/v1/events
    viewer        POST   /api/v1/explain
    viewer        GET    /api/v1/fleet
    viewer        GET    /api/v1/fleet/map
    viewer        GET    /api/v1/fleet/needs
    viewer        GET    /api/v1/gpus
    viewer        GET    /api/v1/gpus/{uuid}
    viewer        GET    /api/v1/gpus/{uuid}/memory
    viewer        GET    /api/v1/gpus/{uuid}/peers
    viewer        GET    /api/v1/gpus/{uuid}/series
    viewer        GET    /api/v1/gpus/{uuid}/tests
    viewer        GET    /api/v1/gpus/{uuid}/vendor-bundle
    viewer        GET    /api/v1/holds
    viewer        GET    /api/v1/hosts
    viewer        GET    /api/v1/hosts.csv
    viewer        GET    /api/v1/gpus.csv
    viewer        GET    /api/v1/facets
    viewer        GET    /api/v1/labels
    administrator POST   /api/v1/labels
    viewer        GET    /api/v1/search
    viewer        GET    /api/v1/versions
    viewer        GET    /api/v1/versions/upgrade
    viewer        GET    /api/v1/hosts/{name}
    viewer        GET    /api/v1/hosts/{name}/timeline
    viewer        GET    /api/v1/errors
    viewer        GET    /metrics
    viewer        GET    /metrics/hosts/{name}
    viewer        GET    /metrics/targets
    viewer        GET    /api/v1/incidents
    viewer        GET    /api/v1/incidents/{id}
    viewer        GET    /api/v1/incidents/{id}/repairs/preview
    viewer        GET    /api/v1/jobs
    viewer        GET    /api/v1/jobs/{id}
    viewer        GET    /api/v1/usage
    viewer        GET    /api/v1/usage/export
    viewer        GET    /api/v1/usage/idle
    viewer        GET    /api/v1/usage/jobs
    viewer        GET    /api/v1/usage/reliability
    viewer        GET    /api/v1/usage/users
    viewer        GET    /api/v1/kubernetes
    viewer        GET    /api/v1/outside-holds
    viewer        GET    /api/v1/schedulers
    viewer        GET    /api/v1/offenders
    viewer        GET    /api/v1/offenders/decisions
    viewer        GET    /api/v1/hosts/{name}/repairs/preview
    viewer        GET    /api/v1/repairs
    viewer        GET    /api/v1/repairs/{id}
    viewer        GET    /api/v1/rules
    viewer        GET    /api/v1/rules/{id}
    viewer        POST   /api/v1/rules/preview
    operator      POST   /api/v1/rules
    operator      PUT    /api/v1/rules/{id}
    operator      DELETE /api/v1/rules/{id}
    viewer        GET    /api/v1/rollouts
    viewer        POST   /api/v1/rollouts/preview
    viewer        GET    /api/v1/rollouts/{id}
    viewer        GET    /api/v1/rollouts/{id}/hosts
    operator      POST   /api/v1/rollouts
    operator      POST   /api/v1/rollouts/{id}/cancel
    operator      POST   /api/v1/rollouts/{id}/resume
    operator      POST   /api/v1/acceptances
    operator      POST   /api/v1/acceptances/{id}/cancel
    operator      POST   /api/v1/offenders/decisions
    operator      DELETE /api/v1/holds/{id}
    operator      POST   /api/v1/incidents/{id}/repairs
    operator      POST   /api/v1/incidents/{id}/resolve
    operator      POST   /api/v1/incidents/{id}/false-alarm
    operator      POST   /api/v1/incidents/{id}/acknowledgement
    operator      DELETE /api/v1/incidents/{id}/acknowledgement
    operator      PUT    /api/v1/incidents/{id}/assignee
    operator      POST   /api/v1/incidents/{id}/comments
    operator      POST   /api/v1/incidents/{id}/silence
    operator      DELETE /api/v1/incidents/{id}/silence
    operator      GET    /api/v1/assignees
    viewer        GET    /api/v1/silences
    operator      POST   /api/v1/silences
    operator      POST   /api/v1/silences/{id}/end
    administrator GET    /api/v1/heartbeat
    administrator PUT    /api/v1/heartbeat
    administrator DELETE /api/v1/heartbeat
    operator      POST   /api/v1/hosts/{name}/repairs
    operator      POST   /api/v1/repairs/{id}/cancel
    operator      POST   /api/v1/repairs/{id}/power-cycle
    administrator GET    /api/v1/channels
    administrator POST   /api/v1/channels
    administrator DELETE /api/v1/channels/{id}
    administrator GET    /api/v1/channels/{id}/deliveries
    administrator GET    /api/v1/channels/{id}
    administrator PUT    /api/v1/channels/{id}
    administrator POST   /api/v1/channels/{id}/enable
    administrator POST   /api/v1/channels/{id}/secret
    administrator POST   /api/v1/channels/{id}/test
    administrator POST   /api/v1/channels/{id}/retry
    administrator POST   /api/v1/deliveries/{id}/retry
    administrator GET    /api/v1/claims
    administrator DELETE /api/v1/claims/{id}
    administrator POST   /api/v1/claims/{id}/accept
    administrator DELETE /api/v1/gpus/{uuid}
    administrator DELETE /api/v1/hosts/{name}
    administrator PUT    /api/v1/hosts/{name}/binding
    administrator DELETE /api/v1/hosts/{name}/binding
    administrator POST   /api/v1/hosts/{name}/revoke
    administrator GET    /api/v1/tokens
    administrator POST   /api/v1/tokens
    administrator DELETE /api/v1/tokens/{id}
    administrator GET    /api/v1/users
    administrator POST   /api/v1/users
    administrator DELETE /api/v1/users/{id}
    administrator PUT    /api/v1/users/{id}/password
    administrator PUT    /api/v1/users/{id}/role
    administrator GET    /api/v1/barred-users
    administrator DELETE /api/v1/barred-users/{id}
    viewer        PUT    /api/v1/session/password
    viewer        DELETE /api/v1/session
";

fn cases() -> Vec<[&'static str; 3]> {
    CASES.trim().lines().map(|line| line.split_whitespace().collect::<Vec<_>>().try_into().unwrap()).collect()
}

async fn description(site: &Site) -> Value {
    site.with_headers(&[]).get("/api/v1/openapi.json").await.json()
}

#[tokio::test]
async fn every_route_has_a_case() {
    let description = description(&Site::start().await).await;
    let mut routed = BTreeMap::new();
    for (path, operations) in description["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            routed
                .insert(format!("{} {path}", method.to_uppercase()), operation["x-access"].as_str().unwrap());
        }
    }
    let tested = cases().into_iter().map(|[access, method, path]| (format!("{method} {path}"), access));
    assert_eq!(routed, tested.collect());
}

#[tokio::test]
async fn each_route_admits_its_callers_and_no_others() {
    let site = Site::start().await;
    let mut callers: Vec<(&str, Api)> = vec![
        ("nobody", site.with_headers(&[])),
        ("nobody", site.with_token("a-token-that-this-server-never-issued")),
        ("nobody", site.with_headers(&[("cookie", "gpuward_session=made-up")])),
        ("join", site.with_token(JOIN_TOKEN)),
        ("agent", site.host("node-1").await.as_agent()),
    ];
    for &role in Role::ALL {
        let token: IssuedToken =
            site.post("/api/v1/tokens", json!({"name": "t", "kind": "api", "role": role})).await.json();
        callers.push((role.as_str(), site.with_token(&token.secret)));
        callers.push((role.as_str(), signed_in_as(&site, role).await));
    }
    for [access, method, path] in cases() {
        // Nothing has this id, so a caller who is admitted changes nothing.
        let path = ["{id}", "{uuid}", "{name}"]
            .iter()
            .fold(path.to_owned(), |path, part| path.replace(part, "9999"));
        for (caller, api) in &callers {
            let status = api.request(method.parse::<Method>().unwrap(), &path).send().await.unwrap().status();
            let refusal = match (access.parse::<Role>(), caller.parse::<Role>()) {
                (Ok(needed), Ok(held)) => (held < needed).then_some(StatusCode::FORBIDDEN),
                _ => (access != "public" && access != *caller).then_some(StatusCode::UNAUTHORIZED),
            };
            let refused = Some(status).filter(|status| matches!(status.as_u16(), 401 | 403));
            assert_eq!(refused, refusal, "{method} {path} by {caller}");
            assert!(!status.is_server_error(), "{method} {path} by {caller}: {status}");
        }
    }
}

#[tokio::test]
async fn the_description_defines_every_schema_that_it_names() {
    let description = description(&Site::start().await).await;
    let text = description.to_string();
    let names: Vec<_> =
        text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(names.contains(&"Incident"));
    for name in names {
        assert!(description["components"]["schemas"].get(name).is_some(), "{name} is not defined");
    }
}
