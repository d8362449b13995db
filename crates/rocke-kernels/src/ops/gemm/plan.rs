//! From a GEMM to its launches:
//!
//! ```text
//! orient ─┬─ up to 16 rows, on AMD ──▶ the skinny kernel
//!         ├─ one row ──▶ a reduction along each column of B (GEMV)
//!         └─ otherwise ──▶ the cheapest tile and stream-K split ──▶ one to three launches
//! ```

use rocke_arch::{Arch, Scalar};
use rocke_ir::CacheHint;
use rocke_tile::{Scaling, Side, TileSpace, Tiling};

use super::kernel::{self, Tiled};
use super::layout::{self, Roles};
use super::operands::common_type;
use super::patches::Patches;
use super::{Gemm, GemmConfig, specialized};
use crate::error::{Result, require};
use crate::formula::{BinaryOp, Term};
use crate::kernel::Arg;
use crate::operator::{Dispatcher, Machine};
use crate::ops::reduction::{self, ReductionConfig};
use crate::tensor::{BoundFormula, Facts, Space};

/// A GEMM that has been checked and oriented.
#[derive(Clone)]
pub(super) struct Problem {
    pub space: Space,
    pub roles: Roles,
    pub group_ends: Option<Arg>,
    pub patches: Option<Patches>,
    pub is_transposed: bool,
    /// The scales that the main loop applies, if it multiplies both operands as they are stored.
    pub scaling: Option<Scaling>,
}

impl Problem {
    /// There is none if it stores nothing.
    pub fn new(gemm: &Gemm, facts: Facts) -> Result<Option<Problem>> {
        let (mut space, mut roles) = layout::bind(gemm, facts)?;
        if space.extent(0..roles.axes.k()).value() == 0 || roles.epilogue.outputs.is_empty() {
            return Ok(None);
        }
        let is_transposed = roles.orient(&mut space);

        // One tile has all the rows, so each element of B is read once, unless a batch shares it.
        let is_skinny = roles.shape(&space).m.upper_bound() <= TileSpace::SKINNY_ROWS;
        let b = &mut space[roles.b.matrix()];
        if is_skinny && !b.strides[..roles.axes.m].iter().any(|stride| stride.is(0)) {
            b.hint = CacheHint::Streaming;
        }
        Ok(Some(Problem {
            space,
            roles,
            group_ends: gemm.group_ends,
            patches: None,
            is_transposed,
            scaling: None,
        }))
    }

    /// Its axes stay as they are, since the patches have no strides to go by.
    pub fn on_patches(gemm: &Gemm, patches: Patches) -> Result<Problem> {
        let (space, roles) = layout::bind(gemm, Facts::Known)?;
        Ok(Problem {
            space,
            roles,
            group_ends: None,
            patches: Some(patches),
            is_transposed: false,
            scaling: None,
        })
    }

    /// Launches it only if the tile that `config` leads to has a producer, and says whether it did.
    pub fn launch_if_copied(self, config: &GemmConfig, out: &mut Dispatcher) -> Result<bool> {
        let widths = self.roles.widths(&self.space);
        let dtype = self.dtype(out.machine.arch);
        let is_copied = self.takes_tensor_copies(config, dtype, out.machine)
            && !self.is_gemv()
            && self
                .choose(config, &widths, out.machine)
                .is_ok_and(|(tiling, ..)| {
                    tiling.producer().is_some()
                        && !self.roles.spans_too_much(&self.space, tiling.tile())
                });
        if is_copied {
            self.launch(config, out)?;
        }
        Ok(is_copied)
    }

    pub fn launch(mut self, config: &GemmConfig, out: &mut Dispatcher) -> Result {
        let arch = out.machine.arch;
        if let Some(product) = self.as_skinny(config, out.machine) {
            return self.launch_skinny(product, config, out);
        }
        if config.tile.is_none() && self.is_gemv() {
            let vectors = self.roles.shape(&self.space).k.value()
                / u64::from(self.space.vector_len(self.roles.axes.k()));
            let threads = config.threads.or(short_column_threads(vectors, arch));
            return self.launch_as_reduction(
                &ReductionConfig {
                    threads,
                    parts: config.parts,
                    ..Default::default()
                },
                out,
            );
        }
        self.use_scaling(config, arch);
        self.transpose_exponents(config, out)?;
        let widths = self.roles.widths(&self.space);
        let config = &GemmConfig {
            // A cluster's workgroups are counted from the start of the launch.
            cluster: out.is_shared.then_some(1).or(config.cluster),
            ..*config
        };
        let (tiling, split, stores) = self.choose(config, &widths, out.machine)?;
        if self.roles.spans_too_much(&self.space, tiling.tile()) {
            require(self.is_strided(), || {
                "a grouped, shuffled or block-quantised GEMM needs each tile of each tensor to span less than 2 GiB".into()
            })?;
            return self.launch_as_reduction(&ReductionConfig::default(), out);
        }
        let Problem {
            space,
            roles,
            group_ends,
            patches,
            ..
        } = self;
        kernel::launch(
            Tiled {
                space,
                roles,
                group_ends,
                patches,
                widths,
                tiling,
                split,
                stores,
            },
            out,
        );
        Ok(())
    }

