//! Vectors that lie inside a slice, outside it, and across its ends.

use rocke::Error;
use rocke::ir::{Kernel, Opcode};
use rocke::prelude::*;

use crate::{devices, load};

/// Each thread takes `$len` elements, and the first starts `$before` ahead of the slice.
macro_rules! checked {
    ($($test:ident $ty:ident $index:ident $len:literal $before:literal;)*) => {$(
        #[test]
        fn $test() -> Result<(), Error> {
            const THREADS: usize = 4;
            let kernel = kernel!("copy", THREADS as u32, |k, x: Aligned<&[$ty]>, seen: &mut [$ty], y: Aligned<&mut [$ty]>| {
                let first = k.thread_id(Axis::X) * $len;
                let index = first.cast::<$index>() - $before;
                let vector = x.load_vector(index, $len);
                seen.store(first, vector);
                y.store(index, vector + 1);
            });
            let all: Vec<$ty> = (1..=THREADS as u8 * $len).map($ty::from).collect();
            let zero = $ty::default();
            for device in devices() {
                let kernel = load(&kernel, &device);
                let x = device.upload(&all)?;
                for len in 0..=all.len() - $before {
                    let mut seen = device.upload(&all)?;
                    let y = device.upload(&vec![zero; all.len()])?;
                    let args = (&x.slice(..len)?, &mut seen, &mut y.slice(..len)?);
                    kernel.launch(&device.default_stream(), [1; 3], args)?;

                    let mut expected = [&[zero; $before], &all[..len]].concat();
                    expected.resize(all.len(), zero);
                    assert_eq!(seen.to_vec()?, expected, "{len} on {}", device.name());
                    let mut expected: Vec<_> = all[..len].iter().map(|&x| x + all[0]).collect();
                    expected.resize(all.len(), zero);
                    assert_eq!(y.to_vec()?, expected, "{len} on {}", device.name());
                }
            }
            Ok(())
        }
    )*};
}

checked! {
    two_chunks_of_f32_start_before_the_slice f32 i32 8 4;
    one_chunk_of_bytes_has_a_long_tail u8 u32 16 0;
    halves_go_in_pairs f16 i64 6 2;
    doubles_go_in_pairs f64 u64 4 0;
    a_misaligned_vector_goes_by_elements i16 i32 3 1;
}

/// The bytes of each buffer access outside any branch, and whether there is a branch.
fn shape(kernel: &Kernel) -> (Vec<u64>, bool) {
    let accesses = kernel
        .insts(kernel.body())
        .filter(|inst| matches!(inst.op, Opcode::BufferLoad | Opcode::BufferStore));
    let branches = kernel.holds(kernel.body(), |op| op == Opcode::If);
    (accesses.map(|inst| inst.imms[0]).collect(), branches)
}

#[test]
fn accesses_are_as_wide_as_is_known_to_be_safe() {
    let aligned = kernel!("aligned", 1, |_k, x: Aligned<&mut [f32]>, i: i32| {
        x.store(i * 2, x.load_vector(i * 8, 8));
    });
    assert_eq!(shape(aligned.kernel()), (vec![16, 16, 8, 8, 8, 8], true));
    let anywhere = kernel!("anywhere", 1, |_k, x: &[f32]| _ = x.load_vector(0, 2));
    assert_eq!(shape(anywhere.kernel()), (vec![4, 4], false));
    let whole = kernel!("whole", 1, |_k, x: Aligned<*mut f16>, n: MultipleOf<8>| {
        x.slice(n).store(8, x.slice(n).load_vector(0, 8));
    });
    assert_eq!(shape(whole.kernel()), (vec![16, 16], false));
}
