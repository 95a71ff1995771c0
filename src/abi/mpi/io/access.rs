//! Reads and writes. Each is a direction, a place and one of five forms.

use std::ffi::c_void;
use std::sync::{Arc, MutexGuard, PoisonError};

use crate::abi::support::c::MPI_Status;
use crate::abi::support::handles::datatype::Buffer;
use crate::abi::support::handles::file::{Object, SplitCollective};
use crate::abi::support::handles::request::{Execution, Operation, RequestStatus};
use crate::abi::support::lock;
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::datatype::Datatype;
use crate::io::Access;
use crate::io::Direction::{self, Read, Write};
use crate::io::StartAt::{self, At, Own, Shared};
use crate::runtime::{Task, block_on};

type OptionalStatus<'a> = Option<&'a mut MPI_Status>;

/// A call's arguments, until its form is chosen.
struct FileAccess<'a>(&'a Object, Access<'a>, StartAt);

impl Object {
    fn call<'a>(
        &'a self,
        direction: Direction,
        place: StartAt,
        data: Buffer,
        datatype: &'a Datatype,
    ) -> FileAccess<'a> {
        FileAccess(self, Access { direction, data, datatype }, place)
    }

    fn split(&self) -> MutexGuard<'_, Option<SplitCollective>> {
        lock(&self.split)
    }

    pub(super) fn require_no_split(&self) -> Result<()> {
        ensure!(self.split().is_none(), Io, "a split collective has begun on this file, and has not ended");
        Ok(())
    }

    fn end(&self, direction: Direction, place: StartAt, status: OptionalStatus) -> Result<()> {
        let kind = std::mem::discriminant::<StartAt>;
        let split =
            self.split().take_if(|split| split.direction == direction && kind(&split.place) == kind(&place));
        let split =
            split.ok_or_else(|| error!(Io, "no split collective of this kind has begun on this file"))?;
        RequestStatus::of_bytes(block_on(split.task)).write_to(status)
    }
}

impl FileAccess<'_> {
    fn alone(self, status: OptionalStatus) -> Result<()> {
        let Self(fh, access, place) = self;
        RequestStatus::of_bytes(fh.file.prepare(access, place).and_then(|transfer| transfer.run()))
            .write_to(status)
    }

    /// The transfer is over when the call returns. The request only holds what came of it.
    fn start_alone(self) -> Result<Operation> {
        let Self(fh, access, place) = self;
        let moved = fh.file.prepare(access, place)?.run().map_err(|error| error.raised_on(&fh.errhandler));
        Ok(Operation::running(Execution::Ended(RequestStatus::of_bytes(moved)), None))
    }

    fn together(self, status: OptionalStatus) -> Result<()> {
        let Self(fh, access, place) = self;
        RequestStatus::of_bytes(block_on(fh.file.collective(access, place))).write_to(status)
    }

    fn start_together(self) -> Result<Operation> {
        let Self(fh, access, place) = self;
        let (task, errhandler) = (Task::spawn(fh.file.collective(access, place)), Arc::clone(&fh.errhandler));
        let look =
            move || Some(RequestStatus::of_bytes(task.take()?.map_err(|error| error.raised_on(&errhandler))));
        Ok(Operation::running(Execution::Polled(Box::new(look)), None))
    }

    fn begin(self) -> Result<()> {
        let Self(fh, access, place) = self;
        fh.require_no_split()?;
        let (direction, task) = (access.direction, Task::spawn(fh.file.collective(access, place)));
        *fh.split() = Some(SplitCollective { direction, place, task });
        Ok(())
    }
}

pub fn file_read(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Read, Own, buf, ty).alone(status)
}

pub fn file_read_at(
    fh: &Object,
    offset: i64,
    buf: Buffer,
    ty: &Datatype,
    status: OptionalStatus,
) -> Result<()> {
    fh.call(Read, At(offset), buf, ty).alone(status)
}

pub fn file_read_shared(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Read, Shared, buf, ty).alone(status)
}

pub fn file_iread(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Read, Own, buf, ty).start_alone()
}

pub fn file_iread_at(fh: &Object, offset: i64, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Read, At(offset), buf, ty).start_alone()
}

