//! Placing primitives in regions.
//!
//! Every value is [`Lazy`]: a pointwise expression over strided loads. Five rules decide where it is computed.
//!
//! - A view changes the strides of the loads. Only a reshape that strides cannot express makes a copy.
//! - A pointwise operation stays lazy, and whoever reads it computes it, unless its result takes fewer bytes
//!   than it loads. Then it joins the last region that it depends on, if it needs that region's values only at
//!   the points where they are computed.
//! - A reduction joins that region too, if their rows are the same. So does a value that has to be in memory.
//!   Failing that, both try the last region of the same shape, and then start their own.
//! - A matrix product starts a region, and so does an operation with kernels of its own. A product computes a short
//!   formula of one matrix as it loads that.
//! - A lazy value is stored when that moves fewer bytes than recomputing it, or when it grows too large.
//!
//! A region [forwards](forward) what it reads of its own stores, rounded just as memory would give it to others.
//!
//! A value only ever joins a region that comes no earlier than all of its operands, so the regions are in a
//! valid order by construction. Each step costs at most the bounded size of one expression.

mod call;
mod destination;
mod finish;
mod forward;
mod gemm;
mod group;
mod terms;

use rocke_arch::Scalar;
use rocke_kernels::{Node, ReduceOp, Term};
use rustc_hash::FxHashMap;

use super::{Boundary, Fusion, Place, RegionKind, RuntimeScalar};
use crate::graph::{Graph, NodeId};
use crate::size::Size;
use crate::tensor::access::{Access, Axes, Reindex, Shape, real_axes, row_major};
use crate::tensor::{TensorType, is_index};
pub(super) use call::Slot;
use destination::Destinations;
use group::{Draft, LAZY_LIMITS, Tensor, Work};
use terms::{Count, Terms};

/// An expression to be evaluated at each point of a shape.
#[derive(Clone, Debug)]
pub(super) struct Lazy {
    pub dtype: Scalar,
    pub shape: Shape,
    pub root: Node,
}

#[derive(Default)]
pub(super) struct Fuser {
    fusion: Fusion,
    terms: Terms,
    tensors: Vec<Tensor>,
    drafts: Vec<Draft>,
    /// The last region of each shape that is not a matrix product.
    by_shape: FxHashMap<Shape, usize>,
    /// The regions before this one take nothing more.
    first_open: usize,
    /// The operation that is being placed.
    current: Option<NodeId>,
    destinations: Destinations,
}

impl Fuser {
    pub fn new(graph: &Graph, uses: &[u32], fusion: Fusion) -> Self {
        let destinations = if fusion == Fusion::On {
            Destinations::of(graph, uses)
        } else {
            Destinations::default()
        };
        // Growing these in steps would hash and copy everything again each time.
        let (terms, tensors) = (Terms::for_nodes(uses.len()), Vec::with_capacity(uses.len()));
        Self {
            fusion,
            terms,
            tensors,
            destinations,
            ..Self::default()
        }
    }

    /// Starts on an operation of the graph.
    pub fn begin(&mut self, operation: NodeId) {
        self.current = Some(operation);
        if self.fusion == Fusion::Off {
            self.first_open = self.drafts.len();
        }
    }

    pub fn input(&mut self, place: Place, ty: &TensorType) -> Lazy {
        let whole = self.new_tensor(ty.dtype, &ty.shape);
        self.tensors[whole.buffer].place = place;
        self.load(whole, &ty.shape)
    }

    pub fn constant(&mut self, value: f64) -> Lazy {
        Lazy {
            dtype: Scalar::F32,
            shape: Shape::new(),
            root: self.terms.constant(value as f32),
        }
    }

    pub fn scalar(&mut self, scalar: RuntimeScalar) -> Lazy {
        Lazy {
            dtype: Scalar::F32,
            shape: Shape::new(),
            root: self.terms.scalar(scalar),
        }
    }

