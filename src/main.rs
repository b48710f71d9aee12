fn main() -> std::process::ExitCode {
    cudald::run(std::env::args_os().collect())
}
