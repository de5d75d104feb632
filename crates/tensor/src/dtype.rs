//! Element types.

use crate::minifloat::{Minifloat, Specials};
use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        /// The type of a tensor's elements. In memory, types narrower than a byte take one byte each.
        // Engine files store the position in this list, so it only grows at its end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType { $(#[doc = concat!("`", $name, "`.")] $variant,)* }

        impl DType {
            /// Every type.
            pub const ALL: &[DType] = &[$(Self::$variant,)*];

            /// The name in messages and options, such as `f32`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Significant bits of one element.
            pub fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" 8,
    I2 "i2" 2, I4 "i4" 4, I8 "i8" 8, I16 "i16" 16, I32 "i32" 32, I64 "i64" 64,
    U2 "u2" 2, U4 "u4" 4, U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64,
    F16 "f16" 16, BF16 "bf16" 16, F32 "f32" 32, F64 "f64" 64,
    F8E4M3FN "f8e4m3fn" 8, F8E4M3FNUZ "f8e4m3fnuz" 8, F8E5M2 "f8e5m2" 8, F8E5M2FNUZ "f8e5m2fnuz" 8,
    F4E2M1 "f4e2m1" 4, F8E8M0 "f8e8m0" 8,
}

impl DType {
    /// The type that has this [name](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Bytes that one element takes in memory.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether it is one of `I2` to `I64`.
    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether it is one of `U2` to `U64`.
    pub fn is_unsigned_integer(self) -> bool {
        matches!(self, Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether it is a signed or an unsigned integer. `Bool` is neither.
    pub fn is_integer(self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }

    /// Whether it is a floating-point type of any width.
    pub fn is_float(self) -> bool {
        !self.is_integer() && self != Self::Bool
    }

    /// The type that arithmetic on this one is carried out in.
    #[doc(hidden)]
    pub fn computed_as(self) -> Self {
        match self {
            Self::I2 | Self::I4 => Self::I8,
            Self::U2 | Self::U4 => Self::U8,
            _ if self.is_float() && self.bits() < 32 => Self::F32,
            _ => self,
        }
    }

    /// The least and greatest value of an integer type or of `Bool`.
    #[doc(hidden)]
    pub fn integer_range(self) -> (i128, i128) {
        match self {
            Self::Bool => (0, 1),
            _ if self.is_signed_integer() => (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1),
            _ => (0, (1 << self.bits()) - 1),
        }
    }

    /// The format of a signed float type of at most 8 bits.
    #[doc(hidden)]
    pub fn minifloat(self) -> Option<Minifloat> {
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            Self::F8E4M3FN => (4, 3, 7, Specials::NanAtTop),
            Self::F8E4M3FNUZ => (4, 3, 8, Specials::NanAtNegativeZero),
            Self::F8E5M2 => (5, 2, 15, Specials::Ieee),
            Self::F8E5M2FNUZ => (5, 2, 16, Specials::NanAtNegativeZero),
            Self::F4E2M1 => (2, 1, 1, Specials::None),
            _ => return None,
        };
        Some(Minifloat { exponent_bits, mantissa_bits, bias, specials })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
