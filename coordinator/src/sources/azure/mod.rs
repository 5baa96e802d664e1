//! Microsoft Azure.

pub(crate) mod event;
pub(super) mod message;
pub(super) mod storage_queue;
