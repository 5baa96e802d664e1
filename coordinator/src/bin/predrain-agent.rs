//! The agent is a separate binary, so that nodes don't spend memory on the controller's code.

fn main() -> std::process::ExitCode {
    predrain::run_agent()
}