    pub fn view(&mut self, x: &Lazy, how: &Reindex<'_>, shape: &[Size]) -> Lazy {
        if *x.shape == *shape && how.keeps_order() {
            return x.clone();
        }
        let reindex = |terms: &mut Terms, access: &Access| {
            Some(terms.load(access.reindexed(how, &x.shape, shape)?))
        };
        let root = self.terms.map_loads(x.root, reindex).unwrap_or_else(|| {
            let copy = self.store(x).root;
            self.terms
                .map_loads(copy, reindex)
                .expect("a row-major tensor takes any shape")
        });
        Lazy {
            dtype: x.dtype,
            shape: shape.into(),
            root,
        }
    }

    pub fn pointwise<const N: usize>(
        &mut self,
        shape: &[Size],
        dtype: Scalar,
        operands: [&Lazy; N],
        term: impl FnOnce([Node; N]) -> Term,
    ) -> Lazy {
        let operands = operands.map(
            |x| match *x.shape == *shape || self.terms.is_number(x.root) {
                true => x.root,
                false => {
                    self.view(x, &Reindex::broadcast(&x.shape, shape.len()), shape)
                        .root
                }
            },
        );
        let value = Lazy {
            dtype,
            shape: shape.into(),
            root: self.terms.push(term(operands), self.current),
        };
        let terms = self.terms.reachable([value.root], |_| false);
        if !LAZY_LIMITS.allow(self.terms.count_onto(Count::default(), &terms)) {
            return self.store(&value);
        }
        let shrinks = self.bytes_per_point(&terms, shape) > dtype.bytes();
        let Some((draft, _)) = self.last_producer(&terms).filter(|_| shrinks) else {
            return value;
        };
        let target = self.new_tensor(dtype, shape);
        match self.join(
            draft,
            &Work {
                value: &value,
                reduce: None,
                target: &target,
            },
        ) {
            Ok(()) => self.load(target, shape),
            Err(_) => {
                self.tensors.pop();
                value
            }
        }
    }

    /// `x` as every reader would find it in memory, whether or not it gets there.
    pub fn rounded(&mut self, x: &Lazy) -> Lazy {
        if let Some(&Access { buffer, .. }) = self.as_stored(x) {
            self.tensors[buffer].is_rounded = true;
        } else if self.terms.changes_when_stored(x.root, x.dtype) {
            return self.pointwise(&x.shape, x.dtype, [x], |[root]| Term::Round(x.dtype, root));
        }
        x.clone()
    }

    /// The 16-bit type that holds every element of `x` exactly, if `x` is loaded from one or has just been rounded to one.
    pub fn narrow_type(&self, x: &Lazy) -> Option<Scalar> {
        let loaded = self.terms.as_load(x.root).filter(|access| {
            let tensor = &self.tensors[access.buffer];
            // A row kernel that computes it may go on with f32.
            let may_be_forwarded = |writer: usize| {
                matches!(
                    self.drafts[writer].kind,
                    RegionKind::Pointwise | RegionKind::Rows { .. }
                )
            };
            tensor.is_rounded || !tensor.writer.is_some_and(may_be_forwarded)
        });
        let is_exact = |&dtype: &Scalar| {
            loaded.is_some_and(|it| it.dtype == dtype)
                || !self.terms.changes_when_stored(x.root, dtype)
        };
        [Scalar::F16, Scalar::Bf16].into_iter().find(is_exact)
    }

    /// Keeps the reduced axes, with size one.
    pub fn reduce(&mut self, op: ReduceOp, x: &Lazy, dims: &[usize], dtype: Scalar) -> Lazy {
        let (row, outer): (Axes, Axes) = real_axes(&x.shape).partition(|axis| dims.contains(axis));
        if row.is_empty() {
            return x.clone().with_type(dtype);
        }
        let mut kept = x.shape.clone();
        row.iter().for_each(|&axis| kept[axis] = Size::ONE);
        let result = self.new_tensor(dtype, &kept);

        let order: Axes = outer.into_iter().chain(row).collect();
        let (rows_last, shape) = (
            Reindex::permute(&order),
            order.iter().map(|&axis| x.shape[axis].clone()),
        );
        let value = self.view(x, &rows_last, &shape.collect::<Shape>());
        let target = result
            .reindexed(&rows_last, &kept, &value.shape)
            .expect("any access can be permuted");
        self.place(&Work {
            value: &value,
            reduce: Some(op),
            target: &target,
        });
        self.load(result, &kept)
    }

