//! Long requests, a late balancer, kept connections and streams, moved side by side in three ways.

use std::fmt::Write;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::clients;
use crate::clients::programs::{self, STREAMS, Streams, spread};
use crate::harness::prelude::*;
use crate::load::Load;

/// The apps go back and forth between these. The clients and the controller stay on the other.
const NODES: [&str; 2] = ["node1", "node3"];

#[derive(Clone, clap::Parser, Deserialize, Serialize)]
pub struct Options {
    /// The kinds of client
    #[arg(long, value_delimiter = ',', default_value = "long,late,kept,streams")]
    pub cases: Vec<Case>,
    /// How often each app is moved [default: 20 for kept connections, else 3]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=50))]
    moves: Option<u8>,
}

impl Default for Options {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize, PartialEq, Serialize)]
pub enum Case {
    Long,
    Late,
    Kept,
    Streams,
}

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Drain,
    Sleep,
    Auto,
}

const CONTENDERS: [Contender; 3] = [Contender::Drain, Contender::Sleep, Contender::Auto];

enum Client {
    Requests(Load),
    Streams(Streams),
}

impl Case {
    fn title(self) -> &'static str {
        match self {
            Self::Long => "Requests of 20 s",
            Self::Late => "A balancer that is 15 s late",
            Self::Kept => "POSTs through nginx to Tomcat",
            Self::Streams => "WebSockets and gRPC streams",
        }
    }

    fn app(self, contender: Contender) -> String {
        let case = ["long", "late", "kept", "streams"][self as usize];
        format!("{case}-{}", ["drain", "sleep", "auto"][contender as usize])
    }

    async fn start(self, lab: &Lab, contender: Contender) -> Result<Client> {
        let app = self.app(contender);
        let own = match contender {
            Contender::Drain => {
                json!({"predrain.dev/surge": "false", "predrain.dev/drain": "skip"})
            }
            _ => json!({"predrain.dev/surge": "true"}),
        };
        let template = match contender {
            Contender::Auto => json!({"predrain.dev/settle": "auto"}),
            _ => json!({"predrain.dev/settle": "3s", "predrain.dev/hook-url": null}),
        };
        let template = json!({"labels": {"predrain.dev/inject": "true"}, "annotations": template});
        let change =
            json!({"metadata": {"annotations": own}, "spec": {"template": {"metadata": template}}});

        if let Self::Long | Self::Late = self {
            let workload = Workload::deployment(&app)
                .on(&NODES[..1])
                .pod_annotation("predrain.dev/settle", "3s");
            lab.deploy([workload.start_up(2).merge(change)]).await?;
        } else {
            lab.place(("app", &app), &NODES[..1]);
            let example = if self == Self::Kept {
                "tomcat"
            } else {
                "streams"
            };
            programs::create_example(lab, example, &app, change).await?;
            lab.ready(&app, 1).await?;
        }
        Ok(match self {
            Self::Long => Client::Requests(clients::long_requests(lab, &app).await?),
            Self::Late => Client::Requests(clients::late_balancer(lab, &app)),
            Self::Kept => Client::Requests(programs::posts_through_nginx(lab, &app).await?),
            Self::Streams => Client::Streams(Streams::open(lab, &app).await?),
        })
    }

    async fn move_apps(self, lab: &Lab, from: &str, to: &str) -> Result<()> {
        let apps = CONTENDERS.map(|contender| self.app(contender));
        for app in &apps {
            lab.place(("app", app), &[to]);
        }
        let interruption = lab.interrupt(from, json!({})).await?;
        let drained = self.app(Contender::Drain);
        lab.kubectl(&format!(
            "drain {from} --delete-emptydir-data --pod-selector app={drained}"
        ))
        .await?;
        try_join_all(apps.iter().map(|app| lab.moved(app, 1, from))).await?;
        lab.delete("interruption", &interruption).await?;
        let is_untainted = |node: &Value| !node.has_taint("predrain.dev/draining");
        lab.object("node", from, "to be given back", is_untainted)
            .await?;
        lab.kubectl(&format!("uncordon {from}")).await.map(drop)
    }
}

impl Client {
    async fn cell(self, lab: &Lab, moves: usize) -> Result<String> {
        Ok(match self {
            Self::Requests(load) => {
                let counts = load.stop().await?;
                format!("{} of {} failed", counts.failures.len(), counts.sent)
            }
            Self::Streams(streams) => {
                let events = streams.all_open(lab, moves).await?;
                let count = |what| events.iter().filter(|it| it.what == what).count();
                let ends: Vec<_> = events.iter().filter(|it| it.is_end()).collect();
                let shortest = ends
                    .chunks(2 * STREAMS)
                    .map(spread)
                    .min()
                    .unwrap_or_default();
                let (cut, refused, seconds) =
                    (count("cut"), count("refused"), shortest.as_secs_f64());
                format!(
                    "{cut} of {} cut, within {seconds:.1} s; {refused} reconnects failed",
                    ends.len()
                )
            }
        })
    }
}

/// Returns the case's row of the table.
pub async fn play(lab: &Lab, options: &Options, case: Case) -> Result<String> {
    lab.install(json!({"agent": {"enabled": false}, "controller": {"replicas": 1}}))
        .await?;
    let clients = try_join_all(CONTENDERS.map(|contender| case.start(lab, contender))).await?;
    let moves = usize::from(
        options
            .moves
            .unwrap_or(if case == Case::Kept { 20 } else { 3 }),
    );
    for index in 0..moves {
        for client in &clients {
            if let Client::Streams(streams) = client {
                streams.all_open(lab, index).await?;
            }
        }
        case.move_apps(lab, NODES[index % 2], NODES[1 - index % 2])
            .await?;
    }
    let cells = try_join_all(clients.into_iter().map(|client| client.cell(lab, moves))).await?;
    Ok(format!(
        "| {} | {moves} | {} |",
        case.title(),
        cells.join(" | ")
    ))
}

pub fn table(rows: &[String]) -> String {
    let mut text = String::from(
        "| Client | Moves | kubectl drain | predrain, with a sleep | predrain, with `settle: auto` |\n|---|---|---|---|---|\n",
    );
    for row in rows {
        let _ = writeln!(text, "{row}");
    }
    text
}
