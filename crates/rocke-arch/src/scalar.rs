//! Element types, and their exact conversions on the host.

use std::fmt;
use std::str::FromStr;

/// The type of one element of a vector or a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scalar {
    /// A truth value. In memory it is a byte.
    Bool,
    /// An 8-bit integer.
    I8,
    /// A 16-bit integer.
    I16,
    /// A 32-bit integer.
    I32,
    /// A 64-bit integer.
    I64,
    /// OCP E4M3: no infinity, and at most 448.
    F8E4M3,
    /// OCP E5M2, which follows IEEE's rules.
    F8E5M2,
    /// AMD's E4M3: no infinity, no negative zero, and at most 240.
    F8E4M3Fnuz,
    /// AMD's E5M2: no infinity and no negative zero.
    F8E5M2Fnuz,
    /// IEEE binary16.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// IEEE binary32.
    F32,
    /// IEEE binary64.
    F64,
    /// An unsigned byte, as checkpoints hold packed weights. [Only tensors have it](Self::is_tensor_only).
    U8,
    /// OCP E8M0, the scale of the MX formats: the byte `e` is `2^(e - 127)`, and 255 is NaN.
    /// [Only tensors have it](Self::is_tensor_only).
    F8E8M0,
}

impl Scalar {
    /// Every type.
    pub const ALL: [Scalar; 15] = {
        use Scalar::*;
        [
            Bool, I8, I16, I32, I64, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F16, Bf16, F32, F64,
            U8, F8E8M0,
        ]
    };

