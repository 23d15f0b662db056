//! A copy of the fleet in memory, from which the counts, the map and the tables are worked out.
//!
//! Every reader first brings it up to date, by reading what has been committed since it was last taken. So it is
//! as exact as a query, whichever server wrote, and costs nothing while nobody looks. It holds facts and no
//! states: those are worked out from the time whenever they are read, so none can outlive its cause.

mod profile;
mod pulse;
mod states;
mod troubles;

use std::collections::HashMap;
use std::sync::Arc;

use gpuward_protocol::{HostId, Timestamp};
use sqlx::PgConnection;

pub use self::profile::{Profile, Seat};
use self::pulse::Pulse;
pub use self::states::{Gpu, Host, mean};
use self::troubles::Troubles;
use crate::app::App;
use crate::error::Result;
use crate::sql::ONE_SNAPSHOT;

/// The hosts that have not been retired, at one moment.
pub struct Census {
    pub at: Timestamp,
    moment: Option<Moment>,
    roll: Roll,
    troubles: Troubles,
}

/// Which transactions a census has seen. Their numbers mean nothing to another run of PostgreSQL.
#[derive(sqlx::FromRow)]
struct Moment {
    database_started: Timestamp,
    snapshot: String,
}

/// Its parts are shared with the census before, unless they have changed.
#[derive(Clone, Default)]
struct Roll {
    /// By name.
    hosts: Vec<(Arc<Profile>, Option<Arc<Pulse>>)>,
    places: Arc<HashMap<HostId, usize>>,
}

/// The fleet as it is now.
pub async fn take(app: &App) -> Result<Arc<Census>> {
    app.census.get(|last| follow(app.clone(), last)).await
}

/// Runs `work` on the fleet as it is now. A pass over every GPU takes too long for the threads that serve agents.
pub async fn examine<T>(app: &App, work: impl FnOnce(&Arc<Census>) -> Result<T> + Send + 'static) -> Result<T>
where
    T: Send + 'static,
{
    let census = take(app).await?;
    tokio::task::spawn_blocking(move || work(&census)).await.map_err(anyhow::Error::from)?
}

async fn follow(app: App, last: Option<Arc<Census>>) -> Result<Census> {
    let mut db = app.pool.begin_with(ONE_SNAPSHOT).await?;
    let at = app.clock.now();
    let moment =
        "SELECT pg_postmaster_start_time() AS database_started, pg_current_snapshot()::text AS snapshot";
    let moment: Moment = sqlx::query_as(moment).fetch_one(&mut *db).await?;
    let (mut roll, seen) = match last.as_deref() {
        Some(Census { moment: Some(seen), roll, .. }) if seen.database_started == moment.database_started => {
            (roll.clone(), Some(seen.snapshot.as_str()))
        }
        _ => (Roll::default(), None),
    };
    let revised = profile::revised_since(&mut db, seen).await?;
    roll.revise(Profile::read(&mut db, &revised).await?);
    for pulse in Pulse::since(&mut db, seen).await? {
        if let Some(&place) = roll.places.get(&pulse.host_id) {
            roll.hosts[place].1 = Some(Arc::new(pulse));
        }
    }
    let troubles = Troubles::read(&mut db, None).await?;
    db.commit().await?;
    Ok(Census { at, moment: Some(moment), roll, troubles })
}

impl Roll {
    fn revise(&mut self, profiles: Vec<Profile>) {
        let mut is_in_order = true;
        for profile in profiles {
            if let Some(&place) = self.places.get(&profile.id) {
                let known = &mut self.hosts[place].0;
                is_in_order &= known.name == profile.name && !profile.retired;
                *known = Arc::new(profile);
            } else {
                self.hosts.push((Arc::new(profile), None));
                is_in_order = false;
            }
        }
        if !is_in_order {
            self.hosts.retain(|(profile, _)| !profile.retired);
            self.hosts.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
            self.places = Arc::new(self.hosts.iter().map(|(profile, _)| profile.id).zip(0..).collect());
        }
    }
}

impl Census {
    /// A census whose only host is this one, even if it has been retired.
    pub async fn of_one(db: &mut PgConnection, host: HostId, at: Timestamp) -> Result<Self> {
        let profile = Profile::read(db, &[host]).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let hosts = vec![(Arc::new(profile), Pulse::of(db, host).await?.map(Arc::new))];
        let troubles = Troubles::read(db, Some(host)).await?;
        Ok(Self { at, moment: None, roll: Roll { hosts, places: Arc::default() }, troubles })
    }

    /// By name.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = Host<'_>> {
        (0..self.roll.hosts.len()).map(|place| self.host(place))
    }

    /// The host at a place in [`Self::hosts`].
    pub fn host(&self, place: usize) -> Host<'_> {
        let (profile, pulse) = &self.roll.hosts[place];
        Host::new(profile, pulse.as_deref(), self.troubles.of(profile.id), self.at)
    }

    /// Those that are expected, by host and slot.
    pub fn gpus(&self) -> impl Iterator<Item = Gpu<'_>> {
        self.hosts().flat_map(Host::gpus)
    }
}
