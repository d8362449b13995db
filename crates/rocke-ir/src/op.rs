//! The one table of ops. The printer, the parser, the verifier, the passes and the reference all read it.

use rocke_arch::Caps;

use crate::Type;
use crate::immediate::ImmKind::{self, Align, Literal, Number, Symbol, Text};
use crate::immediate::{
    AtomicOp, Axis, CacheHint, Counter, FloatCond, IntCond, Keyword, Ordering, Role, Scope,
    Signedness, Visibility, WarpgroupElem,
};

/// An op's row in the table.
#[derive(Debug)]
pub struct OpInfo {
    /// The op.
    pub opcode: Opcode,
    /// Its spelling in the text form.
    pub name: &'static str,
    /// What it does.
    pub doc: &'static str,
    /// The types that it takes and gives.
    pub rule: Rule,
    /// What passes may do with it.
    pub effect: Effect,
    /// Its immediates.
    pub imms: &'static [ImmKind],
    /// It needs the target to have one of these, if there are any.
    pub caps: Caps,
}

/// What passes may do with an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Its result depends only on its operands: it may be moved, merged and dropped.
    Pure,
    /// It depends on memory or on which lanes are active, or makes something unique: it may only be dropped.
    Pinned,
    /// It stays.
    Visible,
    /// It has the effects of its regions.
    Nested,
}

macro_rules! rules {
    ($($rule:ident $shape:literal,)*) => {
        /// The types that an op takes and gives. Unless it says otherwise, a type may be a vector.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule { $(#[doc = concat!("`", $shape, "`")] $rule),* }

        impl Rule {
            /// The rule in words.
            pub fn shape(self) -> &'static str {
                match self { $(Rule::$rule => $shape),* }
            }
        }
    };
}

rules! {
    Const "() -> any scalar or vector",
    Index "() -> i32",
    IntUnary "(T) -> T, for an integer T",
    IntBinary "(T, T) -> T, for an integer T",
    Bitwise "(T, T) -> T, for an integer or bool T",
    IntCompare "(T, T) -> bool, for an integer T",
    FloatUnary "(T) -> T, for f16, bf16, f32 or f64",
    FloatBinary "(T, T) -> T, for f16, bf16, f32 or f64",
    FloatTernary "(T, T, T) -> T, for f16, bf16, f32 or f64",
    FloatCompare "(T, T) -> bool, for f16, bf16, f32 or f64",
    MathUnary "(T) -> T, for f16, bf16 or f32",
    MathBinary "(T, T) -> T, for f16, bf16 or f32",
    Words "(i32, i32, i32) -> i32, with no vectors",
    Dot2 "(T, T, f32) -> f32, for f16x2 or bf16x2",
    WidenScaled "(T, f32) -> U, for four OCP fp8 or i8, and f16 or bf16 for each value in them",
    Select "(bool, T, T) -> T, with one bool or one for each element",
    Convert "(T) -> U, of equal length",
    Bitcast "(T) -> U, of equal size, and neither of them bool",
    Splat "(scalar) -> a vector of it",
    Concat "(pieces of one element type) -> a vector of them all",
    Slice "(vector) -> elements of it",
    Lds "() -> lds_ptr",
    Offset "(ptr, i32 or i64) -> ptr, or (lds_ptr, i32) -> lds_ptr",
    Load "(pointer) -> T, for a power of two of elements other than bool",
    Store "(pointer, T), for a power of two of elements other than bool",
    Atomic "(pointer, T) -> T, for one i32 or i64, or for one f32 with add or exchange",
    CompareSwap "(pointer, T, T) -> T, for one i32 or i64",
    Buffer "(ptr, i32) -> buffer",
    BufferLoad "(buffer, i32) -> T, for 1, 2, 4, 8 or 16 bytes of elements other than bool",
    BufferStore "(buffer, i32, T), for 1, 2, 4, 8 or 16 bytes of elements other than bool",
    AsyncCopy "(lds_ptr, buffer, i32)",
    ClusterStore "(lds_ptr, i32, T), for 32 bits of data",
    MatrixLoad "(lds_ptr) -> T, for eight 16-bit elements",
    TransposedLoad "(lds_ptr) -> T, for four 16-bit elements",
    Lane "(T) -> T, for 32 bits of data",
    Shuffle "(T, i32) -> T, for 32 bits of data",
    Ballot "(bool) -> i64, for one bool",
    Matrix "(A, B, C) -> C, in the atom's types, and for a scaled atom with two i32 after C",
    WarpgroupMatrix "(lds_ptr or eight 16-bit elements, lds_ptr, T) -> T, for a multiple of four f32",
    WarpgroupSum "(T) -> T, for f32",
    Mbarrier "(lds_ptr)",
    MbarrierWait "(lds_ptr, i32)",
    TensorLoad "(lds_ptr, lds_ptr, ptr), and then (i32, I, I) for each of 2 to 5 axes, where each I is an i32 or an i64",
    Im2colLoad "that of `tensor_load` with 4 axes, and then (i32, i32, i32, i32) for each of the second and the third",
    TensorStore "(lds_ptr, ptr), and then (i32, I, I) for each of 2 to 5 axes, where each I is an i32 or an i64",
    Asm "(T..) -> nothing or one U, each a pointer or of 2, 4, 8, 16, 32 or 64 bytes, and a T perhaps a buffer",
    Print "(T..), for any scalars and vectors",
    Assert "(bool, T..), for one bool and any scalars and vectors",
    Nullary "()",
    If "(bool) -> T.., with two regions that each yield T..",
    For "(I, I, I, T..) -> T.., for one i32 or i64 I, with a region that takes (I, T..) and yields T..",
    Loop "(T..) -> T.., with a region that takes T.. and yields (bool, T..)",
}