    /// Our spelling first, then those of NumPy, PyTorch and Triton.
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Scalar::Bool => &["bool"],
            Scalar::I8 => &["i8", "int8"],
            Scalar::I16 => &["i16", "int16", "short"],
            Scalar::I32 => &["i32", "int32", "int"],
            Scalar::I64 => &["i64", "int64", "long"],
            Scalar::F8E4M3 => &["f8e4m3", "float8_e4m3fn"],
            Scalar::F8E5M2 => &["f8e5m2", "float8_e5m2"],
            Scalar::F8E4M3Fnuz => &["f8e4m3fnuz", "float8_e4m3fnuz"],
            Scalar::F8E5M2Fnuz => &["f8e5m2fnuz", "float8_e5m2fnuz"],
            Scalar::F16 => &["f16", "fp16", "float16", "half"],
            Scalar::Bf16 => &["bf16", "bfloat16"],
            Scalar::F32 => &["f32", "fp32", "float32", "float"],
            Scalar::F64 => &["f64", "fp64", "float64", "double"],
            Scalar::U8 => &["u8", "uint8"],
            Scalar::F8E8M0 => &["f8e8m0", "float8_e8m0fnu"],
        }
    }

    /// The name that rocKE prints.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// The size in memory.
    pub const fn bytes(self) -> u32 {
        match self {
            Scalar::I16 | Scalar::F16 | Scalar::Bf16 => 2,
            Scalar::I32 | Scalar::F32 => 4,
            Scalar::I64 | Scalar::F64 => 8,
            _ => 1,
        }
    }

    /// The width of a value: 1 for `Bool`.
    pub const fn bits(self) -> u32 {
        if matches!(self, Scalar::Bool) {
            1
        } else {
            8 * self.bytes()
        }
    }

    /// Whether this is an integer type. `Bool` is not.
    pub const fn is_int(self) -> bool {
        matches!(
            self,
            Scalar::U8 | Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64
        )
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        !self.is_int() && !matches!(self, Scalar::Bool)
    }

    /// Whether this is one of the four signed 8-bit floats. E8M0 is not.
    pub const fn is_fp8(self) -> bool {
        matches!(
            self,
            Scalar::F8E4M3 | Scalar::F8E5M2 | Scalar::F8E4M3Fnuz | Scalar::F8E5M2Fnuz
        )
    }

    /// Whether tensors and pointers may have this type, but no value in a kernel may. A kernel loads such an
    /// element as `i8`, since the IR's integers have no sign.
    pub const fn is_tensor_only(self) -> bool {
        matches!(self, Scalar::U8 | Scalar::F8E8M0)
    }

    /// Whether codes that are packed in this type, such as 4-bit weights or MX scales, may as well be in `other`.
    pub fn packs_like(self, other: Scalar) -> bool {
        self.bytes() == other.bytes()
            && [self, other]
                .iter()
                .all(|ty| ty.is_int() || *ty == Scalar::F8E8M0)
    }

    /// Clears the bits above this type's width.
    pub const fn truncate(self, bits: u64) -> u64 {
        bits & (u64::MAX >> (64 - self.bits()))
    }

    /// Reads the low bits as a two's complement number of this type's width.
    pub const fn sign_extend(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        (bits << unused) as i64 >> unused
    }

    /// The number that `bits` stands for. Integers other than `U8` are signed.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Scalar::Bool => f64::from(bits as u8 != 0),
            Scalar::F32 => f32::from_bits(bits as u32).into(),
            Scalar::F64 => f64::from_bits(bits),
            Scalar::U8 => (bits as u8).into(),
            Scalar::F8E8M0 if bits as u8 == u8::MAX => f64::NAN,
            Scalar::F8E8M0 => power_of_two(i32::from(bits as u8) - 127),
            _ => self
                .narrow()
                .map_or(self.sign_extend(bits) as f64, |format| {
                    format.decode(self.truncate(bits))
                }),
        }
    }

    /// The bits of `value` in this type.
    ///
    /// Floats round once, to nearest even, and overflow to infinity, or to NaN where there is none. Integers
    /// round toward zero and saturate, and NaN gives zero. E8M0 drops the sign and rounds ties up, as PyTorch does.
    pub fn encode(self, value: f64) -> u64 {
        match (self, self.narrow()) {
            (_, Some(format)) => format.encode(value),
            (Scalar::Bool, _) => (value != 0.0).into(),
            (Scalar::F32, _) => (value as f32).to_bits().into(),
            (Scalar::F64, _) => value.to_bits(),
            (Scalar::U8, _) => (value as u8).into(),
            (Scalar::F8E8M0, _) => {
                // The code is an f32's rounded exponent field. Only 2^-127 must not round up: it is code 0.
                let bits = (value as f32).abs().to_bits();
                let half = 1 << 22;
                if bits <= half {
                    0
                } else {
                    ((bits + half) >> 23).min(255).into()
                }
            }
            _ => {
                let max = i64::MAX >> (64 - self.bits());
                self.truncate((value as i64).clamp(!max, max) as u64)
            }
        }
    }

    /// The nearest value that this type can hold, by the rules of [`encode`](Self::encode).
    pub fn round(self, value: f64) -> f64 {
        self.decode(self.encode(value))
    }

    /// The gap between 1 and the next float; zero for the other types.
    pub fn epsilon(self) -> f64 {
        if self.is_float() {
            self.decode(self.encode(1.0) + 1) - 1.0
        } else {
            0.0
        }
    }

    fn narrow(self) -> Option<NarrowFloat> {
        let (fraction_bits, bias, sign, max, infinity, nan) = match self {
            Scalar::F16 => (10, 15, 0x8000, 0x7bff, true, 0x7e00),
            Scalar::Bf16 => (7, 127, 0x8000, 0x7f7f, true, 0x7fc0),
            Scalar::F8E4M3 => (3, 7, 0x80, 0x7e, false, 0x7f),
            Scalar::F8E5M2 => (2, 15, 0x80, 0x7b, true, 0x7e),
            Scalar::F8E4M3Fnuz => (3, 8, 0x80, 0x7f, false, 0x80),
            Scalar::F8E5M2Fnuz => (2, 16, 0x80, 0x7f, false, 0x80),
            _ => return None,
        };
        Some(NarrowFloat {
            fraction_bits,
            bias,
            sign,
            max,
            infinity,
            nan,
        })
    }
}

