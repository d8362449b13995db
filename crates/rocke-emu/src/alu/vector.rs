//! Runs a vector operation: stages its sources, loops over the lanes, and merges the result.

use half::f16;

use super::dpp::Dpp;
use super::float::{Float, widen};
use super::matrix::Wide;
use super::simd::{Simd, Vectorised};
use super::value::{Inputs, Operation, Outputs, Ty};
use crate::fault::{Step, unsupported};
use crate::registers::{EXEC, M0, Mode, Registers, Row, Uniform, gather, spread};

pub(crate) struct VectorOp {
    pub(super) operation: Operation,
    pub(super) sources: Vec<Source>,
    pub(super) dpp: Option<Box<Dpp>>,
    pub(super) result: Destination,
    /// The scalar register that takes the comparison or carry mask.
    pub(super) flag: Option<u8>,
    /// `v_cmpx`: EXEC takes the mask too.
    pub(super) sets_exec: bool,
    /// The output modifier, and whether a float result is then clamped to `0..=1`.
    pub(super) scale: Option<f64>,
    pub(super) clamp: bool,
    /// The operands that are relative to M0, like [`Registers::indexed`].
    pub(super) indexed: u8,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Vector(u16),
    Uniform(Uniform),
    LaneId,
}

pub(super) struct Source {
    pub place: Place,
    pub ty: Ty,
    pub field: Field,
    /// The field is an f16 that stands in for an f32, as in `v_fma_mix`.
    pub widen: bool,
    /// `abs` and `neg`, as bits of the top word to clear and then to flip.
    pub clear: u32,
    pub flip: u32,
}

/// Some of a register's bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Field {
    pub shift: u32,
    pub bits: u32,
    pub signed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Destination {
    None,
    /// The other bits are kept, or else filled with the field's extension.
    Vector {
        first: u16,
        field: Field,
        keep_rest: bool,
    },
    /// The operation runs once, whatever EXEC is, and this scalar register takes its value or its flag.
    Scalar(u8),
}

/// The rows that vector operations work in.
#[repr(C, align(64))]
pub(crate) struct Workspace {
    staged: [[Row; 2]; 4],
    outputs: [Outputs; 2],
    pub(super) widened: [Wide; 2],
    pub(super) simd: Simd,
}

impl Workspace {
    pub fn new() -> Self {
        let outputs = Outputs {
            value: [[0; 64]; 2],
            flag: [0; 64],
        };
        Self {
            staged: [[[0; 64]; 2]; 4],
            outputs: [outputs; 2],
            widened: [[[0; 64]; _]; 2],
            simd: Simd::detect(),
        }
    }
}

impl Field {
    pub const WHOLE: Self = Self {
        shift: 0,
        bits: 32,
        signed: false,
    };

    pub fn half(high: bool) -> Self {
        Self {
            shift: 16 * u32::from(high),
            bits: 16,
            signed: false,
        }
    }

    fn mask(self) -> u32 {
        u32::MAX >> (32 - self.bits) << self.shift
    }

    /// Moves each lane's field to the bottom, and extends it.
    #[inline(always)]
    fn extract(self, row: &mut Row) {
        let (up, down) = (32 - self.bits - self.shift, 32 - self.bits);
        let keep = if self.signed {
            u32::MAX
        } else {
            u32::MAX >> down
        };
        row.iter_mut()
            .for_each(|x| *x = (x.wrapping_shl(up) as i32).wrapping_shr(down) as u32 & keep);
    }
}

/// Runs one operation, or two that read before either writes.
#[inline]
pub(super) fn execute<const N: usize>(
    ops: &[VectorOp; N],
    registers: &mut Registers,
    workspace: &mut Workspace,
) -> Step {
    workspace.simd.run(Execution {
        ops,
        registers,
        workspace,
    })
}

struct Execution<'a, const N: usize> {
    ops: &'a [VectorOp; N],
    registers: &'a mut Registers,
    workspace: &'a mut Workspace,
}

