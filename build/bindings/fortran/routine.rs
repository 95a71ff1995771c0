//! What each function of the table, and each of its parameters, is in Fortran.

use crate::bindings::faces::Face;
use crate::bindings::function::{Direction, Form, Parameter};
use crate::bindings::table::Tables;

/// The types of `mpi_f08` whose one component is the integer of the other two interfaces.
pub const HANDLES: [&str; 11] = [
    "MPI_Comm",
    "MPI_Datatype",
    "MPI_Errhandler",
    "MPI_File",
    "MPI_Group",
    "MPI_Info",
    "MPI_Message",
    "MPI_Op",
    "MPI_Request",
    "MPI_Session",
    "MPI_Win",
];

/// Of MPI-1, and so not in `mpi_f08`. Their addresses and attributes are default integers.
const OLD: [&str; 15] = [
    "MPI_Address",
    "MPI_Attr_delete",
    "MPI_Attr_get",
    "MPI_Attr_put",
    "MPI_Errhandler_create",
    "MPI_Errhandler_get",
    "MPI_Errhandler_set",
    "MPI_Keyval_create",
    "MPI_Keyval_free",
    "MPI_Type_extent",
    "MPI_Type_hindexed",
    "MPI_Type_hvector",
    "MPI_Type_lb",
    "MPI_Type_struct",
    "MPI_Type_ub",
];

/// The ends of the names of the conversions that only C has.
const ONLY_IN_C: [&str; 6] = ["_c2f", "_f2c", "_c2f08", "_f082c", "_toint", "_fromint"];

/// How a program reaches a routine.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// `mpif.h` and `use mpi`.
    Mpi,
    /// `use mpi_f08`, where a choice buffer is an address.
    F08,
    /// `use mpi_f08`, where it is one of gfortran's descriptors.
    Descriptors,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Integer,
    /// An address, an offset or a large count.
    Wide,
    /// An address in C, and a default integer in Fortran.
    Narrowed,
    Logical,
    Handle(&'static str),
    Choice,
    /// `TYPE(MPI_Status)` in `mpi_f08`, else an array.
    Status,
    StatusArray,
    StatusType,
    Characters,
    /// A command's arguments, or commands.
    Words,
    /// The arguments of several commands.
    WordLists,
    Ranges,
    Weights,
    /// The address of new memory.
    Base,
    /// The address of a buffer that is being detached.
    Detached,
    Procedure,
    /// Fortran has no such argument, and C gets zero.
    Omitted,
}

pub struct Argument<'a> {
    pub name: &'a str,
    pub role: Role,
    pub direction: Direction,
    pub array: bool,
    pub c_type: String,
}

pub struct Routine<'a> {
    pub form: Form<'a>,
    /// The function's name, without `_c`.
    pub name: &'a str,
    /// Its number among the calls.
    pub number: u32,
    pub arguments: Vec<Argument<'a>>,
}

/// One routine for each C function that Fortran has too.
pub fn all<'a>(tables: &'a Tables, open_mpi: Option<&Face>) -> Result<Vec<Routine<'a>>, String> {
    let mut routines: Vec<Routine> = Vec::new();
    for (form, number) in tables.forms().zip(1..) {
        let name = form.function.name.as_str();
        let only_in_c = name.starts_with("MPI_T_") || ONLY_IN_C.iter().any(|end| name.ends_with(end));
        let is_standard = form.function.is_native && name.starts_with("MPI_");
        if only_in_c || !open_mpi.map_or(is_standard, |face| face.has(form)) {
            continue;
        }
        let arguments = form.parameters().map(|parameter| Argument::new(form, parameter));
        let routine = Routine { form, name, number, arguments: arguments.collect::<Result<_, _>>()? };
        // Addresses and large counts are of one kind, and a generic cannot hold two routines that are alike.
        let is_alike = |small: &Routine| small.roles().eq(routine.roles());
        if !form.large || routine.has(Role::Procedure) || !routines.last().is_some_and(is_alike) {
            routines.push(routine);
        }
    }
    Ok(routines)
}

