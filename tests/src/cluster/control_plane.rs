//! etcd, the API server, the controller manager and the scheduler, on the control-plane host.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{CONTROL, Cluster, User};
use crate::harness::wait::until;
use crate::host::shell::Run;

pub const DAEMONS: [&str; 4] = [
    "kube-scheduler",
    "kube-controller-manager",
    "kube-apiserver",
    "etcd",
];

/// The API server's watch cache is off for these, which predrain doesn't watch or which stay empty. Each cache
/// costs a message for every progress report of etcd's, and those are most of an idle cluster's work.
const UNCACHED: &str = "apiservices.apiregistration.k8s.io certificatesigningrequests.certificates.k8s.io
    clusterrolebindings.rbac.authorization.k8s.io clusterroles.rbac.authorization.k8s.io configmaps
    controllerrevisions.apps cronjobs.batch csidrivers.storage.k8s.io csinodes.storage.k8s.io
    csistoragecapacities.storage.k8s.io deviceclasses.resource.k8s.io endpoints endpointslices.discovery.k8s.io
    flowschemas.flowcontrol.apiserver.k8s.io ingressclasses.networking.k8s.io ingresses.networking.k8s.io
    ipaddresses.networking.k8s.io jobs.batch limitranges mutatingwebhookconfigurations.admissionregistration.k8s.io
    networkpolicies.networking.k8s.io persistentvolumes podtemplates priorityclasses.scheduling.k8s.io
    prioritylevelconfigurations.flowcontrol.apiserver.k8s.io replicationcontrollers resourceclaims.resource.k8s.io
    resourceclaimtemplates.resource.k8s.io resourcequotas resourceslices.resource.k8s.io
    rolebindings.rbac.authorization.k8s.io roles.rbac.authorization.k8s.io runtimeclasses.node.k8s.io secrets
    serviceaccounts servicecidrs.networking.k8s.io storageclasses.storage.k8s.io
    validatingadmissionpolicies.admissionregistration.k8s.io
    validatingadmissionpolicybindings.admissionregistration.k8s.io
    validatingwebhookconfigurations.admissionregistration.k8s.io volumeattributesclasses.storage.k8s.io";

/// In memory, so that a busy disk stalls no write.
pub fn etcd_folder(cluster: &Cluster) -> PathBuf {
    Path::new("/dev/shm").join(format!("predrain-{}", cluster.name))
}

pub async fn start(cluster: &Cluster) -> Result<()> {
    cluster.add_network("control").await?;
    // A bridge without an address of its own takes its lowest port's, which changes as nodes come and go.
    let bridge = [
        "link add br0 address 02:00:00:00:00:01 up type bridge",
        &format!("addr add {CONTROL}/24 dev br0"),
    ];
    cluster.ip("control", &bridge).await?;
    let forward = "cd /proc/sys/net; echo 1 >ipv4/ip_forward; \
        if [ -d bridge ]; then echo 0 >bridge/bridge-nf-call-iptables; fi";
    cluster
        .command_on("control", "sh")
        .args(["-ec", forward])
        .run()
        .await?;

    // This etcd can't be asked for progress. Unless it reports often, a new watch ends in a 504.
    let flags = format!(
        "--data-dir {} --listen-peer-urls http://127.0.0.1:2380 --listen-client-urls http://127.0.0.1:2379
         --advertise-client-urls http://127.0.0.1:2379 --experimental-watch-progress-notify-interval 700ms",
        etcd_folder(cluster).display()
    );
    cluster.launch("etcd", &flags)?;
    fs::write(
        cluster.folder().join("audit-policy.yaml"),
        include_str!("audit-policy.yaml"),
    )?;
    fs::write(
        cluster.folder().join("admission.yaml"),
        include_str!("admission.yaml"),
    )?;
    cluster.start_api_server().await?;
    cluster.start_controller_manager("")?;
    cluster.launch("kube-scheduler", &cluster.client_flags())
}

impl Cluster {
    /// Kills one of `DAEMONS`.
    pub async fn kill_daemon(&self, name: &str) -> Result<()> {
        self.daemon(name).kill().await
    }

    pub fn daemon_process(&self, name: &str) -> Result<u32> {
        Ok(self
            .daemon(name)
            .pid()
            .with_context(|| format!("{name} does not run"))?
            .try_into()?)
    }

    /// Returns once it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        let uncached = UNCACHED
            .split_whitespace()
            .map(|name| format!("{name}#0"))
            .collect::<Vec<_>>()
            .join(",");
        // Aggregator routing sends webhook calls to pod addresses: this host runs no kube-proxy.
        let flags = format!(
            "--etcd-servers http://127.0.0.1:2379 --advertise-address {CONTROL} --tls-cert-file tls.crt
             --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC
             --service-account-key-file sa.pub --service-account-signing-key-file sa.key
             --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/16
             --allow-privileged --kubelet-preferred-address-types InternalIP --enable-aggregator-routing
             --enable-admission-plugins OwnerReferencesPermissionEnforcement --watch-cache-sizes {uncached}
             --admission-control-config-file admission.yaml
             --audit-policy-file audit-policy.yaml --audit-log-path audit.log --audit-log-maxsize 100000"
        );
        self.launch("kube-apiserver", &flags)?;
        until("the API server", async || {
            let alive = ["etcd", "kube-apiserver"]
                .iter()
                .try_for_each(|name| self.daemon(name).ensure_running());
            if alive.is_ok() {
                tokio::time::sleep(std::time::Duration::from_millis(400)).await;
                self.command_on("control", "kubectl")
                    .args(["get", "--raw", "/readyz"])
                    .run()
                    .await?;
            }
            Ok(alive)
        })
        .await?
    }

    pub fn start_controller_manager(&self, more_flags: &str) -> Result<()> {
        let keys = "--root-ca-file ca.crt --service-account-private-key-file sa.key";
        // A claim that comes before its volume waits for the binder's next round, by default for 15 s.
        let binder = "--pvclaimbinder-sync-period 1s";
        self.launch(
            "kube-controller-manager",
            &format!("{} {keys} {binder} {more_flags}", self.client_flags()),
        )
    }

    fn client_flags(&self) -> String {
        format!(
            "--kubeconfig {} --leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400",
            self.kubeconfig(User::Kubernetes).display()
        )
    }

    fn launch(&self, program: &str, flags: &str) -> Result<()> {
        let mut command = self.command_on("control", "setsid");
        command
            .arg(program)
            .args(flags.split_whitespace())
            .current_dir(self.folder());
        self.daemon(program).start(&mut command)
    }
}
