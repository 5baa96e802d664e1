//! A controller manager that misses changes, because its watches are down.

use super::*;

/// When it lists the pods again, it finds one that is terminating and has another controller, and wakes no ReplicaSet.
pub async fn a_detach_that_its_replica_set_missed_is_replaced(lab: &Lab) -> Result<()> {
    let web = app("web").set("strategy", "detach");
    lab.deploy([web.pre_stop(20).grace_period(25)]).await?;
    let old = lab.pod("web").await?;

    signal_controller_manager(lab, "-STOP").await?;
    let unheard = async {
        // A new API server cannot resume the old one's watches.
        lab.history.catch_up(&lab.own_api).await?;
        lab.cluster.kill_daemon("kube-apiserver").await?;
        lab.cluster.start_api_server().await?;
        lab.history.catch_up(&lab.own_api).await?;

        lab.interrupt("node1", json!({})).await?;
        lab.event(old.name(), "Detached").await?;
        // Its cut-off has passed.
        lab.preempt("node1", 25).await?;
        lab.evicted(&old).await
    };
    let result = unheard.await;
    signal_controller_manager(lab, "-CONT").await?;
    result?;

    lab.replaced(&old).await?;
    no_surges(lab).await
}

async fn signal_controller_manager(lab: &Lab, signal: &str) -> Result<()> {
    let process = lab.cluster.daemon_process("kube-controller-manager")?;
    let mut kill = lab.command("kill");
    kill.args([signal, &process.to_string()]).run().await?;
    Ok(())
}
