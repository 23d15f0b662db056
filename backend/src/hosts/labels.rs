//! Labels that people set, over those of the agents. The `labels` column of `hosts` is the two together.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use axum::{Extension, Json};
use gpuward_protocol::HostId;
use gpuward_protocol::agent::limits::LABELS_PER_HOST;
use gpuward_protocol::api::{Change, LabelChange, Relabelled};
use sqlx::types::Json as Jsonb;
use utoipa_axum::routes;

use crate::access::{Access, Caller};
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::{Body, HOST_LIST_BYTES, Routes};
use crate::text::check_label;
use crate::work::Work;

pub fn routes(routes: &mut Routes) {
    // Labels decide which policies and limits apply, so they take the same role.
    routes.add(Access::ADMINISTRATOR, routes!(change_labels));
}

/// Set, remove or restore labels on some hosts, all or none
#[utoipa::path(post, path = "/api/v1/labels", tag = "hosts", request_body = LabelChange,
    responses((status = OK, body = Relabelled)))]
async fn change_labels(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    Body(change): Body<LabelChange, HOST_LIST_BYTES>,
) -> Result<Json<Relabelled>> {
    check(&change)?;
    let mut work = Work::begin(&app, &caller).await?;
    let chosen = super::select(work.db(), &change.hosts).await?;
    let hosts_changed =
        relabel(&mut work, &chosen, |host| host.apply(&change.set, &change.remove, &change.restore)).await?;
    work.commit().await?;
    Ok(Json(Relabelled { hosts_changed }))
}

/// Gives a host the labels of its join token, as if the token's maker had set them. Those that people
/// have set stay, through a second run of the installer and through a new disk image.
pub(super) async fn give(work: &mut Work, host: HostId, labels: BTreeMap<String, String>) -> Result<()> {
    let add_missing = |host: &mut Labelled| {
        let mut missing = labels.clone();
        missing.retain(|key, _| !host.overrides.contains_key(key));
        host.apply(&missing, &[], &[])
    };
    relabel(work, &[host], add_missing).await.map(drop)
}

/// Gives how many hosts changed.
async fn relabel(
    work: &mut Work,
    chosen: &[HostId],
    edit: impl Fn(&mut Labelled) -> Result<Vec<String>>,
) -> Result<u64> {
    let hosts: Vec<Labelled> = sqlx::query_as(
        "SELECT id, name, coalesce(inventory -> 'labels', '{}') AS own, label_overrides AS overrides
         FROM hosts WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE",
    )
    .bind(chosen)
    .fetch_all(work.db())
    .await?;

    let (mut ids, mut overrides, mut summaries) = (Vec::new(), Vec::new(), Vec::new());
    for mut host in hosts {
        let edits = edit(&mut host)?;
        if !edits.is_empty() {
            summaries.push(format!("Changed the labels of {}: {}", host.name, edits.join(", ")));
            ids.push(host.id);
            overrides.push(Jsonb(host.overrides));
        }
    }
    // One statement, so that thousands of hosts are not kept from reporting for long.
    sqlx::query(
        "WITH changed AS (
             UPDATE hosts SET label_overrides = new.overrides
             FROM unnest($1::bigint[], $2::jsonb[], $3::text[]) new (id, overrides, summary)
             WHERE hosts.id = new.id RETURNING hosts.id, summary
         )
         INSERT INTO audit_log (at, actor, action, summary, host_id)
         SELECT $4, $5, 'host.labelled', summary, id FROM changed",
    )
    .bind(&ids)
    .bind(overrides)
    .bind(summaries)
    .bind(work.now)
    .bind(work.actor.clone())
    .execute(work.db())
    .await?;
    work.changed(Change::Fleet);
    work.changed(Change::Automation);
    Ok(ids.len() as u64)
}

fn check(LabelChange { set, remove, restore, .. }: &LabelChange) -> Result<()> {
    for (key, value) in set {
        check_label(key, value)?;
    }
    let mut keys = BTreeSet::new();
    if let Some(key) = set.keys().chain(remove).chain(restore).find(|&key| !keys.insert(key)) {
        return Err(Error::invalid(format!("The label {key} is named twice.")));
    }
    match keys.len() {
        0 => Err(Error::invalid("No label is named. Give `set`, `remove` or `restore`.")),
        1..=LABELS_PER_HOST => Ok(()),
        _ => Err(Error::invalid(format!("At most {LABELS_PER_HOST} labels can be changed at once."))),
    }
}

#[derive(sqlx::FromRow)]
struct Labelled {
    id: HostId,
    name: String,
    #[sqlx(json)]
    own: BTreeMap<String, String>,
    #[sqlx(json)]
    overrides: BTreeMap<String, Option<String>>,
}

impl Labelled {
    /// Gives what changed, in words.
    fn apply(
        &mut self,
        set: &BTreeMap<String, String>,
        remove: &[String],
        restore: &[String],
    ) -> Result<Vec<String>> {
        let mut edits = Vec::new();
        for (key, value) in set {
            let was = self.value(key).filter(|was| was != value).map(|was| format!(" (was {was})"));
            if self.overrides.insert(key.clone(), Some(value.clone())).flatten().as_ref() != Some(value) {
                edits.push(format!("set {key}={value}{}", was.unwrap_or_default()));
            }
        }
        for key in remove {
            let Some(was) = self.value(key) else { continue };
            edits.push(format!("removed {key}={was}"));
            match self.own.contains_key(key) {
                true => self.overrides.insert(key.clone(), None),
                false => self.overrides.remove(key),
            };
        }
        for key in restore {
            if self.overrides.remove(key).is_some() {
                edits.push(format!("left {key} to its agent"));
            }
        }
        let keys: BTreeSet<_> = self.own.keys().chain(self.overrides.keys()).collect();
        let count = keys.into_iter().filter(|key| self.value(key).is_some()).count();
        if !set.is_empty() && count > LABELS_PER_HOST {
            let detail =
                format!("{} would have more than {LABELS_PER_HOST} labels. Remove some first.", self.name);
            return Err(Error::invalid(detail));
        }
        Ok(edits)
    }

    fn value(&self, key: &str) -> Option<String> {
        self.overrides.get(key).map_or(self.own.get(key), Option::as_ref).cloned()
    }
}
