//! The symbols of the Fortran library: those of rmpi's own modules, and those that MPICH's and Open MPI's name.

use super::constants::CALLBACKS;
use super::module::{COMPARISONS, SIZES, short};
use super::routine::{Binding, HANDLES, Role, Routine};
use super::sentinels;
use crate::bindings::faces::Face;

/// A symbol, and the Rust function that it stands for.
pub type Alias = (String, String);

/// The types in `MPI_Sizeof` of `mpi_f08`, as Open MPI names them, with their bytes. MPICH puts an x before the numbers.
const F08_SIZES: [(&str, u8); 12] = [
    ("character", 1),
    ("logical", 4),
    ("int8", 1),
    ("int16", 2),
    ("int32", 4),
    ("int64", 8),
    ("real32", 4),
    ("real64", 8),
    ("real128", 16),
    ("complex32", 8),
    ("complex64", 16),
    ("complex128", 32),
];

/// The names that compilers give an external procedure. Open MPI's library has all.
fn manglings(name: &str, open_mpi: Option<&Face>) -> Vec<String> {
    let others = open_mpi.map(|_| [name.to_owned(), format!("{name}__"), name.to_uppercase()]);
    [format!("{name}_")].into_iter().chain(others.into_iter().flatten()).collect()
}

/// The symbols of a routine, or with the prefix `P` of its twin for profilers.
pub fn of_routine(routine: &Routine, binding: Binding, prefix: &str, open_mpi: Option<&Face>) -> Vec<String> {
    let (own, mut symbols) = (routine.form.name(), Vec::new());
    for name in open_mpi.map_or(vec![own.clone()], |face| face.names(routine.form).collect()) {
        let name = format!("{prefix}{}", routine.specific(binding).replacen(&own, &name, 1)).to_lowercase();
        if binding == Binding::Mpi {
            let with_pointer = routine.has(Role::Base).then(|| format!("{name}_cptr"));
            symbols.extend([name].iter().chain(&with_pointer).flat_map(|name| manglings(name, open_mpi)));
        } else {
            symbols.push(format!("{name}_"));
        }
    }
    // MPICH's module passes every buffer as a descriptor.
    if open_mpi.is_none()
        && binding != Binding::Mpi
        && (binding == Binding::Descriptors) == routine.has(Role::Choice)
    {
        let symbol = symbols[0].clone();
        let mut theirs = vec![symbol.replacen("pmpi_", "pmpir_", 1)];
        // The spellings of its releases 4.0 and 4.1.
        theirs.extend(routine.form.large.then(|| theirs[0].replacen("_c_f08", "_f08", 1) + "large_"));
        theirs.push(theirs[0].replacen("_remove_error", "_delete_error", 1));
        if matches!(routine.name, "MPI_Status_f082f" | "MPI_Status_f2f08") {
            theirs.push(format!("__mpi_f08_types_MOD_{}", symbol.trim_end_matches("_f08_")));
        }
        symbols.extend(theirs);
        symbols.sort();
        symbols.dedup();
    }
    symbols
}

/// The symbols whose bodies are in `src/fortran/plain.rs`, each with the name of that.
fn plain(open_mpi: Option<&Face>) -> Vec<Alias> {
    let mut symbols = Vec::new();
    let mut add = |symbol: String, body: &str| symbols.push((symbol, format!("plain::{body}")));
    for (name, interface, body) in CALLBACKS {
        let name = name.to_lowercase();
        ["", "p"]
            .iter()
            .flat_map(|prefix| manglings(&format!("{prefix}{name}"), open_mpi))
            .for_each(|it| add(it, body));
        interface.inspect(|_| add(format!("__mpi_f08_callbacks_MOD_{name}"), body));
    }
    for prefix in ["mpi", "pmpi", "pmpir"] {
        manglings(&format!("{prefix}_f_sync_reg"), open_mpi)
            .into_iter()
            .for_each(|symbol| add(symbol, "nothing"));
        ["f08", "f08ts"].iter().for_each(|suffix| add(format!("{prefix}_f_sync_reg_{suffix}_"), "nothing"));
    }
    let handles = HANDLES.map(short);
    let size_is = |bytes: u8| format!("size_is::<{bytes}>");
    if open_mpi.is_some() {
        for (module, handle) in pairs(&["mpi_f08_types", "mpi_types"], &handles) {
            add(format!("__{module}_MOD_ompi_{handle}_op_eq"), "eq");
            add(format!("__{module}_MOD_ompi_{handle}_op_ne"), "neq");
        }
        let shapes = Vec::from_iter((1..16).map(|rank| format!("r{rank}")).chain(["scalar".into()]));
        for ((name, bytes), shape) in pairs(&F08_SIZES, &shapes) {
            ["", "p"]
                .iter()
                .for_each(|prefix| add(format!("{prefix}mpi_sizeof_{name}_{shape}_"), &size_is(*bytes)));
        }
        return symbols;
    }
    add("mpirinitf_".to_owned(), "nothing");
    for (handle, (_, end)) in pairs(&handles, &COMPARISONS) {
        add(format!("rmpi_{handle}_{end}_"), end);
        add(format!("__mpi_constants_MOD_{handle}{end}"), end);
        // It also compares a handle with an integer.
        for sides in [end.to_string(), format!("f08_{end}_f"), format!("f_{end}_f08")] {
            add(format!("__mpi_f08_types_MOD_mpi_{handle}_{sides}"), end);
        }
    }
    let of_default_kinds = [("ch", 1), ("cx", 8), ("d", 8), ("i", 4), ("l", 4), ("r", 4)];
    for (name, bytes) in SIZES.map(|(name, _, bytes, _)| (name, bytes)).into_iter().chain(of_default_kinds) {
        ["", "v"]
            .iter()
            .for_each(|array| add(format!("__mpi_sizeofs_MOD_mpi_sizeof_{name}{array}"), &size_is(bytes)));
    }
    SIZES.iter().for_each(|&(name, _, bytes, _)| add(format!("rmpi_sizeof_{name}_"), &size_is(bytes)));
    for (name, bytes) in F08_SIZES {
        let mark = if name.ends_with(char::is_numeric) { "x" } else { "" };
        add(format!("__mpi_f08_types_MOD_mpi_sizeof_{mark}{name}"), &size_is(bytes));
    }
    symbols
}

