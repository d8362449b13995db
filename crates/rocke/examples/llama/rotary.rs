//! A kernel of the example's own, as a node of its graph.

use rocke::Scalar;
use rocke::fusion::operation::{Array, Binding, Estimate, Given, Operation, Registry, Require};
use rocke::fusion::{Size, TensorType};
use rocke::ir::typed::{Ptr, Writable};
use rocke::kernels::BinaryOp::{Add, Mul};
use rocke::kernels::{Arg, Authored, Operator};
use rocke::prelude::*;

const THREADS: u32 = 64;

pub fn register(registry: &mut Registry) {
    const PARAMS: &[&str] = &["q", "k", "v", "keys", "values", "length", "theta"];
    registry.register("rotate_and_cache", PARAMS, |call| {
        let operands = PARAMS[..6]
            .iter()
            .map(|name| call.get(name))
            .collect::<Result<Vec<_>, _>>()?;
        let theta = call.get("theta")?;
        call.apply(RotateAndCache { theta }, &operands)
    });
}

/// Rotates the queries and keys of the last tokens of a text by their positions, and adds their
/// keys and values to the caches. The new tensors are `[token, head, feature]`, and the caches
/// `[head, position, feature]`.
#[derive(Debug)]
struct RotateAndCache {
    theta: f64,
}

impl Operation for RotateAndCache {
    fn name(&self) -> &'static str {
        "rotate_and_cache"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        format!("{}, theta={:?}", operands.join(", "), self.theta)
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [q, k, v, keys, values, length] = operands else {
            return Err("it takes six tensors".into());
        };
        let [tokens, _, features] = require.tensor("q", q, &[Scalar::Bf16])?;
        let [heads, room, cached] = require.tensor("keys", keys, &[Scalar::Bf16])?;
        require.multiple(&features, &2.into(), "the head size")?;
        for tensor in [q, keys] {
            require.at_most(
                &Size::product(&tensor.shape),
                &i64::from(i32::MAX).into(),
                "a tensor's size",
            )?;
        }
        let new = TensorType {
            dtype: Scalar::Bf16,
            shape: vec![tokens, heads, features.clone()],
        };
        let one = TensorType {
            dtype: Scalar::I32,
            shape: vec![1.into()],
        };
        if [k, v, values, length] != [&new, &new, keys, &one] || cached != features {
            return Err(format!(
                "`k` and `v` must be {new}, `length` {one}, and both caches {room} such tokens"
            ));
        }
        Ok(vec![q.clone(), keys.clone(), values.clone()])
    }

    fn updates(&self, result: usize) -> Option<usize> {
        [None, Some(3), Some(4)][result]
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let size = |operand: usize, axis: usize| bound.inputs[operand].shape[axis] as u32;
        let tokens = size(0, 0);
        let heads = size(0, 1);
        let kv_heads = size(1, 1);
        let features = size(0, 2);
        let room = size(3, 1);
        let half = features / 2;
        let decay = (-2.0 * self.theta.log2() / f64::from(features)) as f32;
        // A workgroup takes one head of one token, and each thread a pair of features.
        let kernel = kernel!(
            "rotate_and_cache",
            THREADS,
            |k,
             new_q: *const bf16,
             new_k: *const bf16,
             new_v: *const bf16,
             length: *const i32,
             q: *mut bf16,
             keys: *mut bf16,
             values: *mut bf16,
             tokens: i32,
             room: i32| {
                let token = k.block_id(Axis::X);
                let head = k.block_id(Axis::Y);
                let position = length.load(0) - tokens + token;
                k.for_range(
                    k.thread_id(Axis::X),
                    k.constant::<i32>(half),
                    THREADS,
                    (),
                    |pair, ()| {
                        let angle = position.cast::<f32>() * (pair.cast::<f32>() * decay).exp2();
                        let rotate = |from: Ptr<'_, bf16>, to: Ptr<'_, bf16, Writable>| {
                            let [a, b] = [0, half].map(|at| from.load(at).cast::<f32>());
                            to.store(0, (a * angle.cos() - b * angle.sin()).cast::<bf16>());
                            to.store(half, (b * angle.cos() + a * angle.sin()).cast::<bf16>());
                        };
                        let own = (token * heads + head) * features + pair;
                        k.when(head.lt(heads), || rotate(new_q.at(own), q.at(own)));
                        k.when(head.ge(heads) & position.ge(0) & position.lt(room), || {
                            let from = (token * kv_heads + head - heads) * features + pair;
                            let to = ((head - heads) * room + position) * features + pair;
                            rotate(new_k.at(from), keys.at(to));
                            [0, half]
                                .into_iter()
                                .for_each(|at| values.store(to + at, new_v.load(from + at)));
                        });
                    },
                );
            }
        );
        let tensors = [0, 1, 2, 5]
            .map(Arg::Input)
            .into_iter()
            .chain([0, 1, 2].map(Arg::Output));
        let args = tensors
            .chain([tokens, room].map(|size| Arg::I32(size as i32)))
            .collect();
        Ok(Box::new(Authored {
            kernel: kernel.kernel().clone(),
            grid: [tokens, heads + kv_heads, 1],
            args,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let &[q, k, v, keys, values, length] = given.operands else {
            unreachable!("`infer` counted them")
        };
        let tokens = q.shape[0];
        let half = q.shape[2] / 2;
        let first = length.items[0].value - tokens as f64;
        let rotated = |x: &Array, [token, head, feature]: [usize; 3]| {
            let angle =
                (first + token as f64) * self.theta.powf(-((feature % half) as f64) / half as f64);
            let term = |feature, by| {
                x.at(&[token, head, feature])
                    .step(Mul, Estimate::exact(by).widened(4e-6 * (angle.abs() + 1.0)))
            };
            let sine = if feature < half {
                -angle.sin()
            } else {
                angle.sin()
            };
            term(feature, angle.cos()).step(Add, term((feature + half) % (2 * half), sine))
        };
        let updated = |cache: &Array, new: &dyn Fn([usize; 3]) -> Estimate| {
            Array::from_fn(cache.shape.clone(), |at| match at[1] as f64 - first {
                token if (0.0..tokens as f64).contains(&token) => {
                    new([token as usize, at[0], at[2]])
                }
                _ => cache.at(at),
            })
        };
        let q = Array::from_fn(q.shape.clone(), |at| rotated(q, [at[0], at[1], at[2]]));
        Ok(vec![
            q,
            updated(keys, &|at| rotated(k, at)),
            updated(values, &|at| v.at(&at)),
        ])
    }
}
