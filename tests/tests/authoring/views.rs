//! Tensor views, against the same transforms on the host.

use rocke::Error;
use rocke::prelude::*;

use crate::{complaint, devices, load};

#[derive(Clone, Debug)]
enum Transform {
    Pad(usize, u32, u32),
    Window(usize, i32, u32),
    Unmerge(usize, [u32; 2]),
    Embed(usize, [u32; 2], [u32; 2]),
    Indirect(usize),
    Merge(usize),
    Swap(usize),
    Index(usize, u32),
}

const SHAPE: [u32; 3] = [3, 4, 8];
const TABLE: [i32; 4] = [2, -1, 0, 5];

/// A dense tensor on the host.
struct Host {
    shape: Vec<u32>,
    values: Vec<f32>,
}

impl Host {
    fn get(&self, at: &[i32]) -> f32 {
        let step = |index, (&at, &size): (&i32, &u32)| {
            (0..size as i32)
                .contains(&at)
                .then(|| index * size + at as u32)
        };
        at.iter()
            .zip(&self.shape)
            .try_fold(0, step)
            .map_or(0.0, |index| self.values[index as usize])
    }

    /// Puts axes of `sizes` in the place of `count` from `axis`, with `old` giving their coordinates.
    fn remap(
        &self,
        axis: usize,
        count: usize,
        sizes: &[u32],
        old: impl Fn(&[i32]) -> Vec<i32>,
    ) -> Host {
        let shape = [&self.shape[..axis], sizes, &self.shape[axis + count..]].concat();
        let value = |mut index: u32| {
            let mut at = vec![0; shape.len()];
            for (at, size) in at.iter_mut().zip(&shape).rev() {
                (*at, index) = ((index % size) as i32, index / size);
            }
            let end = axis + sizes.len();
            self.get(&[&at[..axis], &old(&at[axis..end]), &at[end..]].concat())
        };
        Host {
            values: (0..shape.iter().product()).map(value).collect(),
            shape,
        }
    }

    fn apply(&self, transform: &Transform) -> Host {
        let size = |axis: usize| self.shape[axis];
        match *transform {
            Transform::Pad(axis, a, b) => {
                self.remap(axis, 1, &[size(axis) + a + b], |at| vec![at[0] - a as i32])
            }
            Transform::Window(axis, start, len) => {
                self.remap(axis, 1, &[len], |at| vec![at[0] + start])
            }
            Transform::Unmerge(axis, sizes) => {
                self.apply(&Transform::Embed(axis, sizes, [sizes[1], 1]))
            }
            Transform::Embed(axis, sizes, [a, b]) => self.remap(axis, 1, &sizes, |at| {
                vec![at[0] * a as i32 + at[1] * b as i32]
            }),
            Transform::Indirect(axis) => {
                self.remap(axis, 1, &[4], |at| vec![TABLE[at[0] as usize]])
            }
            Transform::Merge(axis) => {
                let inner = size(axis + 1) as i32;
                self.remap(axis, 2, &[size(axis) * size(axis + 1)], |at| {
                    vec![at[0] / inner, at[0] % inner]
                })
            }
            Transform::Swap(axis) => self.remap(axis, 2, &[size(axis + 1), size(axis)], |at| {
                vec![at[1], at[0]]
            }),
            Transform::Index(axis, position) => self.remap(axis, 1, &[], |_| vec![position as i32]),
        }
    }
}

fn random_transform(rng: &mut fastrand::Rng, rank: usize) -> Transform {
    let (axis, kind) = (rng.usize(..rank), rng.u32(..8));
    let mut number = || [1, 2, 2, 3, 4, 4][rng.usize(..6)];
    match kind {
        0 => Transform::Pad(axis, number(), number()),
        1 => Transform::Window(axis, 4 - 2 * number() as i32, 2 * number()),
        2 => Transform::Unmerge(axis, [number(), number()]),
        3 => Transform::Embed(axis, [number(), number()], [number(), number().div_ceil(3)]),
        4 if axis + 1 < rank => Transform::Merge(axis),
        5 if axis + 1 < rank => Transform::Swap(axis),
        6 if rank > 1 => Transform::Index(axis, number() - 1),
        _ => Transform::Indirect(axis),
    }
}

