//! The functions that a formula can apply.

macro_rules! named_ops {
    ($(#[doc = $about:literal] $ty:ident { $(#[doc = $doc:literal] $op:ident $name:literal,)* })*) => {$(
        #[doc = $about]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $ty { $(#[doc = $doc] $op),* }

        impl $ty {
            /// Every one of them.
            pub const ALL: &[$ty] = &[$($ty::$op),*];

            /// Its name, which is PyTorch's where PyTorch has one.
            pub fn name(self) -> &'static str {
                match self { $($ty::$op => $name),* }
            }
        }
    )*};
}

named_ops! {
    /// A function of one value.
    UnaryOp {
        /// `-x`.
        Neg "neg",
        /// `|x|`.
        Abs "abs",
        /// `1 / x`.
        Reciprocal "reciprocal",
        /// The square root.
        Sqrt "sqrt",
        /// `1 / sqrt(x)`.
        Rsqrt "rsqrt",
        /// `e^x`.
        Exp "exp",
        /// `2^x`.
        Exp2 "exp2",
        /// `e^x - 1`.
        Expm1 "expm1",
        /// The natural logarithm.
        Log "log",
        /// The binary logarithm.
        Log2 "log2",
        /// `log(1 + x)`.
        Log1p "log1p",
        /// The sine.
        Sin "sin",
        /// The cosine.
        Cos "cos",
        /// The hyperbolic tangent.
        Tanh "tanh",
        /// The error function.
        Erf "erf",
        /// `1 / (1 + e^-x)`.
        Sigmoid "sigmoid",
        /// `x * sigmoid(x)`.
        Silu "silu",
        /// `max(x, 0)`, keeping NaN.
        Relu "relu",
        /// GELU, by the error function.
        Gelu "gelu",
        /// GELU, by its tanh approximation.
        GeluTanh "gelu_tanh",
        /// Rounds down.
        Floor "floor",
        /// Rounds up.
        Ceil "ceil",
        /// Rounds toward zero.
        Trunc "trunc",
        /// Rounds to the nearest integer, ties to even.
        Round "round",
    }
    /// A function of two values.
    BinaryOp {
        /// `a + b`.
        Add "add",
        /// `a - b`.
        Sub "sub",
        /// `a * b`.
        Mul "mul",
        /// `a / b`.
        Div "div",
        /// `a` to the power `b`.
        Pow "pow",
        /// The greater, keeping NaN.
        Maximum "maximum",
        /// The lesser, keeping NaN.
        Minimum "minimum",
        /// `a == b`.
        Eq "eq",
        /// `a != b`.
        Ne "ne",
        /// `a < b`.
        Lt "lt",
        /// `a <= b`.
        Le "le",
        /// `a > b`.
        Gt "gt",
        /// `a >= b`.
        Ge "ge",
    }
}
