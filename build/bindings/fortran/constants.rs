//! Fortran's constants, its sentinels and its predefined callbacks, and `mpif.h`, which is made of them.

use super::routine::HANDLES;
use crate::bindings::faces::Face;
use crate::bindings::table::Tables;

/// In MPICH's binary interface, each of these keys is one more in Fortran than in C.
const PREDEFINED_KEYS: [&str; 12] = [
    "MPI_APPNUM",
    "MPI_HOST",
    "MPI_IO",
    "MPI_LASTUSEDCODE",
    "MPI_TAG_UB",
    "MPI_UNIVERSE_SIZE",
    "MPI_WIN_BASE",
    "MPI_WIN_CREATE_FLAVOR",
    "MPI_WIN_DISP_UNIT",
    "MPI_WIN_MODEL",
    "MPI_WIN_SIZE",
    "MPI_WTIME_IS_GLOBAL",
];

/// A sentinel's name, its type, its shape, and the bytes that it takes.
type Member = (&'static str, &'static str, &'static str, usize);

const INTEGER: &str = "INTEGER(KIND=4)";

/// The sentinels, in the common blocks of MPICH's binary interface.
pub const BLOCKS: [(&str, &[Member]); 6] = [
    (
        "MPIPRIV1",
        &[
            ("MPI_BOTTOM", INTEGER, "", 4),
            ("MPI_IN_PLACE", INTEGER, "", 4),
            ("MPI_STATUS_IGNORE", INTEGER, "(5)", 20),
        ],
    ),
    (
        "MPIPRIV2",
        &[("MPI_STATUSES_IGNORE", INTEGER, "(5,1)", 20), ("MPI_ERRCODES_IGNORE", INTEGER, "(1)", 4)],
    ),
    ("MPIPRIVC", &[("MPI_ARGVS_NULL", "CHARACTER", "(1,1)", 1), ("MPI_ARGV_NULL", "CHARACTER", "(1)", 1)]),
    ("MPIFCMB5", &[("MPI_UNWEIGHTED", INTEGER, "(1)", 4)]),
    ("MPIFCMB9", &[("MPI_WEIGHTS_EMPTY", INTEGER, "(1)", 4)]),
    ("MPIFCMBA", &[("MPI_BUFFER_AUTOMATIC", INTEGER, "(1)", 4)]),
];

/// The predefined callbacks: name, interface in `mpi_f08` if that has it, and body in `src/fortran/plain.rs`.
pub const CALLBACKS: [(&str, Option<&str>, &str); 14] = [
    ("MPI_DUP_FN", None, "copy_as_is::<i32>"),
    ("MPI_NULL_COPY_FN", None, "copy_nothing"),
    ("MPI_NULL_DELETE_FN", None, "delete_nothing"),
    ("MPI_COMM_DUP_FN", Some("MPI_Comm_copy_attr_function"), "copy_as_is::<i64>"),
    ("MPI_COMM_NULL_COPY_FN", Some("MPI_Comm_copy_attr_function"), "copy_nothing"),
    ("MPI_COMM_NULL_DELETE_FN", Some("MPI_Comm_delete_attr_function"), "delete_nothing"),
    ("MPI_TYPE_DUP_FN", Some("MPI_Type_copy_attr_function"), "copy_as_is::<i64>"),
    ("MPI_TYPE_NULL_COPY_FN", Some("MPI_Type_copy_attr_function"), "copy_nothing"),
    ("MPI_TYPE_NULL_DELETE_FN", Some("MPI_Type_delete_attr_function"), "delete_nothing"),
    ("MPI_WIN_DUP_FN", Some("MPI_Win_copy_attr_function"), "copy_as_is::<i64>"),
    ("MPI_WIN_NULL_COPY_FN", Some("MPI_Win_copy_attr_function"), "copy_nothing"),
    ("MPI_WIN_NULL_DELETE_FN", Some("MPI_Win_delete_attr_function"), "delete_nothing"),
    ("MPI_CONVERSION_FN_NULL", Some("MPI_Datarep_conversion_function"), "nothing"),
    ("MPI_CONVERSION_FN_NULL_C", Some("MPI_Datarep_conversion_function_c"), "nothing"),
];

/// A named constant.
pub struct Named<'a> {
    pub name: &'a str,
    /// Its type in `mpi_f08`, if it is a handle.
    pub handle: Option<&'a str>,
    is_wide: bool,
    pub value: i64,
}

impl Named<'_> {
    /// Its declaration as an integer, in statements that are short enough for fixed form.
    pub fn as_integer(&self) -> [String; 2] {
        let kind = if self.is_wide { "(KIND=8)" } else { "" };
        [format!("INTEGER{kind} {}", self.name), format!("PARAMETER ({}={})", self.name, self.value)]
    }
}