#[test]
fn random_chains_of_transforms_read_what_the_host_does() -> Result<(), Error> {
    let (mut rng, devices, mut widths) = (fastrand::Rng::with_seed(1), devices(), Vec::new());
    let input: Vec<_> = (1..=96u8).map(f32::from).collect();
    for device in devices.iter().cycle().take(40) {
        let (mut host, mut chain) = (
            Host {
                shape: SHAPE.to_vec(),
                values: input.clone(),
            },
            Vec::new(),
        );
        for _ in 0..3 {
            let transform = random_transform(&mut rng, host.shape.len());
            host = host.apply(&transform);
            chain.push(transform);
        }
        let kernel = kernel!(
            "chain",
            64,
            |k, x: Aligned<&[f32]>, table: &[i32], out: &mut [f32]| {
                let view =
                    chain.iter().fold(
                        TensorView::new(x, &SHAPE),
                        |view, transform| match *transform {
                            Transform::Pad(axis, before, after) => view.pad(axis, before, after),
                            Transform::Window(axis, start, size) => view.window(axis, start, size),
                            Transform::Unmerge(axis, sizes) => view.unmerge(axis, &sizes),
                            Transform::Embed(axis, sizes, steps) => {
                                view.embed(axis, &sizes, &steps)
                            }
                            Transform::Indirect(axis) => view.indirect(axis, table),
                            Transform::Merge(axis) => view.merge(axis..axis + 2),
                            Transform::Swap(axis) => {
                                let mut order: Vec<_> = (0..view.shape().len()).collect();
                                order.swap(axis, axis + 1);
                                view.permute(&order)
                            }
                            Transform::Index(axis, position) => view.index(axis, position),
                        },
                    );
                let (flat, first) = (view.merge(0..host.shape.len()), k.global_id(Axis::X) * 4);
                widths.push(flat.width(0));
                TensorView::new(out, &[out.len()]).store(&[first], flat.load_vector(&[first], 4));
            }
        );
        let (x, table, mut out) = (
            device.upload(&input)?,
            device.upload(&TABLE)?,
            device.alloc(host.values.len())?,
        );
        load(&kernel, device).launch_over(
            &device.default_stream(),
            out.len().div_ceil(4),
            (&x, &table, &mut out),
        )?;
        assert_eq!(out.to_vec()?, host.values, "{chain:?} on {}", device.name());
    }
    assert!(
        [1, 2, 4].iter().all(|width| widths.contains(width)),
        "{widths:?}"
    );
    Ok(())
}

#[test]
fn a_width_follows_from_what_is_promised() {
    kernel!(
        "widths",
        64,
        |k, x: Aligned<&[f16]>, y: &[f16], any: i32, fours: MultipleOf<4>| {
            let width = |x, shape: [Val<'_, i32>; 2]| TensorView::new(x, &shape).width(1);
            assert_eq!(
                [
                    width(x, [any, fours * 2]),
                    width(x, [any, fours]),
                    width(x, [fours, any])
                ],
                [8, 4, 1]
            );
            assert_eq!(width(y, [any, fours]), 1);
            k.for_range(fours, any, 8, (), |index, ()| {
                assert_eq!((index + 16).known_factor(), 4)
            });
        }
    );
}

#[test]
fn misuse_is_reported_at_its_line() {
    // Each use must stay on one line, and rustfmt does not break those in braces.
    macro_rules! refused {
        ($message:literal, |$k:ident, $view:ident| $body:expr) => {
            let kernel = kernel!("misuse", 64, |$k, x: &[f32]| {
                let $view = TensorView::new(x, &[4, 4]);
                _ = $body;
            });
            assert_eq!(complaint(&kernel, line!()), $message);
        };
    }
    refused! { "this view has 2 axes, so none is number 2", |_k, v| v.pad(2, 1, 1) }
    refused! { "1..3 is not a range of this view's 2 axes", |_k, v| v.merge(1..3) }
    refused! { "[1, 1] does not name each of 2 axes once", |_k, v| v.permute(&[1, 1]) }
    refused! { "2 sizes cannot have 1 steps", |_k, v| v.embed(0, &[2, 2], &[1]) }
    refused! { "this view has 2 axes, but is given 1 coordinates", |k, v| v.load(&[k.lane_id()]) }
    refused! { "a vector has 1 to 128 elements, not 0", |k, v| v.load_vector(&[k.lane_id(); 2], 0) }
}
