//! The settings that describe a GEMM.

use rocke_arch::Scalar;

use super::{Coding, Format, GemmOptions, Prologue, Weights};
use crate::family::{Family, FamilyProblem, Operand, Settings, setting};
use crate::{BinaryOp, Formula, GemmTile, Kind, Problem, ProblemError, Term, View};

pub(crate) const GEMM: Family = Family::new(
    "gemm",
    "activation(A @ B + bias), on the matrix cores",
    &[
        setting("dtype", "f16", "the element type of A"),
        setting("b_dtype", "auto", "that of B; by default the same"),
        setting(
            "out_dtype",
            "auto",
            "that of the result and the bias; by default A's, or f32 if that is one byte",
        ),
        setting("m", "4096", "rows of A"),
        setting("n", "4096", "columns of B"),
        setting("k", "4096", "columns of A and rows of B"),
        setting("batch", "1", "how many products"),
        setting(
            "grouped",
            "false",
            "whether each B of the batch takes its own group of the rows of one A",
        ),
        setting(
            "layout",
            "nt",
            "for A, B and perhaps the result, `n` as it is or `t` stored transposed",
        ),
        setting(
            "shuffled",
            "false",
            "whether B is stored in pieces of 16 columns by 16 bytes",
        ),
        setting(
            "weights",
            "none",
            "how B is quantised: gptq4, gptq8, awq, blocks, mxfp8 or mxfp4",
        ),
        setting(
            "scaled_input",
            "false",
            "whether A is quantised like B, for blocks and the MX formats",
        ),
        setting(
            "group",
            "128",
            "the rows of a quantised B that share a scale",
        ),
        setting("bias", "false", "whether to add a value for each column"),
        setting(
            "activation",
            "none",
            "a function of one value, such as gelu_tanh",
        ),
        setting(
            "gated",
            "false",
            "whether to multiply the result by A's product with a second B",
        ),
        setting("tile", "auto", "MxNxK of one workgroup, such as 128x128x64"),
        setting("waves", "4", "waves in a workgroup, when `tile` is given"),
    ],
    &[
        "bias=true activation=gelu_tanh",
        "dtype=bf16 layout=nn m=100 n=512 k=2048",
        "layout=tnt m=257 n=131 k=67 batch=3",
        "dtype=f32 m=256 n=256 k=256",
        "dtype=i8 m=512 n=512 k=512",
        "dtype=f8e4m3 out_dtype=bf16 shuffled=true",
        "dtype=bf16 m=8 n=1024 k=8192",
        "dtype=bf16 m=1",
        "dtype=bf16 activation=silu gated=true",
        "grouped=true batch=8 m=1000",
        "weights=gptq4 k=2048",
        "weights=awq m=4 k=2048",
        "dtype=bf16 weights=mxfp4 scaled_input=true k=2048",
        "dtype=bf16 weights=blocks scaled_input=true m=512 k=2048",
    ],
    problem,
);

