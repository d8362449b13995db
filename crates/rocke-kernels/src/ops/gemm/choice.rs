//! A GEMM's tile, stages and split: what its configuration asks for, and for the rest the cheapest.

use rocke_arch::{Scalar, Vendor};
use rocke_tile::{GemmShape, GemmTile, OperandLoads, ROWS, Side, TileSpace, Tiling};

use super::cost::{CostModel, GemmWork, OperandCost, StreamK};
use super::layout::Widths;
use super::operands::Part;
use super::patches::CHANNELS_PER_TILE;
use super::plan::Problem;
use super::store::{Stores, has_narrow_stores};
use super::{GemmConfig, specialized, stream_k};
use crate::error::{Result, require};
use crate::operator::Machine;

impl Problem {
    pub fn choose(
        &self,
        config: &GemmConfig,
        widths: &Widths,
        machine: Machine,
    ) -> Result<(Tiling, StreamK, Stores)> {
        let Problem { space, roles, .. } = self;
        // A pair of fp8 takes the room and the time of an f16, so its tiles are chosen as for those.
        let fp8 = self.fp8(config, machine);
        let dtype = fp8.map_or_else(|| self.dtype(machine.arch), |_| Scalar::F16);
        let pairs = if fp8.is_some() { 2 } else { 1 };
        let mut tiles = self.tile_space(machine, widths, dtype);
        if fp8.is_some() {
            tiles.loads = OperandLoads::Whole;
        }
        let Some(mut model) = self.cost_model(tiles, machine) else {
            // With no sizes to go by, the smallest tile wastes least.
            let smallest = tiles
                .tilings(false)
                .pop()
                .expect("some tile suits any operands");
            return Ok((smallest, StreamK::NONE, Stores::Direct));
        };
        model.shape.k = model.shape.k.div_ceil(pairs.into());

        let is_copied = fp8.is_some() || self.takes_tensor_copies(config, dtype, machine);
        let mut tilings = match config.tile {
            Some(tile) => vec![self.asked(
                &tiles,
                GemmTile {
                    k: tile.k / pairs,
                    ..tile
                },
                is_copied,
            )?],
            None => {
                let tilings = self.tilings(&tiles, model.is_skinny() && fp8.is_none());
                let forms = |tiling| match is_copied {
                    true => specialized::forms(tiling),
                    false => vec![tiling],
                };
                tilings.into_iter().flat_map(forms).collect()
            }
        };
        tilings = with_settings(tilings, config)?;
        if self.patches.is_some() {
            tilings.retain(|tiling| {
                tiling.producer().is_some() && tiling.tile().k == CHANNELS_PER_TILE
            });
            require(!tilings.is_empty(), || {
                "no such tile takes patches".to_owned()
            })?;
        }
        if fp8.is_some() {
            tilings.retain(|tiling| tiling.producer().is_some());
            require(!tilings.is_empty(), || {
                "a tile of fp8 has 16 rows for each of a multiple of four waves, 64 to 256 columns and a K of 128 or more; \
                 `tensor_copies=false` takes others".to_owned()
            })?;
        }
        let sharing = self.unsplit_if_grouped(config);
        let (tiling, split) = model.cheapest(tilings, |counts| {
            let sharings = stream_k::sharings(counts, machine.units(), &sharing);
            sharings.into_iter().map(|(_, split)| split)
        });
        if tiling.producer().is_some() {
            let (tiling, stores) =
                specialized::plan((space, roles, widths), &model, (tiling, split), config);
            let as_fp8 = fp8.and_then(|dtype| tiling.for_fp8(dtype));
            return Ok((as_fp8.unwrap_or(tiling), split, stores));
        }
        let tiling = tiling.with_stages(config.stages.or_else(|| model.stages(tiling, split)));
        // NVIDIA's L1 writes each store through, so scattered ones take a sector each.
        let is_coalesced = machine.arch.vendor() == Vendor::Nvidia
            && tiles.loads == OperandLoads::Narrow
            && has_narrow_stores(space, roles, widths);
        Ok((
            tiling,
            split,
            if is_coalesced {
                Stores::Coalesced
            } else {
                Stores::Direct
            },
        ))
    }

    /// The tiling for a tile that the user chose. With tensor copies it may be a narrowed one.
    fn asked(&self, tiles: &TileSpace, tile: GemmTile, is_copied: bool) -> Result<Tiling> {
        require(self.keeps_blocks_of_rows(tile.m), || {
            format!(
                "the tile {tile} would cut through blocks of rows that share a scale; give it a power of two of rows"
            )
        })?;
        let n = tile.n.checked_next_power_of_two().unwrap_or(tile.n);
        let whole = tiles
            .tiling(GemmTile { n, ..tile })
            .ok()
            .filter(|_| is_copied);
        let mut forms = whole.into_iter().flat_map(specialized::forms);
        match forms.find(|form| form.tile() == tile) {
            Some(form) => Ok(form),
            None => tiles.tiling(tile).map_err(|error| match self.is_transposed {
                true => format!("{error} (this product runs transposed, so M and N are exchanged in these tiles)").into(),
                false => error,
            }),
        }
    }

