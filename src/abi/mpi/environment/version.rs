//! Versions, and the facts of the binary interface. Fortran's are those of gfortran's defaults, and are fixed.

use crate::abi::mpi::prelude::*;

/// The sizes of Fortran's sized types.
const KINDS: [(&str, &[usize]); 4] = [
    ("logical", &LOGICALS),
    ("integer", &[1, 2, 4, 8, 16]),
    ("real", &[2, 4, 8, 16]),
    ("complex", &[4, 8, 16, 32]),
];
const LOGICALS: [usize; 5] = [1, 2, 4, 8, 16];

/// # Safety
/// The buffer has room for the longest version. In every interface that is more than rmpi's takes.
pub unsafe fn get_library_version<Handle, File>(
    version: TextBuffer,
    abi: &Interface<Handle, File>,
) -> Result<usize> {
    let Interface { name, mpi_version: (major, minor), alike, .. } = *abi;
    let mut words = format!("rmpi {} (MPI {major}.{minor}, {name} ABI)", env!("CARGO_PKG_VERSION"));
    words.extend(alike.map(|other| format!("\nIt has the binary interface of {other}")));
    // SAFETY: the caller's promise.
    Ok(unsafe { version.write(words, MPI_MAX_LIBRARY_VERSION_STRING as usize) })
}

pub fn abi_get_info() -> Result<Info> {
    let mut info = Info::default();
    info.set("mpi_aint_size", &size_of::<MPI_Aint>().to_string());
    info.set("mpi_count_size", &size_of::<MPI_Count>().to_string());
    info.set("mpi_offset_size", &size_of::<MPI_Offset>().to_string());
    Ok(info)
}

pub fn abi_get_fortran_info() -> Result<Info> {
    let mut info = Info::default();
    for (name, datatype) in [
        ("logical", MPI_LOGICAL),
        ("integer", MPI_INTEGER),
        ("real", MPI_REAL),
        ("double_precision", MPI_DOUBLE_PRECISION),
    ] {
        info.set(&format!("mpi_{name}_size"), &datatype::lookup(datatype, name)?.size().to_string());
    }
    for (name, sizes) in KINDS {
        sizes.iter().for_each(|size| info.set(&format!("mpi_{name}{size}_supported"), "true"));
    }
    info.set("mpi_double_complex_supported", "true");
    Ok(info)
}

fn logical_size(size: i32) -> Result<usize> {
    let known = LOGICALS.contains(&(size as usize));
    ensure!(known, Arg, "logical_size is {size}, but must be one of {LOGICALS:?}");
    Ok(size as usize)
}

pub unsafe fn abi_get_fortran_booleans(
    size: i32,
    truth: *mut c_void,
    falsehood: *mut c_void,
) -> Result<bool> {
    let size = logical_size(size)?;
    for (variable, value, name) in [(truth, 1_u128, "logical_true"), (falsehood, 0, "logical_false")] {
        // SAFETY: the program states the size of its variables.
        unsafe { Array::new(variable.cast(), name).write(size) }?
            .copy_from_slice(&value.to_le_bytes()[..size]);
    }
    Ok(true)
}

fn fixed() -> Error {
    error!(Abi, "Fortran's types are set already, to gfortran's defaults")
}

pub fn abi_set_fortran_info(_info: Arc<Info>) -> Result<()> {
    Err(fixed())
}

pub fn abi_set_fortran_booleans(size: i32, _truth: *mut c_void, _falsehood: *mut c_void) -> Result<()> {
    logical_size(size).and(Err(fixed()))
}
