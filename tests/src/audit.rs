//! What must be in the audit log, and finding it there.

use gpuward_protocol::api::ProblemCode::Invalid;
use gpuward_protocol::api::{AuditEntry, Role};
use serde_json::json;

use crate::sign_in::signed_in_as;
use crate::support::Site;

#[tokio::test]
async fn the_log_is_narrowed_by_actor_action_host_and_time() {
    let site = Site::start().await;
    let operator = signed_in_as(&site, Role::Operator).await;
    site.host("node-1").await;
    site.host("node-2").await;
    site.delete("/api/v1/hosts/node-2").await.ok();
    site.put("/api/v1/automation/holding", json!({"enabled": false})).await.ok();
    site.advance(1);
    let between = site.clock.now().format("%Y-%m-%dT%H:%M:%S%.6fZ");
    site.advance(1);
    operator.post("/api/v1/automation/stop", json!({})).await.ok();
    site.delete("/api/v1/automation/stop").await.ok();

    let cases = [
        ("action=stop".to_owned(), &["stop.lifted", "stop.pressed"][..]),
        ("action=stop.pressed".to_owned(), &["stop.pressed"]),
        ("action=stop&actor=operator".to_owned(), &["stop.pressed"]),
        // A family is a whole word, so this is not `holding.set`.
        ("action=hold".to_owned(), &[]),
        ("action=%25".to_owned(), &[]),
        ("action=host&host=node-2".to_owned(), &["host.retired", "host.enrolled"]),
        (format!("from={between}"), &["stop.lifted", "stop.pressed"]),
        (format!("to={between}&action=stop"), &[]),
        (format!("to={between}&action=holding"), &["holding.set"]),
    ];
    for (filter, expected) in cases {
        let entries: Vec<AuditEntry> = site.list(&format!("/api/v1/audit?limit=1&{filter}")).await;
        assert_eq!(entries.iter().map(|entry| &*entry.action).collect::<Vec<_>>(), expected, "{filter}");
    }
    site.get("/api/v1/audit?from=yesterday").await.refused(Invalid, "from");
}

/// The rest of the suite relies on this check, which only debug builds have.
#[cfg(debug_assertions)]
#[tokio::test]
async fn a_change_that_is_not_under_its_callers_name_fails() {
    let site = Site::start().await;
    let sabotage = "CREATE FUNCTION misname() RETURNS trigger LANGUAGE plpgsql AS $$
                        BEGIN NEW.actor = 'gpuward'; RETURN NEW; END $$;
                    CREATE TRIGGER misname BEFORE INSERT ON audit_log FOR EACH ROW EXECUTE FUNCTION misname()";
    sqlx::raw_sql(sabotage).execute(site.server.pool()).await.unwrap();

    assert_eq!(site.post("/api/v1/tokens", json!({"name": "quiet", "kind": "api"})).await.status, 500);
    assert_eq!(site.count("tokens WHERE name = 'quiet'").await, 0);
    // A token has no session to end, so this changes nothing and needs no entry.
    site.delete("/api/v1/session").await.ok();
}
