//! A copy of the fleet in memory, from which the counts, the map and the tables are worked out.
//!
//! Every reader first brings it up to date, by reading what has been committed since it was last taken. So it is
//! as exact as a query, whichever server wrote, and costs nothing while nobody looks. It holds facts and no
//! states: those are worked out from the time whenever they are read, so none can outlive its cause.

mod profile;
mod pulse;
mod roll;
mod states;
mod troubles;

use std::sync::Arc;

use gpuward_protocol::{HostId, Timestamp};
use sqlx::PgConnection;

pub use self::profile::{Profile, Seat};
use self::pulse::Pulse;
pub use self::roll::Labels;
use self::roll::Roll;
pub use self::states::{Gpu, Host, count, mean};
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
        roll.note(pulse);
    }
    let troubles = Troubles::read(&mut db, None).await?;
    db.commit().await?;
    Ok(Census { at, moment: Some(moment), roll, troubles })
}

impl Census {
    /// A census whose only host is this one, even if it has been retired.
    pub async fn of_one(db: &mut PgConnection, host: HostId, at: Timestamp) -> Result<Self> {
        let profile = Profile::read(db, &[host]).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let hosts = vec![(Arc::new(profile), Pulse::of(db, host).await?.map(Arc::new))];
        let troubles = Troubles::read(db, Some(host)).await?;
        Ok(Self { at, moment: None, roll: Roll::new(hosts), troubles })
    }

    /// By name.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = Host<'_>> {
        (0..self.roll.len()).map(|place| self.host(place))
    }

    /// The host at a place in [`Self::hosts`].
    pub fn host(&self, place: usize) -> Host<'_> {
        let (profile, pulse) = self.roll.at(place);
        Host::new(profile, pulse.as_deref(), self.troubles.of(profile.id), self.at)
    }

    pub fn labels(&self) -> &Labels {
        self.roll.labels()
    }

    /// Those that are expected, by host and slot.
    pub fn gpus(&self) -> impl Iterator<Item = Gpu<'_>> {
        self.hosts().flat_map(Host::gpus)
    }
}