impl Rule {
    /// Whether each element of the result depends only on the same element of the operands.
    pub fn is_elementwise(self) -> bool {
        use Rule::*;
        matches!(
            self,
            IntUnary | IntBinary | Bitwise | IntCompare | Select | Convert
        ) || self.is_float_arithmetic()
    }

    pub(crate) fn is_float_arithmetic(self) -> bool {
        use Rule::*;
        matches!(
            self,
            FloatUnary | FloatBinary | FloatTernary | FloatCompare | MathUnary | MathBinary
        )
    }
}

const fn word<K: Keyword>() -> ImmKind {
    ImmKind::Word(K::NAMES)
}

const PANEL_BYTES: ImmKind = Number("panel bytes", 1 << 17);
const ELEM_BYTES: ImmKind = Number("element bytes", 8);
const BOX_ROWS: ImmKind = Number("rows", 256);
const IN_CLUSTER: ImmKind = Number("cluster-wide", 1);
const AXIS: ImmKind = word::<Axis>();
const HINT: ImmKind = word::<CacheHint>();
const ORDERING: ImmKind = word::<Ordering>();
const SCOPE: ImmKind = word::<Scope>();
const SIGNEDNESS: ImmKind = word::<Signedness>();
const KINDS: ImmKind = Number("kinds", 0x7ff);

