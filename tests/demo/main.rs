//! The demonstrations that `cargo xtask demo` runs. Each checks what it claims.

mod home;
mod kernel;
mod poisoned;

use std::process::ExitCode;

use home::Home;

fn main() -> ExitCode {
    let claims = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [hcp, files, fetch] => poisoned::show(hcp, files, fetch),
        [hcp, files] => kernel::show(&Home::new(hcp, "bpf"), files),
        _ => panic!("use `cargo xtask demo`"),
    };
    println!();
    for (claim, holds) in &claims {
        println!("{} {claim}", if *holds { "✓" } else { "✗ FAILED:" });
    }
    ExitCode::from(u8::from(!claims.iter().all(|(_, holds)| *holds)))
}
