//! The settings that describe a GEMM.

use rocke_arch::Scalar;

use super::{GemmOptions, Weights};
use crate::family::{Family, Settings, setting};
use crate::{BinaryOp, Formula, GemmTile, Kind, Operator, Problem, ProblemError, Term, View};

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
        setting("grouped", "false", "whether each B of the batch takes its own group of the rows of one A"),
        setting("layout", "nt", "for A, B and perhaps the result, `n` as it is or `t` stored transposed"),
        setting("shuffled", "false", "whether B is stored in pieces of 16 columns by 16 bytes"),
        setting("weights", "none", "how B is quantised: gptq4, gptq8, awq, blocks, mxfp8 or mxfp4"),
        setting("scaled_input", "false", "whether A is quantised like B, for blocks and the MX formats"),
        setting("group", "128", "the rows of a quantised B that share a scale"),
        setting("bias", "false", "whether to add a value for each column"),
        setting("activation", "none", "a function of one value, such as gelu_tanh"),
        setting("gated", "false", "whether to multiply the result by A's product with a second B"),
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

fn problem(settings: &Settings<'_>) -> Result<Box<dyn Operator>, ProblemError> {
    let dtype: Scalar = settings.get("dtype")?;
    let or = |key, default| if settings.text(key) == "auto" { Ok(default) } else { settings.get(key) };
    let out_dtype = or("out_dtype", if dtype.bytes() == 1 { Scalar::F32 } else { dtype })?;
    let [batch, m, n, k] =
        [settings.get("batch")?, settings.get("m")?, settings.get("n")?, settings.get("k")?];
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
            &if is_transposed { [batch, columns, rows] } else { [batch, rows, columns] },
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
    let b = match settings.text("weights") {
        "none" => matrix(1, or("b_dtype", dtype)?, [k, n]),
        name => {
            let weights = Weights::named(name, or("b_dtype", Scalar::F8E4M3)?, settings.get("group")?)?;
            let (b, prologue) = weights.matrix(dtype, [k, n], &[batch], false)?;
            options.prologues[1] = Some(prologue);
            if settings.get("scaled_input")? {
                let (view, prologue) = weights.input(dtype, [m, k], &[batch], options.is_grouped)?;
                (a, options.prologues[0]) = (view, Some(prologue));
            }
            b
        }
    };
    let tile = match settings.text("tile") {
        "auto" => None,
        text => match text.split(['x', 'X']).map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[m, n, k]) => Some(GemmTile { m, n, k, waves: settings.get("waves")? }),
            _ => return Err(settings.invalid("tile", "write `auto`, or three sizes like 128x128x64")),
        },
    };

    let (mut formula, mut inputs) = (Formula::default(), Vec::new());
    let mut value = formula.push(Term::Product);
    if settings.get("bias")? {
        inputs.push(View { strides: vec![0, 0, 1], ..View::contiguous(out_dtype, &[]) });
        let bias = formula.push(Term::Input(0));
        value = formula.binary(BinaryOp::Add, value, bias);
    }
    value = settings.activation(&mut formula, value)?;
    if settings.get("gated")? {
        options.twin = Some(b.clone());
        let twin = formula.push(Term::TwinProduct);
        value = formula.binary(BinaryOp::Mul, value, twin);
    }
    formula.output(value);
    let kind = Kind::Gemm { k, a, b, tile, options };
    Ok(Box::new(Problem { kind, shape: vec![batch, m, n], inputs, outputs, scalars: Vec::new(), formula }))
}
