fn main() -> std::process::ExitCode {
    predrain::run()
}
