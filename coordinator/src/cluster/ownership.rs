//! Writing as predrain's field manager, and giving up field ownership so that the next server-side apply has no conflict.

use kube::{
    api::{Patch, PatchParams, PostParams},
    core::ObjectMeta,
};
use serde_json::json;

use crate::api::MANAGER;

pub fn patching() -> PatchParams {
    PatchParams {
        field_manager: Some(MANAGER.into()),
        ..PatchParams::default()
    }
}

pub fn posting() -> PostParams {
    PostParams {
        field_manager: Some(MANAGER.into()),
        ..PostParams::default()
    }
}

/// The patch that removes predrain's `managedFields` entry, if there is one.
pub fn releasing(meta: &ObjectMeta) -> Option<Patch<()>> {
    let entries = meta.managed_fields.as_ref()?;
    let index = entries
        .iter()
        .position(|entry| entry.manager.as_deref() == Some(MANAGER))?;
    let entry = format!("/metadata/managedFields/{index}");
    let removal = match entries.len() {
        // An empty list means "unchanged", and a list of one empty entry means "none".
        1 => json!({"op": "replace", "path": entry, "value": {}}),
        _ => json!({"op": "remove", "path": entry}),
    };
    let patch =
        json!([{"op": "test", "path": format!("{entry}/manager"), "value": MANAGER}, removal]);
    serde_json::from_value(patch).ok().map(Patch::Json)
}

/// The entries are sorted by time, so any other write can move ours and fail that patch's test.
pub fn has_moved(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 422)
}
