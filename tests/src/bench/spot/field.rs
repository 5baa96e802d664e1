//! The contenders on one cluster, and the steps that the cases share.

use std::collections::HashSet;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::table::Figure;
use crate::bench::rivals::{self, GRACE, PRE_STOP, REQUESTS_PER_SECOND};
use crate::harness::prelude::*;
use crate::load::Load;

#[derive(Clone, Copy, clap::ValueEnum, Debug, Deserialize, PartialEq, Serialize)]
pub enum Contender {
    Drain,
    Restart,
    Plain,
    Feature,
}

impl Contender {
    pub const ALL: [Self; 4] = [Self::Drain, Self::Restart, Self::Plain, Self::Feature];

    pub fn label(self) -> &'static str {
        ["drain", "restart", "plain", "feature"][self as usize]
    }

    /// The name of its copy of an app.
    pub fn app(self, app: &str) -> String {
        format!("{}-{app}", self.label())
    }

    pub fn is_predrain(self) -> bool {
        matches!(self, Self::Plain | Self::Feature)
    }

    pub fn workload(self, app: &str, node: &str) -> Workload {
        let workload = Workload::deployment(&self.app(app))
            .on(&[node])
            .pod_label("contender", self.label())
            .pre_stop(PRE_STOP)
            .grace_period(GRACE);
        if self.is_predrain() {
            workload.surge()
        } else {
            workload.set("drain", "skip")
        }
    }
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub lab: &'a Lab,
    pub contenders: &'a [Contender],
}

impl Field<'_> {
    pub fn has(self, contender: Contender) -> bool {
        self.contenders.contains(&contender)
    }

    pub fn uses_kubectl(self) -> bool {
        self.contenders.iter().any(|it| !it.is_predrain())
    }

    pub fn each<T>(self, make: impl Fn(Contender) -> T) -> Vec<T> {
        self.contenders.iter().copied().map(make).collect()
    }

    /// Installs predrain, with these values if the feature is on this cluster.
    pub async fn install(self, values: Value) -> Result<()> {
        let has_feature = self.has(Contender::Feature);
        self.lab
            .install(if has_feature { values } else { json!({}) })
            .await?;
        self.lab.await_clean_slate().await
    }

    /// Sends requests to every contender's copies of these apps.
    pub async fn load(self, apps: &[&str]) -> Result<Loads> {
        let start = async |who: Contender, app: &str| {
            anyhow::Ok((
                who,
                self.lab.load_at(&who.app(app), REQUESTS_PER_SECOND).await?,
            ))
        };
        let copies = apps.iter().flat_map(|app| self.each(|who| start(who, app)));
        Ok(Loads(try_join_all(copies).await?))
    }

    /// Lets the rivals empty a node from now on, and returns once the node has lost power and been deleted.
    pub async fn lose(self, node: &str, deadline: Timestamp) -> Result<()> {
        if self.uses_kubectl() {
            rivals::empty(self.lab, node, &[Contender::Drain.label()], deadline).await?;
        }
        rivals::remove_dead_node(self.lab, node, deadline).await
    }

    /// Waits for every app to recover, and counts each contender's failed requests.
    pub async fn finish(self, loads: Loads) -> Result<Vec<Figure>> {
        rivals::await_recovery(self.lab, 1, secs(400)).await?;
        let stop = async |(who, load): (Contender, Load)| anyhow::Ok((who, load.stop().await?));
        let tallies = try_join_all(loads.0.into_iter().map(stop)).await?;
        let figures = self.each(|who| {
            let own = || {
                tallies
                    .iter()
                    .filter(move |(of, _)| *of == who)
                    .map(|(_, counts)| counts)
            };
            let failed: usize = own().map(|counts| counts.failures.len()).sum();
            let sent: usize = own().map(|counts| counts.sent).sum();
            if who == Contender::Feature {
                own()
                    .filter_map(|it| it.ensure_none_failed().err())
                    .for_each(|it| eprintln!("  {it}"));
            }
            Figure::new("Failed requests", who, failed as f64)
                .of(sent)
                .at_most(0.0)
        });
        Ok(figures)
    }

    /// When each of an app's pods first was Ready, in order.
    pub fn arrivals(self, app: &str) -> Vec<Change> {
        let (mut changes, mut seen) = (self.lab.history.changes(), HashSet::new());
        changes.retain(
            |Change {
                 resource, object, ..
             }| {
                *resource == "pods"
                    && object.label("app") == app
                    && object.is_ready()
                    && seen.insert(object.uid().to_owned())
            },
        );
        changes
    }

    pub fn moves(self, app: &str) -> f64 {
        self.arrivals(app).len().saturating_sub(1) as f64
    }

    /// For each contender, the time from the notice until its copy of an app had a Ready replacement.
    pub fn ready_after(self, app: &str, notice: Timestamp) -> Vec<Figure> {
        let figures = self.each(|who| {
            let seconds = self
                .arrivals(&who.app(app))
                .get(1)?
                .at
                .duration_since(notice)
                .as_secs_f64();
            Some(Figure::new(
                "Seconds from the notice until the replacement is Ready",
                who,
                seconds,
            ))
        });
        figures.into_iter().flatten().collect()
    }
}

pub struct Loads(Vec<(Contender, Load)>);
