//! The expected inventory: a GPU that a host has had is expected until it turns up elsewhere, another
//! card takes its slot or an administrator removes it.

use gpuward_diagnosis::health::ExpectedGpu;
use gpuward_protocol::agent::{Card, Reach};
use gpuward_protocol::api::{Change, ClaimKind};
use gpuward_protocol::{HostId, PciAddress, Timestamp};
use sqlx::PgConnection;
use sqlx::types::Json;

use super::seating::{self, Condition, Key, Seating};
use crate::error::Result;
use crate::hosts::claims::{self, NewClaim};
use crate::hosts::{self, HostRecord};
use crate::work::{About, Work};

#[derive(Debug, PartialEq, sqlx::FromRow)]
struct Row {
    id: Key,
    uuid: Option<String>,
    pci: PciAddress,
    #[sqlx(json(nullable))]
    card: Option<Card>,
    condition: Condition,
    quiet_since: Option<Timestamp>,
}

async fn rows(db: &mut PgConnection, host: HostId) -> Result<Vec<Row>> {
    let query = sqlx::query_as("SELECT * FROM gpus WHERE host_id = $1 AND removed_at IS NULL ORDER BY pci");
    Ok(query.bind(host).fetch_all(db).await?)
}

/// Brings a host's GPUs in line with its inventory and status. Any card that moved did so at `moved_at`.
pub async fn reconcile(work: &mut Work, host: &mut HostRecord, moved_at: Timestamp) -> Result<()> {
    let stored = rows(work.db(), host.id).await?;
    let before: Seating = stored.iter().map(|row| (row.pci, row.id)).collect();
    let mut after = seating::reseat(&before, &identify_cards(work, host, &stored).await?);
    for pci in seating::unseated(&after, &host.status) {
        after.insert(pci, add(work, host.id, pci, None).await?);
    }
    if after != before {
        move_cards(work, host, &stored, &after, moved_at).await?;
    }
    let stored = if after == before { stored } else { rows(work.db(), host.id).await? };
    let fresh: Vec<_> = stored.iter().map(|row| refreshed(host, row)).collect();
    let changed = fresh.iter().zip(&stored).filter(|(fresh, stored)| fresh != stored);
    update(work, &changed.map(|(fresh, _)| fresh).collect::<Vec<_>>()).await?;
    let expected = |row: Row| ExpectedGpu { pci: row.pci, index: row.card.map(|card| card.index) };
    host.expected = fresh.into_iter().map(expected).collect();
    Ok(())
}

/// The inventory remembers cards while NVML is down. Only those that it lists now say who sits where.
fn listed_cards(host: &HostRecord) -> impl Iterator<Item = &Card> {
    host.inventory.cards.iter().filter(|card| {
        let reach = host.status.slot(card.pci).map(|slot| slot.reach);
        matches!(reach, Some(Reach::Answering | Reach::Failing | Reach::Hung | Reach::Lost))
    })
}

/// Finds or makes the row of each listed card.
async fn identify_cards(work: &mut Work, host: &HostRecord, stored: &[Row]) -> Result<Seating> {
    let (mut named, mut contested) = (Seating::new(), Vec::new());
    for card in listed_cards(host) {
        let Some(uuid) = card.uuid.as_deref() else { continue };
        let known = match stored.iter().find(|row| row.uuid.as_deref() == Some(uuid)) {
            Some(row) => Whereabouts::Available(row.id),
            None => whereabouts(work, host, uuid).await?,
        };
        let nameless = stored.iter().find(|row| row.pci == card.pci && row.uuid.is_none()).map(|row| row.id);
        let key = match (known, nameless) {
            // Two cards of one host with one UUID: the second is known by its slot.
            (Whereabouts::Available(key), _) if named.values().any(|&named| named == key) => continue,
            (Whereabouts::Available(key), _) => key,
            (Whereabouts::Unknown, Some(key)) => {
                sqlx::query("UPDATE gpus SET uuid = $2 WHERE id = $1")
                    .bind(key)
                    .bind(uuid)
                    .execute(work.db())
                    .await?;
                key
            }
            (Whereabouts::Unknown, None) => add(work, host.id, card.pci, Some(uuid)).await?,
            (Whereabouts::Contested(claim), nameless) => {
                contested.push(claim);
                match nameless {
                    Some(key) => key,
                    None => add(work, host.id, card.pci, None).await?,
                }
            }
        };
        named.insert(card.pci, key);
    }
    claims::keep_only(work, ClaimKind::Gpu, host.id, &contested).await?;
    Ok(named)
}

enum Whereabouts {
    Unknown,
    /// It is known, and no other live host has it.
    Available(Key),
    Contested(NewClaim),
}

