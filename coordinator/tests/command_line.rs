//! The built program, with no cluster.

use std::{
    io::Write,
    process::{Command, Stdio},
};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
const EXAMPLE: &str = include_str!("../../examples/deployment.yaml");

/// Returns the exit code, the standard output and the standard error.
fn run_as(program: &str, arguments: &[&str], input: &str) -> (i32, String, String) {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .env("KUBECONFIG", "/no/such/kubeconfig");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn run(arguments: &[&str], input: &str) -> (i32, String, String) {
    run_as(env!("CARGO_BIN_EXE_predrain"), arguments, input)
}

#[test]
fn the_examples_pass_the_check() {
    let (code, text, warnings) = run(&["check", "-f", EXAMPLES], "");
    assert_eq!((code, warnings.as_str()), (0, ""), "{text}");
    assert!(
        text.contains("Deployment/web in default: survives\n"),
        "{text}"
    );
}

#[test]
fn the_exit_code_tells_advice_from_errors_from_failure_to_run() {
    let check = |input: String| run(&["check", "-f", "-"], &input);
    let (code, text, _) = check(EXAMPLE.replace("surge: \"true\"", "surge: \"false\""));
    assert!(code == 0 && text.contains("advice"), "{text}");
    let (code, text, _) = check(EXAMPLE.replace("surge: \"true\"", "surge: lots"));
    assert!(
        code == 1 && text.contains("<stdin>:8: predrain.dev/surge: cannot read \"lots\""),
        "{text}"
    );
    let (code, _, error) = check(EXAMPLE.replace("replicas: 1", "replicas: one"));
    assert!(
        code == 2 && error.starts_with("error: <stdin>:10: spec.replicas"),
        "{error}"
    );
    assert_eq!(check(String::new()).0, 2);
    let (code, _, error) = run(&["check"], "");
    assert!(
        code == 2 && error.contains("/no/such/kubeconfig"),
        "{error}"
    );
}

#[test]
fn a_values_file_opts_in_and_fail_on_sets_the_exit_code() {
    let manifest = EXAMPLE.replace("predrain.dev/surge", "example.com/other");
    let check = |values: &str| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(values.as_bytes()).unwrap();
        let path = file.path().to_str().unwrap();
        let mut input = tempfile::NamedTempFile::new().unwrap();
        input.write_all(manifest.as_bytes()).unwrap();
        let input = input.path().to_str().unwrap();
        let (code, text, errors) = run(
            &["check", "-f", input, "--fail-on", "down", "--values", path],
            "",
        );
        (code, text + &errors)
    };
    for (values, expected, words) in [
        (
            "image: {registry: a}\ndefaults: [{settings: {surge: true}}]",
            0,
            "surge: true (defaults[0])",
        ),
        (
            "predrain: {defaults: [{settings: {surge: 2}}], limits: null}",
            0,
            "survives",
        ),
        (
            "default: [{settings: {surge: true}}]",
            1,
            "no value there bears on the result",
        ),
        (
            "defaults: [{settings: {surg: true}}]",
            2,
            "defaults[0].settings",
        ),
        (
            "defaults: [{podSelector: {matchLabels: {app: Web}}, settings: {surge: true}}]",
            1,
            "see to their selectors",
        ),
        (EXAMPLE, 2, "manifests go after -f"),
    ] {
        let (code, said) = check(values);
        assert!(
            code == expected && said.contains(words),
            "{values}: {code}: {said}"
        );
    }
}

#[test]
fn json_and_yaml_hold_the_same_report() {
    let report = |format| run(&["-n", "shop", "check", "-f", "-", "-o", format], EXAMPLE).1;
    let json: serde_json::Value = serde_json::from_str(&report("json")).unwrap();
    assert_eq!(
        json,
        serde_saphyr::from_str::<serde_json::Value>(&report("yaml")).unwrap()
    );
    assert_eq!(json["workloads"][0]["namespace"], "shop");
    assert_eq!(
        json["workloads"][0]["timeLeft"][1],
        serde_json::json!({"cloud": "Azure", "seconds": 17})
    );
}

#[test]
fn the_plug_in_is_the_same_program() {
    let plug_in = env!("CARGO_BIN_EXE_kubectl-predrain");
    assert_eq!(
        run_as(plug_in, &["check", "-f", "-"], "{"),
        run(&["check", "-f", "-"], "{")
    );
    #[cfg(unix)]
    assert!(
        run_as(plug_in, &["drain", "--help"], "")
            .1
            .contains("Usage: kubectl predrain drain")
    );
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, _) = run(&["completion", shell], "");
        assert!(
            code == 0 && script.contains("cleanup") && script.contains("deadline"),
            "{shell}"
        );
    }
}
