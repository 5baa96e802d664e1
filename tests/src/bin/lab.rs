fn main() -> std::process::ExitCode {
    predrain_lab::cli::main()
}
