//! Writes the entry points. Each converts its arguments, calls its body and stores what that returns.
//!
//! A function of `fast.txt` has all of that inlined. Any other only puts its arguments in an array of words for
//! `call::run`, shares one `convert_` function with its large-count twin, and uses the converters of `outlined`.

use super::function::{Body, Direction, Form, Function, Parameter};
use super::table::Tables;
use super::types::rust_type;

/// Observers take the frame that holds the arguments for rmpi's outermost, and only an optimiser makes the call a jump.
const SLOW_PATH: &str =
    "#[cfg_attr(debug_assertions, inline(always))] #[cfg_attr(not(debug_assertions), cold, inline(never))]";

pub fn entries(tables: &Tables) -> String {
    let mut code = String::new();
    for (form, number) in tables.forms().zip(1..) {
        let export = "#[cfg_attr(rmpi_library, unsafe(no_mangle))]\n";
        code += &(export.to_owned() + &entry(tables, form, number, &form.function.body));
    }
    code += "#[cfg(rmpi_library)]\nstd::arch::global_asm!(\n";
    for name in tables.forms().map(Form::name) {
        code += &format!("    \".weak {name}\", \".set {name}, P{name}\",\n");
    }
    code + ");\n"
}

/// The function with the `PMPI_` name.
pub fn entry(tables: &Tables, form: Form, number: u32, body: &Body) -> String {
    let function = form.function;
    let unused = if matches!(body, Body::Unsupported(_)) { "_" } else { "" };
    let (parameters, names) = (declarations(form, unused), names(form));
    let (on, words) = (raise_on(function, unused), list(function.parameters.iter().map(|it| word(form, it))));
    let arguments = format!(
        "call::Called {{ number: {number}, is_large: {}, anytime: {} }}, {on}, &[{words}]",
        form.large, function.anytime
    );
    let mut shared = String::new();
    let code = match body {
        Body::Unsupported(what) => format!("    mpi::extension::unsupported({number}, {on}, {what:?})\n"),
        _ if function.result.is_some() => format!("    {}\n", expression(body, &names, "")),
        _ if tables.is_fast(function) => {
            let inlined = inlined(form, number, body);
            let again = list((0..function.parameters.len()).map(|at| format!("*words.add({at}) as _")));
            format!(
                "    #[inline(never)]\n    unsafe extern \"C\" fn body({parameters}) -> i32 {{\n{inlined}    }}\n    \
                 {SLOW_PATH}\n    unsafe extern \"C\" fn slow_path({parameters}) -> i32 {{\n        \
                 call::run_fast({arguments}, |words| body({again}))\n    }}\n    \
                 if call::enter({number}) {{ body({names}) }} else {{ slow_path({names}) }}\n",
            )
        }
        _ => {
            shared.extend((!form.large).then(|| converter(tables, function, body)));
            format!("    call::run({arguments}, convert_{})\n", function.name)
        }
    };
    let result = rust_type(function.result.as_deref().unwrap_or("int"));
    format!("pub unsafe extern \"C\" fn P{}({parameters}) -> {result} {{\n{code}}}\n\n{shared}", form.name())
}

/// A copy of a fast entry point for its one caller to inline. It leaves the slow path to the original.
pub fn inlined_entry(form: Form, number: u32) -> String {
    let (name, inlined) = (form.name(), inlined(form, number, &form.function.body));
    format!(
        "#[inline(always)]\npub unsafe extern \"C\" fn P{name}({}) -> i32 {{\n    if !call::enter({number}) {{\n        \
         std::hint::cold_path();\n        return crate::abi::entries::P{name}({});\n    }}\n{inlined}}}\n\n",
        declarations(form, ""),
        names(form),
    )
}

/// All of a fast call that follows `call::enter`.
fn inlined(form: Form, number: u32, body: &Body) -> String {
    let (on, steps) = (raise_on(form.function, ""), statements(steps(form, body, None)));
    format!(
        "    let on = {on};\n    let call = || {{\n{steps}    Ok(())\n    }};\n    call::leave({number}, on, call())\n"
    )
}

/// A function's parameters with their types. Each name gets the prefix.
pub fn declarations(form: Form, prefix: &str) -> String {
    list(form.parameters().map(|it| format!("{prefix}{}: {}", it.name, rust_type(&form.c_type(it)))))
}

pub fn names(form: Form) -> String {
    list(form.parameters().map(|parameter| parameter.name.clone()))
}