impl<'a> Routine<'a> {
    fn roles(&self) -> impl Iterator<Item = Role> {
        self.arguments.iter().map(|argument| argument.role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles().any(|own| own == role)
    }

    pub fn find(&self, name: &str) -> Option<&Argument<'a>> {
        self.arguments.iter().find(|argument| argument.name == name)
    }

    /// The arguments that Fortran passes, but for `ierror`.
    pub fn dummies(&self) -> impl Iterator<Item = &Argument<'a>> {
        self.arguments.iter().filter(|argument| argument.role != Role::Omitted)
    }

    pub fn has_ierror(&self) -> bool {
        self.form.function.result.is_none() && self.name != "MPI_Pcontrol"
    }

    pub fn is_in(&self, binding: Binding) -> bool {
        match binding {
            Binding::Mpi => !self.form.large,
            Binding::F08 => !OLD.contains(&self.name),
            Binding::Descriptors => self.is_in(Binding::F08) && self.has(Role::Choice),
        }
    }

    /// The name that the standard gives its specific procedure, which is what profilers replace.
    pub fn specific(&self, binding: Binding) -> String {
        self.form.name()
            + match binding {
                Binding::Mpi => "",
                Binding::F08 => "_f08",
                Binding::Descriptors => "_f08ts",
            }
    }

    /// For how long MPI uses its choice buffers: a variant of `Usage` in `src/abi/fortran/shared.rs`.
    pub fn use_of_buffers(&self) -> &'static str {
        match self.name {
            "MPI_Address" | "MPI_Get_address" | "MPI_Free_mem" | "MPI_Win_detach" => "First",
            "MPI_Fetch_and_op" | "MPI_Compare_and_swap" => "First",
            "MPI_Win_create" | "MPI_Psend_init" | "MPI_Precv_init" => "Whole",
            name if name.contains("_attach") => "Whole",
            name if name.ends_with("_end") => "First",
            _ if self.find("request").is_some() => "Request",
            name if name.ends_with("_begin") || self.find("win").is_some() => "Open",
            _ => "Call",
        }
    }
}

impl<'a> Argument<'a> {
    fn new(form: Form, parameter: &'a Parameter) -> Result<Self, String> {
        let (function, name) = (form.function.name.as_str(), parameter.name.as_str());
        let c_type = form.c_type(parameter);
        let target = c_type.trim_start_matches("const ").trim_end_matches([' ', '*']);
        let wide = if OLD.contains(&function) { Role::Integer } else { Role::Wide };
        let role = match (name, target) {
            ("argc" | "argv", _) if function != "MPI_Comm_spawn" => Role::Omitted,
            ("attribute_val" | "extra_state", _) => wide,
            ("baseptr", _) => Role::Base,
            ("buffer_addr", _) => Role::Detached,
            ("logical_true" | "logical_false", _) => Role::Logical,
            ("f_status", _) => Role::StatusArray,
            ("f08_status", _) => Role::StatusType,
            ("weights" | "sourceweights" | "destweights", _) => Role::Weights,
            (_, "int") if parameter.kind.name.starts_with("flag") => Role::Logical,
            (_, "int") => Role::Integer,
            (_, "int[3]") => Role::Ranges,
            (_, "MPI_Aint") if wide == Role::Integer => Role::Narrowed,
            (_, "MPI_Aint" | "MPI_Count" | "MPI_Offset") => Role::Wide,
            (_, "MPI_Status") => Role::Status,
            (_, "void") => Role::Choice,
            (_, "char") if c_type.ends_with("***") => Role::WordLists,
            (_, "char") if c_type.ends_with("**") => Role::Words,
            (_, "char") => Role::Characters,
            _ if target.contains("_function") => Role::Procedure,
            _ => match HANDLES.iter().find(|&&handle| handle == target) {
                Some(handle) => Role::Handle(handle),
                None => return Err(format!("{function}: {name} is `{c_type}`, which has no Fortran type")),
            },
        };
        // C takes the request by address, but leaves it alone.
        let direction = if function == "MPI_Cancel" { Direction::In } else { parameter.direction };
        let array = parameter.array || name.starts_with("array_of_");
        Ok(Self { name, role, direction, array, c_type })
    }

    pub fn has_hidden_length(&self) -> bool {
        matches!(self.role, Role::Characters | Role::Words | Role::WordLists)
    }
}
