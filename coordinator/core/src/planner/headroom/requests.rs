//! The two requests that make and remove predrain's own pods.

use k8s_openapi::api::core::v1 as core;

use crate::{
    planner::change::{Change, Request},
    snapshot::{Key, Meta, Pod},
};

pub fn creation(pod: core::Pod) -> Change {
    let key = Key::of(&pod.metadata);
    let subject = Meta {
        uid: (*key.name).into(),
        key,
        ..Meta::default()
    };
    Change::new(&subject, Request::CreatePlaceholder(pod.into()))
}

pub fn deletion(pod: &Pod) -> Change {
    let only_if_unchanged = pod.node.is_none();
    Change::new(&pod.meta, Request::DeletePlaceholder { only_if_unchanged })
}
