//! Every family at three sizes, which have shaped no default but those of `top_k` and `moe_sort`.

use rocke::fusion::families;

/// What each family's settings stand for. The last is ten times the work of the one before it.
const SIZES: [&str; 3] = ["small", "usual", "tenfold"];

const ROWS: [&str; 3] = [
    "rows=7 cols=300",
    "rows=6000 cols=5120",
    "rows=60000 cols=5120",
];
const ATTENTION: [&str; 3] = [
    "heads=3 queries=50 keys=70 head_size=64",
    "heads=24 queries=3000 keys=3000 causal=true",
    "batch=10 heads=24 queries=3000 keys=3000 causal=true",
];

fn settings(family: &str) -> [&'static str; 3] {
    match family {
        "gemm" => [
            "m=30 n=200 k=96",
            "m=2500 n=3584 k=3584",
            "m=25000 n=3584 k=3584",
        ],
        "conv" => [
            "batch=1 side=9 channels=24 filters=40",
            "batch=24 side=40 channels=192 filters=192",
            "batch=240 side=40 channels=192 filters=192",
        ],
        "pool" => [
            "batch=1 side=9 channels=24",
            "batch=48 side=80 channels=96 stride=2",
            "batch=480 side=80 channels=96 stride=2",
        ],
        "moe_sort" => [
            "tokens=5 experts=4",
            "tokens=6000 choices=6 experts=60",
            "tokens=60000 choices=6 experts=60",
        ],
        "attention" | "attention_backward" => ATTENTION,
        "append_kv" => [
            "tokens=3 pages=9",
            "tokens=6000 pages=8000",
            "tokens=60000 pages=8000",
        ],
        _ => ROWS,
    }
}

pub struct Problem {
    pub family: &'static str,
    pub size: &'static str,
    pub settings: Vec<&'static str>,
}

pub fn all() -> impl Iterator<Item = Problem> {
    families().iter().flat_map(|family| {
        let sized = SIZES.into_iter().zip(settings(family.name));
        sized.map(|(size, text)| Problem {
            family: family.name,
            size,
            settings: text.split(' ').collect(),
        })
    })
}
