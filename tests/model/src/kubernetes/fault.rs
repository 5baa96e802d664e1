//! How a request can fail, in the API server's own words.

use kube_core::Status;
use serde_json::{Value, from_value, json};

pub type Answer<T = ()> = Result<T, Box<Status>>;

/// What can strike one request, and be gone by the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LostBefore,
    /// The write is made, and its answer is lost.
    LostAfter,
    /// A 429 from priority and fairness.
    Throttled,
    /// A budget's 429, for an eviction that a budget has a say in.
    BudgetIsBusy,
}

fn status(code: u16, message: &str, details: Value) -> Box<Status> {
    let status = json!({"status": "Failure", "code": code, "message": message, "details": details});
    from_value(status).unwrap()
}

pub fn not_found() -> Box<Status> {
    status(404, "not found", Value::Null)
}

pub fn conflict() -> Box<Status> {
    status(409, "the object has been modified", Value::Null)
}

pub fn forbidden() -> Box<Status> {
    status(403, "an admission policy denied the request", Value::Null)
}

pub fn throttled() -> Box<Status> {
    let message = "Too many requests, please try again later.";
    status(429, message, json!({"retryAfterSeconds": 1}))
}

/// See https://github.com/kubernetes/kubernetes/blob/master/pkg/registry/core/pod/storage/eviction.go.
pub fn budget_is_closed() -> Box<Status> {
    let message = "Cannot evict pod as it would violate the pod's disruption budget.";
    let cause = json!({"reason": "DisruptionBudget", "message": "The disruption budget needs more healthy pods"});
    status(429, message, json!({"causes": [cause]}))
}
