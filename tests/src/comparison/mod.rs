//! One world is played twice, with predrain and with `kubectl drain`. predrain may not be worse for any app.
//!
//! The two runs share the cluster and the moment, so that a busy machine slows both alike. predrain is told to skip the
//! plain run's namespace.

mod objects;
mod run;
mod world;

use std::cell::{Cell, RefCell};
use std::process::Stdio;
use std::time::Duration;

use futures::FutureExt;
use tokio::process::Child;
use tokio::time::sleep;

use self::run::Run;
pub use self::run::{Harm, REQUESTS_PER_SECOND};
use self::world::{Event, Kind, Surrounding, Trait};
pub use self::world::{LAST_SEED, World};
use crate::clouds::aws;
use crate::harness::mutation;
use crate::harness::prelude::*;

const NOTICE: u64 = 26;
const INJECTED_SLEEP: Duration = secs(3);
/// The kubelet pauses for 10 s, and may take as long to look again.
const FIRST_BACK_OFF: Duration = secs(20);
const EARLY: Duration = secs(3);
/// So that the notice finds their moves under way.
const HINTS_LEAD_BY: Duration = secs(1);
const DEAD_NODE_STAYS: Duration = secs(10);
const PAUSE: Duration = secs(5);
const ROOM_COMES_AFTER: Duration = secs(6);
/// How far apart two like outages end on a busy machine: the kubelet's, the probe's and kube-proxy's turns all vary.
pub const NOISE: Duration = secs(5);

/// For each app, under the plain drain and with predrain.
pub type Harms = Vec<(Harm, Harm)>;

pub struct Stage<'a> {
    lab: &'a Lab,
    plain_namespace: String,
    /// Those that the release has.
    spot_features: Cell<&'static [&'static str]>,
}

impl<'a> Stage<'a> {
    /// It needs a release.
    pub async fn set(lab: &'a Lab) -> Result<Self> {
        let plain_namespace = format!("{}-plain", lab.namespace);
        lab.create_namespace(&plain_namespace).await?;
        let skip = json!({"metadata": {"annotations": {"predrain.dev/drain": "skip"}}});
        lab.patch("namespace", &plain_namespace, skip).await?;
        Ok(Self {
            lab,
            plain_namespace,
            spot_features: Cell::default(),
        })
    }

    fn values(&self) -> Result<Value> {
        let (spot, mut values) = (
            self.lab.spot_values()?,
            json!({"agent": {"enabled": false}}),
        );
        for key in self.spot_features.get() {
            values[key] = spot[key].clone();
        }
        Ok(values)
    }

    pub async fn play(&self, world: &World) -> Result<Harms> {
        let lab = self.lab;
        if self.spot_features.replace(world.spot_features()) != world.spot_features() {
            lab.spot(&NODES[..2], Pool::A).await?;
            lab.spot(&NODES[2..], Pool::B).await?;
            lab.install(self.values()?).await?;
        }
        lab.predrain_ready().await?;
        lab.turn_page().await?;
        self.surround(world).await?;
        let (plain, ours) = tokio::try_join!(
            Run::deploy(lab, world, &self.plain_namespace, false),
            Run::deploy(lab, world, &lab.namespace, true)
        )?;
        let (plain_loads, our_loads) = tokio::try_join!(plain.load(), ours.load())?;

        let lost = self.let_it_happen(world, [&plain, &ours]).await?;
        let harms = tokio::try_join!(
            plain.harms(plain_loads, &lost),
            ours.harms(our_loads, &lost)
        )?;
        let harms = Vec::from_iter(harms.0.into_iter().zip(harms.1));
        self.reopen_nodes().await?;
        for (index, (plain, with_predrain)) in harms.iter().enumerate() {
            judge(world, &harms, index, ours.moves(index))
                .with_context(|| format!("app {index} had {with_predrain:?}, against {plain:?}"))?;
        }
        lab.check_promises().await?;
        for webhook in ["stamp", "slow", "inject"] {
            lab.delete("mutatingwebhookconfiguration", webhook).await?;
        }
        tokio::try_join!(plain.clear_away(), ours.clear_away())?;
        Ok(harms)
    }