async fn whereabouts(work: &mut Work, host: &HostRecord, uuid: &str) -> Result<Whereabouts> {
    let found: Option<(Key, HostId, bool, Condition)> =
        sqlx::query_as("SELECT id, host_id, removed_at IS NULL, condition FROM gpus WHERE uuid = $1")
            .bind(uuid)
            .fetch_optional(work.db())
            .await?;
    let Some((key, holder, is_expected, condition)) = found else { return Ok(Whereabouts::Unknown) };
    if !is_expected {
        return Ok(Whereabouts::Available(key));
    }
    let holder = HostRecord::read(work.db(), holder).await?;
    let claim = NewClaim {
        kind: ClaimKind::Gpu,
        holder: holder.id,
        claimant: Some(host.id),
        subject: uuid.to_owned(),
        summary: format!("{} lists the card {uuid}, which is in {}", host.name, holder.name),
    };
    let may_move = match claim.standing(work).await? {
        Some(claim) if claim.accepted => true,
        _ if condition == Condition::Missing => true,
        Some(claim) if claim.needs_a_decision(&holder) => false,
        _ => holder.has_gone(work),
    };
    if !may_move {
        return Ok(Whereabouts::Contested(claim));
    }
    hosts::review_soon(work, holder.id).await?;
    remove(work, &[key], work.now).await?;
    let summary = format!("The card {uuid} moved from {} to {}", holder.name, host.name);
    work.audit(About::Host(holder.id), "gpu.moved", &summary).await?;
    Ok(Whereabouts::Available(key))
}

/// Makes a row that sits nowhere yet.
async fn add(work: &mut Work, host: HostId, pci: PciAddress, uuid: Option<&str>) -> Result<Key> {
    let insert = sqlx::query_scalar(
        "INSERT INTO gpus (host_id, pci, uuid, removed_at) VALUES ($1, $2, $3, $4) RETURNING id",
    );
    Ok(insert.bind(host).bind(pci).bind(uuid).bind(work.now).fetch_one(work.db()).await?)
}

async fn move_cards(
    work: &mut Work,
    host: &HostRecord,
    before: &[Row],
    after: &Seating,
    at: Timestamp,
) -> Result<()> {
    let leaving: Vec<_> = before.iter().filter(|row| after.get(&row.pci) != Some(&row.id)).collect();
    remove(work, &leaving.iter().map(|row| row.id).collect::<Vec<_>>(), at).await?;
    for row in leaving.iter().filter(|row| !after.values().any(|&key| key == row.id)) {
        if let Some(uuid) = &row.uuid {
            let summary = format!("Another card replaced {uuid} in slot {} of {}", row.pci, host.name);
            work.audit(About::Host(host.id), "gpu.replaced", &summary).await?;
        }
    }
    for (&pci, &key) in
        after.iter().filter(|&(&pci, &key)| !before.iter().any(|row| (row.pci, row.id) == (pci, key)))
    {
        sqlx::query(
            "WITH seated AS (UPDATE gpus SET host_id = $2, pci = $3, removed_at = NULL WHERE id = $1)
             INSERT INTO placements (gpu_id, host_id, pci, since, first_in_slot)
             VALUES ($1, $2, $3, $4, NOT EXISTS (SELECT FROM placements WHERE host_id = $2 AND pci = $3))",
        )
        .bind(key)
        .bind(host.id)
        .bind(pci)
        .bind(at)
        .execute(work.db())
        .await?;
    }
    Ok(())
}

/// Stops expecting these GPUs. A probe of the slot says nothing about the next card in it.
pub(super) async fn remove(work: &mut Work, keys: &[Key], at: Timestamp) -> Result<()> {
    sqlx::query(
        "WITH removed AS (
             UPDATE gpus SET removed_at = $2, condition = 'unread', quiet_since = NULL
             WHERE id = ANY($1) RETURNING host_id, pci
         ), forgotten AS (
             DELETE FROM probes WHERE (host_id, slot) IN (SELECT * FROM removed) AND at < $2
         )
         UPDATE placements SET until = greatest(since, $2) WHERE gpu_id = ANY($1) AND until IS NULL",
    )
    .bind(keys)
    .bind(at)
    .execute(work.db())
    .await?;
    work.changed(Change::Fleet);
    Ok(())
}

pub async fn remove_all(work: &mut Work, host: HostId) -> Result<()> {
    let keys: Vec<_> = rows(work.db(), host).await?.iter().map(|row| row.id).collect();
    remove(work, &keys, work.now).await
}

/// A GPU with the card and the condition that its host now gives it.
fn refreshed(host: &HostRecord, row: &Row) -> Row {
    let card = listed_cards(host).find(|card| card.pci == row.pci);
    // A card that fails may give no identity, and must not lose the one that it had.
    let card = card.filter(|card| card.uuid.is_some() || row.uuid.is_none()).or(row.card.as_ref());
    let condition = row.condition.next(row.pci, &host.status);
    let quiet_since =
        host.status.slot(row.pci).and_then(|slot| slot.quiet_since).filter(|_| condition == Condition::InUse);
    let quiet_since =
        quiet_since.zip(host.liveness.as_ref()).map(|(since, host)| host.booted_at + since.elapsed());
    Row { card: card.cloned(), condition, quiet_since, uuid: row.uuid.clone(), ..*row }
}

async fn update(work: &mut Work, rows: &[&Row]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "UPDATE gpus SET card = new.card, condition = new.condition, quiet_since = new.quiet_since
         FROM unnest($1, $2, $3, $4) AS new (id, card, condition, quiet_since) WHERE gpus.id = new.id",
    )
    .bind(rows.iter().map(|row| row.id).collect::<Vec<_>>())
    .bind(rows.iter().map(|row| row.card.as_ref().map(Json)).collect::<Vec<_>>())
    .bind(rows.iter().map(|row| row.condition).collect::<Vec<_>>())
    .bind(rows.iter().map(|row| row.quiet_since).collect::<Vec<_>>())
    .execute(work.db())
    .await?;
    work.changed(Change::Fleet);
    Ok(())
}
