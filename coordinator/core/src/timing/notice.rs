//! How long each cloud announces the end of a spot machine.

use std::time::Duration;

use crate::snapshot::Node;

const GKE_NODE_POOL: &str = "cloud.google.com/gke-nodepool";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cloud {
    Aws,
    Azure,
    Gcp,
    /// It has no setting for a notice. Its longer graceful shutdown is time in which the kubelet already stops the pods.
    Gke,
}

impl Cloud {
    pub fn of(node: &Node) -> Option<Self> {
        match node.provider_id.split_once(':')?.0 {
            "aws" => Some(Self::Aws),
            "azure" => Some(Self::Azure),
            "gce" if node.labels.get(GKE_NODE_POOL).is_some() => Some(Self::Gke),
            "gce" => Some(Self::Gcp),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
            Self::Azure => "Azure",
            Self::Gcp => "GCP",
            Self::Gke => "GKE",
        }
    }

    /// On GCP it depends on the VM, so the chart's values state it.
    pub const fn spot_notice(self, on_gcp: Duration) -> Duration {
        match self {
            Self::Aws => Duration::from_secs(120),
            Self::Azure => Duration::from_secs(30),
            Self::Gcp => on_gcp,
            Self::Gke => Duration::ZERO,
        }
    }
}
