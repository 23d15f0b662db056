//! Putting a new cluster in the old one's place.

use std::fs;

use gpuward_postgres::{Error, Postgres, Replacement};

use crate::fixture::{Fixture, STORE, assert_stored, query};

const IS_STORED: &str = "SELECT count(*) FROM pg_tables WHERE tablename = 'kept'";

#[test]
fn a_crash_at_any_point_leaves_the_old_cluster_or_the_new() {
    let fixture = Fixture::new();
    let path = |name: &str| fixture.cluster().with_file_name(name);
    assert!(matches!(Postgres::attach(&fixture.settings), Err(Error::NoCluster { .. })));
    query(&fixture.start(), STORE);
    assert!(matches!(Replacement::begin(&fixture.settings, false), Err(Error::Occupied { .. })));
    let kept = Replacement::begin(&fixture.settings, true).unwrap().commit().unwrap();
    assert_eq!(kept, Some(path("data.old-1")));

    // After the commit, before the first rename: the stored rows are the new cluster's.
    fs::rename(path("data.old-1"), path("data.ready")).unwrap();
    assert_stored(&fixture.start());
    // Between the two renames.
    fs::rename(path("data"), path("data.ready")).unwrap();
    assert_stored(&Postgres::attach(&fixture.settings).unwrap());
    // Before the commit, a draft counts for nothing however whole it is.
    fs::rename(path("data"), path("data.new")).unwrap();
    fs::rename(path("data.old-1"), path("data")).unwrap();
    assert_eq!(query(&fixture.start(), IS_STORED), "0");
    assert!(!path("data.new").exists());
}
