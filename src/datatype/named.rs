//! The table of named datatypes. Everything else that is known about them follows from it.

use std::sync::LazyLock;

use super::typemap::TypeMap;
use super::{Compiled, Datatype, Definition};

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// The x87's 80 bits, padded to 16 bytes.
    #[cfg(target_arch = "x86_64")]
    F80,
    F128,
}

impl Format {
    pub const fn size(self) -> usize {
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 | Bf16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
            _ => 16,
        }
    }
}

const C_CHAR: Format = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };
#[cfg(target_arch = "x86_64")]
const LONG_DOUBLE: Format = F80;
#[cfg(not(target_arch = "x86_64"))]
const LONG_DOUBLE: Format = F128;

/// What a named type holds, which decides the operations that it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ElementClass {
    Integer(Format),
    Real(Format),
    Complex(Format),
    Logical(Format),
    /// Bits with no meaning as a number.
    Bits,
    /// Data that is only ever moved.
    Opaque(Format),
    /// A value and an index, laid out as a C struct.
    Pair(Named, Named),
    /// No data: sets a bound of the struct that holds it.
    Marker,
}

use ElementClass::{Bits, Marker, Opaque, Pair};
use Format::*;

macro_rules! named_types {
    ($($variant:ident $name:ident $kind:expr;)*) => {
        /// A datatype that the standard names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Named {
            $(#[doc = concat!("`", stringify!($name), "`")] $variant,)*
        }

        impl Named {
            /// Every named type, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($name),)* }
            }

            pub(super) const fn kind(self) -> ElementClass {
                match self { $(Self::$variant => $kind,)* }
            }
        }

        static TYPES: [Datatype; Named::ALL.len()] = [$(Named::$variant.describe()),*];

        /// An array of what the types' C names mean where it is expanded, in the order of `Named::ALL`.
        macro_rules! named_type_constants {
            () => { [$($name),*] };
        }
        pub(crate) use named_type_constants;
    };
}

