//! The demo on a test cluster that the user already has. It leaves the cluster as it found it.

use std::io::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::KubeConfigOptions;
use serde_json::json;

use super::{Stage, Timeline};
use crate::harness::api::Api;
use crate::harness::history::History;
use crate::harness::object::Object;
use crate::harness::release::{CHART, COMPONENT};
use crate::harness::wait::until;
use crate::host::shell::Run;
use crate::host::{Host, os, random_hex};

const CRDS: [&str; 2] = ["interruptions.predrain.dev", "surges.predrain.dev"];

#[derive(clap::Args)]
pub struct Target {
    /// Use this context of your kubeconfig, not a cluster of the lab's
    #[arg(long, required = false, requires_all = ["node", "registry"])]
    context: String,
    /// The node to drain
    #[arg(long, required = false, requires = "context")]
    node: String,
    /// Where you have pushed the images that `cargo lab images` writes
    #[arg(long, required = false, requires = "context")]
    registry: String,
    /// Don't ask before draining the node
    #[arg(long, requires = "context")]
    yes: bool,
}

struct Visit<'a> {
    host: &'a Host,
    target: &'a Target,
    /// Its namespace also names the release and the Interruption.
    api: Api,
    installs: bool,
    adds_crds: bool,
}

pub async fn run(host: &Host, target: &Target) -> Result<()> {
    for program in ["kubectl", "helm"] {
        ensure!(
            host.which(program).is_some(),
            "the demo needs {program} on the PATH"
        );
    }
    let Target { context, node, .. } = target;
    let options = KubeConfigOptions {
        context: Some(context.clone()),
        ..KubeConfigOptions::default()
    };
    let config = kube::Config::from_kubeconfig(&options)
        .await
        .with_context(|| format!("reading the context {context}"))?;
    let api = Api::new(config)?.within(&format!("predrain-demo-{}", random_hex(2)));

    let nodes = api.everywhere().list("nodes", "").await?;
    let names = nodes
        .iter()
        .map(Object::name)
        .collect::<Vec<_>>()
        .join(", ");
    let open: Vec<_> = nodes
        .iter()
        .filter(|it| it.is_ready() && it["spec"]["unschedulable"] != true)
        .collect();
    ensure!(
        nodes.iter().any(|it| it.name() == node),
        "{context} has no node {node}; it has {names}"
    );
    ensure!(
        open.iter().any(|it| it.name() == node),
        "{node} is cordoned or not Ready"
    );
    ensure!(
        open.len() > 1,
        "the app needs another Ready node to move to"
    );

    let controllers = format!("app.kubernetes.io/name=predrain,{COMPONENT}=controller");
    let installs = api
        .everywhere()
        .list("deployments", &controllers)
        .await?
        .is_empty();
    let adds_crds = api
        .find("customresourcedefinition", CRDS[0])
        .await?
        .is_none();
    let pods = api
        .everywhere()
        .list("pods", "")
        .await?
        .iter()
        .filter(|pod| pod.node() == node)
        .count();
    println!(
        "In the context {context}, this drains {node}, which runs {pods} pods, and then uncordons it."
    );
    if installs {
        println!("It installs predrain for the demo, and removes it afterwards.");
    }
    if !target.yes {
        confirm()?;
    }

    let (visit, stopped) = (
        Visit {
            host,
            target,
            api,
            installs,
            adds_crds,
        },
        os::stop_signal()?,
    );
    let result = tokio::select! {
        result = visit.play() => result,
        () = stopped => Err(anyhow!("interrupted")),
    };
    println!("\nCleaning up");
    if let Err(error) = visit.clean_up().await {
        result.unwrap_or_else(|error| eprintln!("error: {error:#}"));
        bail!(
            "cleaning up: {error:#}\nLook for what is named {}, and uncordon {node}.",
            visit.api.namespace
        );
    }
    result
}

fn confirm() -> Result<()> {
    print!("Go on? [y/N] ");
    std::io::stdout().flush()?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(
        ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
        "nothing was changed"
    );
    Ok(())
}

impl Visit<'_> {
    fn kubectl(&self) -> tokio::process::Command {
        let mut kubectl = self.host.command("kubectl");
        kubectl.args(["--context", &self.target.context]);
        kubectl
    }

    fn helm(&self, verb: &str) -> tokio::process::Command {
        let (mut helm, name) = (self.host.command("helm"), &self.api.namespace);
        helm.args([
            verb,
            name,
            "--namespace",
            name,
            "--kube-context",
            &self.target.context,
        ]);
        helm
    }

    async fn play(&self) -> Result<()> {
        let (api, node, registry) = (
            &self.api,
            &self.target.node,
            self.target.registry.trim_end_matches('/'),
        );
        api.create(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": api.namespace}}),
        )
        .await?;
        until("a service account", async || {
            api.get("serviceaccount", "default").await
        })
        .await?;
        if self.installs {
            println!("Installing predrain");
            let mut helm = self.helm("install");
            helm.arg(self.host.repository.join(CHART)).args([
                "--wait",
                "--set",
                "agent.enabled=false",
            ]);
            helm.args(["--set-string", &format!("image.registry={registry}")])
                .run()
                .await?;
        }
        let (history, kubectl) = (History::record(api, &api.namespace).await?, || {
            self.kubectl()
        });
        let image = format!("{registry}/sample-app:{}", env!("CARGO_PKG_VERSION"));
        let stage = Stage {
            api,
            history: &history,
            node,
            image: &image,
            kubectl: &kubectl,
        };
        // No deadline: the node is not going anywhere, so nothing on it should be hurried past its budget.
        let interrupt = async |timeline: &Timeline| {
            timeline.say(&format!("an Interruption is created for {node}"));
            let interruption = json!({
                "apiVersion": "predrain.dev/v1alpha1",
                "kind": "Interruption",
                "metadata": {"name": api.namespace},
                "spec": {"nodeName": node, "cause": "Drain"},
            });
            api.create(interruption).await.map(drop)
        };
        stage
            .compare("predrain, after an Interruption", interrupt)
            .await
            .map(drop)
    }

    async fn clean_up(&self) -> Result<()> {
        let (api, node, name) = (&self.api, &self.target.node, &self.api.namespace);
        if api
            .find("customresourcedefinition", CRDS[0])
            .await?
            .is_some()
        {
            api.delete("interruption", name).await?;
            until("predrain to release the node", async || {
                ensure!(
                    !api.get("node", node)
                        .await?
                        .has_taint("predrain.dev/draining"),
                    "it is still tainted"
                );
                Ok(())
            })
            .await?;
        }
        self.kubectl().args(["uncordon", node]).run().await?;
        if self.installs {
            self.helm("uninstall")
                .args(["--ignore-not-found", "--wait"])
                .run()
                .await?;
        }
        for crd in CRDS.iter().filter(|_| self.adds_crds) {
            api.delete("customresourcedefinition", crd).await?;
        }
        api.delete("namespace", name).await
    }
}