    /// Every tile and split that an AMD `machine` chooses among, with what it asks of the GPU.
    pub fn choices(mut self, machine: Machine) -> Vec<(GemmConfig, GemmWork)> {
        self.use_scaling(&GemmConfig::default(), machine.arch);
        let dtype = self.dtype(machine.arch);
        let tiles = self.tile_space(machine, &self.roles.widths(&self.space), dtype);
        let Some(model) = self.cost_model(tiles, machine) else {
            return Vec::new();
        };
        let config = self.unsplit_if_grouped(&GemmConfig::default());
        let mut choices = Vec::new();
        for tiling in self.tilings(&tiles, model.is_skinny()) {
            let work = GemmWork::new(&model, tiling);
            let tile = Some(tiling.tile());
            for (sharing, split) in
                stream_k::sharings(model.counts(tiling), machine.units(), &config)
            {
                choices.push((GemmConfig { tile, ..sharing }, work.split(split)));
            }
        }
        choices.retain(|(_, work)| !work.may_spill());
        choices
    }

    fn tile_space(&self, machine: Machine, widths: &Widths, dtype: Scalar) -> TileSpace {
        TileSpace {
            arch: machine.arch,
            dtype,
            loads: self.roles.loads(&self.space, widths, dtype),
            is_gated: self.roles.second_b.is_some(),
            scaling: self.scaling,
        }
    }

    fn tilings(&self, tiles: &TileSpace, is_skinny: bool) -> Vec<Tiling> {
        let mut tilings = tiles.tilings(is_skinny);
        tilings.retain(|tiling| self.keeps_blocks_of_rows(tiling.tile().m));
        tilings
    }

    /// Where one element of a tensor of A's serves a block of rows, a tile counts those blocks from
    /// its own corner. So it must lie inside one, or start where one does.
    fn keeps_blocks_of_rows(&self, height: u32) -> bool {
        let block = |part: &Part| 1u64 << part.format.shifts(self.space[part.id].dtype)[ROWS];
        let mut blocks = self.roles.a.parts.iter().map(block);
        height.is_power_of_two() || blocks.all(|rows| u64::from(height).is_multiple_of(rows))
    }

    fn unsplit_if_grouped(&self, config: &GemmConfig) -> GemmConfig {
        match self.roles.is_grouped {
            true => GemmConfig {
                parts: Some(1),
                stream_k: None,
                ..*config
            },
            false => *config,
        }
    }

    fn operand_cost(&self, side: Side, dtype: Scalar) -> OperandCost {
        let operand = self.roles.operand(side);
        let Part { id, format } = operand.parts[0];
        let stored = self.space[id].dtype;
        let packed_bits: u32 = format.shifts(stored).iter().sum();
        OperandCost {
            bytes: f64::from(stored.bytes()) / f64::from(packed_bits).exp2(),
            repeats: 1.0,
            is_k_contiguous: self.roles.is_contiguous_along_k(&self.space, side),
            is_gathered: false,
            is_computed: !operand.is_stored_as(dtype),
        }
    }

    fn cost_model(&self, tiles: TileSpace, machine: Machine) -> Option<CostModel> {
        let GemmShape { m, n, k } = self.roles.shape(&self.space);
        let batch = self.space.extent(0..self.roles.axes.m).known()?;
        let mut shape = GemmShape {
            m: m.known()?,
            n: n.known()?,
            k: k.known()?,
        };
        if self.roles.is_grouped {
            shape.m = shape.m.div_ceil(batch);
        }
        Some(CostModel {
            machine,
            tiles,
            batch,
            shape,
            operands: Side::BOTH.map(|side| self.operand_cost(side, tiles.dtype)),
        })
    }
}

/// Those of `tilings` that can have the main loop and the atom that `config` asks for.
fn with_settings(tilings: Vec<Tiling>, config: &GemmConfig) -> Result<Vec<Tiling>> {
    let apply = |tiling: Tiling| {
        let tiling = config
            .ping_pong
            .map_or(Ok(tiling), |is_on| tiling.with_ping_pong(is_on))?;
        config
            .atom
            .map_or(Ok(tiling), |side| tiling.with_atom_side(side))
    };
    let (kept, refused): (Vec<_>, Vec<_>) = tilings.into_iter().map(apply).partition(Result::is_ok);
    if kept.is_empty() { refused } else { kept }
        .into_iter()
        .collect()
}