    async fn surround(&self, world: &World) -> Result<()> {
        let lab = self.lab;
        if world.apps.iter().any(|it| it.has(Trait::Device)) {
            let devices = json!({objects::DEVICE: "10"});
            for node in NODES {
                lab.patch_status(
                    "node",
                    node,
                    json!({"capacity": devices, "allocatable": devices}),
                )
                .await?;
            }
        }
        if world.has(Surrounding::StampingWebhook) {
            lab.stamp_updates().await?;
        }
        if world.has(Surrounding::SlowWebhook) {
            lab.delay_evictions(secs(2), |_| {}).await?;
        }
        if world.has(Surrounding::InjectingWebhook) {
            let apps = json!({"matchExpressions": [{"key": "predrain", "operator": "Exists"}]});
            mutation::serve(&lab.cluster, lab, ("inject", 0), apps, |request| {
                let mut container = request["object"]["spec"]["containers"][0].clone();
                let more = json!({"env": [{"name": "REGION", "value": "lab"}], "resources": {"requests": {"memory": "16Mi"}}});
                crate::harness::object::merge(&mut container, more);
                Some(json!([{"op": "replace", "path": "/spec/containers/0", "value": container}]))
            })
            .await?;
        }
        Ok(())
    }

    /// Returns when both runs have settled, with the pods that went with their node.
    async fn let_it_happen(&self, world: &World, runs: [&Run<'_>; 2]) -> Result<Vec<Value>> {
        let (lab, event, lost) = (self.lab, world.event, RefCell::new(Vec::new()));
        let has_late_room = world.has(Surrounding::LateRoom) && event != Event::TwoNodes;
        if has_late_room {
            lab.kubectl("taint node node2 node3 lab.local/late:NoSchedule")
                .await?;
        }
        if world.has(Surrounding::Hint) {
            lab.interrupt("node1", json!({"cause": "Rebalance"}))
                .await?;
        }
        if world.has(Surrounding::MoreHints) {
            for node in &NODES[1..] {
                lab.interrupt(node, json!({"cause": "Rebalance"})).await?;
            }
        }
        if world.has(Surrounding::Hint) && !world.spot_features().is_empty() {
            sleep(HINTS_LEAD_BY).await;
        }
        let mut drains = self.give_notice(event).await?;
        let lose_pods = async || {
            let (plain, ours) = tokio::try_join!(runs[0].lose_pods(), runs[1].lose_pods())?;
            lost.borrow_mut().extend([plain, ours].concat());
            anyhow::Ok(())
        };
        let has_drains = !drains.is_empty();
        let plain_drain_begins = async || {
            let is_under_way = async || runs[0].ensure_under_way().await;
            until("the plain drain to begin", is_under_way).await
        };
        let others = async {
            sleep(secs(1)).await;
            // An owner that scales up closes a budget, by which a late drain would gain.
            if has_drains {
                plain_drain_begins().await?;
            }
            tokio::try_join!(runs[0].let_owners_write(), runs[1].let_owners_write())?;
            if world.has(Surrounding::HelmUpgrade) {
                let mut values = self.values()?;
                values["history"] = json!({"limit": 500 + world.seed});
                lab.install(values).await?;
            }
            anyhow::Ok(())
        };
        let room = async {
            if has_late_room {
                sleep(ROOM_COMES_AFTER).await;
                lab.kubectl("taint node node2 node3 lab.local/late-")
                    .await?;
            }
            anyhow::Ok(())
        };
        let early_end = async {
            sleep(EARLY).await;
            match event {
                Event::EarlyDeath => lose_pods().await,
                Event::SuddenDeath => {
                    lab.power_off("node1").await?;
                    sleep(DEAD_NODE_STAYS).await;
                    lose_pods().await?;
                    lab.replace_node("node1", Some(&aws::provider_id("node1")))
                        .await?;
                    lab.spot(&NODES[..1], Pool::A).await
                }
                Event::Pause => lab.pause("node1", sleep(PAUSE).map(Ok)).await,
                Event::Withdrawn => {
                    plain_drain_begins().await?;
                    drains.clear();
                    self.reopen_nodes().await
                }
                _ => Ok(()),
            }
        };
        let settled = async || {
            sleep(secs(1) / 4).await;
            let (plain, ours) = tokio::join!(runs[0].ensure_settled(), runs[1].ensure_settled());
            ours.and(plain)
        };
        let course = async {
            let happenings = async { tokio::try_join!(others, room, early_end) };
            // Finalizers are lifted meanwhile too.
            let watching = async {
                loop {
                    let _not_yet = settled().await;
                }
            };
            tokio::select! { ended = happenings => ended?, never = watching => never };
            until("both runs to settle", settled).await
        };
        let deadline = async {
            sleep(secs(NOTICE)).await;
            if matches!(event, Event::Spot | Event::TwoNodes) {
                lose_pods().await?;
            }
            std::future::pending().await
        };
        tokio::select! { ended = course => ended?, failed = deadline => return failed }
        Ok(lost.into_inner())
    }

    /// The drains end when they are dropped.
    async fn give_notice(&self, event: Event) -> Result<Vec<Child>> {
        let (lab, mut drains) = (self.lab, Vec::new());
        if matches!(event, Event::FalseHint | Event::SuddenDeath | Event::Pause) {
            return Ok(drains);
        }
        let pods = if event == Event::OtherDrainer {
            "predrain"
        } else {
            "predrain=false"
        };
        for node in event.nodes() {
            let mut kubectl = lab.command("kubectl");
            kubectl.args([
                "drain",
                node,
                "--force",
                "--delete-emptydir-data",
                "--pod-selector",
                pods,
            ]);
            drains.push(
                kubectl
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .kill_on_drop(true)
                    .spawn()?,
            );
        }
        for node in event.nodes() {
            match event {
                Event::OtherDrainer => {}
                Event::Drain => drop(lab.interrupt(node, json!({})).await?),
                _ => drop(lab.preempt(node, NOTICE as i64).await?),
            }
        }
        Ok(drains)
    }

    async fn reopen_nodes(&self) -> Result<()> {
        let lab = self.lab;
        until("the nodes to be back in service", async || {
            lab.delete("interruptions", "").await?;
            for node in lab.list("nodes", "").await? {
                if node["spec"]["unschedulable"] == true {
                    lab.patch(
                        "node",
                        node.name(),
                        json!({"spec": {"unschedulable": null}}),
                    )
                    .await?;
                }
                let mut taints = node.items("/spec/taints").iter();
                ensure!(
                    taints.all(|it| it["key"] == "lab.local/late"),
                    "{} has {}",
                    node.name(),
                    node["spec"]
                );
            }
            Ok(())
        })
        .await
    }
}

/// Each allowance is a trade that promise 2 states.
fn judge(world: &World, harms: &Harms, index: usize, moves: usize) -> Result<()> {
    let (app, (plain, ours)) = (&world.apps[index], &harms[index]);
    let requests_in = |time: Duration| time.as_secs() as usize * REQUESTS_PER_SECOND as usize;
    let is_injected = world.has(Surrounding::InjectedSleep)
        || world.has(Surrounding::InjectedSidecar)
        || world.apps.iter().any(|it| {
            [Trait::Settle, Trait::Command, Trait::BrokenHook]
                .iter()
                .any(|hook| it.has(*hook))
        });
    let sleep = if is_injected {
        requests_in(INJECTED_SLEEP)
    } else {
        0
    };
    let allowed = if world.has(Surrounding::FullQuota) {
        // In either run the apps race for the places, and an owner that is refused doubles its pause.
        let longest = harms
            .iter()
            .map(|it| it.0.failed_requests)
            .fold(requests_in(NOISE), usize::max);
        // The other's replacement may win that race, and keep the place until its old pod is gone.
        let other = &world.apps[1 - index];
        let is_surged = other.opted_in && other.kind == Kind::Deployment;
        2 * (longest
            + sleep
            + usize::from(is_surged) * requests_in(secs(other.start_up + other.shutdown)))
    } else if app.has(Trait::Lock)
        && (!app.opted_in
            || world.event.is_early_death()
            || app.has(Trait::MaxUnavailable)
            || app.has(Trait::MinAvailable))
    {
        // In either run it is a race whether the successor crashes once, or twice and then has to pause.
        plain.failed_requests + requests_in(FIRST_BACK_OFF)
    } else if app.kind == Kind::StatefulSet || app.has(Trait::Lock) {
        plain.failed_requests + sleep
    } else {
        plain.failed_requests
    };
    ensure!(
        ours.failed_requests <= allowed + requests_in(NOISE),
        "more requests failed"
    );
    let spared = plain.failed_requests.saturating_sub(ours.failed_requests);
    ensure!(
        requests_in(secs(ours.seconds_avoided)) <= spared + requests_in(NOISE)
            || !world.shows_downtime_avoided(app),
        "more downtime is recorded as avoided than was"
    );
    ensure!(
        ours.cut_short <= plain.cut_short || world.event.is_early_death(),
        "it had less time to stop"
    );
    let dies_with_the_node = world.event.is_early_death() && app.has(Trait::ToleratesAll);
    let more_for_each = usize::from(app.has(Trait::ByScale))
        + 2 * usize::from(app.has(Trait::Lock))
        + usize::from(dies_with_the_node)
        + ours.changes_of_strategy;
    let is_hinted = world.has(Surrounding::Hint) && world.spot_features().contains(&"policy");
    let moves = moves + usize::from(is_hinted && app.opted_in) * (app.pods.0 + app.pods.1);
    // In either run the owner's new pods die with the node too, and it is a race whether they have started by then.
    let added = (app.wanted() - app.pods.0 - app.pods.1) * (1 + usize::from(dies_with_the_node));
    ensure!(
        ours.pods_started <= plain.pods_started.max(moves + added) + moves * more_for_each,
        "more pods were started"
    );
    Ok(())
}
