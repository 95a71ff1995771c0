//! Reads and writes. The function table gives each its direction, where it starts, and one of these forms.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::file::SplitCollective;
use crate::datatype::OwnedBuffer;
use crate::io::{Access, Direction, StartAt};

/// # Safety
/// No clone of the buffer is used until the access has ended.
pub unsafe fn access<'a>(direction: Direction, buf: Buffer<'static>, datatype: &'a Datatype) -> Access<'a> {
    // SAFETY: the caller's promise.
    Access { direction, data: unsafe { OwnedBuffer::new(buf) }, datatype }
}

pub fn independent(fh: &FileObject, access: Access, start: StartAt, status: OptionalStatus) -> Result<()> {
    let moved = fh.file.transfer(access, start);
    RequestStatus::of_bytes(moved).write_to(status)
}

pub fn start_independent(fh: &FileObject, access: Access, start: StartAt) -> Result<Operation> {
    Ok(operation(fh, fh.file.prepare(access, start)?.start()))
}

fn operation(fh: &FileObject, task: Task<Result<usize>>) -> Operation {
    let errhandler = Arc::clone(&fh.errhandler);
    let poll =
        move || Some(RequestStatus::of_bytes(task.take()?.map_err(|error| error.raised_on(&errhandler))));
    Operation::running(Execution::Polled(Box::new(poll)), None)
}

pub fn collective(fh: &FileObject, access: Access, start: StartAt, status: OptionalStatus) -> Result<()> {
    RequestStatus::of_bytes(block_on(fh.file.collective(access, start))).write_to(status)
}

pub fn start_collective(fh: &FileObject, access: Access, start: StartAt) -> Result<Operation> {
    Ok(operation(fh, fh.file.start_collective(access, start)))
}

pub(super) fn require_no_split(fh: &FileObject) -> Result<()> {
    ensure!(lock(&fh.split).is_none(), Io, "a split collective has begun on this file, and has not ended");
    Ok(())
}

pub fn begin_split(fh: &FileObject, access: Access, start: StartAt) -> Result<()> {
    require_no_split(fh)?;
    let (direction, task) = (access.direction, fh.file.start_collective(access, start));
    *lock(&fh.split) = Some(SplitCollective { direction, start, task });
    Ok(())
}

/// Of `start` only the variant counts.
pub fn end_split(
    fh: &FileObject,
    direction: Direction,
    start: StartAt,
    status: OptionalStatus,
) -> Result<()> {
    let kind = std::mem::discriminant::<StartAt>;
    let split =
        lock(&fh.split).take_if(|split| split.direction == direction && kind(&split.start) == kind(&start));
    let split = split.ok_or_else(|| error!(Io, "no split collective of this kind has begun on this file"))?;
    RequestStatus::of_bytes(block_on(split.task)).write_to(status)
}
