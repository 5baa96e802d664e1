//! `cargo lab`. The demo gets a debug build, which takes half as long. All else gets the release build that goes into the images.

use std::env;
use std::io;
use std::process::{Command, ExitCode};

fn main() -> io::Result<ExitCode> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let is_demo = arguments.first().is_some_and(|it| it == "demo");
    // The lab would build the product afterwards. Built together, they keep every core busy.
    if is_demo && cfg!(target_os = "linux") && !cargo("static-build").status()?.success() {
        return Ok(ExitCode::FAILURE);
    }
    let mut lab = cargo("static-run");
    lab.args((!is_demo).then_some("--release"));
    lab.args(["--bin", "lab", "--"]).args(arguments);
    hand_over(lab)
}

/// The aliases are in `.cargo/config.toml`.
fn cargo(alias: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg(alias);
    // `cargo run` describes this package in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// So that a signal reaches the lab, which then removes its clusters.
#[cfg(unix)]
fn hand_over(mut lab: Command) -> io::Result<ExitCode> {
    Err(std::os::unix::process::CommandExt::exec(&mut lab))
}

#[cfg(not(unix))]
fn hand_over(mut lab: Command) -> io::Result<ExitCode> {
    Ok(ExitCode::from(u8::from(!lab.status()?.success())))
}
