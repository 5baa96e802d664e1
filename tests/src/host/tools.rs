//! Fetches the programs that a cluster runs on.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use super::shell::Run;
use super::{Host, lock, os, releases};
use crate::cluster::registry;

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const HELM: &str = "4.2.0";
/// What a release is made with. Each has its name on conda-forge too.
const RELEASE_TOOLS: [(&str, &str); 3] =
    [("crane", "0.21.6"), ("cosign", "3.0.4"), ("syft", "1.44.0")];

/// Programs that need the system's libraries and plug-ins, with their Debian packages.
const INSTALLED: [(&str, &str); 7] = [
    ("chrt", "util-linux"),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("mount", "mount"),
    ("nsenter", "util-linux"),
    ("setsid", "util-linux"),
    ("unshare", "util-linux"),
];

pub fn kubernetes_folder(host: &Host) -> PathBuf {
    host.cache
        .join(format!("kubernetes-{KUBERNETES}-etcd-{ETCD}-helm-{HELM}"))
}

fn release_tool_folder(host: &Host, (name, version): (&str, &str)) -> PathBuf {
    host.cache.join(format!("{name}-{version}"))
}

pub fn release_programs(host: &Host) -> [PathBuf; 3] {
    RELEASE_TOOLS.map(|tool| release_tool_folder(host, tool).join("bin"))
}

fn unpacked(host: &Host) -> PathBuf {
    host.cache.join("debian")
}

pub fn unpacked_programs(host: &Host) -> [PathBuf; 2] {
    ["usr/bin", "usr/sbin"].map(|folder| unpacked(host).join(folder))
}

pub fn cni_plugins(host: &Host) -> Option<PathBuf> {
    let system = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"].map(PathBuf::from);
    let complete = |folder: &PathBuf| {
        ["ptp", "host-local", "loopback"]
            .iter()
            .all(|name| folder.join(name).is_file())
    };
    system
        .into_iter()
        .chain([unpacked(host).join("usr/lib/cni")])
        .find(complete)
}

/// A statically linked busybox. The system's may be linked dynamically, which is no use in an image.
pub fn busybox(host: &Host) -> Option<PathBuf> {
    let candidates = ["bin/busybox", "usr/bin/busybox"].map(|path| unpacked(host).join(path));
    candidates
        .into_iter()
        .chain(host.which("busybox.static"))
        .find(|path| path.is_file())
}

/// Fetches all that a cluster needs and this machine lacks.
pub async fn fetch(host: &Host) -> Result<()> {
    check_machine()?;
    let _lock = lock(&host.cache.join("lock"))?;
    fetch_kubernetes(host).await?;
    fetch_runtime(host).await
}

fn check_machine() -> Result<()> {
    ensure!(
        cfg!(target_os = "linux"),
        "the lab's own cluster needs Linux; `cargo lab demo --context` runs on a cluster that you already have"
    );
    for namespace in ["net", "mnt", "pid", "uts"] {
        let present = Path::new("/proc/self/ns").join(namespace).exists();
        ensure!(
            present,
            "this kernel has no {namespace} namespaces, which the lab's nodes are made of"
        );
    }
    let cgroups =
        ["cgroup.controllers", "memory"].map(|name| Path::new("/sys/fs/cgroup").join(name));
    ensure!(
        cgroups.iter().any(|path| path.exists()),
        "no cgroups are mounted at /sys/fs/cgroup"
    );
    Ok(())
}

async fn fetch_kubernetes(host: &Host) -> Result<()> {
    let folder = kubernetes_folder(host);
    let complete = folder.join("complete");
    if complete.exists() {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(&folder).context("removing an unfinished download")?;
    }
    match conda(host) {
        Some(conda) => {
            eprintln!(
                "Fetching Kubernetes, etcd and Helm from conda-forge into {}",
                folder.display()
            );
            new_environment(&conda, &folder)
                .args([
                    format!("kubernetes-server={KUBERNETES}"),
                    format!("kubernetes-client={KUBERNETES}"),
                ])
                .args([format!("etcd={ETCD}"), format!("kubernetes-helm={HELM}")])
                .run()
                .await?;
        }
        None => {
            ensure!(
                host.which("curl").is_some(),
                "fetching Kubernetes needs micromamba, conda or curl"
            );
            eprintln!(
                "Fetching Kubernetes, etcd and Helm from their makers into {}",
                folder.display()
            );
            for release in releases::pinned(crate::images::architecture())? {
                release.install(&folder.join("bin")).await?;
            }
        }
    }
    Ok(fs::write(complete, "")?)
}

