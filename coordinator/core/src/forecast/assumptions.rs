//! What a forecast takes as given, above all which clouds' notices to judge by.

use std::{collections::BTreeSet, time::Duration};

use crate::{policy::Policy, snapshot::Snapshot, timing::Cloud};

/// What a forecast goes by, beside the objects and the policy.
#[derive(Clone, Debug, Default)]
pub struct Assumptions {
    /// Whose spot notices to judge by. `None` takes the clouds that the nodes are on.
    pub clouds: Option<Vec<Cloud>>,
    pub injection_is_off: bool,
    /// As if each workload had these in its `predrain.dev/accept`.
    pub accepted: Vec<String>,
}

pub struct Notice {
    pub cloud: Cloud,
    pub length: Duration,
    /// Whether the outcome depends on it. The others are only shown.
    pub counts: bool,
}

impl Assumptions {
    pub(super) fn notices(&self, snapshot: &Snapshot, policy: &Policy) -> Vec<Notice> {
        let in_use: BTreeSet<_> = match &self.clouds {
            Some(named) => named.iter().copied().collect(),
            None => snapshot.nodes.iter().filter_map(Cloud::of).collect(),
        };
        let mut shown = in_use.clone();
        if self.clouds.is_none() {
            shown.extend([Cloud::Aws, Cloud::Azure, Cloud::Gcp]);
        }
        let notice = |cloud: Cloud| {
            let length = cloud.spot_notice(policy.gcp_notice);
            // No workload fits a notice of zero, so that counts only for those who are on such a cloud.
            let counts = in_use.contains(&cloud) || (in_use.is_empty() && !length.is_zero());
            Notice {
                cloud,
                length,
                counts,
            }
        };
        shown.into_iter().map(notice).collect()
    }
}
