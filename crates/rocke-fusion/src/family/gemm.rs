//! `out = activation(A @ B + bias)`, with A and B stored in any of the ways that the library takes.

use rocke_arch::Scalar;
use rocke_kernels::{Tuning, Weights};

use super::settings::{Setting, Settings, setting};
use super::template::{Template, is_arithmetic};
use super::{Family, Result};
use crate::ops::{SHUFFLE_BYTES, SHUFFLE_COLUMNS, product_type};

pub(super) const TILE: Setting =
    setting("tile", "auto", "MxNxK of one workgroup, such as 128x128x64");
pub(super) const WAVES: Setting =
    setting("waves", "4", "waves in a workgroup, when `tile` is given");

pub(super) const GEMM: Family = Family::new(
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
        TILE,
        WAVES,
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
        "dtype=bf16 m=7000 n=8192 k=8192",
        "dtype=bf16 activation=silu gated=true",
        "grouped=true batch=8 m=1000",
        "weights=gptq4 k=2048",
        "weights=awq m=4 k=2048",
        "dtype=bf16 weights=gptq4 m=16 n=28672",
        "dtype=bf16 weights=mxfp4 m=16 n=28672",
        "dtype=bf16 weights=blocks scaled_input=true m=16 n=7168",
        "dtype=bf16 activation=silu gated=true m=16 n=14336",
        "dtype=bf16 weights=mxfp4 scaled_input=true k=2048",
        "dtype=bf16 weights=blocks scaled_input=true m=512 k=2048",
    ],
    gemm,
);

fn gemm(settings: &Settings<'_>) -> Result<Template> {
    let storage = Storage::new(settings)?;
    let dtype: Scalar = settings.get("dtype")?;
    let usual_out_dtype = if dtype.bytes() == 1 {
        Scalar::F32
    } else {
        dtype
    };
    let out_dtype = settings
        .unless("out_dtype", "auto")?
        .unwrap_or(usual_out_dtype);
    let product = match settings.text("weights") {
        "none" => plain(settings, &storage)?,
        _ => quantized(settings, &storage)?,
    };

    let mut graph = Template::default();
    graph.tuning = tuning(settings)?;
    graph.input("a", product.a.dtype, &product.a.shape);
    graph.input("b", product.b.dtype, &product.b.shape);
    // Sums stay in f32 until they are rounded to the result's type.
    let sums = |b: &str| match (product.expression)(b) {
        sums if product.dtype == out_dtype || product.dtype == Scalar::F32 => sums,
        sums => format!("float(unrounded({sums}))"),
    };
    let mut value = sums("b");
    if settings.get("bias")? {
        graph.input("bias", out_dtype, storage.side(settings, "n")?);
        value += " + bias";
    }
    graph.assign("y", settings.activated(&value)?);
    if settings.get("gated")? {
        graph.input("b_twin", product.b.dtype, &product.b.shape);
        graph.assign("y", format!("y * ({})", sums("b_twin")));
    }
    for (name, Stored { dtype, shape }) in &product.decoders {
        graph.input(name, *dtype, shape);
    }
    if storage.is_grouped {
        let m: u64 = settings.get("m")?;
        let groups = settings.get::<u64>("batch")?.max(1);
        graph.ramp("group_ends", "batch", m / groups + m % groups, m / groups);
    }

    let mut out = "y".to_owned();
    if product.dtype != out_dtype {
        out = format!("cast(y, {out_dtype})");
    }
    if storage.is_out_transposed {
        out += ".mT";
    }
    Ok(graph.returning("out", out))
}

/// The settings that say how the tensors lie in memory.
struct Storage {
    is_a_transposed: bool,
    is_b_transposed: bool,
    is_out_transposed: bool,
    is_shuffled: bool,
    is_grouped: bool,
    /// What comes before a matrix's sizes: a lone product has no batch, and groups share their A.
    a_batch: &'static str,
    b_batch: &'static str,
}

