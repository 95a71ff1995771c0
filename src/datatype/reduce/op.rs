//! The predefined operations.

macro_rules! operations {
    ($($variant:ident $name:ident,)*) => {
        /// A predefined operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        #[expect(clippy::enum_variant_names, reason = "`NoOp` is the standard's name")]
        pub enum Op {
            $(#[doc = concat!("`", stringify!($name), "`")] $variant,)*
        }

        impl Op {
            /// Every operation, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($name),)* }
            }
        }

        /// An array of what the operations' C names mean where it is expanded, in the order of `Op::ALL`.
        macro_rules! operation_constants {
            () => { [$($name),*] };
        }
        pub(crate) use operation_constants;
    };
}

operations! {
    Max MPI_MAX,
    Min MPI_MIN,
    Sum MPI_SUM,
    Prod MPI_PROD,
    Land MPI_LAND,
    Band MPI_BAND,
    Lor MPI_LOR,
    Bor MPI_BOR,
    Lxor MPI_LXOR,
    Bxor MPI_BXOR,
    MinLoc MPI_MINLOC,
    MaxLoc MPI_MAXLOC,
    Replace MPI_REPLACE,
    NoOp MPI_NO_OP,
}

impl Op {
    /// Whether the operands may be swapped. [`Op::Replace`] yields the left one and [`Op::NoOp`] the right.
    pub const fn commutative(self) -> bool {
        !matches!(self, Self::Replace | Self::NoOp)
    }
}
