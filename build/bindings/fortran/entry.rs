//! Writes the entry points of the Fortran library. Each converts its arguments and makes one C call.
//!
//! `mpi_x_` calls `MPI_X` and `pmpi_x_` calls `PMPI_X`, so a profiler of either language, or of both, sees
//! a call once. For Open MPI's programs both call its face directly, as its own library does. Routines whose code is
//! the same share it.

use std::collections::{BTreeSet, HashMap};

use super::routine::{Argument, Binding, HANDLES, Role, Routine};
use super::symbols::{self, Alias};
use crate::bindings::faces::Face;
use crate::bindings::function::Direction;

/// For the functions whose names end so, a function of `src/fortran` gets the C function and the
/// arguments. It converts the strings, the procedures and the attributes itself.
const HELPERS: [(&str, &str); 13] = [
    ("_create_keyval", "attribute::create_keyval"),
    ("MPI_Keyval_create", "attribute::create_keyval"),
    ("_get_attr", "attribute::get"),
    ("MPI_Attr_get", "attribute::get"),
    ("_set_attr", "attribute::set"),
    ("MPI_Attr_put", "attribute::set"),
    ("MPI_Comm_spawn", "spawn::spawn"),
    ("MPI_Comm_spawn_multiple", "spawn::spawn_multiple"),
    ("MPI_Grequest_start", "callback::grequest_start"),
    ("MPI_Info_get", "text::info_get"),
    ("MPI_Info_get_string", "text::info_get_string"),
    ("MPI_Register_datarep", "callback::register_datarep"),
    ("MPI_Session_get_nth_pset", "text::session_get_nth_pset"),
];

/// The code, and the symbols of its functions.
pub fn entries(routines: &[Routine], open_mpi: Option<&Face>) -> (String, Vec<Alias>) {
    let (mut code, mut prototypes, mut aliases) = (String::new(), BTreeSet::new(), Vec::new());
    let mut functions: HashMap<String, String> = HashMap::new();
    let bindings =
        [Binding::Mpi, Binding::F08].into_iter().chain(open_mpi.is_none().then_some(Binding::Descriptors));
    for (routine, prefix) in routines.iter().flat_map(|routine| [(routine, ""), (routine, "P")]) {
        let c_name =
            open_mpi.map_or(format!("{prefix}{}", routine.form.name()), |face| face.symbol(routine.form));
        prototypes.insert(prototype(routine, &c_name));
        for binding in bindings.clone().filter(|&binding| routine.is_in(binding)) {
            let name = format!("{prefix}{}", routine.specific(binding)).to_lowercase();
            let function = functions.entry(entry(routine, binding, &c_name)).or_insert_with_key(|text| {
                code += &format!("unsafe extern \"C\" fn {name}{text}");
                name.clone()
            });
            let spellings = symbols::of_routine(routine, binding, prefix, open_mpi);
            aliases.extend(spellings.into_iter().map(|symbol| (symbol, function.clone())));
        }
    }
    code += &format!("unsafe extern \"C\" {{\n{}}}\n\n", String::from_iter(prototypes));
    (code, aliases)
}

/// The Rust type of a C parameter. Only integers keep their type behind a pointer.
fn c_type(c_type: &str) -> &'static str {
    let (target, pointer) = c_type.strip_suffix(" *").map_or((c_type, false), |target| (target, true));
    match (target.trim_start_matches("const "), pointer) {
        ("double", false) => "f64",
        ("MPI_File", false) => "Address",
        ("MPI_Aint" | "MPI_Count" | "MPI_Offset", false) => "i64",
        ("MPI_Aint" | "MPI_Count" | "MPI_Offset", true) => "*mut i64",
        (target, false) if !target.ends_with('*') => "i32",
        (target, true) if target == "int" || (HANDLES.contains(&target) && target != "MPI_File") => {
            "*mut i32"
        }
        _ => "Address",
    }
}

fn result(routine: &Routine) -> &'static str {
    c_type(routine.form.function.result.as_deref().unwrap_or("int"))
}

fn prototype(routine: &Routine, c_name: &str) -> String {
    let types = routine.arguments.iter().map(|argument| format!("_: {}", c_type(&argument.c_type)));
    let types: Vec<String> = types.chain(routine.form.function.variadic.then(|| "...".to_owned())).collect();
    format!("    fn {c_name}({}) -> {};\n", types.join(", "), result(routine))
}