/// The `call::Body` of a function and its twin. It asks which was called only where their steps differ.
fn converter(tables: &Tables, function: &Function, body: &Body) -> String {
    let mut forms = function.forms().map(|form| steps(form, body, Some(&tables.outlined)));
    let (small, large) = (forms.next().unwrap_or_default(), forms.next());
    let either = |small: &str, large: &str| match small {
        "" => format!("if is_large {{ {large} }}"),
        _ => format!("if is_large {{ {large} }} else {{ {small} }}"),
    };
    let steps = match large {
        None => statements(small),
        // The type of a callback reaches the body.
        Some(large) if function.parameters.iter().any(Parameter::is_callback) => {
            either(&statements(small), &statements(large))
        }
        Some(large) => statements(small.into_iter().zip(large).map(|((binding, small), (_, large))| {
            (binding, if small == large { small } else { either(&small, &large) })
        })),
    };
    format!(
        "unsafe fn convert_{}(words: *const i64, is_large: bool) -> Result<()> {{\n    \
         let [{}]: [i64; {}] = *words.cast();\n{steps}    Ok(())\n}}\n\n",
        function.name,
        list(function.parameters.iter().map(|parameter| parameter.name.clone())),
        function.parameters.len(),
    )
}

/// An argument as an `i64`. One that only the twin has is zero.
fn word(form: Form, parameter: &Parameter) -> String {
    match &parameter.name {
        _ if !form.has(parameter) => "0".to_owned(),
        name if parameter.is_callback() => {
            format!("{name}.map_or(0, |function| function as *const () as i64)")
        }
        name => format!("{name} as i64"),
    }
}

/// What `abi::support::observe` knows of the calls, one a line: for each parameter its name, kind and passing.
pub fn signatures(tables: &Tables) -> String {
    let describe = |parameter: &Parameter| {
        let passing = match parameter.direction {
            _ if parameter.array => "array",
            Direction::Out if parameter.by_reference() => "out",
            Direction::InOut if parameter.by_reference() => "inout",
            _ => "value",
        };
        format!("{}:{}:{passing} ", parameter.name, parameter.kind.name)
    };
    let line = |form: Form| form.function.parameters.iter().map(describe).collect::<String>() + "\n";
    tables.forms().map(line).collect()
}

/// The object whose handler gets the function's errors, as a `RaiseOn`.
pub fn raise_on(function: &Function, prefix: &str) -> String {
    if function.name.starts_with("MPI_T_") {
        return "RaiseOn::Caller".to_owned();
    }
    if matches!(function.name.as_str(), "MPI_File_open" | "MPI_File_delete" | "MPI_Register_datarep") {
        return "RaiseOn::FILE_NULL".to_owned();
    }
    for variant in ["Comm", "File", "Session", "Win", "Errhandler"] {
        let mut inputs = function.parameters.iter().filter(|parameter| parameter.direction != Direction::Out);
        match inputs.find(|parameter| parameter.kind.c_type.strip_prefix("MPI_") == Some(variant)) {
            Some(found) if !found.by_reference() => {
                return format!("RaiseOn::{variant}({prefix}{})", found.name);
            }
            Some(found) if variant != "Errhandler" => {
                return format!("RaiseOn::{variant}(arg::peek({prefix}{}))", found.name);
            }
            _ => {}
        }
    }
    "RaiseOn::Process".to_owned()
}

/// A statement: the pattern that it binds, if any, and its expression. A function and its twin have the same patterns.
type Step = (String, String);

fn statements(steps: impl IntoIterator<Item = Step>) -> String {
    let statement = |(pattern, value): Step| match (&*pattern, &*value) {
        (_, "") => String::new(),
        ("", _) => format!("    {value};\n"),
        _ => format!("    let {pattern} = {value};\n"),
    };
    steps.into_iter().map(statement).collect()
}

/// The statements between entering and leaving. They take each argument in its C type or as a word.
///
/// `outlined` has the functions of that module, unless the call is to inline everything.
fn steps(form: Form, body: &Body, outlined: Option<&[String]>) -> Vec<Step> {
    let parameters = &form.function.parameters;
    let mut in_order: Vec<&Parameter> = parameters.iter().collect();
    // A bad communicator is reported before all else, and what others need is converted before them.
    in_order.sort_by_key(|parameter| (parameter.kind.name != "comm", !parameter.needs.is_empty()));
    let mut steps: Vec<Step> =
        in_order.iter().map(|it| conversion(form, it, outlined.unwrap_or(&[]))).collect();

    let needs = || parameters.iter().flat_map(|parameter| &parameter.needs);
    let arguments = parameters
        .iter()
        .filter(|parameter| !parameter.returned())
        .filter(|parameter| needs().all(|need| need.shared || need.name != parameter.name))
        .map(argument);
    let module = |inlined| if outlined.is_some() { "outlined" } else { inlined };
    let call = match form.function.runner {
        None => expression(body, &list(arguments), "?"),
        Some(runner) => {
            let (hints, arguments): (Vec<_>, Vec<_>) = arguments.partition(|argument| argument == "info");
            let (module, schedule) =
                (module("mpi::collective::form"), expression(body, &arguments.join(", "), "?"));
            format!("{module}::{runner}(comm, {schedule}, {})?", hints.concat())
        }
    };
    let outputs = parameters.iter().filter(|parameter| parameter.returned());
    steps.push((format!("({})", list(outputs.map(|output| format!("new_{}", output.name)))), call));

    for parameter in parameters.iter().filter(|parameter| parameter.returned() || copied_back(parameter)) {
        let (name, to) = (&parameter.name, typed(form, parameter));
        let store = match form.has(parameter) {
            true if parameter.optional => format!("outlined::optional(new_{name}, {to}, \"{name}\")?"),
            true => format!("{}::store(new_{name}, &mut *({to}), \"{name}\")?", module("Output")),
            false => format!("outlined::absent(new_{name}, \"{name}\")?"),
        };
        steps.push((String::new(), store));
    }
    steps
}

