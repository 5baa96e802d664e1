//! An inventory of a cluster, from lists alone. What the user may not read is left out, with a warning.

use anyhow::ensure;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::{Namespace, Node, PersistentVolumeClaim, Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{Client, Resource, api::ListParams};
use serde::de::DeserializeOwned;

use crate::{
    cli::cluster,
    cluster::{
        read::Api,
        watches::{Definition, ExtraOwner},
    },
    forecast::{Inventory, Subject},
    snapshot::{self, Row, Snapshot, Table},
};

/// Converts objects to rows page by page, so that no full list is held in memory.
struct Lister<'a> {
    client: &'a Client,
    namespace: Option<&'a str>,
    inventory: Inventory,
    forbidden: Vec<String>,
}

trait Listed: Resource + Clone + DeserializeOwned {}
impl<K: Resource + Clone + DeserializeOwned> Listed for K {}

impl Lister<'_> {
    /// Returns whether the user may list them.
    async fn list<K: Listed>(
        &mut self,
        resource: &K::DynamicType,
        namespace: Option<&str>,
        add: impl Fn(&mut Inventory, K),
    ) -> anyhow::Result<bool> {
        let (path, plural) = (K::url_path(resource, namespace), K::plural(resource));
        let add = |object| add(&mut self.inventory, object);
        match cluster::for_each(self.client, &path, ListParams::default(), add).await {
            Ok(()) => Ok(true),
            Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => {
                Ok(status.code == 404)
            }
            Err(error) => Err(cluster::api_error(error).context(format!("cannot list {plural}"))),
        }
    }

    async fn in_scope<K: Listed<DynamicType = ()>, R: Row + From<K>>(
        &mut self,
        table: fn(&mut Snapshot) -> &mut Table<R>,
    ) -> anyhow::Result<()> {
        let add = |inventory: &mut Inventory, object: K| {
            table(&mut inventory.snapshot).overwrite(object.into())
        };
        if !self.list(&(), self.namespace, add).await? {
            self.forbidden.push(K::plural(&()).into());
        }
        Ok(())
    }

    /// Lists all namespaces if allowed, because opted-in workloads elsewhere compete for the same capacity.
    async fn subjects<K: Listed>(
        &mut self,
        resource: &K::DynamicType,
        convert: impl Fn(K) -> Subject,
    ) -> anyhow::Result<()> {
        let namespace = self.namespace;
        let add = |inventory: &mut Inventory, object| {
            let subject = convert(object);
            match namespace.is_none_or(|name| *name == *subject.key.namespace) {
                true => inventory.add_subject(subject),
                false => inventory.add_neighbour(&subject),
            }
        };
        if !self.list(resource, None, add).await? && !self.list(resource, namespace, add).await? {
            self.forbidden.push(K::plural(resource).into());
        }
        Ok(())
    }

    async fn custom_subjects(&mut self, owner: &ExtraOwner) -> anyhow::Result<()> {
        let name = format!("{}.{}", owner.resource, owner.group);
        let definition = match Api::<Definition>::all(self.client.clone())
            .get_opt(&name)
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 403 => {
                self.forbidden.push(name);
                return Ok(());
            }
            definition => definition.map_err(cluster::api_error)?,
        };
        let Some(kind) = definition.and_then(|it| it.get().ok()?.kind()) else {
            return Ok(());
        };
        self.subjects(&kind.resource, |object| {
            Subject::custom(kind.clone(), object)
        })
        .await
    }

    async fn namespaces(&mut self) -> anyhow::Result<()> {
        let add = |inventory: &mut Inventory, it: Namespace| inventory.add_namespace(it, None);
        if self.list(&(), None, add).await? {
            return Ok(());
        }
        // Rights within a namespace can include reading the Namespace itself.
        let own = match self.namespace {
            Some(name) => Api::all(self.client.clone()).get(name).await.ok(),
            None => None,
        };
        match own.and_then(|it| it.read().ok()) {
            Some(own) => add(&mut self.inventory, own),
            None => self
                .forbidden
                .push("namespaces, with their settings".into()),
        }
        Ok(())
    }

    async fn nodes_and_pods(&mut self) -> anyhow::Result<()> {
        let namespace = self.namespace;
        let add_node = |inventory: &mut Inventory, node: Node| {
            let node = snapshot::Node {
                conditions: Vec::new(),
                ..node.into()
            };
            inventory.snapshot.nodes.overwrite(node);
        };
        let add_pod = |inventory: &mut Inventory, pod: Pod| {
            let pod = snapshot::Pod::from(pod);
            match namespace.is_none_or(|name| name == pod.namespace()) {
                true => inventory.add_pod(pod, None),
                false => inventory.snapshot.pods.overwrite(pod),
            }
        };
        let has_nodes = self.list(&(), None, add_node).await?;
        let has_pods = self.list(&(), None, add_pod).await?;
        ensure!(
            has_pods || self.list(&(), namespace, add_pod).await?,
            "you may not list {}",
            namespace.map_or("the pods of all namespaces".into(), |name| format!(
                "pods in {name}"
            ))
        );
        self.inventory.has_all_pods = has_nodes && has_pods;
        if !self.inventory.has_all_pods {
            let warning = "room on other nodes is not checked: it takes listing all nodes and pods";
            self.inventory.warnings.push(warning.into());
        }
        Ok(())
    }
}

/// Takes the workloads of one namespace, or of all.
pub async fn from_cluster(
    client: &Client,
    namespace: Option<&str>,
    extra_owners: &[ExtraOwner],
) -> anyhow::Result<Inventory> {
    let mut lister = Lister {
        client,
        namespace,
        inventory: Inventory::default(),
        forbidden: Vec::new(),
    };
    // List owners first, so that the objects they own are not reported as workloads.
    for owner in extra_owners {
        lister.custom_subjects(owner).await?;
    }
    lister.subjects::<Deployment>(&(), Subject::from).await?;
    lister.subjects::<ReplicaSet>(&(), Subject::from).await?;
    lister.subjects::<StatefulSet>(&(), Subject::from).await?;
    lister.subjects::<DaemonSet>(&(), Subject::from).await?;
    lister.subjects::<CronJob>(&(), Subject::from).await?;
    lister.subjects::<Job>(&(), Subject::from).await?;
    lister.nodes_and_pods().await?;
    lister.namespaces().await?;

    lister
        .in_scope::<PodDisruptionBudget, _>(|it| &mut it.budgets)
        .await?;
    lister.in_scope::<Service, _>(|it| &mut it.services).await?;
    lister
        .in_scope::<PersistentVolumeClaim, _>(|it| &mut it.claims)
        .await?;
    if !lister.list(&(), namespace, Inventory::add_quota).await? {
        lister.forbidden.push("resourcequotas".into());
    }

    if !lister.forbidden.is_empty() {
        let kinds = lister.forbidden.join(", ");
        let warning = format!("the result leaves out what you may not list: {kinds}");
        lister.inventory.warnings.push(warning);
    }
    Ok(lister.inventory)
}