/// The statements around the C call, whose code is `rc`.
#[derive(Default)]
struct Steps {
    before: String,
    after: String,
}

/// An entry point, from the bracket after its name.
fn entry(routine: &Routine, binding: Binding, c_name: &str) -> String {
    let helper = HELPERS.iter().find(|(end, _)| routine.name.ends_with(end)).map(|(_, helper)| helper);
    let mut parameters: Vec<String> = routine.dummies().map(parameter).collect();
    parameters.extend(routine.has_ierror().then(|| "ierror: *mut i32".to_owned()));
    // Old compilers pass an `int` and new ones a `size_t`, in a place of eight bytes.
    let strings = routine.dummies().filter(|argument| argument.has_hidden_length());
    parameters.extend(strings.map(|string| format!("{}_length: u32", string.name)));

    let mut steps = Steps::default();
    let sized = if binding == Binding::Descriptors { sections(routine, &mut steps) } else { Vec::new() };
    let value = |argument: &Argument| match sized.contains(&argument.name) {
        true => format!("{} as _", argument.name),
        false => convert(routine, argument, binding, helper.is_some(), &mut steps),
    };
    let values = routine.arguments.iter().map(value).collect::<Vec<_>>().join(", ");
    let mut call = match helper {
        Some(helper) => format!("{helper}({c_name}, {values})"),
        None => format!("{c_name}({values})"),
    };
    if binding == Binding::Descriptors {
        let request = if routine.find("request").is_some() { "request" } else { "null_mut()" };
        call = format!(
            "if sections.failed {{ 0 }} else {{ {call} }};\n    let rc = sections.end(rc, {}, {}, {request})",
            routine.number,
            owner(routine)
        );
    } else if routine.name.starts_with("MPI_File_i") {
        // The buffer may be the compiler's copy of a section, which is gone once the call has returned.
        steps.after += "    if rc == 0 { section::rmpi_fortran_finish_transfers() }\n";
    }
    let (returns, last) = match (routine.has_ierror(), &routine.form.function.result) {
        (true, _) => (String::new(), "report(rc, ierror)"),
        (false, None) => (String::new(), "let _ = rc;"),
        (false, Some(_)) => (format!(" -> {}", result(routine)), "rc"),
    };
    let Steps { before, after } = steps;
    format!(
        "({}){returns} {{\n{before}    let rc = {call};\n{after}    {last}\n}}\n\n",
        parameters.join(", ")
    )
}

fn parameter(argument: &Argument) -> String {
    let rust = match argument.role {
        Role::Integer | Role::Narrowed | Role::Logical | Role::Handle(_) | Role::Weights => "*mut i32",
        Role::Wide => "*mut i64",
        _ => "Address",
    };
    format!("{}: {rust}", argument.name)
}

/// Turns descriptors into addresses. Returns the counts and datatypes that may be replaced on the way.
fn sections<'a>(routine: &Routine<'a>, steps: &mut Steps) -> Vec<&'a str> {
    steps.before += &format!("    let mut sections = Sections::new(Usage::{});\n", routine.use_of_buffers());
    // In a reduction or a collective, a count and a datatype stand for more than one buffer or block.
    let is_plain = routine.form.function.runner.is_none() && routine.name != "MPI_Reduce_local";
    let mut sized = Vec::new();
    for (at, buffer) in routine.arguments.iter().enumerate().filter(|(_, buffer)| buffer.role == Role::Choice)
    {
        let items = match &routine.arguments[at + 1..] {
            [count, ty, ..]
                if is_plain && count.name.ends_with("count") && ty.role == Role::Handle("MPI_Datatype") =>
            {
                let (count, ty) = (count.name, ty.name);
                sized.extend([count, ty]);
                steps.before += &format!("    let (mut {count}, mut {ty}) = (i64::from(*{count}), *{ty});\n");
                format!("Some(&mut {count}), Some(&mut {ty})")
            }
            _ => "None, None".to_owned(),
        };
        let (name, written) = (buffer.name, buffer.direction != Direction::In);
        steps.before += &format!("    let {name} = sections.add({name}, c\"{name}\", {written}, {items});\n");
    }
    sized
}

