//! Writes `mpi.h`.

use super::function::{Form, Parameter};
use super::table::{Callback, Constant, Tables};

pub fn header(tables: &Tables) -> String {
    let public = tables.native_forms().filter(|form| !form.function.name.starts_with("MPII_"));
    let functions = public.map(|form| (form.name(), form)).collect();
    fill(&tables.header_template, tables.callbacks.iter(), tables.constants.iter(), functions)
}

/// Fills in a header's template. Each function comes with its `MPI_` name.
pub fn fill<'a>(
    template: &str,
    callbacks: impl Iterator<Item = &'a Callback>,
    constants: impl Iterator<Item = &'a Constant>,
    functions: Vec<(String, Form)>,
) -> String {
    let prototypes = |prefix| -> String {
        functions.iter().map(|(name, form)| prototype(*form, &format!("{prefix}{name}"))).collect()
    };
    template
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@CALLBACKS@", &callbacks.map(callback).collect::<String>())
        .replace("@CONSTANTS@", &constants.map(constant).collect::<String>())
        .replace("@FUNCTIONS@", &format!("{}\n{}", prototypes(""), prototypes("P")))
}

fn callback(Callback { name, result, parameters }: &Callback) -> String {
    format!("typedef {result} {name}({parameters});\n")
}

fn constant(Constant { name, c_type, value, .. }: &Constant) -> String {
    // Integers have no cast, so that `#if` can test them.
    match c_type.as_str() {
        "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({c_type}){value})\n"),
    }
}

fn prototype(form: Form, name: &str) -> String {
    let mut parameters: Vec<String> =
        form.parameters().map(|parameter| declaration(form, parameter)).collect();
    if form.function.variadic {
        parameters.push("...".to_owned());
    } else if parameters.is_empty() {
        parameters.push("void".to_owned());
    }
    let result = form.function.result.as_deref().unwrap_or("int");
    format!("{result} {name}({});\n", parameters.join(", "))
}

/// Arrays are declared as pointers: GCC warns when a sentinel address is passed for `[]`.
fn declaration(form: Form, parameter: &Parameter) -> String {
    let (c_type, name) = (form.c_type(parameter), &parameter.name);
    match c_type.split_once('[') {
        Some((element, row)) => format!("{element} {name}[][{}", row.trim_end_matches(" *")),
        None if c_type.ends_with('*') => format!("{c_type}{name}"),
        None => format!("{c_type} {name}"),
    }
}
