//! The agent is a program of its own, so that every node is spared the memory that the controller's code would take.

fn main() -> std::process::ExitCode {
    predrain::run_agent()
}
