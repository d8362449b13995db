//! Writing new keys and values into a paged KV cache:
//!
//! ```text
//! slot = slots[token]
//! cache[slot / page_size, head, slot % page_size] = new[token, head] / scale
//! ```

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::{CacheHint, Type, Val};
use rocke_tile::report_bad_index;

use super::check::{FLOATS, FP8, MAX_POSITIONS, check_page_size, check_view};
use super::operands::{Bound, LastAxis, Operand};
use super::tensor::Tensor4;
use crate::error::{Result, require};
use crate::kernel::{Arg, Declare, KernelDef, Workgroup};
use crate::operator::{Contents, Dispatcher, Footprint, Machine, OperatorDef};
use crate::ops::{WORKGROUP_SIZES, workgroup_size};
use crate::tensor::{Space, SpaceKey, TensorId, Tensors, View};

const DEFAULT_THREADS: u32 = 64;
/// For the keys and for the values.
const NEW_NAMES: [&str; 2] = ["k", "v"];
const CACHE_NAMES: [&str; 2] = ["k_cache", "v_cache"];

/// Puts each token's key and value in its slot of a [paged](super::KvStorage::Paged) cache.
///
/// Its inputs are `k`, `v` and `slots`, and it changes its outputs, the two caches, in place.
/// `slots` is i32, `[tokens]`, and holds `page * page_size + position in the page`, or -1 for a
/// token to leave out. No two are the same. One that is out of range is left out too, and is
/// reported at the next wait.
#[derive(Clone, Debug, PartialEq)]
pub struct AppendKv {
    /// How many tokens.
    pub tokens: u64,
    /// Heads of keys and values.
    pub heads: u64,
    /// Features in a head.
    pub head_size: u64,
    /// Pages in the cache.
    pub pages: u64,
    /// Keys in a page.
    pub page_size: u32,
    /// The keys and the values, with strides for `[token, head, feature]`.
    pub new: [View; 2],
    /// Their caches, with strides for `[page, head, slot, feature]`. An fp8 cache saturates.
    pub caches: [View; 2],
    /// What the keys and the values are divided by.
    pub scales: [f32; 2],
}

crate::config! {
    /// The choices for an [`AppendKv`].
    pub struct AppendKvConfig {
        /// The threads that share a token, or the nearest number that works.
        threads: u32,
    }
}

impl AppendKv {
    /// The magnitude at which a cache of this type saturates. In fp8 an outlier would otherwise
    /// become NaN, and with it every later token's row.
    pub fn saturation(dtype: Scalar) -> f64 {
        let finite = (0..256)
            .map(|code| dtype.decode(code))
            .filter(|value| value.is_finite());
        if dtype.is_fp8() {
            finite.fold(0.0, f64::max)
        } else {
            f64::INFINITY
        }
    }

    fn capacity(&self) -> u64 {
        self.pages.saturating_mul(self.page_size.into())
    }

    fn cache_shape(&self) -> [u64; 4] {
        [
            self.pages,
            self.heads,
            self.page_size.into(),
            self.head_size,
        ]
    }

    fn check(&self) -> Result {
        let AppendKv {
            tokens,
            heads,
            head_size,
            ..
        } = *self;
        check_page_size(self.page_size)?;
        let fits = self.capacity() <= i32::MAX as u64
            && tokens.max(heads.saturating_mul(head_size)) <= MAX_POSITIONS;
        require(fits, || {
            format!(
                "a cache takes up to {} slots, and up to {MAX_POSITIONS} tokens at once",
                i32::MAX
            )
        })?;
        (0..2).try_for_each(|index| {
            check_view(
                NEW_NAMES[index],
                &self.new[index],
                &[tokens, heads, head_size],
                FLOATS,
            )?;
            check_view(
                CACHE_NAMES[index],
                &self.caches[index],
                &self.cache_shape(),
                &[FLOATS, &FP8].concat(),
            )
        })
    }

    /// The new keys and values, each token as a page of one slot, and then their caches.
    fn tensors(&self) -> [[Operand; 2]; 2] {
        let new = |index: usize| {
            let mut view = self.new[index].clone();
            view.strides.insert(view.strides.len().saturating_sub(1), 0);
            let shape = [self.tokens, self.heads, 1, self.head_size];
            Operand::new(
                NEW_NAMES[index],
                Arg::Input(index),
                &view,
                &shape,
                LastAxis::Vectors,
            )
        };
        let cache = |index: usize| {
            Operand::new(
                CACHE_NAMES[index],
                Arg::Output(index),
                &self.caches[index],
                &self.cache_shape(),
                LastAxis::Vectors,
            )
        };
        [[0, 1].map(new), [0, 1].map(cache)]
    }

    fn slots(&self) -> Operand {
        let distinct = Contents::Ramp {
            first: 0,
            step: 1,
            limit: self.capacity().max(1),
        };
        Operand::dense(
            "slots",
            Arg::Input(2),
            Scalar::I32,
            &[self.tokens],
            LastAxis::Contiguous,
        )
        .holding(distinct)
    }
}