fn pairs<'a, A, B>(firsts: &'a [A], seconds: &'a [B]) -> impl Iterator<Item = (&'a A, &'a B)> {
    firsts.iter().flat_map(move |first| seconds.iter().map(move |second| (first, second)))
}

/// The variables, each with the directives for its contents. It adds to the `functions` those that they point to.
fn variables(functions: &mut Vec<Alias>, open_mpi: Option<&Face>) -> Vec<(String, String)> {
    let zeroes = |(symbol, bytes)| (symbol, format!(".zero {bytes}"));
    let mut variables = Vec::from_iter(sentinels::blocks(open_mpi).into_iter().map(zeroes));
    // gfortran describes each derived type, for a program that passes one as `class(*)`.
    let modules = ["mpi_f08_types", if open_mpi.is_some() { "mpi_types" } else { "mpi_constants" }];
    let status = ("MPI_Status", if open_mpi.is_some() { 24 } else { 20 });
    let types = Vec::from_iter(HANDLES.map(|handle| (handle, 4)).into_iter().chain([status]));
    let own = pairs(&modules, &types).map(|(module, (name, bytes))| {
        (*module, format!("{module}_Mpi_{}", name[4..].to_lowercase()), *bytes)
    });
    let of_c = ["ptr", "funptr"].map(|name| (modules[0], format!("__iso_c_binding_C_{name}"), 8));
    for (hash, (module, name, bytes)) in (1..).zip(own.chain(of_c)) {
        let [table, default, copy] =
            ["vtab", "def_init", "copy"].map(|part| format!("__{module}_MOD___{part}_{name}"));
        variables.push((table, format!(".quad {hash}, {bytes}, 0, {default}, {copy}, 0, 0")));
        variables.push(zeroes((default, bytes)));
        functions.push((copy, format!("plain::copy::<{bytes}>")));
    }
    // Before its release 4.1, the handles of Open MPI's `mpi_f08` were variables.
    let handles =
        open_mpi.iter().flat_map(|face| &face.constants).filter(|constant| !constant.objects.is_empty());
    variables.extend(handles.map(|handle| {
        (
            format!("ompi_f08_{}", handle.name.trim_end_matches("_T").to_lowercase()),
            format!(".long {}", handle.value),
        )
    }));
    variables
}

/// The code that defines all symbols, given those of the entry points; and their list.
pub fn define(mut functions: Vec<Alias>, open_mpi: Option<&Face>) -> (String, String) {
    functions.extend(plain(open_mpi));
    let (variables, mut code) = (variables(&mut functions, open_mpi), String::new());
    // Weak, so that a profiler can replace them in a static program too.
    for (symbol, function) in &functions {
        code += &format!("global_asm!(\".weak {symbol}\", \".set {symbol}, {{}}\", sym {function});\n");
    }
    for (symbol, contents) in &variables {
        // As initialised data, so that GNU ld lets a library use a common block, even if it would hide one of its own.
        let steps = format!(
            ".pushsection .data; .balign 64; .globl {symbol}; .type {symbol}, STT_OBJECT; {symbol}: {contents}; \
             .size {symbol}, . - {symbol}; .popsection"
        );
        code += &format!("global_asm!({steps:?});\n");
    }
    (code, functions.iter().chain(&variables).map(|(symbol, _)| format!("{symbol}\n")).collect())
}
