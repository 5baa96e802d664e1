//! Four ways to empty a node, side by side on one node, with the same app and the same power cut.
//!
//! A fifth, the real AWS handler, drains every pod of its node. So it gets each round again, on a cluster of its own.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::rivals::{self, GRACE, PRE_STOP, REQUESTS_PER_SECOND};
use crate::drainers::aws_handler;
use crate::harness::prelude::*;

const DOOMED: &str = "node1";
/// How long the replacement capacity takes in a late round.
const LATE: u64 = 45;

#[derive(Clone, clap::Parser, Deserialize, Serialize)]
pub struct Sweep {
    /// The apps' start-up times, in seconds
    #[arg(long, value_delimiter = ',', default_value = "2,8,20,45,90,150", value_parser = clap::value_parser!(u64).range(..=600))]
    start_ups: Vec<u64>,
    /// The notices, in seconds
    #[arg(long, value_delimiter = ',', default_value = "120,30", value_parser = clap::value_parser!(u64).range(..=600))]
    notices: Vec<u64>,
    /// The apps' sizes. Replicas are spread, one to a node
    #[arg(long, value_delimiter = ',', default_value = "1,3", value_parser = clap::value_parser!(u64).range(1..=3))]
    replicas: Vec<u64>,
    /// Leave out the round in which replacement capacity comes 45 s late
    #[arg(long)]
    no_late_capacity: bool,
    /// Add the real aws-node-termination-handler, which it builds once with Go. That doubles the time
    #[arg(long)]
    pub aws_handler: bool,
}

impl Default for Sweep {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Round {
    pub start_ups: Vec<u64>,
    notice: u64,
    replicas: usize,
    late: bool,
    contenders: Vec<Contender>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Contender {
    Drain,
    Budget,
    Restart,
    Predrain,
    AwsHandler,
}

impl Contender {
    const SIDE_BY_SIDE: [Self; 4] = [Self::Drain, Self::Budget, Self::Restart, Self::Predrain];

    /// Those that have rows, in the order of their rows.
    pub fn of(rows: &[Row]) -> Vec<Self> {
        let is_first = |row: &&Row| row.start_up == rows[0].start_up;
        rows.iter()
            .filter(is_first)
            .map(|row| row.contender)
            .collect()
    }

    fn label(self) -> &'static str {
        ["drain", "budget", "restart", "predrain", "aws"][self as usize]
    }

    pub fn title(self) -> &'static str {
        [
            "kubectl drain",
            "drain with a budget",
            "restart, then drain",
            "predrain",
            "AWS handler",
        ][self as usize]
    }

    fn app(self, start_up: u64) -> String {
        format!("{}-{start_up}", self.label())
    }
}

#[derive(Deserialize, Serialize)]
pub struct Row {
    pub contender: Contender,
    pub start_up: u64,
    pub failed: usize,
    seconds_short: f64,
    pods_started: usize,
}

impl Sweep {
    pub fn rounds(&self) -> Vec<Round> {
        let mut start_ups = self.start_ups.clone();
        start_ups.sort_unstable();
        start_ups.dedup();
        let round = |notice, replicas| Round {
            start_ups: start_ups.clone(),
            notice,
            replicas,
            late: false,
            contenders: Contender::SIDE_BY_SIDE.into(),
        };
        let mut rounds: Vec<_> = (self.replicas.iter())
            .flat_map(|replicas| {
                self.notices
                    .iter()
                    .map(|notice| round(*notice, *replicas as usize))
            })
            .collect();
        let late = rounds
            .first()
            .filter(|_| !self.no_late_capacity)
            .map(|first| Round {
                late: true,
                ..first.clone()
            });
        rounds.extend(late);
        rounds
    }
}

impl Round {
    pub fn title(&self) -> String {
        let replicas = if self.replicas == 1 {
            "1 replica".into()
        } else {
            format!("{} replicas", self.replicas)
        };
        let late = if self.late {
            format!(", capacity {LATE} s late")
        } else {
            String::new()
        };
        format!("{replicas}, a notice of {} s{late}", self.notice)
    }

    pub fn for_aws_handler(&self) -> Self {
        Self {
            contenders: vec![Contender::AwsHandler],
            ..self.clone()
        }
    }

    fn apps(&self) -> impl Iterator<Item = (Contender, u64)> {
        self.start_ups.iter().flat_map(|start_up| {
            self.contenders
                .iter()
                .map(|contender| (*contender, *start_up))
        })
    }

    fn workload(&self, (contender, start_up): (Contender, u64)) -> Workload {
        let app = (Workload::deployment(&contender.app(start_up)).on(&NODES[..self.replicas]))
            .pod_label("contender", contender.label())
            .start_up(start_up)
            .pre_stop(PRE_STOP)
            .grace_period(GRACE);
        match contender {
            Contender::Predrain => app.surge(),
            Contender::Budget => app
                .set("drain", "skip")
                .budget(json!({"minAvailable": (self.replicas - 1).max(1)})),
            Contender::Drain | Contender::Restart => app.set("drain", "skip"),
            Contender::AwsHandler => app,
        }
    }

