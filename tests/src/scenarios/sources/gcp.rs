//! The agent on Compute Engine.

use super::*;
use crate::clouds::gcp;

pub fn all() -> Vec<Scenario> {
    let values = json!({"agent": {"gcp": {"preemptionNotice": "120s"}}});
    vec![
        scenario!(a_migration_passes_maintenance_waits_and_a_preemption_drains)
            .main()
            .values(values),
    ]
}

async fn a_migration_passes_maintenance_waits_and_a_preemption_drains(lab: &Lab) -> Result<()> {
    let (server, start) = (lab.clouds.gcp("node1"), in_seconds(7 * 24 * 3600));
    server.schedule_maintenance(start);
    lab.replace_node("node1", Some(&gcp::provider_id("node1")))
        .await?;
    lab.deploy([Workload::deployment("web")
        .on(&["node1"])
        .surge()
        .start_up(2)])
        .await?;

    let upcoming = heard(lab, "node1", "gcp-upcoming-maintenance", "Maintenance").await?;
    ensure!(
        deadline(&upcoming)? == start,
        "the deadline is not the window's start: {upcoming}"
    );
    lab.phase(upcoming.name(), "Pending").await?;
    server.publish("upcoming-maintenance", "NONE");

    // The key has no event ID, and the second migration is an event all the same.
    for (event, cause, notice) in [
        ("MIGRATE", "Freeze", 60),
        ("MIGRATE", "Freeze", 60),
        ("TERMINATE", "Maintenance", 3600),
    ] {
        server.publish("maintenance-event", &format!("{event}_ON_HOST_MAINTENANCE"));
        let interruption = heard(lab, "node1", "gcp-maintenance-event", cause).await?;
        ensure!(
            notice_seconds(&interruption)? == notice,
            "the notice is not {notice} s: {interruption}"
        );
        server.publish("maintenance-event", "NONE");
        withdrawn(lab, &interruption).await?;
    }
    withdrawn(lab, &upcoming).await?;
    was_never_cordoned(lab, "node1")?;
    ensure!(server.waits() > 0, "no request waited for a change");

    server.fail("maintenance-event");
    server.publish("preempted", "TRUE");
    let preemption = heard(lab, "node1", "gcp-preempted", "Preemption").await?;
    ensure!(
        notice_seconds(&preemption)? == 120,
        "the notice is not the configured one: {preemption}"
    );
    lab.phase(preemption.name(), "Drained").await?;
    lab.moved("web", 1, "node1").await.map(drop)
}
