//! The fixed costs around a compile: cache hits, the first compile of a process, and the worker's isolation.

use std::hint::black_box;

use criterion::{BatchSize, Criterion};
use rocke::arch::Target;
use rocke::runtime::{Cache, CompileError, Compiler, Environment};
use rocke_benches::llvm::InProcess;

const KERNEL: &str = r#"
target triple = "amdgcn-amd-amdhsa"
define amdgpu_kernel void @square(ptr addrspace(1) %data) {
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %element = getelementptr <4 x float>, ptr addrspace(1) %data, i32 %thread
  %x = load <4 x float>, ptr addrspace(1) %element
  %y = fmul <4 x float> %x, %x
  store <4 x float> %y, ptr addrspace(1) %element
  ret void
}
declare i32 @llvm.amdgcn.workitem.id.x()
"#;

fn target() -> Target {
    "gfx942".parse().unwrap()
}

fn cache_hits(criterion: &mut Criterion) {
    let dir = tempfile::tempdir().unwrap();
    let environment = Environment::current().with_var("ROCKE_CACHE_DIR", dir.path());
    let compiler = Compiler::new(environment.clone());
    let target = target();
    // The text is longer than a family's specification, and the code is padded to the size of a GEMM's.
    let ir =
        format!("{KERNEL}@padding = protected addrspace(4) constant [16384 x i8] zeroinitializer");
    let get = |cache: &Cache| {
        cache
            .get(black_box(KERNEL), target, |_| {
                Ok::<_, CompileError>(ir.clone())
            })
            .unwrap()
    };
    let warm = Cache::new(compiler.clone());
    get(&warm);

    let mut group = criterion.benchmark_group("cache");
    group.bench_function("memory_hit", |bencher| bencher.iter(|| get(&warm)));
    group.bench_function("disk_hit", |bencher| {
        bencher.iter(|| get(&Cache::new(compiler.clone())))
    });
    group.bench_function("disk_hit_with_discovery", |bencher| {
        bencher.iter(|| get(&Cache::new(Compiler::new(environment.clone()))));
    });
}

/// Discovery, starting a worker, loading the compiler, asking it for its flavor, and one compile.
fn first_compile(criterion: &mut Criterion) {
    let environment = Environment::current().with_var("ROCKE_CACHE_MIB", "0");
    criterion.bench_function("first_compile", |bencher| {
        let compile = |compiler: &mut Compiler| compiler.compile(KERNEL, target()).unwrap();
        bencher.iter_batched_ref(
            || Compiler::new(environment.clone()),
            compile,
            BatchSize::PerIteration,
        );
    });
}

/// The same LLVM compiles the same kernel, in a worker and in this process.
fn isolation(criterion: &mut Criterion) {
    let compiler = Compiler::new(Environment::current().with_var("ROCKE_COMPILER", "llvm"));
    let in_worker = || compiler.relocatable(KERNEL, target()).unwrap();
    let llvm = InProcess::load(compiler.backend(target()).unwrap().path(), "gfx942").unwrap();
    let in_process = || llvm.compile(KERNEL);
    assert_eq!(in_worker().len(), in_process());

    let mut group = criterion.benchmark_group("isolation");
    group.bench_function("in_worker", |bencher| bencher.iter(in_worker));
    group.bench_function("in_process", |bencher| bencher.iter(in_process));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    cache_hits(&mut criterion);
    first_compile(&mut criterion);
    isolation(&mut criterion);
    criterion.final_summary();
}
