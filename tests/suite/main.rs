//! What `hcp` promises, under either enforcer. It is one program, so that it is linked once.

mod built_in;
mod deny;
mod files;
mod names;
mod opens;

fn main() -> std::process::ExitCode {
    hcp_tests::runner::main()
}
