fn main() -> anyhow::Result<()> {
    predrain_lab::app::main()
}