    /// Has each part written straight into its place, where possible by the region that computes it.
    ///
    /// If the result `is_output`, and some parts are an input's elements in their own places, it is an [`Update`](crate::Update).
    pub fn cat(&mut self, graph: &Graph, parts: &[Lazy], dim: usize, is_output: bool) -> Lazy {
        let id = self.current.expect("an operation has begun");
        let (whole, targets) =
            self.take_join(graph, id, dim, parts.iter().map(|part| &part.shape[..]));
        for (value, target) in parts.iter().zip(&targets) {
            match self.input_already_at(value, target).filter(|_| is_output) {
                Some(input) => self.tensors[whole.buffer].starts_as = Some(input),
                None if self
                    .as_stored(value)
                    .is_some_and(|access| access.buffer == whole.buffer) => {}
                None => self.place(&Work {
                    value,
                    reduce: None,
                    target,
                }),
            }
        }
        self.tensors[whole.buffer].computed = None;
        self.load(whole, graph.shape(id))
    }

    /// The input whose copy in the tensor of `target` would put `value` there.
    fn input_already_at(&self, value: &Lazy, target: &Access) -> Option<usize> {
        let load = self.terms.as_load(value.root)?;
        let (from, to) = (&self.tensors[load.buffer], &self.tensors[target.buffer]);
        let Place::Input(input) = from.place else {
            return None;
        };
        let alike = (from.dtype, &from.elements, &load.strides, &load.offset)
            == (to.dtype, &to.elements, &target.strides, &target.offset);
        (alike && to.starts_as.is_none_or(|other| other == input) && to.elements != Size::ZERO)
            .then_some(input)
    }

    /// Stores `x` to one of the graph's outputs, from where later operations read it.
    pub fn output(&mut self, x: &Lazy, index: usize) -> Lazy {
        let value = if self.whole_intermediate(x).is_some() {
            x.clone()
        } else {
            self.store(x)
        };
        let buffer = self.as_stored(&value).expect("it was stored").buffer;
        self.tensors[buffer].place = Place::Output(index);
        value
    }

    /// `x` as a plain load of its own type.
    pub fn in_memory(&mut self, x: &Lazy) -> Lazy {
        if self.as_stored(x).is_some() {
            x.clone()
        } else {
            self.store(x)
        }
    }

    /// The 16-bit parts of indices, which are always in memory. The lowest is first.
    pub fn as_i16(&mut self, x: &Lazy) -> Vec<Lazy> {
        let whole = self.as_stored(x).expect("no formula gives indices").clone();
        whole
            .as_i16()
            .map(|part| self.load(part, &x.shape))
            .collect()
    }

    /// Whether storing `x` once and loading it for each use moves fewer bytes than computing it for each.
    pub fn is_cheaper_stored(&self, x: &Lazy, uses: u32) -> bool {
        if uses < 2 {
            return false;
        }
        let read = self.bytes_per_point(&self.terms.reachable([x.root], |_| false), &x.shape);
        !x.shape.is_empty()
            && u64::from(uses - 1) * u64::from(read) > u64::from((uses + 1) * x.dtype.bytes())
    }

    /// What these terms load at each point. A broadcast load is shared by many points, and counts as nothing.
    fn bytes_per_point(&self, terms: &[Node], shape: &[Size]) -> u32 {
        let dense = self
            .terms
            .loads(terms)
            .filter(|access| access.is_dense(shape));
        dense.map(|access| access.dtype.bytes()).sum()
    }

