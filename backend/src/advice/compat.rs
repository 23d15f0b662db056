//! Which hosts can run programs that were built with some CUDA toolkit.

use axum::Json;
use axum::extract::State;
use gpuward_diagnosis::compat::{self, CudaVersion};
use gpuward_protocol::agent::Inventory;
use gpuward_protocol::api::{HostFit, Page};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::access::Access;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Paging, Query, Routes};
use crate::sql::{Conditions, Select};

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(list_fits));
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Toolkit {
    /// A CUDA version, such as `13.0`.
    cuda: String,
}

#[derive(sqlx::FromRow)]
struct Row {
    name: String,
    simulated: bool,
    #[sqlx(json)]
    inventory: Inventory,
}

/// Whether each host can run a CUDA version, and why
#[utoipa::path(get, path = "/api/v1/compat", tag = "advice", params(Toolkit, Paging),
    responses((status = OK, body = Page<HostFit>)))]
async fn list_fits(
    State(app): State<App>,
    Query(toolkit): Query<Toolkit>,
    paging: Paging,
) -> Result<Json<Page<HostFit>>> {
    let cuda: CudaVersion =
        toolkit.cuda.parse().map_err(|error| Error::invalid(format!("`cuda` is not valid: {error}.")))?;
    let mut select = Select::new("SELECT name, simulated, inventory FROM hosts WHERE retired_at IS NULL");
    select.and("name > ?", paging.after::<String>()?).push(" ORDER BY name");
    let hosts = paging.fetch(&app.readers, &mut select, |host: &Row| host.name.clone()).await?;
    let fits = hosts.items.into_iter().map(|Row { name, simulated, inventory }| {
        let compat::Verdict { fit, reason } = compat::judge(cuda, &inventory);
        HostFit { host: name, simulated, driver_version: inventory.versions.driver, fit, reason }
    });
    Ok(Json(Page { items: fits.collect(), next: hosts.next }))
}