/// The object whose handler gets an error about a section.
fn owner(routine: &Routine) -> String {
    let owners = [("comm", "Comm"), ("fh", "File"), ("win", "Win")];
    match owners.into_iter().find(|(name, _)| routine.find(name).is_some()) {
        Some((name, variant)) => format!("HandlerOwner::{variant}, *{name}"),
        None => "HandlerOwner::Process, 0".to_owned(),
    }
}

/// What the C function gets for an argument, or the helper if it is `helped`.
fn convert(
    routine: &Routine,
    argument: &Argument,
    binding: Binding,
    helped: bool,
    steps: &mut Steps,
) -> String {
    let (name, is_input) = (argument.name, argument.direction == Direction::In);
    let by_value = !argument.c_type.ends_with('*');
    let mut around = |before: String, after: String, value: String| {
        for (statements, statement) in [(&mut steps.before, before), (&mut steps.after, after)] {
            statements.extend((!statement.is_empty()).then(|| format!("    {statement};\n")));
        }
        value
    };
    let characters = format!("Characters::new({name}, {name}_length)");
    match argument.role {
        Role::Omitted => if by_value { "0" } else { "null_mut()" }.to_owned(),
        Role::Choice => format!("sentinel::buffer({name})"),
        Role::Status | Role::StatusArray | Role::StatusType => format!("sentinel::status({name})"),
        Role::Weights => format!("sentinel::weights({name})"),
        Role::Integer if name == "array_of_errcodes" => format!("sentinel::error_codes({name})"),
        Role::Characters | Role::Words | Role::WordLists if helped => characters,
        Role::Characters if is_input => {
            // Blanks at the start count only in the names of objects and in the strings of errors.
            let keeps = routine.name.ends_with("_set_name") || routine.name == "MPI_Add_error_string";
            let how = if keeps { "without_padding" } else { "stripped" };
            around(
                format!("let mut {name} = {characters}.{how}()"),
                String::new(),
                format!("{name}.address()"),
            )
        }
        Role::Characters => {
            let length = if routine.find("resultlen").is_some() { "resultlen.as_mut()" } else { "None" };
            let after = format!("{name}.deliver(rc, {length})");
            around(format!("let mut {name} = {characters}.output()"), after, format!("{name}.address()"))
        }
        Role::Handle("MPI_File") if by_value => format!("file_in_c(*{name})"),
        Role::Handle("MPI_File") => {
            let start = if argument.direction == Direction::Out {
                "null_mut()".to_owned()
            } else {
                format!("file_in_c(*{name})")
            };
            around(
                format!("let mut file: Address = {start}"),
                format!("*{name} = file.addr() as i32"),
                "(&raw mut file).cast()".into(),
            )
        }
        Role::Narrowed if argument.array => around(
            format!("let mut wide = widened({name}, *count)"),
            String::new(),
            "wide.as_mut_ptr()".into(),
        ),
        Role::Narrowed if is_input => format!("i64::from(*{name})"),
        Role::Narrowed => {
            around("let mut wide = 0".into(), format!("*{name} = wide as i32"), "&mut wide".into())
        }
        // Without `mpi_f08` it stands for the buffer itself, which must stay as it is.
        Role::Detached => {
            let store = format!("*{name}.cast() = sentinel::detached(address)");
            let after = if binding == Binding::Mpi { format!("let _ = {name}") } else { store };
            around("let mut address: Address = null_mut()".into(), after, "(&raw mut address).cast()".into())
        }
        Role::Integer if name == "index" && routine.find("array_of_requests").is_some() => {
            around("*index = MPI_UNDEFINED".into(), "count_from_one(index, 1)".into(), name.into())
        }
        Role::Integer if name == "array_of_indices" => {
            around("*outcount = 0".into(), format!("count_from_one({name}, *outcount)"), name.into())
        }
        Role::Integer if by_value && name.ends_with("keyval") => format!("attribute::in_c(*{name})"),
        _ if by_value || (name == "attribute_val" && is_input) => format!("*{name}"),
        Role::Logical if name.starts_with("logical_") => format!("{name}.cast()"),
        _ => name.to_owned(),
    }
}
