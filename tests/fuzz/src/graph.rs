//! Graph text, through printing, scheduling, planning and the reference.

use std::collections::HashSet;
use std::sync::{LazyLock, Mutex};

use rocke::fusion::{Place, Plan, Schedule, StepArg};
use rocke::kernels::Spec;
use rocke::{Fusion, Graph, Sizes};

/// The reference is evaluated only where the tensors are this small.
const REFERENCE_BYTES: u64 = 4096;

pub fn run(data: &[u8]) {
    let graph = match Graph::parse(&String::from_utf8_lossy(data)) {
        Ok(graph) => graph,
        Err(error) => return drop(error.to_string()),
    };
    let text = graph.to_string();
    // A short text can ask for a million operations, which is slow and no finding.
    if text.len() > 1 << 16 {
        return;
    }
    let again = Graph::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert!(
        again
            .outputs()
            .map(|(name, ty)| (name, ty.dtype))
            .eq(graph.outputs().map(|it| (it.0, it.1.dtype)))
    );

    let [fused, unfused] = [Fusion::On, Fusion::Off].map(|fusion| graph.schedule(fusion));
    let (machine, value) = (crate::arch_for(data).into(), data.len() as u64 % 5);
    let small: Sizes = graph
        .size_names()
        .map(|name| (name.to_owned(), value))
        .collect();
    for sizes in graph
        .typical_sizes(&Sizes::new())
        .into_iter()
        .chain([small.clone()])
    {
        if let Ok(plan) = fused.plan(&sizes, machine) {
            check(&fused, &plan, &sizes);
        }
    }
    if let Ok(plan) = unfused.plan(&small, machine) {
        check(&unfused, &plan, &small);
        let tensors = graph
            .inputs()
            .chain(graph.outputs())
            .map(|(_, ty)| ty.bytes(&small));
        let moved = unfused.regions().iter().map(|region| {
            let points = region
                .shape()
                .iter()
                .map(|size| size.eval(&small).max(1) as u64);
            points
                .fold(1, u64::saturating_mul)
                .max(unfused.matrix_flops(region, &small))
        });
        if tensors.chain(moved).all(|amount| amount <= REFERENCE_BYTES) {
            let _ = graph.reference(&small, &graph.random_inputs(&small, 0, |_| None).unwrap());
        }
    }
}

/// Every address lies in its tensor, and every kernel is valid and takes its step's arguments.
fn check(schedule: &Schedule, plan: &Plan, sizes: &Sizes) {
    static VERIFIED: LazyLock<Mutex<HashSet<Spec>>> = LazyLock::new(Mutex::default);
    let graph = schedule.graph();
    for step in &plan.steps {
        schedule.bytes_moved(&schedule.regions()[step.region], sizes);
        for arg in &step.args {
            let &StepArg::Address(place, offset) = arg else {
                continue;
            };
            let bytes = match place {
                Place::Input(index) => graph.inputs().nth(index).unwrap().1.bytes(sizes),
                Place::Output(index) => graph.outputs().nth(index).unwrap().1.bytes(sizes),
                Place::Workspace => plan.workspace_bytes,
            };
            assert!(offset <= bytes, "{arg:?} is outside {bytes} bytes");
        }
        if VERIFIED.lock().unwrap().insert(step.spec.clone()) {
            let kernel = step.spec.build();
            assert_eq!(kernel.signature().params.len(), step.args.len());
            rocke::ir::verify(kernel, step.spec.arch()).unwrap_or_else(|error| panic!("{error}"));
        }
    }
}

/// Short graphs mutate into other valid ones far more often than the docs' do.
const BODIES: &[&str] = &[
    "x = x * 2 + s\nx = where(m, x, -inf)\nm = (x > 0) & ~m",
    "x = masked_fill(x, m, float('-inf'))\nz = clamp(z, max=1) ** 2 / sqrt(M)\ny = exp(y).to(f32)",
    "s = sum(z, dim=(0, -1), keepdim=true)\nx = std(z, 0, correction=0)\ny = amax(x, 0)\nm = mean(x, 1, true) > 0",
    "x = layer_norm(x, (4,), none, y)\nz = rms_norm(z, y).to(bf16)\ny = logsumexp(x, 0)",
    "z = matmul(z, z.mT)\ns = y @ y\nx = relu(linear(x, w, y))\nw = w.T",
    "z = z.view(-1, 2, 2)\nz = flatten(z, 1).T\nx = reshape(x, x.shape[0] // 2, -1)\nw = permute(w, 1, 0)",
    "z = z[..., None, 1:-1:2]\ny = x[-1]\nx = x[1:] - x[:-1] + x[:1]\nw = w[-4:, 100:]",
    "x = slice_scatter(x, y, 0, M - 1, M)\nw = expand(y, 4, -1)\nw = slice_scatter(w, w[0] @ w, 1, 0, 4)",
    "a, b = chunk(x, 2, dim=1)\nx = exp(cat([b, -a], 1))\nw = stack([y, y * 2, w[1], y], -1)\nz = cat([z, z])",
    "x = softmax(x @ x.T / 2 + m, -1) @ x\nx = silu(x @ w) * (x @ w.T)",
    "w = embedding(i, x)\ny = gather(y, 0, i)\ni = cat([i, i[1:]])\nz = cumsum(z, 1)",
    "x, j = topk(x, 2)\nm = argmax(x, 1, true) == i[:, None]\ns = float(i[0])\ni = j[:, 0]",
    "q, t = quantize(x, i8)\nx = rope(q * t, y[:2], y[2:])\nw = cast(w, f8e4m3)\nz = z.half() @ w",
    "q = x[None, None]\nx = attention(q, q, q, causal=true, window=2, mask=m)[0, 0]\nw = as_strided(y, [4, 4], [0, 1])",
    "z = conv2d(z[:, None], z[:, None], stride=2, padding=1)\nz = avg_pool2d(max_pool2d(z, 1), 3, 1, 1)[0]",
];

pub fn seeds() -> Vec<Vec<u8>> {
    let inputs = "x: f16[M, 4], y: f16[4], w: f16[4, 4], z: f32[N, M, 4], s: f32[], m: bool[M, 1], i: i64[M]";
    let short = BODIES
        .iter()
        .map(|body| format!("graph g({inputs}) {{\n{body}\nreturn x, y, w, z, s, m, i\n}}"));
    let docs = [
        crate::examples("\n    return "),
        crate::project_files("docs/examples", "graph"),
    ];
    short.chain(docs.concat()).map(String::into_bytes).collect()
}
