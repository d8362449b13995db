//! Gathers the tutorial's Rust code, each line at the number that it has on the page.

use std::path::Path;
use std::{env, fs};

const TUTORIAL: &str = "../docs/tutorial.md";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={TUTORIAL}");
    let (mut code, mut is_rust) = (String::new(), false);
    for line in fs::read_to_string(TUTORIAL)?.lines() {
        if line.starts_with("```") {
            is_rust = line == "```rust";
        } else if is_rust {
            code.push_str(line);
        }
        code.push('\n');
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("tutorial.rs"), code)
}