pub fn file_iread_shared(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Read, Shared, buf, ty).start_alone()
}

pub fn file_read_all(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Read, Own, buf, ty).together(status)
}

pub fn file_read_at_all(
    fh: &Object,
    offset: i64,
    buf: Buffer,
    ty: &Datatype,
    status: OptionalStatus,
) -> Result<()> {
    fh.call(Read, At(offset), buf, ty).together(status)
}

pub fn file_read_ordered(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Read, Shared, buf, ty).together(status)
}

pub fn file_iread_all(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Read, Own, buf, ty).start_together()
}

pub fn file_iread_at_all(fh: &Object, offset: i64, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Read, At(offset), buf, ty).start_together()
}

pub fn file_read_all_begin(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<()> {
    fh.call(Read, Own, buf, ty).begin()
}

pub fn file_read_at_all_begin(fh: &Object, offset: i64, buf: Buffer, ty: &Datatype) -> Result<()> {
    fh.call(Read, At(offset), buf, ty).begin()
}

pub fn file_read_ordered_begin(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<()> {
    fh.call(Read, Shared, buf, ty).begin()
}

pub fn file_read_all_end(fh: &Object, _buf: *mut c_void, status: OptionalStatus) -> Result<()> {
    fh.end(Read, Own, status)
}

pub fn file_read_at_all_end(fh: &Object, _buf: *mut c_void, status: OptionalStatus) -> Result<()> {
    fh.end(Read, At(0), status)
}

pub fn file_read_ordered_end(fh: &Object, _buf: *mut c_void, status: OptionalStatus) -> Result<()> {
    fh.end(Read, Shared, status)
}

pub fn file_write(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Write, Own, buf, ty).alone(status)
}

pub fn file_write_at(
    fh: &Object,
    offset: i64,
    buf: Buffer,
    ty: &Datatype,
    status: OptionalStatus,
) -> Result<()> {
    fh.call(Write, At(offset), buf, ty).alone(status)
}

pub fn file_write_shared(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Write, Shared, buf, ty).alone(status)
}

pub fn file_iwrite(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Write, Own, buf, ty).start_alone()
}

pub fn file_iwrite_at(fh: &Object, offset: i64, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Write, At(offset), buf, ty).start_alone()
}

pub fn file_iwrite_shared(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Write, Shared, buf, ty).start_alone()
}

pub fn file_write_all(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Write, Own, buf, ty).together(status)
}

pub fn file_write_at_all(
    fh: &Object,
    offset: i64,
    buf: Buffer,
    ty: &Datatype,
    status: OptionalStatus,
) -> Result<()> {
    fh.call(Write, At(offset), buf, ty).together(status)
}

pub fn file_write_ordered(fh: &Object, buf: Buffer, ty: &Datatype, status: OptionalStatus) -> Result<()> {
    fh.call(Write, Shared, buf, ty).together(status)
}

pub fn file_iwrite_all(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Write, Own, buf, ty).start_together()
}

pub fn file_iwrite_at_all(fh: &Object, offset: i64, buf: Buffer, ty: &Datatype) -> Result<Operation> {
    fh.call(Write, At(offset), buf, ty).start_together()
}

pub fn file_write_all_begin(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<()> {
    fh.call(Write, Own, buf, ty).begin()
}

pub fn file_write_at_all_begin(fh: &Object, offset: i64, buf: Buffer, ty: &Datatype) -> Result<()> {
    fh.call(Write, At(offset), buf, ty).begin()
}

pub fn file_write_ordered_begin(fh: &Object, buf: Buffer, ty: &Datatype) -> Result<()> {
    fh.call(Write, Shared, buf, ty).begin()
}

pub fn file_write_all_end(fh: &Object, _buf: *mut c_void, status: OptionalStatus) -> Result<()> {
    fh.end(Write, Own, status)
}

pub fn file_write_at_all_end(fh: &Object, _buf: *mut c_void, status: OptionalStatus) -> Result<()> {
    fh.end(Write, At(0), status)
}

pub fn file_write_ordered_end(fh: &Object, _buf: *mut c_void, status: OptionalStatus) -> Result<()> {
    fh.end(Write, Shared, status)
}