named_types! {
    // The standard allows no arithmetic on characters, but programs written for MPICH rely on it.
    Char MPI_CHAR ElementClass::Integer(C_CHAR);
    Character MPI_CHARACTER ElementClass::Integer(C_CHAR);
    SignedChar MPI_SIGNED_CHAR ElementClass::Integer(I8);
    UnsignedChar MPI_UNSIGNED_CHAR ElementClass::Integer(U8);
    Short MPI_SHORT ElementClass::Integer(I16);
    UnsignedShort MPI_UNSIGNED_SHORT ElementClass::Integer(U16);
    Int MPI_INT ElementClass::Integer(I32);
    Unsigned MPI_UNSIGNED ElementClass::Integer(U32);
    Long MPI_LONG ElementClass::Integer(I64);
    UnsignedLong MPI_UNSIGNED_LONG ElementClass::Integer(U64);
    LongLong MPI_LONG_LONG_INT ElementClass::Integer(I64);
    UnsignedLongLong MPI_UNSIGNED_LONG_LONG ElementClass::Integer(U64);
    Int8 MPI_INT8_T ElementClass::Integer(I8);
    Int16 MPI_INT16_T ElementClass::Integer(I16);
    Int32 MPI_INT32_T ElementClass::Integer(I32);
    Int64 MPI_INT64_T ElementClass::Integer(I64);
    Uint8 MPI_UINT8_T ElementClass::Integer(U8);
    Uint16 MPI_UINT16_T ElementClass::Integer(U16);
    Uint32 MPI_UINT32_T ElementClass::Integer(U32);
    Uint64 MPI_UINT64_T ElementClass::Integer(U64);
    Aint MPI_AINT ElementClass::Integer(I64);
    Offset MPI_OFFSET ElementClass::Integer(I64);
    Count MPI_COUNT ElementClass::Integer(I64);
    Integer MPI_INTEGER ElementClass::Integer(I32);
    Integer1 MPI_INTEGER1 ElementClass::Integer(I8);
    Integer2 MPI_INTEGER2 ElementClass::Integer(I16);
    Integer4 MPI_INTEGER4 ElementClass::Integer(I32);
    Integer8 MPI_INTEGER8 ElementClass::Integer(I64);
    Integer16 MPI_INTEGER16 ElementClass::Integer(I128);

    Float MPI_FLOAT ElementClass::Real(F32);
    Double MPI_DOUBLE ElementClass::Real(F64);
    LongDouble MPI_LONG_DOUBLE ElementClass::Real(LONG_DOUBLE);
    Float16 MPIX_C_FLOAT16 ElementClass::Real(F16);
    Bfloat16 MPIX_BFLOAT16 ElementClass::Real(Bf16);
    Real MPI_REAL ElementClass::Real(F32);
    DoublePrecision MPI_DOUBLE_PRECISION ElementClass::Real(F64);
    Real2 MPI_REAL2 ElementClass::Real(F16);
    Real4 MPI_REAL4 ElementClass::Real(F32);
    Real8 MPI_REAL8 ElementClass::Real(F64);
    Real16 MPI_REAL16 ElementClass::Real(F128);

    CFloatComplex MPI_C_COMPLEX ElementClass::Complex(F32);
    CDoubleComplex MPI_C_DOUBLE_COMPLEX ElementClass::Complex(F64);
    CLongDoubleComplex MPI_C_LONG_DOUBLE_COMPLEX ElementClass::Complex(LONG_DOUBLE);
    CxxFloatComplex MPI_CXX_FLOAT_COMPLEX ElementClass::Complex(F32);
    CxxDoubleComplex MPI_CXX_DOUBLE_COMPLEX ElementClass::Complex(F64);
    CxxLongDoubleComplex MPI_CXX_LONG_DOUBLE_COMPLEX ElementClass::Complex(LONG_DOUBLE);
    Complex MPI_COMPLEX ElementClass::Complex(F32);
    DoubleComplex MPI_DOUBLE_COMPLEX ElementClass::Complex(F64);
    Complex4 MPI_COMPLEX4 ElementClass::Complex(F16);
    Complex8 MPI_COMPLEX8 ElementClass::Complex(F32);
    Complex16 MPI_COMPLEX16 ElementClass::Complex(F64);
    Complex32 MPI_COMPLEX32 ElementClass::Complex(F128);

    CBool MPI_C_BOOL ElementClass::Logical(U8);
    CxxBool MPI_CXX_BOOL ElementClass::Logical(U8);
    Logical MPI_LOGICAL ElementClass::Logical(I32);
    Logical1 MPI_LOGICAL1 ElementClass::Logical(I8);
    Logical2 MPI_LOGICAL2 ElementClass::Logical(I16);
    Logical4 MPI_LOGICAL4 ElementClass::Logical(I32);
    Logical8 MPI_LOGICAL8 ElementClass::Logical(I64);
    Logical16 MPI_LOGICAL16 ElementClass::Logical(I128);

    FloatInt MPI_FLOAT_INT Pair(Self::Float, Self::Int);
    DoubleInt MPI_DOUBLE_INT Pair(Self::Double, Self::Int);
    LongInt MPI_LONG_INT Pair(Self::Long, Self::Int);
    ShortInt MPI_SHORT_INT Pair(Self::Short, Self::Int);
    LongDoubleInt MPI_LONG_DOUBLE_INT Pair(Self::LongDouble, Self::Int);
    TwoInt MPI_2INT Pair(Self::Int, Self::Int);
    TwoInteger MPI_2INTEGER Pair(Self::Integer, Self::Integer);
    TwoReal MPI_2REAL Pair(Self::Real, Self::Real);
    TwoDoublePrecision MPI_2DOUBLE_PRECISION Pair(Self::DoublePrecision, Self::DoublePrecision);

    Byte MPI_BYTE Bits;
    Packed MPI_PACKED Opaque(U8);
    Wchar MPI_WCHAR Opaque(U32);
    Lb MPI_LB Marker;
    Ub MPI_UB Marker;
}

impl Named {
    #[inline]
    pub const fn datatype(self) -> &'static Datatype {
        &TYPES[self as usize]
    }

    /// The packed bytes of one item.
    pub const fn size(self) -> usize {
        match self.kind() {
            ElementClass::Integer(of) | ElementClass::Real(of) | ElementClass::Logical(of) | Opaque(of) => {
                of.size()
            }
            ElementClass::Complex(format) => 2 * format.size(),
            Bits => 1,
            Pair(value, index) => value.size() + index.size(),
            Marker => 0,
        }
    }

    /// Whether two items are equal just if their bytes are.
    #[inline]
    pub const fn compares_bytewise(self) -> bool {
        matches!(self.kind(), ElementClass::Integer(_) | ElementClass::Logical(_) | Bits)
    }

    const fn describe(self) -> Datatype {
        let flat = match self.kind() {
            Pair(value, index) => value.size() == index.size(),
            _ => true,
        };
        Datatype { size: self.size(), flat, element: Some(self), definition: Definition::Named(self) }
    }

    pub(super) fn compiled(self) -> &'static Compiled {
        static COMPILED: LazyLock<Vec<Compiled>> =
            LazyLock::new(|| Named::ALL.iter().map(|named| named.type_map().into()).collect());
        &COMPILED[self as usize]
    }

    fn type_map(self) -> TypeMap {
        match self.kind() {
            Pair(value, index) => TypeMap::pair(&value.type_map(), &index.type_map()),
            Marker => TypeMap::marker((self == Self::Lb).then_some(0), (self == Self::Ub).then_some(0)),
            ElementClass::Complex(format) => TypeMap::basic(self.size(), format.size(), self.external_size()),
            _ => TypeMap::basic(self.size(), self.size(), self.external_size()),
        }
    }
}
