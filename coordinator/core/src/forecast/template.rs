//! A workload's pod template, kept small.

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};

use crate::snapshot::Resources;

/// As JSON, without its bulkiest fields. As a struct it would take ten times the memory.
#[derive(Default)]
pub struct Template(Box<str>);

impl Template {
    pub fn new(mut template: PodTemplateSpec) -> Self {
        if let Some(spec) = &mut template.spec {
            for container in spec
                .init_containers
                .iter_mut()
                .flatten()
                .chain(&mut spec.containers)
            {
                (container.env, container.env_from, container.args) = (None, None, None);
                (container.liveness_probe, container.security_context) = (None, None);
                container
                    .command
                    .iter_mut()
                    .for_each(|words| words.truncate(1));
            }
        }
        Self(
            serde_json::to_string(&template)
                .unwrap_or_default()
                .as_str()
                .into(),
        )
    }

    /// The sum of its containers' limits.
    pub fn limits(&self) -> Resources {
        let (containers, mut sum) = (
            self.pod().spec.unwrap_or_default().containers,
            Resources::default(),
        );
        for resources in containers.iter().flat_map(|it| &it.resources) {
            sum.add(&Resources::read(&resources.limits));
        }
        sum
    }

    pub fn pod(&self) -> Pod {
        let template: PodTemplateSpec = serde_json::from_str(&self.0).unwrap_or_default();
        Pod {
            metadata: template.metadata.unwrap_or_default(),
            spec: template.spec,
            status: None,
        }
    }
}
