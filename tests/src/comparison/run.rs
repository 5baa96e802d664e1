//! One of a world's two runs: its namespace, its apps, and what became of them.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::objects::{self, FINALIZER};
use super::world::{App, Kind, Trait, World};
use crate::harness::api::Api;
use crate::harness::machines::remove_now;
use crate::harness::prelude::*;
use crate::harness::steps::describe;
use crate::load::Load;

pub const REQUESTS_PER_SECOND: u32 = 10;

pub struct Run<'a> {
    lab: &'a Lab,
    world: &'a World,
    api: Api,
    has_predrain: bool,
    /// A seed that is played again has the same names, and the lab remembers the last time.
    began: Timestamp,
    first_pods: Vec<Value>,
}

/// What one app suffered in one run.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Harm {
    pub failed_requests: usize,
    /// The pods that had not finished their shutdown when they were killed, or when their proxy stopped.
    pub cut_short: usize,
    pub pods_started: usize,
    pub changes_of_strategy: usize,
    /// As predrain has recorded them.
    pub seconds_avoided: u64,
}

impl<'a> Run<'a> {
    pub async fn deploy(
        lab: &'a Lab,
        world: &'a World,
        namespace: &str,
        has_predrain: bool,
    ) -> Result<Self> {
        let api = lab.within(namespace);
        let mut run = Self {
            lab,
            world,
            api,
            has_predrain,
            began: Timestamp::now(),
            first_pods: Vec::new(),
        };
        lab.patch(
            "namespace",
            namespace,
            objects::namespace_labels(world, has_predrain),
        )
        .await?;
        for object in objects::limits(world) {
            let key = run.api.create(object.clone()).await?.key();
            if object["kind"] == "ResourceQuota" {
                lab.object("resourcequota", &key, "to be counted", |it| {
                    it["status"]["used"].is_object()
                })
                .await?;
            }
        }
        let deploy = async |(app, name): (&App, String)| {
            let pods = lab
                .deploy_in(namespace, &objects::workload(app, &name, has_predrain))
                .await?;
            if app.has(Trait::Autoscaler) {
                run.api.create(objects::autoscaler(app, &name)).await?;
            }
            anyhow::Ok(pods)
        };
        run.first_pods = try_join_all(run.apps().map(deploy)).await?.concat();
        Ok(run)
    }

