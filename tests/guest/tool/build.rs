//! Compiles `helper.c` for the guest.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=helper.c");
    let variable = |name| env::var(name).expect("Cargo sets it");
    let status = Command::new("cc")
        .args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "helper.c"])
        .arg(format!("-m{}", variable("CARGO_CFG_TARGET_POINTER_WIDTH")))
        .args(["-o", &format!("{}/helper", variable("OUT_DIR"))])
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile helper.c");
}
