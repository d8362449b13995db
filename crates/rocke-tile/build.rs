//! Tells the `rocke` crate where these sources are, so that its cache keys can cover them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!(
        "cargo::metadata=root={}",
        std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it")
    );
}
