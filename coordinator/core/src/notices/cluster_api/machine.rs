//! The fields of a Cluster API Machine that the hooks depend on, in the v1beta1 and v1beta2 layouts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube_core::{DynamicObject, ResourceExt};
use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub name: String,
    pub uid: String,
    pub version: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub node_name: Option<String>,
    pub deleted_at: Option<Timestamp>,
    pub stage: Stage,
}

/// How far Cluster API says that a deletion has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Other,
    AwaitsPreDrain,
    AwaitsPreTerminate,
    PastTheHooks,
}

impl Stage {
    fn shown_by(condition: &Value) -> Self {
        match ["type", "status", "reason"]
            .map(|field| condition[field].as_str().unwrap_or_default())
        {
            ["Deleting", _, "WaitingForPreDrainHook"]
            | ["PreDrainDeleteHookSucceeded", "False", _] => Self::AwaitsPreDrain,
            ["Deleting", _, "WaitingForPreTerminateHook"]
            | ["PreTerminateDeleteHookSucceeded", "False", _] => Self::AwaitsPreTerminate,
            [
                "Deleting",
                _,
                "WaitingForInfrastructureDeletion" | "WaitingForBootstrapDeletion",
            ]
            | ["PreTerminateDeleteHookSucceeded", "True", _] => Self::PastTheHooks,
            _ => Self::Other,
        }
    }
}

impl From<&DynamicObject> for Machine {
    fn from(object: &DynamicObject) -> Self {
        let status = &object.data["status"];
        let conditions = status["conditions"].as_array().into_iter().flatten();
        Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version(),
            annotations: object.annotations().clone(),
            node_name: status["nodeRef"]["name"].as_str().map(String::from),
            deleted_at: object
                .metadata
                .deletion_timestamp
                .as_ref()
                .map(|time| time.0),
            stage: conditions.map(Stage::shown_by).max().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stage_is_seen_in_both_versions() {
        let deleting = |reason| json!([{"type": "Deleting", "status": "True", "reason": reason}]);
        let hooks = |drain, terminate| json!([{"type": "PreTerminateDeleteHookSucceeded", "status": terminate}, {"type": "PreDrainDeleteHookSucceeded", "status": drain}]);
        for (conditions, stage) in [
            (deleting("WaitingForPreDrainHook"), Stage::AwaitsPreDrain),
            (deleting("DrainingNode"), Stage::Other),
            (
                deleting("WaitingForPreTerminateHook"),
                Stage::AwaitsPreTerminate,
            ),
            (
                deleting("WaitingForInfrastructureDeletion"),
                Stage::PastTheHooks,
            ),
            (hooks("False", ""), Stage::AwaitsPreDrain),
            (hooks("True", "False"), Stage::AwaitsPreTerminate),
            (hooks("False", "True"), Stage::PastTheHooks),
            (json!(["nonsense"]), Stage::Other),
        ] {
            let object = json!({"metadata": {"name": "m"}, "status": {"conditions": conditions}});
            let machine = Machine::from(&serde_json::from_value(object).unwrap());
            assert_eq!(machine.stage, stage, "{conditions}");
        }
    }
}