macro_rules! ops {
    ($($(#[doc = $doc:literal])+ $op:ident $name:literal $rule:ident $effect:ident $([$($imm:expr),*])? $(if $($cap:ident)|+)?;)*) => {
        /// What an instruction does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Opcode { $($(#[doc = $doc])+ $op),* }

        const OPS: &[OpInfo] = &[$(OpInfo {
            opcode: Opcode::$op, name: $name, doc: concat!($($doc),+).trim_ascii(),
            rule: Rule::$rule, effect: Effect::$effect,
            imms: &[$($($imm),*)?], caps: Caps::empty()$($(.union(Caps::$cap))+)?,
        }),*];
    };
}

ops! {
    /// A value that is the same in every element.
    Const "const" Const Pure [Literal];
    /// This thread's position in its workgroup.
    ThreadId "thread_id" Index Pure [AXIS];
    /// This workgroup's position in the grid.
    BlockId "block_id" Index Pure [AXIS];
    /// The grid's size, in workgroups.
    GridSize "grid_size" Index Pure [AXIS];
    /// This thread's position in its wave.
    LaneId "lane_id" Index Pure;

    /// Wrapping sum.
    Add "add" IntBinary Pure;
    /// Wrapping difference.
    Sub "sub" IntBinary Pure;
    /// Wrapping product.
    Mul "mul" IntBinary Pure;
    /// The upper half of the unsigned product.
    MulHi "mul_hi" IntBinary Pure;
    /// Signed quotient, toward zero. Unspecified for a divisor of zero, and on overflow.
    Sdiv "sdiv" IntBinary Pure;
    /// Unsigned quotient. Unspecified for a divisor of zero.
    Udiv "udiv" IntBinary Pure;
    /// The remainder of `sdiv`.
    Srem "srem" IntBinary Pure;
    /// The remainder of `udiv`.
    Urem "urem" IntBinary Pure;
    /// Signed minimum.
    Smin "smin" IntBinary Pure;
    /// Signed maximum.
    Smax "smax" IntBinary Pure;
    /// Unsigned minimum.
    Umin "umin" IntBinary Pure;
    /// Unsigned maximum.
    Umax "umax" IntBinary Pure;
    /// Shifts left, by an amount modulo the width.
    Shl "shl" IntBinary Pure;
    /// Shifts right and fills with zeros, by an amount modulo the width.
    Lshr "lshr" IntBinary Pure;
    /// Shifts right and fills with the sign, by an amount modulo the width.
    Ashr "ashr" IntBinary Pure;
    /// Bitwise and.
    And "and" Bitwise Pure;
    /// Bitwise or.
    Or "or" Bitwise Pure;
    /// Bitwise exclusive or.
    Xor "xor" Bitwise Pure;
    /// Counts the bits that are set.
    Popcount "popcount" IntUnary Pure;
    /// Counts the leading zeros.
    Clz "clz" IntUnary Pure;
    /// Compares integers.
    Icmp "icmp" IntCompare Pure [word::<IntCond>()];

    /// IEEE sum. It is never fused with a product.
    Fadd "fadd" FloatBinary Pure;
    /// IEEE difference.
    Fsub "fsub" FloatBinary Pure;
    /// IEEE product.
    Fmul "fmul" FloatBinary Pure;
    /// IEEE quotient.
    Fdiv "fdiv" FloatBinary Pure;
    /// `a * b + c`, rounded once; for bf16, to f32 first.
    Fma "fma" FloatTernary Pure;
    /// IEEE square root.
    Sqrt "sqrt" FloatUnary Pure;
    /// Flips the sign.
    Fneg "fneg" FloatUnary Pure;
    /// Clears the sign.
    Fabs "fabs" FloatUnary Pure;
    /// The first operand with the sign of the second.
    CopySign "copysign" FloatBinary Pure;
    /// The lesser, or NaN if either is.
    Fmin "fmin" FloatBinary Pure;
    /// The greater, or NaN if either is.
    Fmax "fmax" FloatBinary Pure;
    /// The lesser, passing over a NaN.
    FminNum "fmin_num" FloatBinary Pure;
    /// The greater, passing over a NaN.
    FmaxNum "fmax_num" FloatBinary Pure;
    /// Rounds down.
    Floor "floor" FloatUnary Pure;
    /// Rounds up.
    Ceil "ceil" FloatUnary Pure;
    /// Rounds toward zero.
    Trunc "trunc" FloatUnary Pure;
    /// Rounds to the nearest integer, ties to even.
    Round "round" FloatUnary Pure;
    /// Compares floats.
    Fcmp "fcmp" FloatCompare Pure [word::<FloatCond>()];

    /// The hardware's `1 / x`: within 1 ulp, with subnormals read and written as zero.
    FastRecip "fast_recip" MathUnary Pure;
    /// The hardware's `1 / sqrt(x)`: within 2 ulp, with subnormals read as zero.
    FastRsqrt "fast_rsqrt" MathUnary Pure;
    /// The hardware's `2^x`: within 2 ulp, with subnormals written as zero.
    FastExp2 "fast_exp2" MathUnary Pure;
    /// `1 / sqrt(x)`, within 2 ulp.
    Rsqrt "rsqrt" MathUnary Pure;
    /// `2^x`, within 2 ulp.
    Exp2 "exp2" MathUnary Pure;
    /// `e^x`, within 4 ulp.
    Exp "exp" MathUnary Pure;
    /// `e^x - 1`, within 8 ulp.
    Expm1 "expm1" MathUnary Pure;
    /// The natural logarithm, within 4 ulp.
    Log "log" MathUnary Pure;
    /// The binary logarithm, within 4 ulp.
    Log2 "log2" MathUnary Pure;
    /// `log(1 + x)`, within 4 ulp.
    Log1p "log1p" MathUnary Pure;
    /// The hyperbolic tangent, within 8 ulp.
    Tanh "tanh" MathUnary Pure;
    /// The error function, within 4 ulp.
    Erf "erf" MathUnary Pure;
    /// The sine of any finite angle, within 4 ulp or 1e-11.
    Sin "sin" MathUnary Pure;
    /// The cosine of any finite angle, within 4 ulp or 1e-11.
    Cos "cos" MathUnary Pure;
    /// `a` to the power `b`, with C's special cases, within `4 + 4 * abs(b * log2(a))` ulp.
    Pow "pow" MathBinary Pure;

    /// Picks four bytes from the first operand, which has bytes 0 to 3, and the second, which has 4
    /// to 7. The low three bits of each byte of the third say which goes in its place.
    PermuteBytes "permute_bytes" Words Pure;
    /// `a[0] * b[0] + .. + a[3] * b[3] + c` over the bytes of `a` and `b`, each read as its
    /// immediate says. The sum wraps.
    Dot4 "dot4" Words Pure [SIGNEDNESS, SIGNEDNESS];
    /// `a[0] * b[0] + a[1] * b[1] + c`. The products are not rounded to their operands' type. How
    /// the sum rounds, and whether subnormals are kept, is up to the target.
    Dot2 "dot2" Dot2 Pure;
    /// The values of an MX block times its scale, rounded to nearest even. An i8 holds two E2M1 values, the first in
    /// its low bits. Only the scale's exponent field is read, as an `f8e8m0`.
    WidenScaled "widen_scaled" WidenScaled Pure if SCALED_CONVERT;

    /// The second operand where the first is true, else the third.
    Select "select" Select Pure;
    /// The same number in another type, with integers signed. Floats round to nearest even. A float becomes an
    /// integer toward zero, saturating, and NaN becomes 0. Integers wrap. `bool` is 0 or 1, and true when not zero.
    Convert "convert" Convert Pure;
    /// Like `convert`, with integers unsigned.
    ConvertUnsigned "convert_unsigned" Convert Pure;
    /// The same bits in another type. The first element is the lowest.
    Bitcast "bitcast" Bitcast Pure;
    /// Repeats a scalar.
    Splat "splat" Splat Pure;
    /// Joins scalars and vectors.
    Concat "concat" Concat Pure;
    /// As many elements as the result has, from a position.
    Slice "slice" Slice Pure [Number("start", Type::MAX_LEN as u64 - 1)];

    /// Allocates LDS for the life of the workgroup. Its contents start undefined.
    Lds "lds" Lds Pinned [Number("bytes", u32::MAX as u64), Align];
    /// Moves a pointer by a number of bytes: an unsigned i32, or a signed i64.
    Offset "offset" Offset Pure;
    /// Reads memory.
    Load "load" Load Pinned [Align, HINT];
    /// Writes memory.
    Store "store" Store Visible [Align, HINT];
    /// Updates memory in one step, and gives what was there. Below system scope, the memory must be this device's.
    Atomic "atomic" Atomic Visible [word::<AtomicOp>(), ORDERING, SCOPE];
    /// Stores the third operand if memory holds the second, and gives what was there.
    CompareSwap "compare_swap" CompareSwap Visible [ORDERING, SCOPE];
    /// Orders this thread's accesses.
    Fence "fence" Nullary Visible [ORDERING, SCOPE];
    /// The buffer of so many bytes at a pointer. It is fast only when both are the same across the wave.
    Buffer "buffer" Buffer Pure;
    /// Reads at an unsigned byte offset, or gives zeros past the end. An access may not straddle the end.
    BufferLoad "buffer_load" BufferLoad Pinned [Align, HINT];
    /// Writes at an unsigned byte offset, or does nothing past the end. An access may not straddle the end.
    BufferStore "buffer_store" BufferStore Visible [Align, HINT];
    /// Starts copying 16 bytes to LDS from a buffer, or zeros from past its end. Both places are aligned to 16.
    AsyncCopy "async_copy" AsyncCopy Visible if ASYNC_COPY;
    /// Starts copying 4 bytes a lane, or on some targets 16, to LDS from a buffer, or zeros from past its end. The
    /// pointer is the same across the wave, and lane `l` writes `l * bytes` past it. Both places are aligned to the
    /// size. A barrier must stand between earlier accesses to that LDS and the copy.
    DirectCopy "direct_copy" AsyncCopy Visible [Number("bytes", 16)] if DIRECT_TO_LDS;
    /// Makes a group of the copies that this thread has started since its last group.
    AsyncCommit "async_commit" Nullary Visible if ASYNC_COPY | DIRECT_TO_LDS;
    /// Waits until only so many of this thread's latest groups are unfinished. Other threads need a barrier too.
    AsyncWait "async_wait" Nullary Visible [Number("pending", 63)] if ASYNC_COPY | DIRECT_TO_LDS;

    /// Waits for the whole workgroup. On AMD, whole waves may meet at different barriers if all pass equally many.
    /// On NVIDIA, every thread must reach this same one.
    Barrier "barrier" Nullary Visible [word::<Visibility>()];
    /// Waits for the whole cluster, and unless it is relaxed, makes its writes visible. It makes each so many
    /// workgroups along X a cluster, which must then divide the grid. Every thread must reach it.
    ClusterBarrier "cluster_barrier" Nullary Visible [Number("workgroups", 8), ORDERING] if CLUSTERS;
    /// Writes to the LDS of the workgroup with this number in the cluster, between two cluster barriers.
    ClusterStore "cluster_store" ClusterStore Visible if CLUSTERS;
    /// The value in the given lane, which must be active.
    Shuffle "shuffle" Shuffle Pinned;
    /// The value in the lane whose number differs from this one's in the mask's bits, which must be active.
    ShuffleXor "shuffle_xor" Lane Pinned [Number("mask", 63)];
    /// The value in the first active lane. It tells the compiler that a value is the same across the wave.
    FirstLane "first_lane" Lane Pinned;
    /// A bit for each active lane in which the operand is true.
    Ballot "ballot" Ballot Pinned;
    /// `A * B + C` across the wave, with one of the target's atoms. Every lane must be active.
    Matrix "matrix" Matrix Pinned [Symbol];
    /// Reads four 8 x 8 blocks, each transposed if asked. Lane `8 * b + r` points at row `r` of block `b`, aligned
    /// to 16. Lane `4 * r + c` gets columns `2 * c` and `2 * c + 1` of row `r` of each. Every lane must be active.
    MatrixLoad "matrix_load" MatrixLoad Pinned [Number("transposed", 1)] if MATRIX_LOAD;
    /// Each 16 lanes read a 4 x 16 block. Lane `4 * r + q` of them points at columns `4 * q` to `4 * q + 3` of row
    /// `r`, aligned to 8, and lane `c` gets column `c`. Every lane must be active.
    TransposedLoad "transposed_load" TransposedLoad Pinned if TRANSPOSED_LDS_READ;

    /// Starts `A * B + C` across four waves, for 64 rows, 32 bytes of K, and two columns for each f32 of C. Each wave has
    /// 16 rows, as atoms side by side would hold them. A and B lie in rows of 128 bytes, from a multiple of 1024, and
    /// bits 7 to 9 of an address are XORed into bits 4 to 6. K runs along those rows if an operand's number is 0.
    /// Otherwise it runs down them, and the number is the distance to the next 64 of M or N. Until a `warpgroup_wait`,
    /// only another of these may use the result. All four waves must reach it, with the same pointers. A may
    /// instead be each wave's operand of an atom. With fp8, K runs along the rows, and sums keep only about 14 bits.
    WarpgroupMatrix "warpgroup_matrix" WarpgroupMatrix Pinned [word::<WarpgroupElem>(), PANEL_BYTES, PANEL_BYTES] if WARPGROUP_MATRIX;
    /// Gives its operand, for a group of `warpgroup_matrix` to add to. They come after all accesses to registers before it.
    WarpgroupFence "warpgroup_fence" WarpgroupSum Visible if WARPGROUP_MATRIX;
    /// Makes a group of the products that this warpgroup has started since its last group.
    WarpgroupCommit "warpgroup_commit" Nullary Visible if WARPGROUP_MATRIX;
    /// Waits until at most this many of the latest groups are unfinished, and then gives its operand.
    WarpgroupWait "warpgroup_wait" WarpgroupSum Visible [Number("pending", 7)] if WARPGROUP_MATRIX;
    /// Makes this thread's finished writes to LDS visible to `warpgroup_matrix`. Other threads need a barrier after it.
    ProxyFence "proxy_fence" Nullary Visible if WARPGROUP_MATRIX;

    /// Allocates mbarriers of 8 bytes each, which are ready when the kernel starts. A phase of one ends once it has had
    /// its number of arrivals, and all the bytes that they announced. Above one, `workgroups` is the cluster's size.
    Mbarriers "mbarriers" Lds Pinned [Number("count", 64), Number("arrivals", 1024), Number("workgroups", 8)] if TENSOR_COPY;
    /// Arrives once for the whole wave, after its earlier accesses to this workgroup's LDS: at this mbarrier, or at
    /// its copy in each workgroup of the cluster. Every lane must be active.
    MbarrierArrive "mbarrier_arrive" Mbarrier Visible [IN_CLUSTER] if TENSOR_COPY;
    /// The producer arrives, and announces the bytes that tensor loads will bring in this phase.
    MbarrierExpect "mbarrier_expect" Mbarrier Visible [Number("bytes", (1 << 20) - 1)] if TENSOR_COPY;
    /// The producer waits, or else the workgroup's own threads do, until the phase with this parity has ended. The first
    /// phase is even, and an odd one counts as having ended before it.
    MbarrierWait "mbarrier_wait" MbarrierWait Visible [word::<Role>()] if TENSOR_COPY;
    /// The producer starts copying rows of 128 bytes to LDS, swizzled as for `warpgroup_matrix`, and counts them at the
    /// mbarrier. Each axis of the tensor has the box's start, a size and a stride, and outside it are zeros. A cluster-wide
    /// copy goes to each workgroup's LDS and mbarrier. The producer is one more wave, which runs only its own ops and what
    /// they depend on.
    TensorLoad "tensor_load" TensorLoad Visible [ELEM_BYTES, BOX_ROWS, IN_CLUSTER] if TENSOR_COPY;
    /// The same for an image, whose axes are C, W, H and N. The rows are the pixels of successive windows, in that order.
    /// Along each of W and H it also takes the pixel's offset in its window, and three constants: how far the first window
    /// starts from the first pixel, how far the last may start from the last, and their step.
    Im2colLoad "im2col_load" Im2colLoad Visible [ELEM_BYTES, BOX_ROWS, IN_CLUSTER] if TENSOR_COPY;
    /// The wave starts copying such rows, which it has written, from LDS to a tensor. What lies outside that is dropped.
    /// Only later kernels are sure to see the result. Every lane must be active, with the same operands.
    TensorStore "tensor_store" TensorStore Visible [ELEM_BYTES, BOX_ROWS] if TENSOR_COPY;
    /// Waits until at most this many of the wave's latest tensor stores still read LDS. Every lane must be active.
    TensorStoreWait "tensor_store_wait" Nullary Visible [Number("pending", 7)] if TENSOR_COPY;
    /// How often the wave has run this instruction before, modulo the period. It keeps a ring's position from one run of
    /// a loop to the next. Every lane must be active.
    Tick "tick" Index Pinned [Number("period", 1 << 16)] if TENSOR_COPY;

    /// Lets the compiler move only the given kinds of instruction past this point.
    ScheduleBarrier "schedule_barrier" Nullary Visible [KINDS] if SCHEDULING;
    /// Asks the compiler to place so many instructions of the given kinds next.
    ScheduleGroup "schedule_group" Nullary Visible [KINDS, Number("count", 1024)] if SCHEDULING;
    /// Sets this wave's priority among those of its SIMD.
    SetPriority "set_priority" Nullary Visible [Number("priority", 3)] if SCHEDULING;
    /// Waits until at most so many of the operations on a counter are unfinished. The compiler adds the waits that
    /// its own instructions need, so this is for assembly and for steering.
    WaitCount "wait_count" Nullary Visible [word::<Counter>(), Number("pending", 63)] if SCHEDULING;
    /// AMD assembly. `{0}` is the result, if there is one, and the operands follow. Each is in vector registers,
    /// but for a buffer, and for 32 bits named as `{1:s}`: those are the first active lane's, in a scalar register.
    /// `{{` and `}}` are braces. It may change memory, `vcc` and `scc`, and must hold its own waits and wait states.
    Asm "asm" Asm Visible [Text];
    /// On the emulator, prints a line for each active thread, with the operands in place of each
    /// `{}`. It is left out of the code that ships.
    Print "print" Print Visible [Text];
    /// On the emulator, fails the launch if the first operand is false. The others go into the
    /// message, as for `print`. It is left out of the code that ships.
    Assert "assert" Assert Visible [Text];
    /// A mistake that a helper found in how it was called. The verifier reports the text.
    Mistake "mistake" Nullary Visible [Text];

    /// Runs one of two regions.
    If "if" If Nested;
    /// Counts from a start, while below a signed end, by a positive step. The count may not overflow.
    For "for" For Nested;
    /// Runs a region, and again for as long as it yields true.
    Loop "loop" Loop Nested;
}

impl Opcode {
    /// The whole table.
    pub fn table() -> &'static [OpInfo] {
        OPS
    }

    /// Its row in the table.
    pub fn info(self) -> &'static OpInfo {
        &OPS[self as usize]
    }

    /// Whether it reads lanes that its operands name, or all of them, which must then be active.
    pub fn reads_other_lanes(self) -> bool {
        use Opcode::*;
        matches!(
            self,
            Shuffle | ShuffleXor | Matrix | MatrixLoad | TransposedLoad | WarpgroupMatrix
        ) || matches!(self, MbarrierArrive | TensorStore | TensorStoreWait | Tick)
    }

    /// Whether it needs other threads to run it at the same time.
    pub fn is_convergent(self) -> bool {
        use Opcode::*;
        self.reads_other_lanes()
            || matches!(
                self,
                Barrier | ClusterBarrier | WarpgroupFence | WarpgroupCommit | WarpgroupWait
            )
    }

    /// Whether it is only for the emulator's rehearsals, and left out of the code that ships.
    pub fn is_debug(self) -> bool {
        matches!(self, Opcode::Print | Opcode::Assert)
    }

    /// The op that the text form calls `name`.
    pub fn from_name(name: &str) -> Option<Opcode> {
        OPS.iter().find(|op| op.name == name).map(|op| op.opcode)
    }
}
