//! Both forms of `cargo lab demo`.

use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(in_the_lab).takes(70).light(),
        scenario!(on_a_users_cluster_it_asks_first_and_cleans_up)
            .takes(60)
            .light()
            .without_predrain(),
    ]
}

async fn in_the_lab(lab: &Lab) -> Result<()> {
    let [plain, surged] = crate::demo::in_lab(lab).await?;
    ensure!(
        plain.failed > 0 && surged.failed == 0,
        "the counts were {plain:?} and {surged:?}"
    );
    Ok(())
}

async fn on_a_users_cluster_it_asks_first_and_cleans_up(lab: &Lab) -> Result<()> {
    let demo = async |answer: &str, node: &str| {
        let script =
            format!("echo {answer} | \"$0\" demo --context lab --node {node} --registry localhost");
        lab.command("sh")
            .args(["-c", &script])
            .arg(crate::runner::this_program())
            .outcome()
            .await
    };
    let writes = || {
        anyhow::Ok(
            lab.audit()?
                .iter()
                .filter(|call| call.by_scenario() && call.is_write())
                .count(),
        )
    };
    let before = writes()?;
    for (answer, node, complaint) in [
        ("", "node1", "nothing was changed"),
        ("y", "node9", "it has node1, node2"),
    ] {
        let refused = demo(answer, node).await?;
        ensure!(
            refused.code == Some(1) && refused.stderr.contains(complaint),
            "{refused:?}"
        );
    }
    ensure!(writes()? == before, "a refused demo wrote to the cluster");

    let Finished {
        code,
        stdout,
        stderr,
    } = demo("y", "node1").await?;
    let failed = |name: &str| {
        let mut counts = stdout
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        counts.find_map(|count| count.parse::<u32>().ok())
    };
    ensure!(
        code == Some(0) && failed("kubectl drain") > Some(0) && failed("predrain") == Some(0),
        "{stdout}{stderr}"
    );

    let node = lab.get("node", "node1").await?;
    ensure!(
        node["spec"]["unschedulable"] != true && !node.has_taint("predrain.dev/draining"),
        "{}",
        node["spec"]
    );
    for kind in [
        "namespaces",
        "clusterroles",
        "validatingwebhookconfigurations",
        "mutatingwebhookconfigurations",
    ] {
        let left = lab
            .list(kind, "")
            .await?
            .into_iter()
            .find(|it| it.name().contains("predrain-demo") && !it.is_terminating());
        ensure!(left.is_none(), "it left {left:?}");
    }
    Ok(())
}