impl<const N: usize> Vectorised for Execution<'_, N> {
    type Output = Step;

    #[inline(always)]
    fn run<S: pulp::Simd>(self, _: S) -> Step {
        let Workspace {
            staged,
            outputs,
            simd,
            ..
        } = self.workspace;
        let mut written = [0; N];
        for at in 0..N {
            written[at] = self.ops[at].compute(self.registers, staged, &mut outputs[at], *simd)?;
        }
        for at in 0..N {
            self.ops[at].commit(self.registers, &mut outputs[at], written[at]);
        }
        Ok(())
    }
}

impl VectorOp {
    /// Fills `outputs`, and returns the lanes to be written.
    #[inline(always)]
    fn compute(
        &self,
        registers: &Registers,
        staged: &mut [[Row; 2]; 4],
        outputs: &mut Outputs,
        simd: Simd,
    ) -> Step<u64> {
        let mode = registers.mode;
        if !mode.is_plain() {
            self.check_mode(mode)?;
        }
        let is_usual =
            mode.is_plain() && self.indexed | registers.indexed == 0 && self.dpp.is_none();
        let mut active = registers.exec();
        let mut sources = [[&[0; 64]; 2]; 4];
        for (at, (source, rows)) in self.sources.iter().zip(staged).enumerate() {
            let high = source.ty.words() - 1;
            sources[at] = match source.place {
                Place::Vector(first) if is_usual && source.is_plain() => {
                    [registers.row(first), registers.row(first + high as u16)]
                }
                _ if is_usual => {
                    source.fetch(registers, 0, rows);
                    source.modify(rows);
                    [&rows[0], &rows[1]]
                }
                _ => {
                    active = self.stage_unusual(at, registers, rows, active);
                    [&rows[0], &rows[1]]
                }
            };
        }
        let lanes = if matches!(self.result, Destination::Scalar(_)) {
            1
        } else {
            registers.lanes
        };
        (self.operation.run)(
            &Inputs {
                sources,
                lanes,
                simd,
            },
            outputs,
        );
        if !mode.is_plain() || self.clamp || self.scale.is_some() {
            self.finish(mode, &mut outputs.value);
        }
        Ok(active)
    }

    /// Stages a source under DPP, relative addressing or flushing, and returns the lanes still to be written.
    fn stage_unusual(
        &self,
        at: usize,
        registers: &Registers,
        rows: &mut [Row; 2],
        mut active: u64,
    ) -> u64 {
        let source = &self.sources[at];
        source.fetch(registers, self.offset(registers, at), rows);
        if let (Some(dpp), 0) = (&self.dpp, at) {
            active = dpp.shuffle(&mut rows[..source.ty.words()], active);
        }
        source.modify(rows);
        if self.operation.flushes_inputs
            && source.ty.is_float()
            && registers.mode.flushes(source.ty.bits()).0
        {
            adjust(source.ty, rows, Adjustment::Flush);
        }
        active
    }

    fn check_mode(&self, mode: Mode) -> Step {
        let gives = |test: fn(Ty) -> bool| self.operation.value.is_some_and(test);
        let narrows =
            self.operation.inputs.contains(&Ty::F32) && gives(|ty| ty != Ty::F32 && ty != Ty::F64);
        if mode.0 & Mode::ROUNDING != 0 && (narrows || gives(Ty::is_float)) {
            unsupported("rounding modes other than to nearest even")
        } else if mode.0 & Mode::FP16_OVERFLOW != 0 && (narrows || gives(|ty| ty == Ty::F16)) {
            unsupported("the FP16_OVFL mode")
        } else {
            Ok(())
        }
    }

    /// How many registers past the one that it names the operand at position `at` lies.
    #[inline(always)]
    fn offset(&self, registers: &Registers, at: usize) -> usize {
        if self.indexed >> at & 1 == 1 {
            registers.get(M0) as usize
        } else if registers.indexed >> at & 1 == 1 {
            registers.get(M0) as usize & 0xff
        } else {
            0
        }
    }

    fn finish(&self, mode: Mode, rows: &mut [Row; 2]) {
        let Some(ty) = self.operation.value.filter(|ty| ty.is_float()) else {
            return;
        };
        if let Some(scale) = self.scale {
            adjust(ty, rows, Adjustment::Scale(scale));
        }
        if self.clamp {
            adjust(
                ty,
                rows,
                Adjustment::Clamp {
                    nan_to_zero: mode.0 & Mode::DX10_CLAMP != 0,
                },
            );
        }
        if mode.flushes(ty.bits()).1 {
            adjust(ty, rows, Adjustment::Flush);
        }
    }

