//! Names the shared library as it is installed.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Before 1.0, each minor version has an ABI of its own.
    let version = concat!(
        env!("CARGO_PKG_VERSION_MAJOR"),
        ".",
        env!("CARGO_PKG_VERSION_MINOR")
    );
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librocke.so.{version}");
    // Its thread pools outlive every handle, so `dlclose` must leave their code mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