pub fn named(tables: &Tables) -> Vec<Named<'_>> {
    let integer = |name, value| Named { name, handle: None, is_wide: false, value };
    let kinds =
        [("MPI_INTEGER_KIND", 4), ("MPI_ADDRESS_KIND", 8), ("MPI_COUNT_KIND", 8), ("MPI_OFFSET_KIND", 8)];
    let mut all: Vec<Named> = kinds.map(|(name, value)| integer(name, value)).into();
    for constant in &tables.constants {
        let (name, c_type) = (constant.name.as_str(), constant.c_type.as_str());
        let is_standard = name.starts_with("MPI_") && !name.starts_with("MPI_T_");
        let Some(value) = constant.number().filter(|_| is_standard) else { continue };
        all.push(match (name, c_type) {
            ("MPI_F_STATUS_SIZE", _) => integer("MPI_STATUS_SIZE", value),
            ("MPI_F_SOURCE", _) => integer("MPI_SOURCE", value + 1),
            ("MPI_F_TAG", _) => integer("MPI_TAG", value + 1),
            ("MPI_F_ERROR", _) => integer("MPI_ERROR", value + 1),
            // Fortran's strings have no terminator.
            _ if name.starts_with("MPI_MAX_") => integer(name, value - 1),
            _ if PREDEFINED_KEYS.contains(&name) => integer(name, value + 1),
            (_, "int") => integer(name, value),
            (_, "MPI_Offset") => Named { is_wide: true, ..integer(name, value) },
            _ if HANDLES.contains(&c_type) => Named { handle: Some(c_type), ..integer(name, value) },
            _ => continue,
        });
    }
    all
}

/// The statements that declare the sentinels. `mpi_f08` has the same blocks, with statuses of its own type.
pub fn sentinels(typed_statuses: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (block, members) in BLOCKS {
        for (name, type_name, shape, _) in members {
            lines.push(match *name {
                "MPI_STATUS_IGNORE" if typed_statuses => format!("TYPE(MPI_Status) {name}"),
                "MPI_STATUSES_IGNORE" if typed_statuses => format!("TYPE(MPI_Status) {name}(1)"),
                _ => format!("{type_name} {name}{shape}"),
            });
        }
        let names: Vec<&str> = members.iter().map(|member| member.0).collect();
        lines.extend([format!("COMMON /{block}/ {}", names.join(", ")), format!("SAVE /{block}/")]);
    }
    lines
}

/// What `mpif.h` and the module `mpi` both declare, besides the named constants.
pub fn without_types() -> Vec<String> {
    let mut lines = sentinels(false);
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        lines.extend([format!("LOGICAL {name}"), format!("PARAMETER ({name}=.FALSE.)")]);
    }
    let callbacks = CALLBACKS.iter().filter(|(name, ..)| !name.ends_with("_C"));
    lines.extend(callbacks.map(|(name, ..)| format!("EXTERNAL {name}")));
    lines
}

/// `mpif.h`, which is both fixed and free form.
pub fn header(tables: &Tables) -> String {
    let mut lines: Vec<String> = named(tables).iter().flat_map(Named::as_integer).collect();
    lines.extend(without_types());
    for (type_name, name) in
        [("REAL", "WTIME"), ("REAL", "WTICK"), ("INTEGER", "AINT_ADD"), ("INTEGER", "AINT_DIFF")]
    {
        let names = format!("MPI_{name}, PMPI_{name}");
        lines.extend([format!("{type_name}(KIND=8) {names}"), format!("EXTERNAL {names}")]);
    }
    let lines: String = lines.iter().map(|line| format!("      {line}\n")).collect();
    format!("! The Fortran interface of rmpi. It is binary-compatible with MPICH.\n\n{lines}")
}

/// For `src/fortran`: the integers of the C interface that it calls, or else MPICH's.
pub fn in_rust(tables: &Tables, open_mpi: Option<&Face>) -> String {
    let mut code = String::new();
    for constant in tables.constants.iter().filter(|constant| constant.name.starts_with("MPI_")) {
        let name = &constant.name;
        let own = open_mpi.and_then(|face| face.constants.iter().find(|own| own.name == *name));
        match (constant.c_type.as_str(), own.unwrap_or(constant).number()) {
            ("int", Some(value)) => code += &format!("pub const {name}: i32 = {value};\n"),
            ("void *" | "MPI_Status *", Some(value)) => {
                code += &format!("pub const {name}: isize = {value};\n")
            }
            _ => {}
        }
    }
    let keys = if open_mpi.is_some() { String::new() } else { PREDEFINED_KEYS.join(", ") };
    code + &format!("pub const PREDEFINED_KEYS: &[i32] = &[{keys}];\n")
}
