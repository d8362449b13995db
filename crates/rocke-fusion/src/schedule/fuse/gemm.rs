//! Matrix products: their prologues, and twins that meet in one epilogue.

use rocke_arch::Scalar;
use rocke_kernels::Term;

use super::group::{Draft, EPILOGUE_LIMITS};
use super::terms::{Count, Terms};
use super::{Fuser, Lazy, Work};
use crate::schedule::{Boundary, Gemm, GemmOperand, RegionKind};
use crate::size::Size;
use crate::tensor::access::{Access, Reindex, Shape};

/// A prologue runs again for each tile that reads an element, in the loop that feeds the matrix cores.
const PROLOGUE_LIMITS: Count = Count {
    cost: 10,
    loads: 3,
    reductions: 0,
};

impl Fuser {
    pub fn matmul(&mut self, a: &Lazy, b: &Lazy, dtype: Scalar, shape: &[Size]) -> Lazy {
        let (k, batch) = (
            a.shape[a.shape.len() - 1].clone(),
            &shape[..shape.len() - 2],
        );
        let operands = [a, b].map(|x| {
            let batched: Shape = batch
                .iter()
                .chain(&x.shape[x.shape.len() - 2..])
                .cloned()
                .collect();
            self.view(x, &Reindex::broadcast(&x.shape, shape.len()), &batched)
        });
        let terms = self
            .terms
            .reachable(operands.iter().map(|x| x.root), |_| false);
        let boundary = self
            .last_producer(&terms)
            .map(|(_, tensor)| (Boundary::MatrixOperand, tensor));
        let [a, b] = operands.map(|x| self.factor(&x));
        let value = self.product(
            RegionKind::Gemm(Box::new(Gemm {
                k,
                a,
                b,
                gate_b: None,
            })),
            dtype,
            shape,
            boundary,
        );
        let draft = self.drafts.last_mut().expect("it was just started");
        draft
            .operations
            .extend(terms.iter().filter_map(|&node| self.terms.origin(node)));
        value
    }

    /// Starts a region whose pointwise work is an epilogue, and gives the value that this starts from.
    pub(super) fn product(
        &mut self,
        kind: RegionKind,
        dtype: Scalar,
        shape: &[Size],
        boundary: Option<(Boundary, usize)>,
    ) -> Lazy {
        let draft = self.start(kind, shape, boundary);
        let product = Lazy {
            dtype,
            shape: shape.into(),
            root: self.terms.push(Term::Product, None),
        };
        let target = self.new_tensor(dtype, shape);
        self.join(
            draft,
            &Work {
                value: &product,
                reduce: None,
                target: &target,
            },
        )
        .expect("the region is empty");
        self.load(target, shape)
    }

    /// Whether a product should compute its operand `x` as it goes: a short formula of one matrix, perhaps with
    /// scales, that no earlier kernel could have computed for free.
    pub fn suits_prologue(&self, x: &Lazy) -> bool {
        let terms = self.terms.reachable([x.root], |_| false);
        let matrices = self
            .terms
            .loads(&terms)
            .filter(|access| access.is_dense(&x.shape))
            .count();
        let is_free = |(draft, _): (usize, usize)| self.drafts[draft].kind.results().is_empty();
        matrices <= 1
            && self.terms.loads(&terms).next().is_some()
            && PROLOGUE_LIMITS.allow(self.terms.count_onto(Count::default(), &terms))
            && !self.terms.has_scalars(&terms)
            && !self.last_producer(&terms).is_some_and(is_free)
    }

    fn factor(&self, x: &Lazy) -> GemmOperand {
        if let Some(access) = self.as_stored(x) {
            return GemmOperand {
                loads: vec![access.clone()],
                prologue: None,
            };
        }
        let terms = self.terms.reachable([x.root], |_| false);
        let spread = |access: &Access| {
            (0..x.shape.len())
                .filter(|&axis| !access.repeats_along(axis))
                .count()
        };
        let matrix = terms
            .iter()
            .filter_map(|&node| Some((spread(self.terms.as_load(node)?), node)))
            .max();
        let extract = self
            .terms
            .extract_after(matrix.map(|(_, node)| node), [x.root]);
        GemmOperand {
            loads: extract.inputs,
            prologue: Some((extract.formula, x.dtype)),
        }
    }

    /// Moves the product of the last region into `draft`, which follows it and alone reads it, as with the gate and up
    /// projections of a SwiGLU. The two then meet in registers.
    pub(super) fn absorb_twin(&mut self, draft: &mut Draft, is_needed: &[bool]) -> Option<()> {
        let Self {
            terms,
            tensors,
            drafts,
            ..
        } = self;
        let (earlier, stores) = (drafts.last()?, &mut draft.stores);
        let (RegionKind::Gemm(twin), RegionKind::Gemm(product)) = (&earlier.kind, &mut draft.kind)
        else {
            return None;
        };
        let is_twins = |access: &&Access| tensors[access.buffer].writer == Some(drafts.len() - 1);
        let (left, right, other) = (&product.a, &product.b, &twin.b);
        let [right, other] = [right.plain()?, other.plain()?];
        let are_alike = product.shares_left(twin)
            && (&earlier.shape, other.dtype, &other.strides)
                == (&draft.shape, right.dtype, &right.strides);
        let roots = || stores.iter().map(|&(root, _)| root);
        if !are_alike
            || earlier
                .stores
                .iter()
                .any(|(_, target)| is_needed[target.buffer])
            || left
                .loads
                .iter()
                .chain([right])
                .any(|access| is_twins(&access))
            || !terms
                .loads(&terms.reachable(roots(), |_| false))
                .any(|access| is_twins(&access))
        {
            return None;
        }

        let forwarded = earlier.forwarded(drafts.len() - 1, terms, tensors, is_needed);
        let inline = |terms: &mut Terms, access: &Access| match is_twins(&access) {
            true => {
                let store = tensors[access.buffer].computed?;
                (earlier.stores[store].1 == *access).then(|| terms.with_twin(forwarded[store]))
            }
            false => Some(terms.load(access.clone())),
        };
        let merged: Vec<_> = roots()
            .map(|root| terms.map_loads(root, inline))
            .collect::<Option<_>>()?;
        let count = terms.count_onto(
            Count::default(),
            &terms.reachable(merged.iter().copied(), |_| false),
        );
        EPILOGUE_LIMITS.allow(count).then_some(())?;

        stores
            .iter_mut()
            .zip(merged)
            .for_each(|((root, _), merged)| *root = merged);
        product.gate_b = Some(other.clone());
        draft.operations.extend(&earlier.operations);
        draft.boundary = earlier.boundary;
        Some(())
    }
}