impl OperatorDef for AppendKv {
    type Config = AppendKvConfig;

    fn operands(&self) -> Vec<Footprint> {
        self.tensors()
            .as_flattened()
            .iter()
            .chain([&self.slots()])
            .map(Operand::footprint)
            .collect()
    }

    fn problem(&self) -> String {
        format!(
            "append_kv [{}, {}, {}] new={} caches={}",
            self.tokens,
            self.heads,
            self.head_size,
            self.new.each_ref().map(View::summary).join(" "),
            self.caches.each_ref().map(View::summary).join(" "),
        )
    }

    fn configs(&self, _: Machine) -> Vec<AppendKvConfig> {
        WORKGROUP_SIZES
            .map(|threads| AppendKvConfig {
                threads: Some(threads),
            })
            .into()
    }

    fn launch(&self, config: &AppendKvConfig, out: &mut Dispatcher) -> Result {
        self.check()?;
        if [self.heads, self.head_size].contains(&0) {
            return Ok(());
        }
        let tensors = self.tensors();
        let width = tensors
            .as_flattened()
            .iter()
            .map(|operand| operand.width(out.facts))
            .fold(u32::MAX, u32::min);
        let mut bound = Bound::new(out.facts);
        let [new, caches] =
            tensors.map(|pair| pair.map(|operand| bound.add_with_width(&operand, width)));
        let kernel = AppendKernel {
            new,
            caches,
            slots: bound.add(&self.slots()),
            key: bound.key(),
            page_size: self.page_size,
            width,
            threads: workgroup_size(out.machine.arch, config.threads.unwrap_or(DEFAULT_THREADS)),
        };
        out.launch(
            kernel,
            &Args {
                space: bound.space,
                problem: self.clone(),
            },
            self.tokens,
        );
        Ok(())
    }
}

/// A workgroup takes one token.
#[derive(Debug, Hash)]
struct AppendKernel {
    key: SpaceKey,
    new: [TensorId; 2],
    caches: [TensorId; 2],
    slots: TensorId,
    page_size: u32,
    /// The features that move at once.
    width: u32,
    threads: u32,
}

struct Args {
    space: Space,
    problem: AppendKv,
}

impl AsRef<Space> for Args {
    fn as_ref(&self) -> &Space {
        &self.space
    }
}

struct Params<'k> {
    tensors: Tensors<'k>,
    tokens: Val<'k>,
    heads: Val<'k>,
    vectors_per_head: Val<'k>,
    capacity: Val<'k>,
    factors: [Val<'k>; 2],
    bad_index: Val<'k>,
}

impl KernelDef for AppendKernel {
    type Args = Args;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        "append_kv".to_owned()
    }

    fn threads(&self, _: Arch) -> u32 {
        self.threads
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> Params<'k> {
        Params {
            tensors: declare.tensors(&self.key),
            tokens: declare.size("tokens", |args| args.problem.tokens),
            heads: declare.size("heads", |args| args.problem.heads),
            vectors_per_head: declare.size("vectors_per_head", |args| {
                args.problem.head_size / u64::from(self.width)
            }),
            capacity: declare.size("capacity", |args| args.problem.capacity()),
            factors: [0, 1].map(|index| {
                declare.f32(format!("{}_factor", NEW_NAMES[index]), |args| {
                    args.problem.scales[index].recip()
                })
            }),
            bad_index: declare.bad_index_word(),
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let k = workgroup.k.typed();
        let tensor = |id| Tensor4::from(&params.tensors[id]);
        let token = workgroup.number();
        k.when(token.lt(params.tokens), || {
            let slot = tensor(self.slots).at(&[token]).load();
            let is_inside = slot.ult(params.capacity);
            report_bad_index(
                params.bad_index,
                !is_inside & slot.ne(-1),
                IndexKind::Page,
                slot,
            );

            let vectors = is_inside.select(params.heads * params.vectors_per_head, 0);
            k.for_range(
                workgroup.thread(),
                vectors,
                self.threads,
                (),
                |vector, ()| {
                    let head = vector.udiv(params.vectors_per_head);
                    let feature = vector.urem(params.vectors_per_head) * self.width;
                    for index in 0..2 {
                        let from =
                            tensor(self.new[index]).at(&[token, head, token.like(0), feature]);
                        let to = tensor(self.caches[index]).at(&[
                            slot.udiv(self.page_size),
                            head,
                            slot.urem(self.page_size),
                            feature,
                        ]);
                        let ty = Type::Data(from.dtype, self.width);
                        let values = from
                            .base
                            .load_with(ty, ty.bytes(), CacheHint::Streaming)
                            .to(Scalar::F32);
                        to.base
                            .store(saturated(values * params.factors[index], to.dtype));
                    }
                },
            );
        });
    }
}

fn saturated(values: Val<'_>, dtype: Scalar) -> Val<'_> {
    let most = AppendKv::saturation(dtype);
    let clamped = if most.is_finite() {
        values.max(-most).min(most)
    } else {
        values
    };
    clamped.to(dtype)
}
