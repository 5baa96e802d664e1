//! The agent on EC2, and the policy that confines it.

use super::*;
use crate::clouds::autoscaling::{AutoScaling, Ending};
use crate::clouds::aws::Fault;
use crate::harness::api::Api;
use crate::harness::object::merge;

const AGE: &str = "predrain_source_last_success_age_seconds";
const SCHEDULED: &str = "events/maintenance/scheduled";

pub fn all() -> Vec<Scenario> {
    let values = json!({"lifecycleHooks": {"forAgents": true}, "controller": {"extraEnv": AutoScaling::environment()}});
    vec![
        scenario!(the_agent_hears_every_item_through_faults_and_speaks_only_for_its_node)
            .main()
            .values(values),
    ]
}

async fn the_agent_hears_every_item_through_faults_and_speaks_only_for_its_node(
    lab: &Lab,
) -> Result<()> {
    lab.deploy([Workload::deployment("web")
        .on(&["node1"])
        .surge()
        .start_up(2)
        .shutdown(3)])
        .await?;
    tokio::try_join!(
        advice_outlasts_faults(lab),
        confinement(lab),
        maintenance_is_rescheduled_and_cancelled(lab)
    )?;
    a_scale_in_is_drained_and_completed(lab).await
}

async fn advice_outlasts_faults(lab: &Lab) -> Result<()> {
    let (imds, agent) = (lab.clouds.aws("node2"), lab.agent("node2").await?);
    imds.publish(
        "events/recommendations/rebalance",
        &json!({"noticeTime": in_seconds(0)}).to_string(),
    );
    let advice = heard(lab, "node2", "aws-rebalance", "Rebalance").await?;

    for (fault, status) in [(Fault::Status(503), 503), (Fault::Hang, 0)] {
        imds.fail(Some(fault));
        until("the advice to be polled in vain", async || {
            let failed =
                |(path, got): &(String, u16)| path.ends_with("rebalance") && *got == status;
            ensure!(
                imds.requests().iter().any(failed),
                "it has not been asked for"
            );
            Ok(())
        })
        .await?;
    }
    reaches(lab, &agent, AGE, &[("source", "aws-rebalance")], 6.0).await?;
    stands(lab, &advice).await?;

    // One item stays garbled, and the token has expired meanwhile.
    imds.publish(SCHEDULED, r#"[{"NotBefore": "9 Mar"#);
    imds.expire_tokens();
    imds.withdraw("events/recommendations/rebalance");
    imds.fail(None);
    withdrawn(lab, &advice).await?;
    never_restarted(&lab.agent("node2").await?)?;
    was_never_cordoned(lab, "node2")
}

async fn maintenance_is_rescheduled_and_cancelled(lab: &Lab) -> Result<()> {
    let announce = |start: Timestamp, state: &str| {
        let event = json!({"EventId": "instance-event-1", "Code": "system-reboot", "State": state,
                           "NotBefore": start.strftime("%-d %b %Y %H:%M:%S GMT").to_string()});
        lab.clouds.aws("node1").publish(
            SCHEDULED,
            &json!([{"Code": "new-next-year", "EventId": "x"}, event]).to_string(),
        );
    };
    lab.deploy([Workload::deployment("slow")
        .on(&["node1"])
        .surge()
        .start_up(600)])
        .await?;
    let slow = lab.pod("slow").await?;

    announce(in_seconds(14 * 24 * 3600), "active");
    let reboot = heard(lab, "node1", "aws-maintenance", "Reboot").await?;
    lab.phase(reboot.name(), "Pending").await?;
    stays(secs(2), "node1 is in service", async || {
        was_never_cordoned(lab, "node1")
    })
    .await?;

    let soon = in_seconds(300);
    announce(soon, "active");
    ensure!(
        deadline(&lab.phase(reboot.name(), "Surging").await?)? == soon,
        "the deadline did not follow"
    );
    announce(soon, "canceled");
    withdrawn(lab, &reboot).await?;
    back_in_service(lab, "node1").await?;
    ensure!(
        lab.ready("slow", 1).await?[0].uid() == slow.uid(),
        "the cancelled event cost a pod"
    );
    lab.promises.may_dip("slow", "it is deleted");
    lab.delete("deployment", "slow").await
}

async fn a_scale_in_is_drained_and_completed(lab: &Lab) -> Result<()> {
    let group = AutoScaling::start(lab).await?;
    lab.deploy([Workload::deployment("last").on(&["node1"]).shutdown(8)])
        .await?;
    let last = lab.pod("last").await?;

    // The state changes first. The hook begins only once the load balancers have let go.
    lab.clouds
        .aws("node1")
        .publish("autoscaling/target-lifecycle-state", "Warmed:Running");
    heard(lab, "node1", "aws-lifecycle-state", "Termination").await?;
    until("a heartbeat that comes too early", async || {
        ensure!(
            group
                .calls()
                .iter()
                .any(|call| call.contains("Heartbeat") || call.contains("Complete")),
            "none came"
        );
        Ok(())
    })
    .await?;
    group.scale_in_to_warm_pool(lab, "node1");

    let ending = until("the action to end", async || {
        group.action("node1").ending.context("it goes on")
    })
    .await?;
    ensure!(
        matches!(&ending, Ending::Completed { result, .. } if result == "CONTINUE"),
        "it ended as {ending:?}"
    );
    has_stopped(lab, &last)
        .await
        .context("it was completed too soon")?;
    lab.event("node1", "LifecycleActionCompleted").await?;

    // It went to a warm pool, and comes back without having booted.
    let imds = lab.clouds.aws("node1");
    imds.publish("autoscaling/target-lifecycle-state", "InService");
    back_in_service(lab, "node1").await
}

/// With the token of node3's agent.
async fn confinement(lab: &Lab) -> Result<()> {
    let pod = lab.agent("node3").await?;
    let bound = format!("--bound-object-kind Pod --bound-object-name {}", pod.name());
    let (agent, unbound) = (as_agent(lab, &bound).await?, as_agent(lab, "").await?);
    let interruptions = lab.path("interruption", "").await?;
    let notice = |name: &str, node: &str, pod: Value| {
        let mut notice = json!({"apiVersion": "predrain.dev/v1alpha1", "kind": "Interruption",
            "metadata": {"name": name}, "spec": {"nodeName": node, "cause": "Freeze", "action": "ignore"}});
        merge(&mut notice, json!({"spec": {"pod": pod}}));
        notice
    };
    lab.create(notice("node3-of-another", "node2", Value::Null))
        .await?;
    agent
        .request(
            "POST",
            &interruptions,
            &notice("node3-own", "node3", Value::Null),
        )
        .await?
        .success()?;

    let (own, others) = (
        format!("{interruptions}/node3-own"),
        format!("{interruptions}/node3-of-another"),
    );
    let mut hook = notice("node3-d", "node3", Value::Null);
    hook["spec"]["source"] = json!("aws-lifecycle-hook");
    let any_pod = json!({"namespace": "a", "name": "b", "uid": "c"});
    for (what, api, method, path, body) in [
        (
            "doom another node",
            &agent,
            "POST",
            &interruptions,
            notice("node3-a", "node2", Value::Null),
        ),
        (
            "take another node's name",
            &agent,
            "POST",
            &interruptions,
            notice("node2-a", "node3", Value::Null),
        ),
        (
            "forge a lifecycle action",
            &agent,
            "POST",
            &interruptions,
            hook,
        ),
        (
            "move a pod",
            &agent,
            "POST",
            &interruptions,
            notice("node3-b", "node3", any_pod),
        ),
        (
            "withdraw another's notice",
            &agent,
            "PATCH",
            &others,
            json!({"spec": {"withdrawn": true}}),
        ),
        (
            "delete another's notice",
            &agent,
            "DELETE",
            &others,
            json!({}),
        ),
        (
            "claim to be drained",
            &agent,
            "PATCH",
            &format!("{own}/status"),
            json!({"status": {"phase": "Drained"}}),
        ),
        (
            "change its node",
            &agent,
            "PATCH",
            &lab.path("node", "node3").await?,
            json!({"spec": {"unschedulable": true}}),
        ),
        (
            "write with a token of no node",
            &unbound,
            "POST",
            &interruptions,
            notice("node3-c", "node3", Value::Null),
        ),
    ] {
        let answer = api.request(method, path, &body).await?;
        ensure!(answer.code == 403, "an agent may {what}: {answer:?}");
    }
    agent
        .request("PATCH", &own, &json!({"spec": {"withdrawn": true}}))
        .await?
        .success()?;
    lab.delete("interruption", "node3-of-another").await
}

async fn as_agent(lab: &Lab, binding: &str) -> Result<Api> {
    let token = lab
        .kubectl(&format!(
            "create token predrain-agent --namespace predrain {binding}"
        ))
        .await?;
    lab.with_token(token.trim()).await
}