    fn apps(&self) -> impl Iterator<Item = (&'a App, String)> + use<'a> {
        let (run, seed) = (
            if self.has_predrain { "ours" } else { "plain" },
            self.world.seed,
        );
        self.world
            .apps
            .iter()
            .zip(["a", "b"].map(|app| format!("{run}-{seed}-{app}")))
    }

    pub async fn load(&self) -> Result<Vec<Option<Load>>> {
        let load = async |(app, name): (&App, String)| match app.serves() {
            true => self
                .lab
                .load_at(
                    &format!("{}/{name}", self.api.namespace),
                    REQUESTS_PER_SECOND,
                )
                .await
                .map(Some),
            false => Ok(None),
        };
        try_join_all(self.apps().map(load)).await
    }

    pub async fn let_owners_write(&self) -> Result<()> {
        for (app, name) in self.apps() {
            if app.has(Trait::OwnerScales) {
                self.api
                    .scale("deployment", &name, app.wanted().try_into()?)
                    .await?;
            } else if app.has(Trait::OwnerApplies) {
                let manifest = objects::workload(app, &name, self.has_predrain).manifest();
                self.api.apply_as("owner", &manifest).await?;
            }
        }
        Ok(())
    }

    async fn pods(&self) -> Result<Vec<Value>> {
        self.lab
            .own_api
            .within(&self.api.namespace)
            .list("pods", "")
            .await
    }

    /// The node is not really switched off, which would take longer than the world. Its pods just vanish.
    pub async fn lose_pods(&self) -> Result<Vec<Value>> {
        let mut pods = self.pods().await?;
        pods.retain(|pod| {
            self.world.event.nodes().contains(&pod.node())
                && (pod.phase() != "Succeeded" || pod.is_terminating())
        });
        for pod in &pods {
            remove_now(&self.api, &self.api.path("pod", pod.name()).await?).await?;
        }
        Ok(pods)
    }

    /// Whether a budget keeps the app's only pod where it is.
    fn is_blocked(&self, app: &App, has_predrain: bool) -> bool {
        let is_surged = has_predrain
            && app.opted_in
            && app.kind == Kind::Deployment
            && !app.has(Trait::Lock)
            && !self.world.has(super::world::Surrounding::FullQuota);
        app.has(Trait::MinAvailable) && app.wanted() == 1 && !is_surged
    }

    /// Also lifts the finalizers that are due, as their owner would.
    pub async fn ensure_settled(&self) -> Result<()> {
        let (all, event) = (self.pods().await?, self.world.event);
        for pod in all
            .iter()
            .filter(|it| it.is_terminating() && it.phase() != "Running")
        {
            if pod
                .items("/metadata/finalizers")
                .contains(&FINALIZER.into())
            {
                self.api
                    .patch("pod", pod.name(), json!({"metadata": {"finalizers": null}}))
                    .await?;
            }
        }
        let surges = self.api.list("surges", "").await?;
        for (app, name) in self.apps() {
            let pods = Vec::from_iter(all.iter().filter(|it| it.label("app") == name).cloned());
            // Once predrain is done, the deadline could only make the plain run worse.
            let may_stay = event.spares_the_node()
                || (self.is_blocked(app, self.has_predrain)
                    && !(event.has_deadline() && self.is_blocked(app, true)));
            let is_left = |pod: &Value| self.is_doomed(pod) && (!may_stay || pod.is_terminating());
            // Only a surge could end such a drain, so it goes on.
            let goes_on = may_stay && !event.spares_the_node();
            let is_ready = pods.iter().filter(|it| it.is_ready()).count() == app.wanted();
            let is_surging = surges
                .iter()
                .any(|it| it["spec"]["workload"]["name"] == *name);
            let is_whole = is_ready && (goes_on || (pods.len() == app.wanted() && !is_surging));
            ensure!(
                !pods.iter().any(is_left) && (is_whole || !app.serves()),
                "{name} has {}",
                describe(&pods)
            );
        }

        Ok(())
    }

    /// Whether each app has lost a pod, unless a budget keeps it.
    pub async fn ensure_under_way(&self) -> Result<()> {
        let mut staying = self.pods().await?;
        staying.retain(|it| self.is_doomed(it) && !it.is_terminating());
        for (app, name) in self
            .apps()
            .filter(|(app, _)| !app.has(Trait::MinAvailable) || app.pods != (1, 0))
        {
            ensure!(
                staying.iter().filter(|it| it.label("app") == name).count() < app.pods.0,
                "{name} has all its pods"
            );
        }
        Ok(())
    }

    fn is_doomed(&self, pod: &Value) -> bool {
        self.world.event.nodes().contains(&pod.node())
            && (pod.phase() != "Succeeded" || pod.is_terminating())
            && self.first_pods.iter().any(|it| it.uid() == pod.uid())
    }

    pub fn moves(&self, index: usize) -> usize {
        let names = Vec::from_iter(self.apps().map(|(_, name)| name));
        let pods = self.first_pods.iter();
        pods.filter(|it| it.label("app") == names[index] && self.is_doomed(it))
            .count()
    }

    /// `lost` are the pods that went with the node.
    pub async fn harms(&self, loads: Vec<Option<Load>>, lost: &[Value]) -> Result<Vec<Harm>> {
        let harm = async |((app, name), load): ((&App, String), Option<Load>)| {
            let failed_requests = match load {
                Some(load) => {
                    self.lab
                        .answering(&format!("{}/{name}", self.api.namespace))
                        .await?;
                    load.stop().await?.failures.len()
                }
                None => 0,
            };
            let (reports, proxies) = (
                self.lab.reports(&name),
                self.lab.reports(&format!("{name}-proxy")),
            );
            let first_pods =
                Vec::from_iter(self.first_pods.iter().filter(|it| it.label("app") == name));
            let is_cut_short = |pod: &&&Value| {
                let when = |reports: &[crate::app::Report], what| {
                    reports
                        .iter()
                        .find(|it| it.pod == pod.name() && it.what == what)
                        .map(|it| it.at)
                };
                let exited = when(&reports, Happening::Exiting).unwrap_or(Timestamp::MAX);
                let was_killed =
                    when(&reports, Happening::Sigterm).is_some() && exited == Timestamp::MAX;
                lost.iter().any(|it| it.uid() == pod.uid())
                    || (was_killed && !app.has(Trait::NoGrace))
                    || when(&proxies, Happening::Sigterm).is_some_and(|at| at < exited)
            };
            let recent = reports.iter().filter(|it| it.at >= self.began);
            let started = BTreeSet::from_iter(recent.map(|it| &it.pod));
            let interruptions = self.lab.list("interruptions", "").await?;
            let outcomes = interruptions
                .iter()
                .flat_map(|it| it.items("/status/outcomes"));
            let own = outcomes.filter(|it| it["name"] == *name);
            anyhow::Ok(Harm {
                seconds_avoided: own.filter_map(|it| it["secondsAvoided"].as_u64()).sum(),
                failed_requests,
                cut_short: first_pods.iter().filter(is_cut_short).count(),
                pods_started: started.len() - first_pods.len(),
                changes_of_strategy: self
                    .lab
                    .events(&name)
                    .iter()
                    .filter(|it| it["reason"] == "StrategyChanged")
                    .count(),
            })
        };
        try_join_all(self.apps().zip(loads).map(harm)).await
    }

    pub async fn clear_away(&self) -> Result<()> {
        let kinds = [
            "horizontalpodautoscalers",
            "deployments",
            "replicasets",
            "statefulsets",
            "jobs",
            "poddisruptionbudgets",
            "services",
            "resourcequotas",
            "limitranges",
        ];
        for kind in kinds {
            self.api.delete(kind, "").await?;
        }
        until("the world's pods to go", async || {
            let pods = self.pods().await?;
            for pod in &pods {
                remove_now(&self.api, &self.api.path("pod", pod.name()).await?).await?;
            }
            ensure!(pods.is_empty(), "there are {}", describe(&pods));
            Ok(())
        })
        .await
    }
}