impl Storage {
    fn new(settings: &Settings<'_>) -> Result<Storage> {
        let layout = settings.text("layout").as_bytes();
        if !(2..=3).contains(&layout.len()) || !layout.iter().all(|letter| b"nt".contains(letter)) {
            return Err(settings.invalid("layout", "write two or three of `n` and `t`, such as nt"));
        }
        let is_grouped = settings.get("grouped")?;
        let is_batched = settings.get::<u64>("batch")? != 1;
        Ok(Storage {
            is_a_transposed: layout[0] == b't',
            is_b_transposed: layout[1] == b't',
            is_out_transposed: layout.get(2) == Some(&b't'),
            is_shuffled: settings.get("shuffled")?,
            is_grouped,
            a_batch: if is_batched && !is_grouped {
                "batch, "
            } else {
                ""
            },
            b_batch: if is_batched || is_grouped {
                "batch, "
            } else {
                ""
            },
        })
    }

    /// `n` or `k`. It is a named size, unless the way that B is packed depends on it.
    fn side(&self, settings: &Settings<'_>, key: &str) -> Result<String> {
        Ok(
            match self.is_shuffled || settings.text("weights") != "none" {
                true => settings.get::<u64>(key)?.to_string(),
                false => key.to_owned(),
            },
        )
    }

    /// An A that is not quantised, and its view as `[m, k]`.
    fn plain_a(&self, dtype: Scalar, k: &str) -> (Stored, &'static str) {
        let (shape, view) = match self.is_a_transposed {
            true => (format!("{}{k}, m", self.a_batch), "a.mT"),
            false => (format!("{}m, {k}", self.a_batch), "a"),
        };
        (Stored { dtype, shape }, view)
    }

    fn shuffled_b(&self, settings: &Settings<'_>, dtype: Scalar) -> Result<Stored> {
        let run = SHUFFLE_BYTES / dtype.bytes();
        let pieces = |key, piece: u32| match settings.get::<u64>(key)? {
            size if size.is_multiple_of(piece.into()) => Ok(size / u64::from(piece)),
            _ => Err(settings.invalid(key, format!("a shuffled B needs a multiple of {piece}"))),
        };
        let shape = format!(
            "{}{}, {}, {SHUFFLE_COLUMNS}, {run}",
            self.b_batch,
            pieces("n", SHUFFLE_COLUMNS)?,
            pieces("k", run)?
        );
        Ok(Stored { dtype, shape })
    }

    /// The last argument of a product over groups of rows.
    fn offs(&self) -> &'static str {
        if self.is_grouped {
            ", offs=group_ends"
        } else {
            ""
        }
    }
}

/// An input's type and shape.
struct Stored {
    dtype: Scalar,
    shape: String,
}

