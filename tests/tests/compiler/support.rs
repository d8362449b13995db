//! Kernels, directory trees and fake libraries.

use rocke_arch::{Flavor, Target};

pub fn target(id: &str) -> Target {
    id.parse().unwrap()
}

/// A module with one kernel, whose only argument is `%out`.
pub fn module(flavor: &Flavor, name: &str, body: &str, rest: &str) -> String {
    format!(
        "target datalayout = \"{}\"\ntarget triple = \"amdgcn-amd-amdhsa\"\n\
         define amdgpu_kernel void @{name}(ptr addrspace(1) %out) #0 {{\n{body}\nret void\n}}\n{rest}\n\
         attributes #0 = {{ nounwind }}\n\
         !llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 500}}\n",
        flavor.data_layout
    )
}

pub fn store_kernel(flavor: &Flavor, value: usize) -> String {
    module(flavor, "store", &format!("store i32 {value}, ptr addrspace(1) %out"), "")
}
