//! The types that predrain's controller, its sidecar and the app in the pod exchange.

pub mod protocol;

// Shared with the injection webhook, which must never pass on a URL that the sidecar would refuse.
// It is no part of the stable interface.
#[doc(hidden)]
pub mod hook_url;
