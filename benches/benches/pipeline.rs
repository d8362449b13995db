//! Each stage from a specification to a code object, and all of them together.

use std::time::Duration;

use criterion::Criterion;
use rocke::Target;
use rocke::lower::llvm_ir;
use rocke::runtime::{Compiler, Environment};
use rocke_benches::{CASES, build};

fn stages(criterion: &mut Criterion) {
    let (compiler, target) = (Compiler::new(Environment::current()), "gfx942".parse::<Target>().unwrap());
    let flavor = match compiler.flavor(target) {
        Ok(flavor) => flavor,
        Err(error) => return eprintln!("skipped the compile pipeline: {error}"),
    };
    for case in CASES {
        let spec = case.spec(target);
        let kernel = build(&spec);
        let text = llvm_ir(&kernel, &flavor);
        let relocatable = compiler.relocatable(&text, target).unwrap();

        let mut group = criterion.benchmark_group(case.name);
        group
            .sample_size(20)
            .warm_up_time(Duration::from_millis(300))
            .measurement_time(Duration::from_secs(2));
        group.bench_function("build", |bencher| bencher.iter(|| build(&spec)));
        group.bench_function("lower", |bencher| bencher.iter(|| llvm_ir(&kernel, &flavor)));
        group.bench_function("compile", |bencher| {
            bencher.iter(|| compiler.relocatable(&text, target).unwrap())
        });
        group.bench_function("link", |bencher| bencher.iter(|| rocke::object::link(&relocatable).unwrap()));
        group.bench_function("cold", |bencher| {
            bencher.iter(|| compiler.compile(&llvm_ir(&build(&case.spec(target)), &flavor), target).unwrap());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    stages(&mut criterion);
    criterion.final_summary();
}
