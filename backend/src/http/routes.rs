//! The one way to add a route. It takes who may call it, and yields both the guard and the description.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Router, body::Bytes};
use gpuward_protocol::api::{Change, FleetNotice, HostNotice, Notice, Problem};
use utoipa::OpenApi;
use utoipa::openapi::extensions::ExtensionsBuilder;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{
    ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityRequirement, SecurityScheme,
};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::allowance::Allowances;
use super::budget::Budget;
use crate::access::{self, Access, Caller};
use crate::app::App;
use crate::audit;
use crate::error::Result;
use crate::hosts::Agent;

#[derive(OpenApi)]
#[openapi(
    info(title = "gpuward", description = "Each operation's `x-access` says who may call it."),
    components(schemas(
        Problem,
        Notice,
        HostNotice,
        FleetNotice,
        Change,
        gpuward_protocol::api::IncidentFilter
    ))
)]
struct Description;

pub struct Routes {
    limits: Arc<Limits>,
    router: OpenApiRouter<App>,
}

/// Each kind of caller has a budget of its own, so that none can crowd out another.
struct Limits {
    app: App,
    strangers: Arc<Budget>,
    users: Arc<Budget>,
    agents: Arc<Budget>,
    hosts: Allowances,
}

impl Routes {
    pub(super) fn new(app: &App) -> Self {
        let [strangers, users, agents] = [16, 128, 256].map(Budget::of_mib);
        let limits = Limits { app: app.clone(), strangers, users, agents, hosts: Allowances::default() };
        Self { limits: Arc::new(limits), router: OpenApiRouter::with_openapi(Description::openapi()) }
    }

    pub fn add(
        &mut self,
        access: Access,
        (schemas, mut paths, handler): UtoipaMethodRouter<App>,
    ) -> &mut Self {
        for item in paths.paths.values_mut() {
            let operations =
                [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
            for operation in operations.into_iter().flatten() {
                describe(operation, access);
            }
        }
        let guarded = handler.route_layer(from_fn_with_state((self.limits.clone(), access), admit));
        self.router = std::mem::take(&mut self.router).routes((schemas, paths, guarded));
        self
    }

    pub(super) fn finish(self) -> Router<App> {
        let (router, mut description) = self.router.split_for_parts();
        let components = description.components.get_or_insert_default();
        components.add_security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        let cookie = ApiKey::Cookie(ApiKeyValue::new(access::SESSION_COOKIE));
        components.add_security_scheme("session", SecurityScheme::ApiKey(cookie));
        let json = Bytes::from(description.to_json().expect("a description is plain data"));
        router.route("/api/v1/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], json)))
    }
}

/// Guards a request, and counts it against its limits until it is answered.
async fn admit(
    State((limits, access)): State<(Arc<Limits>, Access)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (app, (mut parts, body)) = (&limits.app, request.into_parts());
    // Boxed, or every agent's waiting poll would carry room for all its queries.
    Box::pin(access::guard(app, access, &mut parts)).await?;
    let host = parts.extensions.get::<Agent>().map(|agent| agent.host_id);
    let visit = host.map(|host| limits.hosts.admit(host, app.clock.now())).transpose()?;
    let lease = match access {
        Access::Public => limits.strangers.lease(),
        Access::Role(_) => limits.users.lease(),
        _ => limits.agents.lease(),
    };
    parts.extensions.insert(lease.clone());
    if let Some(visit) = &visit {
        parts.extensions.insert(visit.clone());
    }
    let caller = parts.extensions.get::<Caller>().filter(|_| matches!(access, Access::Role(_))).cloned();
    let request = Request::from_parts(parts, body);
    let response = match caller {
        Some(Caller(caller)) => Box::pin(audit::watched(caller, request, next)).await?,
        None => next.run(request).await,
    };
    // Any other failure may never pass, and then only the silence tells a person.
    if let (Some(host), StatusCode::SERVICE_UNAVAILABLE) = (host, response.status()) {
        app.uptime.note_turned_away(host);
    }
    Ok(response)
}

fn describe(operation: &mut Operation, access: Access) {
    let schemes: &[&str] = match access {
        Access::Public => &[],
        Access::Join | Access::Agent | Access::KnownAgent => &["bearer"],
        Access::Role(_) => &["bearer", "session"],
    };
    let no_scopes: [&str; 0] = [];
    operation.security =
        Some(schemes.iter().map(|&scheme| SecurityRequirement::new(scheme, no_scopes)).collect());
    operation.extensions = Some(ExtensionsBuilder::new().add("x-access", access.name()).build());
    let problem = ResponseBuilder::new()
        .description("A problem document")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))));
    operation.responses.responses.insert("default".to_owned(), problem.into());
}