    /// The tiling that [`launch`](Self::launch) would choose, if it would take tiles.
    pub fn default_tiling(mut self, machine: Machine) -> Option<Tiling> {
        let config = GemmConfig::default();
        if self.as_skinny(&config, machine).is_some() {
            return None;
        }
        self.use_scaling(&config, machine.arch);
        let (tiling, ..) = self
            .choose(&config, &self.roles.widths(&self.space), machine)
            .ok()?;
        (!self.is_gemv()).then_some(tiling)
    }

    /// The type in which the operands meet.
    pub fn dtype(&self, arch: Arch) -> Scalar {
        let depth = self.roles.shape(&self.space).k.upper_bound();
        match self.scaling {
            Some(_) => self.roles.a.dtype,
            None => common_type(arch, [&self.roles.a, &self.roles.b], depth),
        }
    }

    /// The type of both operands, if warpgroups are to multiply them as fp8.
    ///
    /// Their sums are less exact than f32, by too little to show in a result of 16 bits.
    pub fn fp8(&self, config: &GemmConfig, machine: Machine) -> Option<Scalar> {
        let Problem { space, roles, .. } = self;
        let dtype = roles.a.dtype;
        let is_rounded = |&id| space[id].dtype.is_float() && space[id].dtype.bytes() <= 2;
        let suits = matches!(dtype, Scalar::F8E4M3 | Scalar::F8E5M2)
            && roles.epilogue.outputs.iter().all(is_rounded)
            && Side::BOTH
                .iter()
                .all(|&side| roles.is_contiguous_along_k(space, side))
            && !self.is_gemv()
            && self.takes_tensor_copies(config, dtype, machine);
        suits.then_some(dtype)
    }

    pub fn takes_tensor_copies(
        &self,
        config: &GemmConfig,
        dtype: Scalar,
        machine: Machine,
    ) -> bool {
        config.tensor_copies != Some(false)
            && specialized::can_load(&self.space, &self.roles, dtype, machine)
    }

    /// One row shares nothing among threads. A sum along each column of B reads it in one pass,
    /// with no LDS.
    pub fn is_gemv(&self) -> bool {
        self.roles.shape(&self.space).m.is(1)
            && self.roles.is_contiguous_along_k(&self.space, Side::N)
            && self.is_strided()
    }

    fn is_strided(&self) -> bool {
        !self.roles.is_grouped && self.roles.a.is_strided() && self.roles.b.is_strided()
    }

    /// The same problem as a sum over rows of length K, which takes any strides.
    fn launch_as_reduction(self, config: &ReductionConfig, out: &mut Dispatcher) -> Result {
        let Roles {
            a,
            b,
            second_b,
            epilogue,
            ..
        } = &self.roles;
        let mut inputs = epilogue.inputs.clone();
        let formula = epilogue.formula.rewritten(|formula, term| {
            let b = match (term, second_b) {
                (Term::Product, _) => b,
                (Term::SecondProduct, Some(second_b)) => second_b,
                _ => return formula.push(term),
            };
            let [a, b] = [a, b].map(|operand| operand.splice(formula, &mut inputs));
            let product = formula.binary(BinaryOp::Mul, a, b);
            formula.reduce(rocke_tile::ReduceOp::Sum, product)
        });
        let work = BoundFormula {
            formula,
            inputs,
            outputs: epilogue.outputs.clone(),
        };
        reduction::launch(self.space, work, 1, config, out)
    }
}

/// The threads that share a column of B, if it has few `vectors`.
///
/// Starting a workgroup for each of the shortest would take longer than reading them. A thread that
/// had more than two vectors of the others would wait for them in turns.
fn short_column_threads(vectors: u64, arch: Arch) -> Option<u32> {
    const MOST_VECTORS: u32 = 512;
    let vectors = u32::try_from(vectors).ok()?.checked_next_power_of_two()?;
    let wave = arch.wave_size();
    (vectors <= MOST_VECTORS).then_some(if vectors <= 4 * wave {
        vectors.min(wave)
    } else {
        vectors / 2
    })
}
