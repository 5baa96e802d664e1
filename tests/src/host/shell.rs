//! Running other programs, with errors that say what ran and what it said.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// What a finished program left, whether it succeeded or not.
#[derive(Debug)]
pub struct Finished {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

#[allow(async_fn_in_trait)]
pub trait Run {
    /// Runs to the end. A failing exit status is not an error.
    async fn outcome(&mut self) -> Result<Finished>;
    /// Runs to the end and returns the standard output, or fails with all that the program said.
    async fn run(&mut self) -> Result<String>;
    /// Runs with its output on the user's terminal.
    async fn show(&mut self) -> Result<()>;
}

impl Run for Command {
    async fn outcome(&mut self) -> Result<Finished> {
        let output = self.stdin(Stdio::null()).output().await;
        let output = output.with_context(|| format!("starting `{}`", line(self)))?;
        Ok(output.into())
    }

    async fn run(&mut self) -> Result<String> {
        let Finished {
            code,
            stdout,
            stderr,
        } = self.outcome().await?;
        ensure!(
            code == Some(0),
            "`{}` failed:\n{}",
            line(self),
            format!("{stdout}{stderr}").trim_end()
        );
        Ok(stdout)
    }

    async fn show(&mut self) -> Result<()> {
        let status = self
            .status()
            .await
            .with_context(|| format!("starting `{}`", line(self)))?;
        ensure!(status.success(), "`{}` failed: {status}", line(self));
        Ok(())
    }
}

fn line(command: &Command) -> String {
    let command = command.as_std();
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ")
}