fn conda(host: &Host) -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(|name| host.which(name))
}

/// The packages are still to be named.
fn new_environment(conda: &Path, folder: &Path) -> Command {
    let mut command = Command::new(conda);
    command.args(["create", "--quiet", "--yes", "--override-channels"]);
    command
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(folder);
    command
}

/// Fetches the tested versions. Without conda, the machine's own are used.
pub async fn fetch_for_release(host: &Host, programs: &[&str]) -> Result<()> {
    let _lock = lock(&host.cache.join("lock"))?;
    for (name, version) in RELEASE_TOOLS {
        let folder = release_tool_folder(host, (name, version));
        if !programs.contains(&name) || folder.join("complete").exists() {
            continue;
        }
        let Some(conda) = conda(host) else {
            host.which(name).with_context(|| {
                format!("this needs {name} {version} or later; install it, or micromamba to have it fetched")
            })?;
            continue;
        };
        if folder.exists() {
            fs::remove_dir_all(&folder).context("removing an unfinished download")?;
        }
        eprintln!("Fetching {name} from conda-forge into {}", folder.display());
        let mut create = new_environment(&conda, &folder);
        create.arg(format!("{name}={version}")).run().await?;
        fs::write(folder.join("complete"), "")?;
    }
    Ok(())
}

/// The runtime is unpacked into the cache, not installed: its packages would start a service, and they
/// conflict with Docker's.
async fn fetch_runtime(host: &Host) -> Result<()> {
    let lacks = |program| host.which(program).is_none();
    let mut install: Vec<_> = INSTALLED
        .iter()
        .filter(|(program, _)| lacks(*program))
        .map(|(_, package)| *package)
        .collect();
    install.dedup();
    let unpack: Vec<_> = [
        ("containerd", lacks("containerd") || lacks("ctr")),
        ("runc", lacks("runc")),
        ("containernetworking-plugins", cni_plugins(host).is_none()),
        ("busybox-static", busybox(host).is_none()),
        // Few scenarios need it, so a machine that can't fetch it still runs the others.
        (
            registry::PROGRAM,
            lacks(registry::PROGRAM) && !lacks("apt-get"),
        ),
    ]
    .into_iter()
    .filter_map(|(package, missing)| missing.then_some(package))
    .collect();
    fetch_packages(host, &install, &unpack).await
}

/// The scenarios run without it too, but slower. It is installed, since it needs the system's libraries.
pub async fn fetch_crun(host: &Host) -> Result<()> {
    let _lock = lock(&host.cache.join("lock"))?;
    let missing = host.which("crun").is_none() && host.which("apt-get").is_some();
    fetch_packages(host, missing.then_some("crun").as_slice(), &[]).await
}

/// Only the monitoring scenario needs it.
pub async fn fetch_prometheus(host: &Host) -> Result<()> {
    let _lock = lock(&host.cache.join("lock"))?;
    let missing = ["prometheus", "promtool"]
        .iter()
        .any(|program| host.which(program).is_none());
    fetch_packages(host, &[], missing.then_some("prometheus").as_slice()).await
}

async fn fetch_packages(host: &Host, install: &[&str], unpack: &[&str]) -> Result<()> {
    if install.is_empty() && unpack.is_empty() {
        return Ok(());
    }
    let missing = [install, unpack].concat().join(", ");
    if host.which("apt-get").is_none() {
        bail!(
            "this machine has no apt-get; install what Debian calls {missing}, and run this again"
        );
    }
    eprintln!("Fetching {missing} from the system's package sources");
    as_root("apt-get").args(["update", "-qq"]).run().await?;
    if !install.is_empty() {
        as_root("apt-get")
            .args([
                "install",
                "-qq",
                "--yes",
                "--no-remove",
                "--no-upgrade",
                "--no-install-recommends",
            ])
            .args(install)
            .run()
            .await?;
    }
    if !unpack.is_empty() {
        let downloads = tempfile::tempdir_in(&host.cache)?;
        Command::new("apt-get")
            .args(["download", "-qq"])
            .args(unpack)
            .current_dir(&downloads)
            .run()
            .await?;
        for package in fs::read_dir(&downloads)? {
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(package?.path())
                .arg(unpacked(host))
                .run()
                .await?;
        }
    }
    Ok(())
}

pub(super) fn as_root(program: &str) -> Command {
    let mut command = Command::new(if os::is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", program]);
    command
}
