//! The Kubernetes API, for objects of any kind.
//!
//! A kind is given as `kubectl` takes it: `pod`, `Pod` or `pods`. A name means the client's own namespace,
//! unless it is written `namespace/name`.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::object::Object;
use super::wait::{secs, until_within};

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    /// Empty for all namespaces.
    pub namespace: String,
    resources: Arc<Mutex<Vec<Resource>>>,
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

/// The API server's answer, whatever its status.
#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    /// A string if it was not JSON.
    pub body: Value,
}

impl Answer {
    pub fn success(self) -> Result<Value> {
        let message = self.body.get("message").unwrap_or(&self.body);
        ensure!(
            self.code < 300,
            "the API server answered {}: {}",
            self.code,
            message.as_str().unwrap_or("?")
        );
        Ok(self.body)
    }

    fn unless_missing(self) -> Result<Option<Value>> {
        if self.code == 404 {
            Ok(None)
        } else {
            self.success().map(Some)
        }
    }
}

impl Api {
    pub async fn from_file(kubeconfig: &Path) -> Result<Self> {
        let file = Kubeconfig::read_from(kubeconfig)?;
        Self::new(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
    }

    pub fn new(mut config: kube::Config) -> Result<Self> {
        // A refused eviction is an answer that scenarios want to see.
        config.default_retry = false;
        Ok(Self {
            client: config.try_into()?,
            namespace: String::new(),
            resources: Arc::default(),
        })
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            ..self.clone()
        }
    }

