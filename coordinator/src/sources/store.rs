//! The one writer of the sources' `Interruption`s.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use kube::{
    Client, ResourceExt,
    api::{ListParams, Patch},
};
use tracing::info;

use crate::{
    api::Interruption,
    cluster::{
        in_time,
        ownership::{patching, posting},
        read::{self, Api},
    },
    notices::{
        history::History,
        rate_limit::RateLimit,
        signal::{Reading, Source},
        write::Write,
    },
    snapshot::Meta,
};

#[derive(Clone)]
pub(crate) struct Store(Api<Interruption>);

impl Store {
    pub(crate) fn new(client: Client) -> Self {
        Self(Api::all(client))
    }

    /// Read live: a cache could miss the previous write, and notices are rare.
    pub(super) async fn history(&self, node: &Meta) -> anyhow::Result<History> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.key));
        let entries = in_time(read::list(&self.0, &on_node)).await;
        Ok(History {
            node_name: node.key.to_string(),
            node_uid: node.uid.to_string(),
            entries: entries.context("cannot list Interruptions")?,
        })
    }

    /// Stores what a source says of a node now, given what it said before.
    pub(crate) async fn follow(
        &self,
        node: &Meta,
        source: Source,
        previous: &Reading,
        reading: &Reading,
        received_at: Timestamp,
    ) -> anyhow::Result<()> {
        let history = self.history(node).await?;
        self.apply(history.follow(source, previous, reading, received_at))
            .await
    }

    /// Tries every write, so that one that is refused holds up no other.
    pub(super) async fn apply(&self, writes: Vec<Write>) -> anyhow::Result<()> {
        let mut result = Ok(());
        for write in writes {
            result = result.and(self.write(write).await.map(drop));
        }
        result
    }

    /// Like `apply`, but rate-limits creates per node and source. Returns the shortest wait if any was held back.
    pub(super) async fn apply_within_limit(
        &self,
        writes: Vec<Write>,
        rate_limit: &mut RateLimit<(String, Option<String>)>,
    ) -> anyhow::Result<Option<Duration>> {
        let (mut result, mut waits) = (Ok(()), Vec::new());
        for write in writes {
            let key = match &write {
                Write::Create(new) => Some((new.spec.node_name.clone(), new.spec.source.clone())),
                Write::Update { .. } => None,
            };
            let wait = key
                .as_ref()
                .map(|key| rate_limit.wait(key, Timestamp::now()));
            if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
                waits.push(wait);
                continue;
            }
            let written = self.write(write).await;
            if let (Some(key), Ok(None)) = (key, &written) {
                rate_limit.spend(key, Timestamp::now());
            }
            result = result.and(written.map(drop));
        }
        result.map(|()| waits.into_iter().min())
    }

    /// If the object to create is there already, returns that one.
    pub(crate) async fn write(&self, write: Write) -> anyhow::Result<Option<Interruption>> {
        match write {
            Write::Create(new) => in_time(self.create(*new))
                .await
                .context("cannot create an Interruption"),
            Write::Update { name, patch } => {
                let updated = in_time(self.update(&name, patch)).await;
                updated.with_context(|| format!("cannot update the Interruption {name}"))?;
                Ok(None)
            }
        }
    }

    async fn create(&self, mut new: Interruption) -> kube::Result<Option<Interruption>> {
        match self.0.create(&posting(), &new.clone().into()).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let holder = self.0.get(&new.name_any()).await?.read()?;
                if holder.spec.node_name == new.spec.node_name {
                    return Ok(Some(holder));
                }
                // The agent of `node1` may create names that begin with `node1-a`. That must not block `node1-a`.
                let suffix = Timestamp::now().subsec_nanosecond();
                new.metadata.name = Some(format!("{}-{suffix}", new.name_any()));
                self.0.create(&posting(), &new.clone().into()).await?
            }
            created => created?,
        };
        info!(
            interruption = new.name_any(),
            node = new.spec.node_name,
            source = new.spec.source,
            cause = %new.spec.cause,
            deadline = new.spec.deadline.map(tracing::field::display),
            withdrawn = new.spec.withdrawn,
            "stored a notice"
        );
        Ok(None)
    }

    async fn update(&self, name: &str, patch: serde_json::Value) -> kube::Result<()> {
        match self.0.patch(name, &patching(), &Patch::Merge(&patch)).await {
            // Someone deleted it, which calls it off.
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            patched => patched?,
        };
        if patch["spec"]["withdrawn"] == true {
            info!(interruption = name, "withdrew a notice, as it is over");
        } else if let Some(deadline) = patch["spec"]["deadline"].as_str() {
            info!(interruption = name, deadline, "updated a notice");
        }
        Ok(())
    }
}