    pub async fn play(&self, lab: &Lab) -> Result<Vec<Row>> {
        let is_aws_handlers = self.contenders == [Contender::AwsHandler];
        if is_aws_handlers {
            aws_handler::start(lab, DOOMED, &[]).await?;
        } else {
            lab.install(json!({})).await?;
        }
        lab.await_clean_slate().await?;
        for start_up in &self.start_ups {
            lab.deploy(
                self.contenders
                    .iter()
                    .map(|contender| self.workload((*contender, *start_up))),
            )
            .await?;
        }
        if self.late {
            lab.kubectl("taint node node2 node3 late:NoSchedule")
                .await?;
        }
        let loads = self.apps().map(async |(who, start_up)| {
            lab.load_at(&who.app(start_up), REQUESTS_PER_SECOND).await
        });
        let loads = try_join_all(loads).await?;

        let start = Timestamp::now();
        let deadline = lab.clouds.aws(DOOMED).reclaim_spot(self.notice.try_into()?);
        let capacity = async {
            if self.late {
                tokio::time::sleep(secs(LATE)).await;
                lab.kubectl("taint node node2 node3 late-").await?;
            }
            Ok(())
        };
        let others = async {
            if is_aws_handlers {
                return Ok(());
            }
            let drained = [Contender::Drain, Contender::Budget].map(Contender::label);
            rivals::empty(lab, DOOMED, &drained, deadline).await
        };
        tokio::try_join!(
            capacity,
            others,
            rivals::remove_dead_node(lab, DOOMED, deadline)
        )?;
        let slowest = self.start_ups.iter().max().unwrap_or(&0);
        rivals::await_recovery(
            lab,
            self.replicas,
            secs(120 + slowest * self.replicas as u64),
        )
        .await?;

        let tallies = try_join_all(loads.into_iter().map(|load| load.stop())).await?;
        let changes = lab.history.changes();
        let row =
            |((contender, start_up), counts): ((Contender, u64), crate::load::RequestCounts)| {
                let app = contender.app(start_up);
                let pods: Vec<_> = changes
                    .iter()
                    .filter(|it| it.resource == "pods" && it.object.label("app") == app)
                    .collect();
                let reports = lab.reports(&app).into_iter();
                let started: HashSet<_> = reports
                    .filter(|it| it.what == Happening::Started && it.at > start)
                    .map(|it| it.pod)
                    .collect();
                let seconds_short = seconds_short(&pods, self.replicas, start, deadline);
                Row {
                    contender,
                    start_up,
                    failed: counts.failures.len(),
                    seconds_short,
                    pods_started: started.len(),
                }
            };
        Ok(self.apps().zip(tallies).map(row).collect())
    }
}

/// The time after `start` during which fewer than `replicas` pods served.
fn seconds_short(pods: &[&Change], replicas: usize, start: Timestamp, power_cut: Timestamp) -> f64 {
    let mut moments: Vec<_> = pods
        .iter()
        .map(|change| (change.at, Some(*change)))
        .chain([(power_cut, None)])
        .collect();
    moments.sort_by_key(|(at, _)| *at);
    let (mut serving, mut since, mut short) = (HashMap::new(), start, 0.0);
    for (at, change) in moments {
        if at > since {
            short += if serving.len() < replicas {
                at.duration_since(since).as_secs_f64()
            } else {
                0.0
            };
            since = at;
        }
        match change {
            Some(it) if it.object.is_ready() && !it.deleted => {
                serving.insert(it.object.uid(), it.object.node())
            }
            Some(it) => serving.remove(it.object.uid()),
            None => None,
        };
        serving.retain(|_, node| at < power_cut || *node != DOOMED);
    }
    short
}

pub fn tables(results: &[(Round, Vec<Row>)]) -> String {
    let mut text = format!(
        "Each cell: failed requests, at {REQUESTS_PER_SECOND} a second / seconds below full capacity / pods started.\n"
    );
    for (round, rows) in results {
        let titles: Vec<_> = Contender::of(rows)
            .into_iter()
            .map(Contender::title)
            .collect();
        let (rule, titles) = ("---|".repeat(titles.len()), titles.join(" | "));
        let _ = write!(
            text,
            "\n**{}**\n\n| Start-up | {titles} |\n|---|{rule}\n",
            round.title()
        );
        for start_up in &round.start_ups {
            let cell = |row: &Row| {
                format!(
                    "{}/{:.0}/{}",
                    row.failed, row.seconds_short, row.pods_started
                )
            };
            let cells: Vec<_> = rows
                .iter()
                .filter(|row| row.start_up == *start_up)
                .map(cell)
                .collect();
            let _ = writeln!(text, "| {start_up} s | {} |", cells.join(" | "));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_is_short_from_the_power_cut_whatever_the_api_still_shows() {
        let second = |second| Timestamp::from_second(second).unwrap();
        let ready = |at, uid: &str, node: &str| {
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            let object =
                json!({"metadata": {"uid": uid}, "spec": {"nodeName": node}, "status": status})
                    .into();
            Change {
                resource: "pods",
                revision: 0,
                at: second(at),
                deleted: false,
                object,
            }
        };
        let (old, stale) = (ready(0, "old", DOOMED), ready(45, "old", DOOMED));
        assert_eq!(
            seconds_short(
                &[&old, &stale, &ready(52, "new", "node2")],
                1,
                second(10),
                second(40)
            ),
            12.0
        );
        assert_eq!(
            seconds_short(
                &[&old, &ready(30, "new", "node2")],
                1,
                second(10),
                second(40)
            ),
            0.0
        );
    }

    #[test]
    fn the_default_sweep_has_every_notice_and_size_and_a_late_round() {
        let titles: Vec<_> = Sweep::default().rounds().iter().map(Round::title).collect();
        assert_eq!(titles.len(), 5);
        assert_eq!(
            titles[4],
            "1 replica, a notice of 120 s, capacity 45 s late"
        );
    }
}