/// A body in Rust, with `all` for each `..`. `after_call` follows it if it is a call.
fn expression(body: &Body, all: &str, after_call: &str) -> String {
    let rust = match body {
        Body::Call { path, arguments } => &format!("{path}({arguments}){after_call}"),
        Body::Expression(rust) => rust,
        Body::Unsupported(_) => unreachable!("it has no body"),
    };
    rust.replace("..,", &format!("{all},")).replace("..)", &format!("{all})"))
}

/// An argument in its C type, but without `const`, and with a count as an `i64`.
fn typed(form: Form, parameter: &Parameter) -> String {
    let (name, c_type) = (&parameter.name, form.c_type(parameter));
    let rust = rust_type(c_type.trim_start_matches("const "));
    match &*c_type {
        _ if parameter.is_callback() => format!("std::mem::transmute::<*const (), {rust}>({name} as _)"),
        "int" | "MPI_Aint" | "MPI_Count" if parameter.kind.widened || parameter.kind.large_type.is_some() => {
            format!("{name} as i64")
        }
        _ => format!("{name} as {rust}"),
    }
}

/// Whether the body changes a wide copy of the parameter.
fn copied_back(parameter: &Parameter) -> bool {
    parameter.by_reference() && parameter.direction == Direction::InOut && parameter.kind.widened
}

/// Whether it is an array whose elements the body gets as `i64`s.
fn is_count_array(parameter: &Parameter) -> bool {
    let two_widths = parameter.kind.widened || parameter.kind.large_type.is_some();
    parameter.array && two_widths && parameter.direction == Direction::In
}

fn argument(parameter: &Parameter) -> String {
    let name = &parameter.name;
    if copied_back(parameter) {
        format!("&mut new_{name}")
    } else if is_count_array(parameter) && !parameter.needs.is_empty() {
        format!("&{name}")
    } else {
        name.clone()
    }
}

/// The statement that checks a parameter, and binds its name to what the body gets.
fn conversion(form: Form, parameter: &Parameter, outlined: &[String]) -> Step {
    let (name, kind, mut value) = (&parameter.name, &parameter.kind, typed(form, parameter));
    if parameter.returned() {
        let check = match &*kind.name {
            // A constructor that fails leaves the null handle.
            "comm" | "file" => {
                format!("*arg::variable({value}, \"{name}\")? = {}_NULL", kind.c_type.to_uppercase())
            }
            _ if form.has(parameter) && !parameter.optional => format!("arg::not_null({value}, \"{name}\")?"),
            _ => String::new(),
        };
        return (String::new(), check);
    }
    if copied_back(parameter) {
        return (format!("mut new_{name}"), format!("arg::widened({value}, \"{name}\")?"));
    }
    if parameter.raw {
        // The body converts it, once it knows that the parameter is significant.
    } else if parameter.array {
        value = format!("array::Array::new({value}, \"{name}\")");
        if is_count_array(parameter) {
            value = format!("array::CountArray::from({value})");
        }
        if let [length] = parameter.needs.as_slice() {
            let access = if parameter.direction == Direction::In { "read" } else { "write" };
            value += &format!(".{access}({})?", length.name);
        }
    } else if parameter.by_reference() {
        value = format!("arg::variable({value}, \"{name}\")?");
    } else if let Some(converter) = &kind.converter {
        let converter =
            if outlined.contains(&kind.name) { &format!("outlined::{}", kind.name) } else { converter };
        let needs: String = parameter.needs.iter().map(|need| format!("{}, ", need.name)).collect();
        value = format!("{converter}({value}, {needs}\"{name}\")?");
    }
    (name.clone(), value)
}

pub fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
