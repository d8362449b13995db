//! Writing new keys and values into a paged cache.

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::{Axis, CacheHint, Type};

use super::check::{FLOATS, FP8, MOST_POSITIONS, check_page_size, check_view, lay_out};
use crate::call::{Body, Call, Inputs};
use crate::geometry::require;
use crate::{Arg, Dispatch, Machine, Operator, ProblemError, View};

/// Puts each token's key and value in its slot of a [paged](super::KvStorage::Paged) cache.
///
/// Its inputs are `k`, `v` and `slots`, and it changes its outputs, the two caches, in place. `slots` is i32,
/// `[tokens]`, and holds `page * page_size + position in the page`, or -1 for a token to leave out. No two are the
/// same. One that is out of range is left out too, and is reported at the next synchronisation.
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

const NAMES: [[&str; 3]; 2] = [["k", "k_cache", "k_scale"], ["v", "v_cache", "v_scale"]];
const THREADS: u32 = 64;

impl AppendKv {
    /// The magnitude at which a cache of this type saturates. In fp8 an outlier would otherwise become NaN, and with it
    /// every later token's row.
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
}

impl Operator for AppendKv {
    fn dispatch_as(&self, machine: Machine, is_general: bool) -> Result<Dispatch, ProblemError> {
        let AppendKv {
            tokens,
            heads,
            head_size,
            pages,
            page_size,
            ..
        } = *self;
        check_page_size(page_size)?;
        let slots = pages.saturating_mul(page_size.into());
        require(
            slots <= i32::MAX as u64
                && tokens.max(heads.saturating_mul(head_size)) <= MOST_POSITIONS,
            || {
                format!(
                    "a cache takes up to {} slots, and up to {MOST_POSITIONS} tokens at once",
                    i32::MAX
                )
            },
        )?;
        let mut tensors = Vec::new();
        for (index, [name, cache_name, _]) in NAMES.into_iter().enumerate() {
            let (new, cache, shape) = (
                &self.new[index],
                &self.caches[index],
                [pages, heads, page_size.into(), head_size],
            );
            check_view(name, new, &[tokens, heads, head_size], FLOATS)?;
            check_view(cache_name, cache, &shape, &[FLOATS, &FP8].concat())?;
            let as_pages = View {
                strides: vec![new.strides[0], new.strides[1], 0, new.strides[2]],
                ..*new
            };
            tensors.push((
                name,
                lay_out(&as_pages, &[tokens, heads, 1, head_size], is_general),
                Arg::Input(index),
            ));
            tensors.push((
                cache_name,
                lay_out(cache, &shape, is_general),
                Arg::Output(index),
            ));
        }
        if [tokens, heads, head_size].contains(&0) {
            return Ok(Dispatch::default());
        }

        let (mut call, width) = (
            Call::default(),
            tensors
                .iter()
                .fold(8, |least, (_, (_, width), _)| least.min(*width)),
        );
        tensors
            .iter()
            .for_each(|(name, (view, _), arg)| call.tensor(name, view, width, *arg));
        call.tensor(
            "slots",
            &View {
                dtype: Scalar::I32,
                strides: vec![1],
                align: 4,
            },
            1,
            Arg::Input(2),
        );
        let sizes = [
            ("tokens", tokens),
            ("heads", heads),
            ("runs", head_size / u64::from(width)),
            ("capacity", slots),
        ];
        sizes
            .into_iter()
            .for_each(|(name, size)| call.size(name, size));
        NAMES
            .iter()
            .zip(self.scales)
            .for_each(|([.., name], scale)| call.real(name, scale.recip()));
        call.reports();
        Ok(call
            .launch(machine.arch, Append { page_size }, tokens)
            .into())
    }
}

/// A workgroup takes one token.
#[derive(Debug)]
struct Append {
    page_size: u32,
}

impl Body for Append {
    fn name(&self) -> String {
        "append_kv".to_owned()
    }

    fn threads(&self, _: Arch) -> u32 {
        THREADS
    }

    fn build(&self, inputs: Inputs<'_, '_>) {
        let (k, ([], token), runs) = (inputs.k, inputs.place([]), inputs.get("runs"));
        k.when(token.lt(inputs.get("tokens")), || {
            let slot = inputs.tensor("slots").from(&[token]).load();
            let is_inside = slot.ult(inputs.get("capacity"));
            inputs.report(!is_inside & slot.ne(-1), IndexKind::Page, slot);
            k.for_range(
                k.thread_id(Axis::X),
                is_inside.select(inputs.get("heads") * runs, 0),
                THREADS,
                &[],
                |at, _| {
                    for [new, cache, scale] in NAMES {
                        let (new, cache) = (inputs.tensor(new), inputs.tensor(cache));
                        let (head, feature) = (at.udiv(runs), at.urem(runs) * new.width);
                        let from = new.from(&[token, head, at.like(0), feature]).base;
                        let to = cache
                            .from(&[
                                slot.udiv(self.page_size),
                                head,
                                slot.urem(self.page_size),
                                feature,
                            ])
                            .base;
                        let ty = Type::Data(new.dtype, new.width);
                        let values = from
                            .load_with(ty, ty.bytes(), CacheHint::Streaming)
                            .to(Scalar::F32);
                        let (values, most) = (
                            values * inputs.get(scale),
                            AppendKv::saturation(cache.dtype),
                        );
                        to.store(
                            if most.is_finite() {
                                values.max(-most).min(most)
                            } else {
                                values
                            }
                            .to(cache.dtype),
                        );
                    }
                    Vec::new()
                },
            );
        });
    }
}
