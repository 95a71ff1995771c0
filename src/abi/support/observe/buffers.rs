//! Reads the buffers of a call, and all that a collective says of its own.

use std::ptr;

use super::arguments::Arguments;
use crate::abi::support::c::{MPI_Datatype, MPI_IN_PLACE};
use crate::abi::support::envelope::RootRole;
use crate::abi::support::handles::datatype::DatatypeArgument;
use crate::abi::support::handles::op::{self, ReduceOp};
use crate::coll::Role;
use crate::datatype::Op;
use crate::diag::check::{CollectiveArguments, Items, Side};

/// The names of a side's parameters: its buffer, count and datatype, and the arrays that may take their place.
fn names(side: Side) -> ([&'static str; 3], [&'static str; 3]) {
    match side {
        Side::Send => (["sendbuf", "sendcount", "sendtype"], ["sendcounts", "sdispls", "sendtypes"]),
        Side::Receive => (["recvbuf", "recvcount", "recvtype"], ["recvcounts", "rdispls", "recvtypes"]),
    }
}

/// `None` if the call will refuse them.
///
/// # Safety
/// They are a buffer that the program has given to a call.
unsafe fn items(base: i64, count: i64, datatype: MPI_Datatype) -> Option<Items> {
    let (base, count) = (ptr::with_exposed_provenance_mut(base as usize), usize::try_from(count).ok()?);
    let datatype = datatype.of(count).ok().filter(|_| base != MPI_IN_PLACE || count == 0)?;
    // SAFETY: the standard has the program keep it while its operation is under way.
    unsafe { Items::new(base.cast(), count, datatype) }
}

impl Arguments<'_> {
    /// The buffer at the parameter `base`, with the count that the call gives it.
    pub fn buffer(self, base: &str, count: i64, datatype: &str) -> Option<Items> {
        // SAFETY: the promise made to `Arguments::new`.
        unsafe { items(self.word(base)?, count, self.int(datatype).or_else(|| self.int("datatype"))?) }
    }

    /// The same by the names of all three parameters.
    pub fn named_buffer(self, [base, count, datatype]: [&str; 3]) -> Option<Items> {
        self.buffer(base, self.word(count)?, datatype)
    }

    /// The count and the datatype of each of `len` blocks.
    pub fn block_sizes(self, side: Side, len: usize) -> Option<Vec<(i64, MPI_Datatype)>> {
        let ([_, count, datatype], [counts, _, datatypes]) = names(side);
        // SAFETY: where the arrays are significant, the standard asks for an element for each block.
        let counts = self
            .word(count)
            .map_or_else(|| unsafe { self.counts(counts).read(len) }, |it| Ok(vec![it; len].into()));
        let datatypes = match self.int(datatype) {
            Some(handle) => vec![handle; len],
            // SAFETY: as above.
            None => unsafe { self.ints(datatypes).read(len) }.ok()?.to_vec(),
        };
        Some(counts.ok()?.iter().copied().zip(datatypes).collect())
    }
}

impl CollectiveArguments for Arguments<'_> {
    fn role(&self) -> Option<Role<bool, ()>> {
        Some(match RootRole::of(self.int("root")?, self.comm()?).ok()? {
            RootRole::Root { member } => Role::Root(member, None),
            RootRole::Member(root) => Role::Member(root, ()),
            RootRole::ProcNull => Role::ProcNull,
        })
    }

    fn is_in_place(&self, side: Side) -> bool {
        self.pointer(names(side).0[0]) == MPI_IN_PLACE
    }

    fn has_counts(&self) -> bool {
        self.has("sendcounts") || self.has("recvcounts")
    }

    fn block(&self, side: Side) -> Option<Items> {
        let only = ["buffer", "buf"].into_iter().find(|name| self.has(name));
        self.named_buffer(only.map_or(names(side).0, |name| [name, "count", "datatype"]))
    }

    fn blocks(&self, side: Side, len: usize) -> Option<Vec<Items>> {
        let ([base, count, datatype], [_, displacements, _]) = names(side);
        let displacements = if self.has("displs") { "displs" } else { displacements };
        let displacements = match self.word(count) {
            Some(count) => (0..len as i64).map(|at| at.wrapping_mul(count)).collect(),
            // SAFETY: the array is significant here, so the standard asks for an element for each block.
            None => unsafe { self.counts(displacements).read(len) }.ok()?,
        };
        let (base, in_bytes) = (self.word(base)?, !self.has(datatype));
        let block = |((count, handle), displacement): ((i64, MPI_Datatype), &i64)| {
            let unit = if in_bytes { 1 } else { handle.of(count as usize).ok()?.extent() as i64 };
            // SAFETY: the promise made to `Arguments::new`.
            unsafe { items(base.wrapping_add(displacement.wrapping_mul(unit)), count, handle) }
        };
        self.block_sizes(side, len)?.into_iter().zip(&*displacements).map(block).collect()
    }

    fn reduced_counts(&self) -> Option<(usize, usize)> {
        let (all, own) = match self.word("count") {
            Some(count) => (count, count),
            None => {
                let (comm, add) = (self.comm()?, |sum: i64, &count| sum.checked_add(count));
                let counts = match self.word("recvcount") {
                    Some(count) => vec![count; comm.size()].into(),
                    // SAFETY: the standard asks for an element for each rank.
                    None => unsafe { self.counts("recvcounts").read(comm.size()) }.ok()?,
                };
                (counts.iter().try_fold(0, add)?, counts[comm.rank().index()])
            }
        };
        Some((all.try_into().ok()?, own.try_into().ok()?))
    }

    fn operand(&self, side: Side, count: usize) -> Option<Items> {
        self.buffer(names(side).0[0], count as i64, "datatype")
    }

    fn op(&self) -> Option<Result<Op, bool>> {
        Some(match op::lookup(self.int("op")?, "").ok()? {
            ReduceOp::Predefined(op) => Ok(op),
            ReduceOp::User(user) => Err(user.commutative),
        })
    }
}