    pub fn everywhere(&self) -> Self {
        self.within("")
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.find(kind, name)
            .await?
            .with_context(|| format!("there is no {kind} {name}"))
    }

    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        self.request("GET", &self.path(kind, name).await?, &Value::Null)
            .await?
            .unless_missing()
    }

    /// The objects that match a label selector, which may be empty.
    pub async fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let path = format!(
            "{}?labelSelector={}",
            self.path(kind, "").await?,
            selector.replace(' ', "+")
        );
        let list = self.request("GET", &path, &Value::Null).await?.success()?;
        Ok(list.items("/items").to_vec())
    }

    pub async fn create(&self, object: Value) -> Result<Value> {
        let collection = self.path_of(&object, "").await?;
        let created = self
            .request(
                "POST",
                &format!("{collection}?fieldValidation=Strict"),
                &object,
            )
            .await?;
        created
            .success()
            .with_context(|| format!("creating {} {}", object.text("/kind"), object.name()))
    }

    /// Applies each document of a YAML text on the server's side, and returns the objects.
    pub async fn apply(&self, yaml: &str) -> Result<Vec<Value>> {
        let mut applied = Vec::new();
        for object in documents(yaml)? {
            applied.push(self.apply_as("lab", &object).await?);
        }
        Ok(applied)
    }

    /// A forced server-side apply, as a GitOps tool of this name would make.
    pub async fn apply_as(&self, manager: &str, object: &Value) -> Result<Value> {
        let path = format!(
            "{}?fieldManager={manager}&force=true",
            self.path_of(object, object.name()).await?
        );
        let applied = self
            .send("PATCH", &path, "application/apply-patch+yaml", object)
            .await?
            .success();
        applied.with_context(|| format!("applying {} {}", object.text("/kind"), object.name()))
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        let patched = self
            .request("PATCH", &self.path(kind, name).await?, &patch)
            .await?
            .success();
        patched.with_context(|| format!("patching {kind} {name}"))
    }

    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<Value> {
        let path = format!("{}/status", self.path(kind, name).await?);
        self.request("PATCH", &path, &json!({"status": status}))
            .await?
            .success()
    }

    pub async fn scale(&self, kind: &str, name: &str, replicas: u32) -> Result<()> {
        let path = format!("{}/scale", self.path(kind, name).await?);
        self.request("PATCH", &path, &json!({"spec": {"replicas": replicas}}))
            .await?
            .success()
            .map(drop)
    }

    /// Succeeds if the object is already gone. It does not wait.
    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.delete_at(&self.path(kind, name).await?, json!({}))
            .await
    }

    pub async fn delete_at(&self, path: &str, mut options: Value) -> Result<()> {
        options["propagationPolicy"] = json!("Background");
        let deleted = self
            .request("DELETE", path, &options)
            .await?
            .unless_missing();
        deleted
            .map(drop)
            .with_context(|| format!("deleting {path}"))
    }

    /// Asks once for a pod's eviction, as another drainer would. 201 is yes, and 429 is not now.
    pub async fn evict(&self, pod: &Value) -> Result<Answer> {
        let path = format!("{}/eviction", self.path("pod", &pod.key()).await?);
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}});
        self.request("POST", &path, &eviction).await
    }

    pub async fn logs_with(&self, pod: &Value, query: &str) -> Result<String> {
        let path = format!("{}/log?{query}", self.path("pod", &pod.key()).await?);
        Ok(self
            .client
            .request_text(http::Request::get(path).body(Vec::new())?)
            .await?)
    }

    /// Any request. The body of a PATCH is a merge patch.
    pub async fn request(&self, method: &str, path: &str, body: &Value) -> Result<Answer> {
        self.send(method, path, content_type(method), body).await
    }

    /// A write whose answer is not worth decoding, unless it is a refusal.
    pub(crate) async fn write(&self, method: &str, path: &str, body: String) -> Result<()> {
        let request = (http::Request::builder().method(method).uri(path))
            .header("content-type", content_type(method))
            .header("accept", "application/vnd.kubernetes.protobuf");
        let response = self
            .client
            .send(request.body(body.into_bytes().into())?)
            .await?;
        let (status, answer) = (
            response.status(),
            response.into_body().collect().await?.to_bytes(),
        );
        ensure!(
            status.is_success(),
            "{method} {path}: {status} {}",
            String::from_utf8_lossy(&answer)
        );
        Ok(())
    }

    async fn send(&self, method: &str, path: &str, content: &str, body: &Value) -> Result<Answer> {
        let body = if body.is_null() {
            Vec::new()
        } else {
            serde_json::to_vec(body)?
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content);
        let response = self.client.send(request.body(body.into())?).await;
        let response = response.with_context(|| format!("{method} {path}"))?;
        let code = response.status().as_u16();
        let body = response.into_body().collect().await?.to_bytes();
        let text = String::from_utf8_lossy(&body);
        let body = text.parse().unwrap_or_else(|_| text.into());
        Ok(Answer { code, body })
    }

    /// The URL path of an object, or of its collection if the name is empty.
    pub async fn path(&self, kind: &str, name: &str) -> Result<String> {
        let named = |resource: &Resource| {
            resource.kind.eq_ignore_ascii_case(kind) || resource.plural == kind
        };
        let (namespace, name) = name.split_once('/').unwrap_or((&self.namespace, name));
        Ok(self.resource(kind, named).await?.path(namespace, name))
    }

    async fn path_of(&self, object: &Value, name: &str) -> Result<String> {
        let (kind, version) = (object.text("/kind"), object.text("/apiVersion"));
        let exact = |resource: &Resource| resource.kind == kind && resource.api_version == version;
        let namespace = if object.namespace().is_empty() {
            &self.namespace
        } else {
            object.namespace()
        };
        Ok(self
            .resource(&format!("{kind} in {version}"), exact)
            .await?
            .path(namespace, name))
    }

    /// A kind that was only just defined takes a moment to be served.
    async fn resource(&self, kind: &str, wanted: impl Fn(&Resource) -> bool) -> Result<Resource> {
        let known = || {
            self.resources
                .lock()
                .unwrap()
                .iter()
                .find(|resource| wanted(resource))
                .cloned()
        };
        if let Some(resource) = known() {
            return Ok(resource);
        }
        until_within(secs(10), &format!("the kind {kind}"), async || {
            let discovered = self.discover().await?;
            *self.resources.lock().unwrap() = discovered;
            known().context("the API server does not serve it")
        })
        .await
    }

    async fn discover(&self) -> Result<Vec<Resource>> {
        let mut resources = Vec::new();
        for root in ["/api", "/apis"] {
            let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
            let request = http::Request::get(root)
                .header("accept", aggregated)
                .body(Vec::new())?;
            for group in self.client.request::<Value>(request).await?.items("/items") {
                for version in group.items("/versions") {
                    let api_version = format!("{}/{}", group.name(), version.text("/version"));
                    resources.extend(version.items("/resources").iter().map(|resource| Resource {
                        api_version: api_version.trim_start_matches('/').to_owned(),
                        kind: resource.text("/responseKind/kind").to_owned(),
                        plural: resource.text("/resource").to_owned(),
                        namespaced: resource["scope"] == "Namespaced",
                    }));
                }
            }
        }
        Ok(resources)
    }
}

impl Resource {
    fn path(&self, namespace: &str, name: &str) -> String {
        resource_path(
            &self.api_version,
            if self.namespaced { namespace } else { "" },
            &self.plural,
            name,
        )
    }
}

fn content_type(method: &str) -> &'static str {
    if method == "PATCH" {
        "application/merge-patch+json"
    } else {
        "application/json"
    }
}

pub fn resource_path(api_version: &str, namespace: &str, plural: &str, name: &str) -> String {
    let root = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    let scope = if namespace.is_empty() {
        String::new()
    } else {
        format!("/namespaces/{namespace}")
    };
    format!("/{root}/{api_version}{scope}/{plural}/{name}")
        .trim_end_matches('/')
        .to_owned()
}

pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).context("reading YAML")?;
    Ok(documents
        .into_iter()
        .filter(|document| !document.is_null())
        .collect())
}
