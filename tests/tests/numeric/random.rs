//! Seeded random graphs: fused and not, with our passes and without.

use fastrand::Rng;
use rocke::fusion::{Size, TensorType};
use rocke::kernels::UnaryOp;
use rocke::{Fusion, Graph};

use crate::harness::{Case, ENGINE, FLOATS, devices_for, sizes};

const QUICK_GRAPHS: u64 = 24;

struct Generator {
    rng: Rng,
    sizes: [(&'static str, u64); 2],
    inputs: Vec<String>,
    statements: String,
    values: Vec<(String, TensorType)>,
}

impl Generator {
    fn case(seed: u64) -> Case {
        let mut rng = Rng::with_seed(seed);
        let sizes = ["M", "N"].map(|name| {
            (
                name,
                rng.choice([0, 1, 2, 3, 5, 7, 8, 8, 13, 16, 16, 33, 40])
                    .unwrap(),
            )
        });
        let mut generator = Self {
            rng,
            sizes,
            inputs: Vec::new(),
            statements: String::new(),
            values: Vec::new(),
        };
        let dtype = generator.pick(&FLOATS);
        let shape = generator.pick(&["M, N", "2, M, N", "M, 3, N", "N, M, 8"]);
        let first = generator.input(&format!("{dtype}[{shape}]"));
        generator.try_statement(&first);
        let length = generator.rng.usize(3..12);
        while generator.values.len() < length {
            let known = generator.inputs.len();
            let expression = generator.expression();
            if !generator.try_statement(&expression) {
                generator.inputs.truncate(known);
            }
        }
        let outputs = (0..length).filter(|index| index + 1 == length || generator.rng.u8(..4) == 0);
        let outputs: Vec<_> = outputs.map(|index| format!("v{index}")).collect();
        Case::random(generator.graph("", &outputs.join(", ")).unwrap(), &sizes)
    }

    fn graph(&self, more: &str, outputs: &str) -> Option<Graph> {
        Graph::parse(&format!(
            "graph random({}) {{\n{}{more}return {outputs} }}",
            self.inputs.join(", "),
            self.statements
        ))
        .ok()
    }

    /// Keeps the statement if it is well typed at these sizes, and not too large.
    fn try_statement(&mut self, expression: &str) -> bool {
        let name = format!("v{}", self.values.len());
        let statement = format!("{name} = {expression}\n");
        let Some(graph) = self.graph(&statement, &name) else {
            return false;
        };
        let ty = graph.output(&name).unwrap().1.clone();
        let is_kept = graph
            .infer_sizes(sizes(&self.sizes), [])
            .is_ok_and(|sizes| ty.bytes(&sizes) < 40_000);
        if is_kept {
            self.statements += &statement;
            self.values.push((name, ty));
        }
        is_kept
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn input(&mut self, ty: &str) -> String {
        let name = format!("x{}", self.inputs.len());
        self.inputs.push(format!("{name}: {ty}"));
        name
    }

    /// Recent values are the likeliest, so that graphs are deep.
    fn value(&mut self) -> (String, TensorType) {
        let back = self.rng.usize(..self.values.len()).min(self.rng.usize(..3));
        self.values[self.values.len() - 1 - back].clone()
    }

    fn expression(&mut self) -> String {
        let (x, TensorType { dtype, shape }) = self.value();
        let other = self.values[self.rng.usize(..self.values.len())].0.clone();
        let (dim, keepdim) = (self.rng.usize(..shape.len().max(1)), self.rng.bool());
        let last = shape.last().cloned().unwrap_or(Size::from(1));
        let operator = self.pick(&["+", "-", "*"]);
        match self.rng.u8(..25) {
            0 | 1 => {
                use UnaryOp::*;
                format!(
                    "{}({x})",
                    self.pick(&[Neg, Abs, Sin, Tanh, Sigmoid, Silu, Relu, Gelu, Erf])
                        .name()
                )
            }
            2..=4 => format!("{x} {operator} {other}"),
            5 => {
                let axes = shape.iter().map(|size| {
                    if self.rng.bool() {
                        size.to_string()
                    } else {
                        "1".into()
                    }
                });
                let ty = format!("{dtype}[{}]", axes.collect::<Vec<_>>().join(", "));
                format!("{x} {operator} {}", self.input(&ty))
            }
            6 => format!("where({x} > 0.25, {other}, {x} * 0.5)"),
            7 => format!("cast({x}, {})", self.pick(&FLOATS)),
            8 | 9 => {
                format!(
                    "{}({x}, {dim}, keepdim={keepdim})",
                    self.pick(&["sum", "mean", "amax", "logsumexp"])
                )
            }
            10 => self.pick(&[
                format!("softmax({x}, {dim})"),
                format!("rms_norm({x})"),
                format!("layer_norm({x})"),
            ]),
            11 | 12 => {
                let columns = self.pick(&["M", "N", "8", "5"]);
                match keepdim {
                    true => format!(
                        "{x} @ {}",
                        self.input(&format!("{dtype}[{last}, {columns}]"))
                    ),
                    false => format!(
                        "linear({x}, {})",
                        self.input(&format!("{dtype}[{columns}, {last}]"))
                    ),
                }
            }
            13 => format!("{x} @ {other}.mT * 0.25"),
            14 | 15 => format!("{x}.transpose({dim}, -1)"),
            16 => format!(
                "{x}.{}",
                self.pick(&[
                    "flatten(0, 1)",
                    "flatten(-2)",
                    "reshape(-1, 2)",
                    "reshape(M, -1)",
                    "unsqueeze(1)"
                ])
            ),
            17 => {
                format!(
                    "{x}[{}{}]",
                    ":, ".repeat(dim),
                    self.pick(&["1:", ":-1", "::2", "0", "-1:", "1:4"])
                )
            }
            18 => format!("cat([{x}, {other}], {dim})"),
            19 => {
                format!(
                    "slice_scatter({other}, amax({x}), {dim}, {})",
                    self.pick(&["1, 2", "-2", "none, 3"])
                )
            }
            20 => {
                let [gate, up] = [(); 2].map(|()| self.input(&format!("{dtype}[8, {last}]")));
                format!("silu(linear({x}, {gate})) {operator} linear({x}, {up})")
            }
            21 => format!("cat([-{x}[..., 1:], {x}[..., :1]], -1) {operator} {other}"),
            22 => format!("softmax({x} @ {other}.mT * 0.25, -1) @ {other}"),
            23 => {
                let [a, b] =
                    ["5", "N"].map(|columns| self.input(&format!("{dtype}[{last}, {columns}]")));
                format!("cat([{x} @ {a}, {x} @ tanh({b})], -1)")
            }
            _ => format!("{x}[None].expand(2{})", ", -1".repeat(shape.len())),
        }
    }
}

#[test]
fn random_graphs_give_the_references_results() {
    let count = std::env::var("ROCKE_TEST_GRAPHS")
        .map_or(QUICK_GRAPHS, |count| count.parse().expect("it is a number"));
    let (unoptimised, mut checks) = (ENGINE.clone().without_passes(), Vec::new());
    for seed in 0..count {
        let (case, devices) = (Generator::case(seed), devices_for(&seed.to_string()));
        checks.extend(case.run(&ENGINE, Fusion::On, devices));
        case.run(&ENGINE, Fusion::Off, devices);
        if seed % 4 == 0 {
            case.run(&unoptimised, Fusion::On, devices);
        }
    }
    let conclusive = checks.iter().filter(|check| check.is_conclusive()).count();
    println!("{conclusive} of {} checks were conclusive", checks.len());
    assert!(conclusive * 10 >= checks.len() * 8);
}