    /// Notes that `x` is the value of the current operation.
    pub fn end(&mut self, x: &Lazy) {
        let is_new = self
            .as_stored(x)
            .is_some_and(|access| self.tensors[access.buffer].holds.is_none());
        if is_new && let Some(tensor) = self.whole_intermediate(x) {
            self.tensors[tensor].holds = self.current;
        }
    }

    /// The workspace tensor that is `x`, element for element.
    fn whole_intermediate(&self, x: &Lazy) -> Option<usize> {
        let access = self
            .as_stored(x)
            .filter(|access| self.tensors[access.buffer].place == Place::Workspace)?;
        let is_whole = access.offset == Size::ZERO
            && access.strides == row_major(&x.shape)
            && self.tensors[access.buffer].elements == Size::product(&x.shape)
            && !x.shape.contains(&Size::ZERO);
        is_whole.then_some(access.buffer)
    }

    fn as_stored(&self, x: &Lazy) -> Option<&Access> {
        self.terms
            .as_load(x.root)
            .filter(|access| access.dtype == x.dtype)
    }

    fn store(&mut self, value: &Lazy) -> Lazy {
        let target = self.new_tensor(value.dtype, &value.shape);
        self.place(&Work {
            value,
            reduce: None,
            target: &target,
        });
        self.load(target, &value.shape)
    }

    fn place(&mut self, work: &Work<'_>) {
        let producer = self.last_producer(&self.terms.reachable([work.value.root], |_| false));
        if is_index(work.value.dtype) {
            let boundary = producer.map(|(_, tensor)| (Boundary::Operand, tensor));
            let draft = self.start(RegionKind::Copy, &work.value.shape, boundary);
            return self.join(draft, work).expect("the region is empty");
        }
        let mut boundary = None;
        if let Some((draft, tensor)) = producer {
            let Err(misfit) = self.join(draft, work) else {
                return;
            };
            boundary = Some((misfit, tensor));
        }
        let shape = &work.value.shape;
        let sibling = self
            .by_shape
            .get(shape)
            .filter(|&&sibling| producer.is_none_or(|(draft, _)| sibling > draft));
        if sibling
            .copied()
            .is_none_or(|sibling| self.join(sibling, work).is_err())
        {
            let draft = self.start(RegionKind::Pointwise, shape, boundary);
            self.by_shape.insert(shape.clone(), draft);
            self.join(draft, work)
                .expect("a lazy value fits an empty region");
        }
    }

    fn start(
        &mut self,
        kind: RegionKind,
        shape: &[Size],
        boundary: Option<(Boundary, usize)>,
    ) -> usize {
        self.drafts.push(Draft::new(kind, shape, boundary));
        self.drafts.len() - 1
    }

    /// The last region that writes what these terms load, and the tensor that it writes.
    fn last_producer(&self, terms: &[Node]) -> Option<(usize, usize)> {
        self.terms
            .loads(terms)
            .filter_map(|access| Some((self.tensors[access.buffer].writer?, access.buffer)))
            .max()
    }

    /// A tensor that gets memory only if some region turns out to load it.
    fn new_tensor(&mut self, dtype: Scalar, shape: &[Size]) -> Access {
        let (elements, origin) = (
            Size::product(shape),
            self.current.expect("an operation has begun"),
        );
        self.tensors.push(Tensor {
            dtype,
            elements,
            origin,
            place: Place::Workspace,
            writer: None,
            computed: None,
            starts_as: None,
            holds: None,
            is_rounded: false,
        });
        Access::whole(self.tensors.len() - 1, dtype, shape)
    }

    fn load(&mut self, access: Access, shape: &[Size]) -> Lazy {
        Lazy {
            dtype: access.dtype,
            shape: shape.into(),
            root: self.terms.load(access),
        }
    }
}

impl Lazy {
    pub fn with_type(self, dtype: Scalar) -> Self {
        Self { dtype, ..self }
    }
}
