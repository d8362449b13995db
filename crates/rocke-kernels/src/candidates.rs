//! The configurations that are worth trying for a problem, and their text form.

use std::fmt;
use std::str::FromStr;

use rocke_arch::Scalar;

use crate::geometry::Geometry;
use crate::{Arg, Dispatch, GemmTile, Kind, Machine, Problem, ProblemError, Tuning};

/// One of a problem's tensors, as a tuner must allocate it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Footprint {
    /// What launches call it.
    pub arg: Arg,
    /// Its element type.
    pub dtype: Scalar,
    /// No kernel goes past this many elements.
    pub elements: u64,
}

impl Problem {
    /// The configurations that fit the machine and differ in their launches. The default comes first.
    pub fn candidates(&self, machine: Machine) -> Vec<(Tuning, Dispatch)> {
        let wishes = match self.kind {
            Kind::Pointwise => Vec::new(),
            Kind::Rows { .. } => row_wishes(),
            Kind::Gemm { .. } => crate::gemm::candidates::wishes(self, machine).unwrap_or_default(),
        };
        let mut found: Vec<(Tuning, Dispatch)> = Vec::new();
        for tuning in [Tuning::default()].into_iter().chain(wishes) {
            let dispatch = self.dispatch_tuned(machine, tuning).ok();
            let new = dispatch.filter(|dispatch| found.iter().all(|(_, known)| known != dispatch));
            found.extend(new.map(|dispatch| (tuning, dispatch)));
        }
        found
    }

    /// The memory that its launches touch.
    pub fn footprints(&self) -> Result<Vec<Footprint>, ProblemError> {
        let Geometry { sizes, tensors, .. } = Geometry::of(self, false, Tuning::default())?;
        let footprints = tensors.into_iter().map(|tensor| Footprint {
            arg: tensor.arg,
            dtype: tensor.view.dtype,
            elements: tensor.view.span(&sizes),
        });
        Ok(footprints.collect())
    }
}

fn row_wishes() -> Vec<Tuning> {
    let mut wishes = Vec::new();
    for threads in [32, 64, 128, 256, 512, 1024].map(Some) {
        let base = Tuning {
            threads,
            ..Tuning::default()
        };
        wishes.extend([None, Some(1), Some(2), Some(4)].map(|unroll| Tuning { unroll, ..base }));
        wishes.extend([0, u32::MAX].map(|bytes| Tuning {
            lds_bytes: Some(bytes),
            ..base
        }));
        wishes.extend([1, 2, 4, 8].map(|cluster| Tuning {
            cluster: Some(cluster),
            ..base
        }));
        wishes.extend([1, 4, 16].map(|parts| Tuning {
            parts: Some(parts),
            ..base
        }));
    }
    wishes
}

impl Tuning {
    fn numbers(&mut self) -> [(&'static str, &mut Option<u32>); 6] {
        let Tuning {
            threads,
            unroll,
            lds_bytes,
            cluster,
            parts,
            stages,
            tile: _,
            align_rows: _,
        } = self;
        [
            ("threads", threads),
            ("unroll", unroll),
            ("lds_bytes", lds_bytes),
            ("cluster", cluster),
            ("parts", parts),
            ("stages", stages),
        ]
    }
}

/// As tuning files hold it: `default`, or wishes such as `tile=128x128x64x4 stages=3`, the last side being the waves.
impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut wishes = Vec::from_iter(
            self.tile
                .map(|GemmTile { m, n, k, waves }| format!("tile={m}x{n}x{k}x{waves}")),
        );
        wishes.extend(
            self.clone()
                .numbers()
                .into_iter()
                .filter_map(|(name, value)| Some(format!("{name}={}", (*value)?))),
        );
        wishes.extend(self.align_rows.then(|| "align_rows".to_owned()));
        f.pad(&if wishes.is_empty() {
            "default".to_owned()
        } else {
            wishes.join(" ")
        })
    }
}

impl FromStr for Tuning {
    type Err = ProblemError;

    fn from_str(text: &str) -> Result<Tuning, ProblemError> {
        let mut tuning = Tuning::default();
        let mut seen = Vec::new();
        for wish in text.split_whitespace() {
            let (name, value) = wish.split_once('=').unwrap_or((wish, ""));
            if seen.contains(&name) {
                return Err(ProblemError(format!("`{name}` is set twice in `{text}`")));
            }
            seen.push(name);
            let values: Vec<u32> = value
                .split('x')
                .map(str::parse)
                .collect::<Result<_, _>>()
                .unwrap_or_default();
            match (name, &values[..]) {
                ("default", []) => {}
                ("align_rows", []) => tuning.align_rows = true,
                ("tile", &[m, n, k, waves]) => tuning.tile = Some(GemmTile { m, n, k, waves }),
                _ => match (
                    tuning
                        .numbers()
                        .into_iter()
                        .find(|(known, _)| *known == name),
                    &values[..],
                ) {
                    (Some((_, slot)), &[number]) => *slot = Some(number),
                    _ => {
                        let numbers: String = Tuning::default()
                            .numbers()
                            .map(|(name, _)| format!(", {name}=N"))
                            .concat();
                        return Err(ProblemError(format!(
                            "`{wish}` is not a setting of a kernel\n\
                             note: the settings are default, tile=MxNxKxWAVES{numbers} and align_rows"
                        )));
                    }
                },
            }
        }
        Ok(tuning)
    }
}
