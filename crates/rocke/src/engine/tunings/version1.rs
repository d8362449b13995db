//! Migrates the keys of a version 1 tuning file, which spelled out each tensor and the whole
//! formula:
//!
//! ```text
//! pointwise SHAPE VIEW... FORMULA
//! rows SHAPE axes=N VIEW... FORMULA
//! gemm SHAPE k=N VIEW... FORMULA [a=TYPE VIEW... FORMULA] [b=TYPE VIEW... FORMULA] [shuffled]
//!
//! VIEW     f16[1024, 1]@16                  a GEMM's A and B, then the inputs, then the outputs
//! FORMULA  t0=in0 t1=sum(t0) -> t1          with one term after the arrow for each output
//! ```

use rocke_kernels::{FormulaKind, FormulaSummary, MatrixSummary, TensorSummary};

/// Terms such as `f16(t3)` round, and are not functions.
const TYPES: [&str; 10] = [
    "f32",
    "f16",
    "bf16",
    "bool",
    "i8",
    "i16",
    "f8e4m3",
    "f8e5m2",
    "f8e4m3fnuz",
    "f8e5m2fnuz",
];

/// `None` if version 1 cannot have written this text.
pub(super) fn summary(problem: &str) -> Option<FormulaSummary> {
    let text = problem.replace(", ", ",");
    let mut words = text.split_whitespace().peekable();
    let kind = words.next()?;
    let shape = numbers(words.next()?)?;
    let parameter = words.next_if(|word| word.starts_with("k=") || word.starts_with("axes="));

    let mut inputs = Vec::new();
    while let Some(word) = words.next_if(|word| word.contains('@')) {
        inputs.push(tensor(word)?);
    }
    let mut functions = Vec::new();
    let mut is_gated = false;
    for term in words.by_ref().take_while(|&word| word != "->") {
        is_gated |= term.ends_with("=twin_product");
        functions.extend(function(term.split_once('=')?.1));
    }
    let output_count = std::iter::from_fn(|| words.next_if(|word| is_node(word))).count();
    let outputs = inputs.split_off(inputs.len().checked_sub(output_count)?);

    let mut computed = [None, None];
    let mut is_shuffled = false;
    for word in words {
        match word.split_once('=') {
            Some(("a", dtype)) => computed[0] = Some(dtype.to_owned()),
            Some(("b", dtype)) => computed[1] = Some(dtype.to_owned()),
            Some((node, term)) if is_node(node) => functions.extend(function(term)),
            None if word == "shuffled" => is_shuffled = true,
            None if word == "->" || is_node(word) => {}
            _ => inputs.push(tensor(word)?),
        }
    }

    let kind = match (kind, parameter.and_then(|word| word.split_once('='))) {
        ("pointwise", None) => FormulaKind::Pointwise,
        ("rows", Some(("axes", axes))) => FormulaKind::Reduction {
            axes: axes.parse().ok()?,
        },
        ("gemm", Some(("k", k))) if inputs.len() >= 2 => {
            let operands = computed.map(|computed| MatrixSummary {
                stored: inputs.remove(0),
                computed,
            });
            FormulaKind::Gemm {
                k: k.parse().ok()?,
                operands,
                is_gated,
                is_shuffled,
            }
        }
        _ => return None,
    };
    (output_count > 0).then_some(FormulaSummary {
        kind,
        shape,
        inputs,
        outputs,
        functions,
    })
}

fn is_node(word: &str) -> bool {
    word.strip_prefix('t')
        .is_some_and(|index| index.parse::<u32>().is_ok())
}

/// The name in a term such as `exp(t2)`, if it is a reduction or a function of one value.
fn function(term: &str) -> Option<String> {
    let (name, operands) = term.split_once('(')?;
    (!operands.contains(',') && !TYPES.contains(&name)).then(|| name.to_owned())
}

fn tensor(word: &str) -> Option<TensorSummary> {
    let (view, align) = word.split_once('@')?;
    let (dtype, strides) = view.split_at(view.find('[')?);
    Some(TensorSummary {
        dtype: dtype.to_owned(),
        strides: numbers(strides)?,
        align: align.parse().ok()?,
    })
}

fn numbers(list: &str) -> Option<Vec<u64>> {
    serde_json::from_str(list).ok()
}
