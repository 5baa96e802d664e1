//! What to read after a failure.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::Lab;
use super::object::{Object, merge};
use super::release::RELEASE;
use super::steps::describe;
use super::wait::secs;

const LINES: usize = 80;

impl Lab {
    pub(crate) async fn diagnosis(&self) -> String {
        let mut text = String::new();
        if let Err(error) = self.diagnose(&mut text).await {
            text += &format!("\nThe rest could not be read: {error:#}\n");
        }
        text
    }

    async fn diagnose(&self, text: &mut String) -> Result<()> {
        let mut section = |title: &str, lines: Vec<String>| {
            let shown = &lines[lines.len().saturating_sub(LINES)..];
            if lines.is_empty() {
                Ok(())
            } else {
                writeln!(text, "\n--- {title}\n{}", shown.join("\n"))
            }
        };
        let api = &self.own_api;

        let routine = [
            "Pulled",
            "Created",
            "Started",
            "Scheduled",
            "Starting",
            "RegisteredNode",
        ];
        let event = |event: &Value| {
            let time = event
                .text("/metadata/creationTimestamp")
                .get(11..19)
                .unwrap_or_default();
            let about = format!(
                "{}/{}",
                event.text("/involvedObject/kind"),
                event.text("/involvedObject/name")
            );
            format!(
                "{time} {about} {}: {}",
                event.text("/reason"),
                event.text("/message")
            )
        };
        let events = self
            .events("")
            .into_iter()
            .filter(|it| !routine.contains(&it.text("/reason")));
        section("Events", events.map(|it| event(&it)).collect())?;

        let calls = self.audit()?.into_iter().filter(|call| {
            let routine =
                ["leases", "events", "interruptions/status"].contains(&call.resource.as_str());
            call.by_predrain() && (call.code == 403 || (call.is_write() && !routine))
        });
        let calls = calls.map(|call| {
            let body: String = call.request.to_string().chars().take(200).collect();
            format!(
                "{:.3} {} {} {} {} {body}",
                call.received, call.code, call.verb, call.resource, call.name
            )
        });
        section("predrain's writes and forbidden requests", calls.collect())?;
        section("Pods' readiness, by revision", self.readiness_changes())?;

        let node =
            |node: &Value| format!("{} Ready={} {}", node.name(), node.is_ready(), node["spec"]);
        section(
            "Nodes",
            api.list("nodes", "").await?.iter().map(node).collect(),
        )?;
        let pods = api.list("pods", "").await?;
        section("Pods", pods.chunks(1).map(describe).collect())?;
        for kind in ["interruptions", "surges"] {
            let path = format!("/apis/predrain.dev/v1alpha1/{kind}");
            let list = api.request("GET", &path, &Value::Null).await?.body;
            let objects = list.items("/items").iter().cloned().map(|mut object| {
                merge(&mut object, json!({"metadata": {"managedFields": null}}));
                object.to_string()
            });
            section(kind, objects.collect())?;
        }

        for pod in pods
            .iter()
            .filter(|pod| pod.namespace() == RELEASE && self.cluster.is_on(pod.node()))
        {
            for (run, query) in [
                ("", "previous=false"),
                (", before it restarted", "previous=true"),
            ] {
                if let Ok(Ok(log)) = tokio::time::timeout(secs(10), api.logs_with(pod, query)).await
                {
                    let title = format!("Log of {} on {}{run}", pod.name(), pod.node());
                    section(&title, log.lines().map(str::to_owned).collect())?;
                }
            }
        }
        Ok(())
    }

    /// Events do not show a pod that was Ready, or unready, for only a moment.
    fn readiness_changes(&self) -> Vec<String> {
        let (changes, mut last) = (self.history.changes(), HashMap::new());
        let of_pods = changes.iter().filter(|it| it.resource == "pods");
        let lines = of_pods.filter_map(|change| {
            let pod = &*change.object;
            let state = if change.deleted || pod.is_terminating() {
                "removed"
            } else if pod.is_ready() {
                "Ready"
            } else {
                "not Ready"
            };
            let (at, revision) = (change.at, change.revision);
            (last.insert(pod.uid(), state) != Some(state))
                .then(|| format!("{at:.3} {revision} {} is {state}", pod.name()))
        });
        lines.collect()
    }
}