/// A float format of 16 bits or fewer.
struct NarrowFloat {
    fraction_bits: i32,
    bias: i32,
    sign: u64,
    /// The code of the largest finite value.
    max: u64,
    /// Whether the code after `max` is infinity.
    infinity: bool,
    /// The NaN that we produce. The FNUZ formats put it where negative zero would be.
    nan: u64,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl NarrowFloat {
    fn decode(&self, bits: u64) -> f64 {
        let code = bits & !self.sign;
        let magnitude = if self.infinity && code == self.max + 1 {
            f64::INFINITY
        } else if code > self.max || bits == self.nan {
            f64::NAN
        } else {
            // Subnormals share the first binade's spacing, and lack its leading one.
            let binade = (code >> self.fraction_bits).max(1);
            let steps = code - ((binade - 1) << self.fraction_bits);
            steps as f64 * power_of_two(binade as i32 - self.bias - self.fraction_bits)
        };
        if bits & self.sign == 0 {
            magnitude
        } else {
            -magnitude
        }
    }

    fn encode(&self, value: f64) -> u64 {
        if value.is_nan() {
            return self.nan;
        }
        let magnitude = value.abs().min(power_of_two(200));
        let binade = ((magnitude.to_bits() >> 52) as i32 - 1023 + self.bias).max(1);
        let steps =
            (magnitude * power_of_two(self.bias + self.fraction_bits - binade)).round_ties_even();
        let code = ((binade as u64 - 1) << self.fraction_bits) + steps as u64;
        let sign = if value.is_sign_negative() {
            self.sign
        } else {
            0
        };
        match code {
            0 if self.nan == self.sign => 0,
            code if code <= self.max => sign | code,
            _ if self.infinity => sign | (self.max + 1),
            _ => self.nan,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no element type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown element type `{0}`; the types are {names}", names = Scalar::ALL.map(Scalar::name).join(", "))]
pub struct UnknownScalar(pub String);

/// Accepts other libraries' spellings too, such as `fp16`, `half` and `torch.float16`.
impl FromStr for Scalar {
    type Err = UnknownScalar;

    fn from_str(text: &str) -> Result<Self, UnknownScalar> {
        let bare = ["torch.", "numpy.", "np.", "tl."]
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix));
        let is_named = |ty: &Scalar| {
            ty.spellings()
                .iter()
                .any(|name| name.eq_ignore_ascii_case(bare.unwrap_or(text)))
        };
        Scalar::ALL
            .into_iter()
            .find(is_named)
            .ok_or_else(|| UnknownScalar(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::Scalar::{self, *};

    #[test]
    fn ocp_and_fnuz_read_the_same_bytes_differently() {
        let show =
            |ty: Scalar| format!("{:?}", [0x38, 0x7e, 0x7f, 0x80].map(|bits| ty.decode(bits)));
        assert_eq!(show(F8E4M3), "[1.0, 448.0, NaN, -0.0]");
        assert_eq!(show(F8E4M3Fnuz), "[0.5, 224.0, 240.0, NaN]");
    }

    #[test]
    fn narrow_floats_round_trip_and_ties_go_to_even() {
        for ty in [F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F16, Bf16] {
            for bits in (0..1 << ty.bits()).filter(|&bits| !ty.decode(bits).is_nan()) {
                assert_eq!(ty.encode(ty.decode(bits)), bits, "{ty} {bits:#x}");
                let (low, high) = (ty.decode(bits), ty.decode(bits + 1));
                if low > 0.0 && high > low && high.is_finite() {
                    let tie = (low + high) / 2.0;
                    assert_eq!(ty.encode(tie), bits + bits % 2, "{ty} {tie}");
                    assert_eq!(ty.encode(tie.next_up()), bits + 1, "{ty} {tie}");
                }
            }
        }
    }

    #[test]
    fn values_out_of_range() {
        assert_eq!(F16.round(65519.0), 65504.0);
        assert_eq!(F16.round(-65520.0), f64::NEG_INFINITY);
        assert_eq!(Bf16.round(f64::INFINITY), f64::INFINITY);
        assert!(F8E4M3.round(500.0).is_nan());
        assert_eq!(F8E4M3Fnuz.encode(-0.0), 0);
        assert_eq!(
            [I8.round(300.0), I8.round(-300.0), I8.round(-1.9)],
            [127.0, -128.0, -1.0]
        );
    }

    #[test]
    fn unsigned_bytes_and_mx_scales() {
        assert_eq!(
            [200.9, 300.0, -1.0, f64::NAN].map(|value| U8.round(value)),
            [200.0, 255.0, 0.0, 0.0]
        );
        assert_eq!(
            [0, 127, 254].map(|bits| F8E8M0.decode(bits)),
            [2f64.powi(-127), 1.0, 2f64.powi(127)]
        );
        assert!((0..256).all(|bits| F8E8M0.encode(F8E8M0.decode(bits)) == bits));
        let values = [0.0, 1.49, 1.5, -4.0, f64::INFINITY];
        assert_eq!(
            values.map(|value| F8E8M0.encode(value)),
            [0, 127, 128, 129, 255]
        );
    }

    #[test]
    fn other_libraries_spellings_parse() {
        for name in ["f16", "FP16", "half", "torch.float16", "np.float16"] {
            assert_eq!(name.parse(), Ok(F16));
        }
        assert!(
            "f17"
                .parse::<Scalar>()
                .unwrap_err()
                .to_string()
                .contains("f16, bf16")
        );
    }
}
