//! Follows other drainers' taints, and Karpenter's termination times, which are on its NodeClaims.

use std::{collections::BTreeMap, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher,
};
use tokio::time::sleep;
use tracing::warn;

use super::{options::Drainers, store::Store};
use crate::{
    cluster::{
        Cache,
        read::{self, Api},
    },
    notices::{rate_limit::RateLimit, taints},
    policy::Policy,
    snapshot::{Snapshot, Tag},
};

const TERMINATION_TIME: &str = "karpenter.sh/nodeclaim-termination-timestamp";
const RETRY_PAUSE: Duration = Duration::from_secs(2);

type NodeClaims = BoxStream<'static, Vec<watcher::Event<DynamicObject>>>;

pub(super) async fn follow(
    client: &Client,
    cache: &Cache,
    policy: &Policy,
    options: &Drainers,
    store: &Store,
) {
    let mut cache_changes = cache.debounced_changes();
    let (mut claims, mut may_start) = (stream::pending().boxed(), options.node_claims);
    let (mut deadlines, mut rate_limit) = (BTreeMap::new(), RateLimit::for_api_writes());
    loop {
        // Watch NodeClaims only once Karpenter's taint is seen, so that clusters without the CRD are never asked for it.
        if may_start && cache.read(shows_karpenter) {
            (claims, may_start) = (node_claims(client), false);
        }
        let (rules, now) = (&options.taints, Timestamp::now());
        let writes = cache.read(|snapshot| taints::plan(snapshot, policy, rules, &deadlines, now));
        let retry_in = match store.apply_within_limit(writes, &mut rate_limit).await {
            Ok(wait) => wait.unwrap_or(Duration::MAX),
            Err(error) => {
                warn!("cannot record what another drainer is doing: {error:#}");
                sleep(RETRY_PAUSE).await;
                continue;
            }
        };
        tokio::select! {
            _ = cache_changes.next() => {}
            () = sleep(retry_in) => {}
            Some(events) = claims.next() => for event in events {
                update_deadlines(event, &mut deadlines);
            }
        }
    }
}

fn shows_karpenter(snapshot: &Snapshot) -> bool {
    let mut tainted = snapshot.nodes.tagged(Tag::Tainted);
    tainted.any(|node| node.has_taint("karpenter.sh/disrupted"))
}

fn node_claims(client: &Client) -> NodeClaims {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", "NodeClaim"));
    let events = read::watch(Api::all_with(client.clone(), &kind), Default::default());
    events.ready_chunks(500).boxed()
}

fn update_deadlines(
    event: watcher::Event<DynamicObject>,
    deadlines: &mut BTreeMap<String, Timestamp>,
) {
    let (claim, exists) = match event {
        watcher::Event::Apply(claim) | watcher::Event::InitApply(claim) => (claim, true),
        watcher::Event::Delete(claim) => (claim, false),
        // Interruptions keep the deadlines that they were given.
        watcher::Event::Init => return deadlines.clear(),
        watcher::Event::InitDone => return,
    };
    let Some(node) = claim.data["status"]["nodeName"].as_str() else {
        return;
    };
    let time = claim.annotations().get(TERMINATION_TIME).filter(|_| exists);
    match time.and_then(|time| time.parse().ok()) {
        Some(time) => deadlines.insert(node.into(), time),
        None => deadlines.remove(node),
    };
}
