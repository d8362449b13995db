//! Code objects: reading a linked one, and linking one that is not.

use rocke::object::{CodeObject, link};
use rocke::runtime::{Compiler, Environment};

pub fn run(data: &[u8]) {
    read(data);
    if let Ok(linked) = link(data) {
        read(&linked);
    }
}

fn read(bytes: &[u8]) {
    let Ok(object) = CodeObject::parse(bytes) else {
        return;
    };
    assert!(
        object
            .kernels()
            .iter()
            .all(|kernel| !object.code(kernel).is_empty())
    );
    if object.image_bytes() <= 1 << 20 {
        assert_eq!(object.image(1 << 40).len() as u64, object.image_bytes());
    }
}

/// It has arguments, a call, LDS, and constant, initialised and zeroed data.
pub const KERNEL: &str = r#"
target triple = "amdgcn-amd-amdhsa"
@table = hidden addrspace(4) constant [2 x i32] [i32 10, i32 20]
@seeded = protected addrspace(1) global i32 7
@zeroed = hidden addrspace(1) global [9 x i32] zeroinitializer
@shared = internal addrspace(3) global i32 undef
define hidden void @keep(i32 %x) noinline {
  store i32 %x, ptr addrspace(1) @zeroed
  ret void
}
define amdgpu_kernel void @lookup(ptr addrspace(1) %out, i32 %i) {
  %entry = getelementptr i32, ptr addrspace(4) @table, i32 %i
  %a = load i32, ptr addrspace(4) %entry
  store volatile i32 %a, ptr addrspace(3) @shared
  call void @keep(i32 %a)
  %b = load i32, ptr addrspace(1) @seeded
  store i32 %b, ptr addrspace(1) %out
  ret void
}"#;

pub fn seeds() -> Vec<Vec<u8>> {
    let compiler = Compiler::new(Environment::current());
    let relocatable = |target: &str| {
        compiler
            .relocatable(KERNEL, target.parse().unwrap())
            .unwrap()
    };
    let objects = ["gfx942:xnack-", "gfx1201"].map(relocatable);
    objects
        .into_iter()
        .flat_map(|object| [link(&object).unwrap(), object])
        .collect()
}
