//! Hashes the sources that decide a kernel's code, so that no other build's cache entries are taken
//! for ours.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs};

fn main() {
    let mut hasher = DefaultHasher::new();
    for layer in ["ARCH", "IR", "TILE", "KERNELS", "LOWER", "OBJECT"] {
        let root = env::var(format!("DEP_ROCKE_{layer}_ROOT"))
            .expect("each layer's build script names its root");
        println!("cargo::rerun-if-changed={root}/src");
        for path in glob::glob(&format!("{}/src/**/*.rs", glob::Pattern::escape(&root)))
            .expect("it is escaped")
        {
            hash_file(&path.expect("the sources can be listed"), &mut hasher);
        }
    }
    // This file chooses the passes that run.
    println!("cargo::rerun-if-changed=src/engine/kernel_source.rs");
    hash_file("src/engine/kernel_source.rs".as_ref(), &mut hasher);
    println!("cargo::rustc-env=ROCKE_BUILD_ID={:016x}", hasher.finish());
}

fn hash_file(path: &Path, hasher: &mut DefaultHasher) {
    fs::read(path)
        .expect("the sources can be read")
        .hash(hasher);
}
