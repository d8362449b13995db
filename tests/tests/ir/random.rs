//! Seeded random kernels: the text form round-trips, and passes on or off give the host's results.

use fastrand::Rng;
use rocke_arch::Scalar;
use rocke_ir::{Axis, Kernel, Type};
use rocke_tests::devices;

use crate::program::{self, Statement, VARIABLES};
use crate::{kernel, run, verified};

const THREADS: usize = 64;

struct Case {
    statements: Vec<Statement>,
    /// The length of every variable.
    len: usize,
    /// The variables that are stored at the end. The rest are dead code.
    kept: Vec<usize>,
    /// Each element has eight bytes, by variable, then thread.
    input: Vec<u64>,
}

impl Case {
    fn new(seed: u64) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let len = [1, 1, 2, 3][rng.usize(..4)];
        let mut input = Vec::new();
        for ty in VARIABLES {
            input.extend((0..THREADS * len).map(|_| program::number(rng, ty)));
        }
        let kept = (0..VARIABLES.len()).filter(|_| rng.u8(..4) > 0).collect();
        Case {
            statements: program::generate(rng, 16, 2),
            len,
            kept,
            input,
        }
    }

    fn kernel(&self) -> Kernel {
        kernel(THREADS as u32, |k, input, output| {
            let first = k.thread_id(Axis::X) * self.len as u32;
            let index =
                |variable: usize, at: usize| first + (variable * THREADS * self.len + at) as u32;
            let load = |(variable, &ty): (usize, &Scalar)| {
                let elements = (0..self.len).map(|at| {
                    input
                        .element(Scalar::I64, index(variable, at))
                        .load(Type::from(ty))
                });
                k.concat(&elements.collect::<Vec<_>>())
            };
            let results = program::build(
                k,
                &self.statements,
                &VARIABLES.iter().enumerate().map(load).collect::<Vec<_>>(),
            );
            for (&variable, at) in self
                .kept
                .iter()
                .flat_map(|variable| (0..self.len).map(move |at| (variable, at)))
            {
                output
                    .element(Scalar::I64, index(variable, at))
                    .store(results[variable].at(at as u32));
            }
        })
    }

    fn check(&self, output: &[u64], context: &str) {
        for thread in 0..THREADS {
            let of = |values: &[u64], variable: usize| {
                values[(variable * THREADS + thread) * self.len..][..self.len].to_vec()
            };
            let mut expected: Vec<_> = (0..VARIABLES.len())
                .map(|variable| of(&self.input, variable))
                .collect();
            program::interpret(&self.statements, &mut expected);
            for &variable in &self.kept {
                let plain =
                    |bits: &u64| (!VARIABLES[variable].decode(*bits).is_nan()).then_some(*bits);
                let [found, expected] = [&of(output, variable), &expected[variable]]
                    .map(|all| all.iter().map(plain).collect::<Vec<_>>());
                assert_eq!(
                    found, expected,
                    "{context}, thread {thread}, variable {variable}: {:?}",
                    self.statements
                );
            }
        }
    }
}

#[test]
fn printing_then_parsing_changes_nothing() {
    let arch = rocke_arch::known_arches()[0];
    for seed in 0..200 {
        let built = Case::new(seed).kernel();
        let parsed: Kernel = built.to_string().parse().unwrap();
        assert_eq!(parsed.to_string(), built.to_string(), "seed {seed}");
        let [built, parsed] =
            [built, parsed].map(|kernel| rocke_ir::verify(kernel, arch).unwrap().optimize());
        assert_eq!(
            parsed.kernel().to_string(),
            built.kernel().to_string(),
            "seed {seed}"
        );
        rocke_ir::verify(parsed.kernel().clone(), arch).unwrap();
    }
}

/// `ROCKE_TEST_SEEDS` sets how many kernels each device runs.
#[test]
fn passes_on_and_off_give_the_hosts_results() {
    let seeds: u64 = std::env::var("ROCKE_TEST_SEEDS").map_or(6, |count| count.parse().unwrap());
    for (index, device) in (0..).zip(devices()) {
        for seed in index * seeds..(index + 1) * seeds {
            let case = Case::new(seed);
            let plain = verified(&case.kernel(), &device);
            for (passes, kernel) in [("on", plain.optimize()), ("off", plain)] {
                let output = run(&device, &kernel, 1, &case.input, case.input.len());
                case.check(
                    &output,
                    &format!("{}, seed {seed}, passes {passes}", device.name()),
                );
            }
        }
    }
}