    #[inline(always)]
    fn commit(&self, registers: &mut Registers, outputs: &mut Outputs, active: u64) {
        match self.result {
            Destination::None => {}
            Destination::Scalar(index) if self.operation.flag => {
                registers.set(index, outputs.flag[0] & 1)
            }
            Destination::Scalar(index) => registers.set(index, outputs.value[0][0]),
            Destination::Vector {
                first,
                field,
                keep_rest,
            } => {
                if field != Field::WHOLE {
                    Field { shift: 0, ..field }.extract(&mut outputs.value[0]);
                    outputs.value[0]
                        .iter_mut()
                        .for_each(|x| *x = x.wrapping_shl(field.shift));
                }
                let keep = if keep_rest { !field.mask() } else { 0 };
                let words = self.operation.value.map_or(0, Ty::words);
                for (index, row) in
                    (usize::from(first) + self.offset(registers, 3)..).zip(&outputs.value[..words])
                {
                    // An index past the allocation writes nothing.
                    if index < registers.vector.len() {
                        registers.write(index as u16, row, active, keep);
                    }
                }
            }
        }
        if self.flag.is_some() || self.sets_exec {
            let mask = gather(&outputs.flag) & active;
            for index in [self.flag, self.sets_exec.then_some(EXEC)]
                .into_iter()
                .flatten()
            {
                registers.set_mask(index, mask);
            }
        }
    }
}

impl Source {
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.field.bits == 32 && self.clear | self.flip == 0
    }

    #[inline(always)]
    fn fetch(&self, registers: &Registers, offset: usize, rows: &mut [Row; 2]) {
        let rows = &mut rows[..self.ty.words()];
        match self.place {
            Place::Vector(first) => {
                // An index past the allocation reads v0.
                for (index, row) in (usize::from(first) + offset..).zip(rows) {
                    *row = *registers.vector.get(index).unwrap_or(registers.row(0));
                }
            }
            Place::Uniform(mask) if self.ty == Ty::Mask => {
                spread(mask.read(registers), &mut rows[0])
            }
            Place::Uniform(uniform) => {
                let value = uniform.read(registers);
                rows[0].fill(value as u32);
                if let Some(high) = rows.get_mut(1) {
                    high.fill((value >> 32) as u32);
                }
            }
            Place::LaneId => rows[0] = std::array::from_fn(|lane| lane as u32),
        }
    }

    #[inline(always)]
    fn modify(&self, rows: &mut [Row; 2]) {
        let top = &mut rows[self.ty.words() - 1];
        if self.field.bits < 32 {
            self.field.extract(top);
        }
        if self.widen {
            top.iter_mut()
                .for_each(|x| *x = widen(f16::from_bits(*x as u16)).to_bits());
        }
        if self.clear | self.flip != 0 {
            top.iter_mut()
                .for_each(|x| *x = *x & !self.clear ^ self.flip);
        }
    }
}

#[derive(Clone, Copy)]
enum Adjustment {
    Flush,
    Scale(f64),
    Clamp { nan_to_zero: bool },
}

fn adjust(ty: Ty, rows: &mut [Row; 2], adjustment: Adjustment) {
    fn each<T: Float>([low, high]: &mut [Row; 2], adjustment: Adjustment) {
        for (low, high) in low.iter_mut().zip(high) {
            let x = T::from_words(*low, *high);
            let adjusted = match adjustment {
                Adjustment::Flush => x.flushed(),
                // The output modifier gives neither subnormals nor negative zero.
                Adjustment::Scale(scale) => T::narrow(x.wide() * scale).flushed() + T::narrow(0.0),
                Adjustment::Clamp { nan_to_zero: true } if x.nan() => T::narrow(0.0),
                Adjustment::Clamp { .. } => T::narrow(x.wide().clamp(0.0, 1.0) + 0.0),
            };
            (*low, *high) = (adjusted.bits() as u32, (adjusted.bits() >> 32) as u32);
        }
    }

    match ty {
        Ty::F16 => each::<f16>(rows, adjustment),
        Ty::F32 => each::<f32>(rows, adjustment),
        _ => each::<f64>(rows, adjustment),
    }
}