fn problem(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let dtype: Scalar = settings.get("dtype")?;
    let or = |key, default| {
        if settings.text(key) == "auto" {
            Ok(default)
        } else {
            settings.get(key)
        }
    };
    let out_dtype = or(
        "out_dtype",
        if dtype.bytes() == 1 {
            Scalar::F32
        } else {
            dtype
        },
    )?;
    let [batch, m, n, k] = [
        settings.get("batch")?,
        settings.get("m")?,
        settings.get("n")?,
        settings.get("k")?,
    ];
    let layout = settings.text("layout").as_bytes();
    if !(2..=3).contains(&layout.len()) || !layout.iter().all(|letter| b"nt".contains(letter)) {
        return Err(settings.invalid("layout", "write two or three of `n` and `t`, such as nt"));
    }
    let mut options = GemmOptions {
        is_grouped: settings.get("grouped")?,
        is_shuffled: settings.get("shuffled")?,
        ..Default::default()
    };
    let matrix = |place: usize, dtype, [rows, columns]: [u64; 2]| {
        let is_transposed = layout.get(place) == Some(&b't');
        let mut view = View::contiguous(
            dtype,
            &if is_transposed {
                [batch, columns, rows]
            } else {
                [batch, rows, columns]
            },
        );
        if is_transposed {
            view.strides.swap(1, 2);
        }
        if options.is_grouped && place != 1 {
            view.strides[0] = 0;
        }
        view
    };
    let (mut a, outputs) = (matrix(0, dtype, [m, k]), vec![matrix(2, out_dtype, [m, n])]);
    let mut has_k_first = layout[1] == b'n';
    let b = match settings.text("weights") {
        "none" if settings.get("scaled_input")? => {
            return Err(settings.invalid(
                "scaled_input",
                "the input is scaled as the weights are, so set `weights`",
            ));
        }
        "none" => matrix(1, or("b_dtype", dtype)?, [k, n]),
        name => {
            let weights =
                Weights::named(name, or("b_dtype", Scalar::F8E4M3)?, settings.get("group")?)?;
            let (b, prologue) = weights.matrix(dtype, [k, n], &[batch], false)?;
            options.prologues[1] = Some(prologue);
            has_k_first = weights.has_k_first();
            if settings.get("scaled_input")? {
                let (view, prologue) =
                    weights.input(dtype, [m, k], &[batch], options.is_grouped)?;
                (a, options.prologues[0]) = (view, Some(prologue));
            }
            b
        }
    };
    let tile = match settings.text("tile") {
        "auto" => None,
        text => match text
            .split(['x', 'X'])
            .map(str::parse)
            .collect::<Result<Vec<u32>, _>>()
            .as_deref()
        {
            Ok(&[m, n, k]) => Some(GemmTile {
                m,
                n,
                k,
                waves: settings.get("waves")?,
            }),
            _ => {
                return Err(
                    settings.invalid("tile", "write `auto`, or three sizes like 128x128x64")
                );
            }
        },
    };

    let (mut formula, mut inputs) = (Formula::default(), Vec::new());
    let mut value = formula.push(Term::Product);
    if settings.get("bias")? {
        inputs.push(View {
            strides: vec![0, 0, 1],
            ..View::contiguous(out_dtype, &[])
        });
        let bias = formula.push(Term::Input(0));
        value = formula.binary(BinaryOp::Add, value, bias);
    }
    value = settings.activation(&mut formula, value, out_dtype)?;
    if settings.get("gated")? {
        options.twin = Some(b.clone());
        let twin = formula.push(Term::TwinProduct);
        value = formula.binary(BinaryOp::Mul, value, twin);
    }
    formula.output(value);

    let is_flipped = [
        layout[0] == b't' && options.prologues[0].is_none(),
        has_k_first,
    ];
    let storage = Storage {
        options: &options,
        batch,
    };
    let mut left = storage.factor(0, &a, [m, k], is_flipped[0]);
    let mut right = storage.factor(1, &b, [n, k], is_flipped[1]);
    let mut operands = vec![left.remove(0), right.remove(0)];
    operands.extend(inputs.iter().map(|_| Operand::new("bias", out_dtype, [n])));
    let twin = options.twin.as_ref().map(|_| Operand {
        name: "b_twin".into(),
        ..operands[1].clone()
    });
    operands.extend(twin.into_iter().chain(left).chain(right));
    if options.is_grouped {
        let share = m / batch.max(1);
        operands.push(
            Operand::new("group_ends", Scalar::I32, [batch]).ramp(share + m % batch.max(1), share),
        );
    }
    let sides = if layout.get(2) == Some(&b't') {
        [n, m]
    } else {
        [m, n]
    };
    operands.push(Operand::new("out", out_dtype, storage.shape(0, &sides)).written());

    let factors = [
        if options.is_grouped { 1 } else { batch },
        m,
        n,
        k,
        1 + u64::from(options.twin.is_some()),
    ];
    let (kind, shape) = (
        Kind::Gemm {
            k,
            a,
            b,
            tile,
            options,
        },
        vec![batch, m, n],
    );
    let problem = Problem {
        kind,
        shape,
        inputs,
        outputs,
        scalars: Vec::new(),
        formula,
    };
    Ok(FamilyProblem::new(problem, operands).multiplying(&factors))
}

/// Says what shapes a GEMM's tensors are stored in. A's side is 0, and B's is 1.
struct Storage<'a> {
    options: &'a GemmOptions,
    batch: u64,
}

impl Storage<'_> {
    /// A lone product has no batch axis, and groups share their rows.
    fn shape(&self, side: usize, matrix: &[u64]) -> Vec<u64> {
        let has_batch = if self.options.is_grouped {
            side == 1
        } else {
            self.batch != 1
        };
        has_batch
            .then_some(self.batch)
            .into_iter()
            .chain(matrix.iter().copied())
            .collect()
    }

    /// A matrix with so many points along M or N and along K, and then the tensors that decode it.
    fn factor(
        &self,
        side: usize,
        matrix: &View,
        points: [u64; 2],
        has_k_first: bool,
    ) -> Vec<Operand> {
        let prologue = self.options.prologues[side].as_ref();
        let others = prologue
            .into_iter()
            .flat_map(|Prologue { inputs, .. }| inputs);
        let parts = [(
            matrix.dtype,
            prologue.map_or(Coding::Plain, |prologue| prologue.coding),
        )]
        .into_iter()
        .chain(others.map(|(view, coding)| (view.dtype, *coding)));
        let operand = |(suffix, (dtype, coding)): (&str, (Scalar, Coding))| {
            let [across, along] =
                [0, 1].map(|axis| points[axis].div_ceil(1 << coding.shifts(dtype)[axis]));
            let run = 16 / u64::from(dtype.bytes());
            let stored = match has_k_first {
                true => vec![along, across],
                false if self.options.is_shuffled && side == 1 && suffix.is_empty() => {
                    vec![across.div_ceil(16), along.div_ceil(run), 16, run]
                }
                false => vec![across, along],
            };
            let mut operand = Operand::new(
                format!("{}{suffix}", ["a", "b"][side]),
                dtype,
                self.shape(side, &stored),
            );
            operand.is_packed = coding.format() != Format::Number;
            if coding.format() == Format::Exponent {
                operand.within(120..128)
            } else {
                operand
            }
        };
        ["", "_scales", "_zeros"]
            .into_iter()
            .zip(parts)
            .map(operand)
            .collect()
    }
}
