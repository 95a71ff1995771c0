//! Reduction operations: their handles, and binding one to a datatype.

use std::sync::OnceLock;

use super::datatype::{self, PinnedHandle};
use super::table::HandleTable;
use crate::abi::support::leniency::is_lenient;
use crate::abi::support::prelude::*;
use crate::datatype::{Datatype, Named, Op, Reducer, operation_constants};

/// An operation, for the length of a call.
#[derive(Clone, Copy)]
pub enum ReduceOp {
    Predefined(Op),
    User(&'static UserOp),
}

/// An operation of the program's. A reduction holds a clone, so freeing the handle does not disturb it.
#[derive(Clone)]
pub struct UserOp {
    function: Arc<UserFunction>,
    /// The function's address, as C gave it.
    pub given: UserPointer,
    /// C++ makes an operation through C, and then puts this in the place of its function.
    replacement: OnceLock<Arc<UserFunction>>,
    /// The most items that the function can be given at once.
    most: usize,
    pub commutative: bool,
}

/// It gets two arrays, and the count and datatype of their items.
type UserFunction = dyn Fn(*mut c_void, *mut c_void, usize, MPI_Datatype) + Send + Sync;

/// A function of the program's, by the types of its count and its datatype.
pub type OpFunction<Count, Handle> = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut Count, *mut Handle);

// SAFETY: no call on operations works outside the thread level.
pub static OPS: HandleTable<UserOp> =
    unsafe { HandleTable::new(MPI_OP_NULL, "MPI_OP_NULL", "an operation", ErrorClass::Op) };

const _: () = {
    let (handles, mut i) = (operation_constants!(), 0);
    while i < handles.len() {
        assert!(handles[i] == MPI_MAX + i as i32, "`lookup` needs the constants in the order of `Op::ALL`");
        i += 1;
    }
};

#[inline(always)]
pub fn predefined(handle: MPI_Op) -> Option<Op> {
    Op::ALL.get(handle.wrapping_sub(MPI_MAX).cast_unsigned() as usize).copied()
}

#[inline(always)]
pub fn lookup(handle: MPI_Op, name: &str) -> Result<ReduceOp> {
    match predefined(handle) {
        Some(op) => Ok(ReduceOp::Predefined(op)),
        None => OPS.get(handle, name).map(ReduceOp::User),
    }
}

impl Output<MPI_Op> for UserOp {
    fn store(self, to: &mut MPI_Op, _name: &str) -> Result<()> {
        OPS.insert(self).map(|handle| *to = handle)
    }
}

impl ReduceOp {
    /// Binds it to a datatype, for any reduction but a one-sided one. A user's function gets the handle.
    #[inline(always)]
    pub fn reducer(self, handle: MPI_Datatype) -> Result<Reducer> {
        let ty = datatype::lookup(handle, "datatype")?;
        match self {
            Self::Predefined(op @ (Op::Replace | Op::NoOp)) => {
                Err(error!(Op, "{} is only for one-sided accumulation", op.name()))
            }
            Self::Predefined(op) => Reducer::predefined(op, ty).map_or_else(|| unusual_reducer(op, ty), Ok),
            Self::User(user) => user.bind(ty, handle),
        }
    }
}

/// Open MPI takes `MPI_BYTE` for an unsigned number.
#[cold]
fn unusual_reducer(op: Op, ty: &Datatype) -> Result<Reducer> {
    let is_number = ty.element_type() == Some(Named::Byte) && is_lenient();
    Reducer::new(op, if is_number { Named::UnsignedChar.datatype() } else { ty })
}

impl UserOp {
    /// Only reductions call `function`, with arrays that hold what it is told.
    pub fn new(
        commutative: bool,
        most: usize,
        function: impl Fn(*mut c_void, *mut c_void, usize, MPI_Datatype) + Send + Sync + 'static,
    ) -> Self {
        let (given, replacement) = (UserPointer(std::ptr::null_mut()), OnceLock::new());
        Self { function: Arc::new(function), given, replacement, most, commutative }
    }

    /// Has the reductions that start from now on call another function. It works once.
    pub fn replace(
        &self,
        function: impl Fn(*mut c_void, *mut c_void, usize, MPI_Datatype) + Send + Sync + 'static,
    ) {
        self.replacement.get_or_init(|| Arc::new(function));
    }

    /// One whose function gets its datatype as `handle` translates it.
    ///
    /// # Safety
    /// The function can be called as the standard describes.
    pub unsafe fn calling<Count: TryFrom<usize> + Default + 'static, Handle: 'static>(
        function: Option<OpFunction<Count, Handle>>,
        commutative: bool,
        handle: fn(MPI_Datatype) -> Handle,
    ) -> Result<Self> {
        let function = function.ok_or_else(|| arg::null("user_fn"))?;
        let most = (1 << (8 * size_of::<Count>() - 1)) - 1;
        let op = Self::new(commutative, most, move |input, inout, count, ty| {
            // SAFETY: the caller vouches for the function, and `call` for the items.
            unsafe { function(input, inout, &mut count.try_into().unwrap_or_default(), &mut handle(ty)) }
        });
        Ok(Self { given: UserPointer(function as _), ..op })
    }

    #[inline(never)]
    fn bind(&self, ty: &Datatype, handle: MPI_Datatype) -> Result<Reducer> {
        let (user, pin, extent) = (self.clone(), PinnedHandle::new(handle), ty.extent());
        Reducer::user(ty, self.commutative, move |input, inout, count| {
            // SAFETY: the reducer passes two arrays of `count` items of this type.
            unsafe { user.call(input.cast_mut().cast(), inout.cast(), count, pin.handle(), extent) }
        })
    }

    /// Calls it as often as its count's width requires.
    ///
    /// # Safety
    /// Both arrays have `count` items of the datatype, whose extent is `extent`.
    pub unsafe fn call(
        &self,
        input: *mut c_void,
        inout: *mut c_void,
        count: usize,
        ty: MPI_Datatype,
        extent: isize,
    ) {
        for done in (0..count).step_by(self.most) {
            let [input, inout] =
                [input, inout].map(|array| array.wrapping_byte_offset(done as isize * extent));
            self.replacement.get().unwrap_or(&self.function)(input, inout, self.most.min(count - done), ty);
        }
    }
}