/// `A @ B` in the graph's language.
struct Product {
    a: Stored,
    b: Stored,
    /// The scales and zero points of quantised matrices.
    decoders: Vec<(&'static str, Stored)>,
    /// The product, given the name of B.
    expression: Box<dyn Fn(&str) -> String>,
    /// Its type.
    dtype: Scalar,
}

fn plain(settings: &Settings<'_>, storage: &Storage) -> Result<Product> {
    if settings.get("scaled_input")? {
        let fix = "the input is scaled as the weights are, so set `weights`";
        return Err(settings.invalid("scaled_input", fix));
    }
    let a_dtype = settings.get("dtype")?;
    let b_dtype = settings.unless("b_dtype", "auto")?.unwrap_or(a_dtype);
    let (a, a_view) = storage.plain_a(a_dtype, &storage.side(settings, "k")?);
    let (b_shape, b_view) = match storage.is_b_transposed {
        true => ("n, k", ".mT"),
        false => ("k, n", ""),
    };
    let mut b = Stored {
        dtype: b_dtype,
        shape: format!("{}{b_shape}", storage.b_batch),
    };
    let offs = storage.offs();
    let mut dtype = product_type(a_dtype, b_dtype);

    // `@` takes one float type, and 8-bit numbers beside that or each other.
    let is_byte = |it: Scalar| matches!(it, Scalar::U8 | Scalar::I8) || it.is_fp8();
    let suits_matmul = |it: Scalar| is_byte(it) || (is_arithmetic(it) && it == dtype);
    let expression: Box<dyn Fn(&str) -> String> = if storage.is_shuffled {
        if !storage.is_b_transposed {
            return Err(settings.invalid("layout", "a shuffled B is transposed, as in nt"));
        }
        b = storage.shuffled_b(settings, b_dtype)?;
        Box::new(move |b| format!("shuffled_matmul({a_view}, {b}{offs})"))
    } else if storage.is_grouped {
        Box::new(move |b| format!("grouped_mm({a_view}, {b}{b_view}{offs})"))
    } else if suits_matmul(a_dtype) && suits_matmul(b_dtype) {
        Box::new(move |b| format!("{a_view} @ {b}{b_view}"))
    } else {
        dtype = Scalar::F32;
        Box::new(move |b| format!("matmul({a_view}, {b}{b_view}, out_dtype=f32)"))
    };
    Ok(Product {
        a,
        b,
        decoders: Vec::new(),
        expression,
        dtype,
    })
}

fn quantized(settings: &Settings<'_>, storage: &Storage) -> Result<Product> {
    if settings.get("gated")? {
        return Err(settings.invalid("gated", "the second B has no scales, so unset `weights`"));
    }
    let dtype = settings.get("dtype")?;
    let b_dtype = settings
        .unless("b_dtype", "auto")?
        .unwrap_or(Scalar::F8E4M3);
    let group: u64 = settings.get("group")?;
    let weights = Weights::named(settings.text("weights"), b_dtype, group)?;
    let format = settings.text("weights").to_lowercase();
    let k = settings.get("k")?;
    let n = settings.get("n")?;

    let tensors = weights.tensors(dtype, [k, n])?;
    let stored = |&(dtype, [rows, columns]): &(Scalar, [u64; 2])| Stored {
        dtype,
        shape: format!("{}{rows}, {columns}", storage.b_batch),
    };
    let mut b = stored(&tensors[0]);
    let names = ["b_scales", "b_zeros"];
    let mut decoders = Vec::from_iter(names.into_iter().zip(tensors[1..].iter().map(stored)));
    let (mut a, mut a_view) = storage.plain_a(dtype, &storage.side(settings, "k")?);
    let mut arguments = names[..decoders.len()].join(", ");

    if settings.get("scaled_input")? {
        // Each row of A is stored as a column of B is.
        let by_rows = |(dtype, [_, columns]): (Scalar, [u64; 2])| Stored {
            dtype,
            shape: format!("{}m, {columns}", storage.a_batch),
        };
        (a, a_view) = (by_rows(tensors[0]), "a");
        decoders.insert(0, ("a_scales", by_rows(tensors[1])));
        arguments += &format!(", input_scales=a_scales, dtype={dtype}");
    }
    if storage.is_shuffled {
        b = storage.shuffled_b(settings, b.dtype)?;
        arguments += ", shuffled=true";
    }
    arguments += &format!(", format=\"{format}\", group={}", group as i64);
    arguments += storage.offs();
    Ok(Product {
        a,
        b,
        decoders,
        expression: Box::new(move |b| format!("quantized_matmul({a_view}, {b}, {arguments})")),
        dtype,
    })
}

/// A tile that is named has all of K to itself: there is no split-K.
pub(super) fn tuning(settings: &Settings<'_>) -> Result<Tuning> {
    let waves: u32 = settings.get("waves")?;
    if settings.text("tile") == "auto" {
        return Ok(Tuning::default());
    }
    let sides = settings.text("tile").split(['x', 'X']).map(str::parse);
    let sides: Vec<u32> = sides.collect::<Result<_, _>>().unwrap_or_default();
    let [m, n, k] = sides[..] else {
        return Err(settings.invalid("tile", "write `auto`, or three sizes like 128x128x64"));
    };
    format!("tile={m}x{n}x{k}x{waves} parts=1").parse()
}
