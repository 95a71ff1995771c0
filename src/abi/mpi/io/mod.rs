//! The calls on files that move no data.

pub mod access;
pub mod datarep;

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::file::{FILES, lookup, to_int};
use crate::abi::support::handles::info::MEMORY_KINDS;
use crate::io::{self, AccessMode, File, Whence};

fn mode(amode: i32) -> Result<AccessMode> {
    const WAYS: i32 = MPI_MODE_RDONLY | MPI_MODE_WRONLY | MPI_MODE_RDWR;
    const CREATING: i32 = MPI_MODE_CREATE | MPI_MODE_EXCL;
    const OTHERS: i32 =
        MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE | MPI_MODE_SEQUENTIAL | MPI_MODE_UNIQUE_OPEN;
    ensure!(amode & !(WAYS | CREATING | OTHERS) == 0, Amode, "amode is {amode}, which has unknown bits");
    ensure!(
        (amode & WAYS).count_ones() == 1,
        Amode,
        "amode needs exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
    );
    let has = |bit| amode & bit != 0;
    Ok(AccessMode {
        read: !has(MPI_MODE_WRONLY),
        write: !has(MPI_MODE_RDONLY),
        create: has(MPI_MODE_CREATE),
        exclusive: has(MPI_MODE_EXCL),
        append: has(MPI_MODE_APPEND),
        delete_on_close: has(MPI_MODE_DELETE_ON_CLOSE),
        sequential: has(MPI_MODE_SEQUENTIAL),
        unique: has(MPI_MODE_UNIQUE_OPEN),
    })
}

pub fn file_open(comm: &Comm, filename: &[u8], amode: i32, info: Arc<Info>) -> Result<FileObject> {
    let file = block_on(File::open(comm, filename, mode(amode), &info))?;
    let errhandler = Arc::new(errhandler::of_files().clone());
    Ok(FileObject { file, amode, session: comm.session(), errhandler, split: Mutex::new(None) })
}

pub unsafe fn file_close(handle: &mut MPI_File) -> Result<()> {
    access::require_no_split(lookup(*handle, "fh")?)?;
    // SAFETY: the standard forbids using a file while it is closed, and operations hold what they need of it.
    let object = unsafe { FILES.remove(to_int(*handle), "fh") }?;
    *handle = MPI_FILE_NULL;
    object.errhandler.set_owner(to_int(MPI_FILE_NULL));
    let others = object.file.others().clone();
    let closed = block_on(object.file.close());
    others.disconnect();
    closed.map_err(|error| error.raised_on(&object.errhandler))
}

pub fn file_delete(filename: &[u8], _hints: Arc<Info>) -> Result<()> {
    io::delete(filename)
}

pub fn file_get_info(fh: &FileObject) -> Result<Info> {
    let mut info = fh.file.hints();
    info.set(MEMORY_KINDS.0, MEMORY_KINDS.1);
    Ok(info)
}

pub fn file_set_view(
    fh: &FileObject,
    disp: i64,
    etype: &Datatype,
    filetype: &Datatype,
    datarep: String,
    info: Arc<Info>,
) -> Result<()> {
    let displacement = Some(disp).filter(|&disp| disp != MPI_DISPLACEMENT_CURRENT);
    block_on(fh.file.set_view(displacement, (etype.clone(), filetype.clone()), &datarep, &info))
}

pub unsafe fn file_get_view(fh: &FileObject, datarep: TextBuffer) -> Result<(u64, Datatype, Datatype)> {
    let view = fh.file.view();
    // SAFETY: the standard asks for this much room.
    unsafe { datarep.write(view.representation.name(), MPI_MAX_DATAREP_STRING as usize) };
    Ok((view.displacement, view.etype.clone(), view.filetype.clone()))
}

pub fn file_get_type_extent(fh: &FileObject, datatype: &Datatype) -> Result<isize> {
    Ok(fh.file.view().representation.in_file(datatype)?.extent())
}

pub fn file_get_byte_offset(fh: &FileObject, offset: i64) -> Result<u64> {
    fh.file.view().byte_offset(arg::size(offset, "offset")? as u64)
}

pub fn seek_origin(whence: i32) -> Result<Whence> {
    match whence {
        MPI_SEEK_SET => Ok(Whence::Start),
        MPI_SEEK_CUR => Ok(Whence::Current),
        MPI_SEEK_END => Ok(Whence::End),
        _ => Err(error!(Arg, "whence is {whence}, not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END")),
    }
}
