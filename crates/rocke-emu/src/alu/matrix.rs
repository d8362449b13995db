//! MFMA and WMMA, driven by the atoms of `rocke-arch`.

use std::sync::{Arc, LazyLock, Mutex};

use half::f16;
use rocke_arch::{Atom, Isa, Layout, Scalar};

use super::value::{Lane, Ty};
use crate::decode::syntax::Value;
use crate::decode::{Decoded, Decoder, UNKNOWN};
use crate::fault::{Step, unsupported};
use crate::memory::device::lock;
use crate::registers::{RegisterSet, Registers, Row, Uniform};

/// In every AMD layout, this many neighbouring lanes of an accumulator hold neighbouring columns of one row.
const RUN: usize = 16;
/// The most elements in A or B, and the most registers in D.
const MAX_ELEMENTS: usize = 1024;
const MAX_RESULT_WORDS: usize = 16;

pub(crate) struct Matrix {
    pub atom: &'static Atom,
    plan: Arc<Plan>,
    factors: [Factor; 2],
    addend: Addend,
    result: u16,
    /// An integer result saturates.
    clamp: bool,
    /// CDNA 2 flushes the subnormals of its f16 and bf16 atoms, whatever the mode.
    flushes: bool,
}

#[derive(Clone, Copy)]
struct Factor {
    first: u16,
    words: usize,
    element: Scalar,
    signed: bool,
}

enum Addend {
    Vector(u16),
    Uniform(Uniform),
}

/// An atom's layouts, worked out once.
struct Plan {
    /// For A and B: each element's index in the row-major matrix, slot by slot and then lane by lane.
    places: [Vec<u16>; 2],
    /// For each run of each result register: its row and first column.
    runs: Vec<(usize, usize)>,
    /// How many lanes hold distinct elements of A and B. On RDNA 3 the upper half repeats the lower.
    distinct_lanes: usize,
}

impl Plan {
    fn of(atom: &'static Atom, lanes: u32) -> Arc<Self> {
        static PLANS: Mutex<Vec<(&Atom, Arc<Plan>)>> = Mutex::new(Vec::new());
        let mut plans = lock(&PLANS);
        if let Some((_, plan)) = plans.iter().find(|(known, _)| std::ptr::eq(*known, atom)) {
            return plan.clone();
        }
        let positions = |layout: Layout, lanes: u32, step: usize| {
            (0..layout.slots())
                .flat_map(move |slot| (0..lanes).step_by(step).map(move |lane| layout.position(lane, slot)))
        };
        let distinct_lanes = atom.m * atom.k / atom.a_layout.slots();
        let places = [(atom.a_layout, atom.k), (atom.b_layout, atom.n)].map(|(layout, columns)| {
            positions(layout, distinct_lanes, 1)
                .map(|(row, column)| (row * columns + column) as u16)
                .collect()
        });
        let runs =
            positions(atom.acc_layout, lanes, RUN).map(|(row, column)| (row as usize, column as usize));
        let plan = Arc::new(Self { places, runs: runs.collect(), distinct_lanes: distinct_lanes as usize });
        plans.push((atom, plan.clone()));
        plan
    }
}

impl Matrix {
    pub fn decode(decoder: &mut Decoder) -> Decoded<Self> {
        let (arch, mnemonic) = (decoder.machine.arch, decoder.line.mnemonic);
        let find = |mnemonic: &str| arch.atoms().iter().find(|atom| atom.mnemonic == mnemonic).ok_or(UNKNOWN);
        // A mixed fp8 instruction takes each factor as the unmixed one of that type does.
        let atom = find(&mnemonic.replace("fp8_bf8", "fp8_fp8").replace("bf8_fp8", "bf8_bf8"))?;
        let of_b = find(&mnemonic.replace("fp8_bf8", "bf8_bf8").replace("bf8_fp8", "fp8_fp8"))?;
        if decoder.machine.lanes != arch.wave_size() as usize {
            return Err("this wave size".into());
        }
        let signed = if mnemonic.ends_with("iu8") {
            [0, 1].map(decoder.line.switches("neg_lo", false)?)
        } else {
            [true; 2]
        };
        let result_words = atom.acc_layout.slots() as usize;
        let result = decoder.vector_out(result_words)?;
        let mut factor = |element: Scalar, layout: Layout, signed: bool| {
            let words = (layout.slots() * element.bytes() / 4) as usize;
            decoder.vector_in(words).map(|first| Factor { first, words, element, signed })
        };
        let factors = [factor(atom.a, atom.a_layout, signed[0])?, factor(of_b.b, atom.b_layout, signed[1])?];
        let addend = match decoder.plain()? {
            value @ Value::Vector { .. } => Addend::Vector(decoder.read_vector(value, result_words)?),
            value => Addend::Uniform(decoder.read_uniform(value, Ty::U32)?),
        };
        Ok(Self {
            atom,
            plan: Plan::of(atom, arch.wave_size()),
            factors,
            addend,
            result,
            clamp: atom.acc.is_int() && decoder.line.flag("clamp"),
            flushes: arch.isa() == Isa::Cdna2 && atom.a.bytes() == 2,
        })
    }

    pub fn flops(&self) -> u64 {
        (2 * self.atom.m * self.atom.n * self.atom.k).into()
    }

    pub fn factor_registers(&self) -> RegisterSet {
        let [mut a, b] = self.factors.map(|factor| RegisterSet::vectors(factor.first, factor.words));
        a |= &b;
        a
    }

    pub fn addend_registers(&self) -> RegisterSet {
        match self.addend {
            Addend::Vector(first) => RegisterSet::vectors(first, self.atom.acc_layout.slots() as usize),
            Addend::Uniform(_) => RegisterSet::default(),
        }
    }

    /// Matrix instructions ignore EXEC.
    pub fn execute(&self, registers: &mut Registers, simd: pulp::Arch) -> Step {
        let distinct = self.plan.distinct_lanes;
        let repeats = |row: &Row| row[distinct..registers.lanes] == row[..registers.lanes - distinct];
        if distinct < registers.lanes
            && !self.factors.iter().all(|factor| factor.rows(registers).iter().all(repeats))
        {
            return unsupported("a WMMA whose factors differ between lanes 0 to 15 and lanes 16 to 31");
        }
        let mut matrices = [[0; MAX_ELEMENTS]; 2];
        for ((factor, places), matrix) in self.factors.iter().zip(&self.plan.places).zip(&mut matrices) {
            factor.unpack(registers, places, distinct, self.flushes, matrix);
        }
        let words = self.atom.acc_layout.slots() as usize;
        let mut sums = [[0; 64]; MAX_RESULT_WORDS];
        let sums = &mut sums[..words];
        match self.addend {
            Addend::Vector(first) => sums.copy_from_slice(&registers.vector[first.into()..][..words]),
            Addend::Uniform(uniform) => sums.fill([uniform.read(registers) as u32; 64]),
        }
        let lanes = registers.lanes;
        simd.dispatch(
            #[inline(always)]
            || match (self.atom.acc, self.clamp) {
                (Scalar::F32, _) => self.accumulate(&matrices, sums, lanes, f32::mul_add),
                (_, false) => {
                    self.accumulate(&matrices, sums, lanes, |a: i32, b, c| c.wrapping_add(a.wrapping_mul(b)))
                }
                (_, true) => {
                    let mut products = [[0; 64]; MAX_RESULT_WORDS];
                    self.accumulate(&matrices, &mut products[..words], lanes, |a: i32, b, c| c + a * b);
                    for (sum, product) in sums.as_flattened_mut().iter_mut().zip(products.as_flattened()) {
                        *sum = (*sum as i32).saturating_add(*product as i32) as u32;
                    }
                }
            },
        );
        registers.vector[self.result.into()..][..words].copy_from_slice(sums);
        Ok(())
    }

    /// Adds A times B to `sums`, in order of k.
    #[inline(always)]
    fn accumulate<T: Lane>(
        &self,
        [a, b]: &[[u32; MAX_ELEMENTS]; 2],
        sums: &mut [Row],
        lanes: usize,
        multiply_add: impl Fn(T, T, T) -> T,
    ) {
        let (k, runs_in_row) = (self.atom.k as usize, self.atom.n as usize / RUN);
        let number = |bits: u32| T::from_words(bits, 0);
        let b = b.as_chunks::<RUN>().0;
        for (sums, runs) in sums.iter_mut().zip(self.plan.runs.chunks_exact(lanes / RUN)) {
            for (sums, &(row, column)) in sums.as_chunks_mut::<RUN>().0.iter_mut().zip(runs) {
                let mut run = *sums;
                for (&a, b) in a[row * k..][..k].iter().zip(b[column / RUN..].iter().step_by(runs_in_row)) {
                    for (sum, &b) in run.iter_mut().zip(b) {
                        *sum = multiply_add(number(a), number(b), number(*sum)).bits() as u32;
                    }
                }
                *sums = run;
            }
        }
    }
}

/// The f32 bits of every f16, and of every value of each fp8 type.
static WIDE_F16: LazyLock<Vec<u32>> =
    LazyLock::new(|| (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32().to_bits()).collect());
static WIDE_FP8: LazyLock<[[u32; 256]; Scalar::ALL.len()]> = LazyLock::new(|| {
    Scalar::ALL.map(|element| std::array::from_fn(|bits| (element.decode(bits as u64) as f32).to_bits()))
});

impl Factor {
    fn rows<'a>(&self, registers: &'a Registers) -> &'a [Row] {
        &registers.vector[self.first.into()..][..self.words]
    }

    /// Widens the elements to f32 or i32, and lays them out as a row-major matrix.
    fn unpack(
        &self,
        registers: &Registers,
        places: &[u16],
        lanes: usize,
        flushes: bool,
        matrix: &mut [u32; MAX_ELEMENTS],
    ) {
        let bits = self.element.bits();
        let slots =
            self.rows(registers).iter().flat_map(|row| (0..32 / bits).map(move |at| (row, at * bits)));
        for ((row, shift), places) in slots.zip(places.chunks_exact(lanes)) {
            let elements = row.iter().map(|word| word.wrapping_shr(shift)).zip(places);
            let mut put = |place: &u16, wide: u32| matrix[usize::from(*place) % MAX_ELEMENTS] = wide;
            let normal =
                |x: u32, exponent: u32| if flushes && x & exponent == 0 { x & 0x8000 } else { x & 0xffff };
            match self.element {
                Scalar::F32 => elements.for_each(|(x, place)| put(place, x)),
                Scalar::Bf16 => elements.for_each(|(x, place)| put(place, normal(x, 0x7f80) << 16)),
                Scalar::F16 => {
                    let wide = &WIDE_F16[..1 << 16];
                    elements.for_each(|(x, place)| put(place, wide[normal(x, 0x7c00) as usize]));
                }
                Scalar::I8 if self.signed => elements.for_each(|(x, place)| put(place, x as i8 as u32)),
                Scalar::I8 => elements.for_each(|(x, place)| put(place, x & 0xff)),
                fp8 => {
                    let wide = &WIDE_FP8[fp8 as usize];
                    elements.for_each(|(x, place)| put(place, wide[x as usize & 0xff]));
                }
            }
        }
    }
}
