//! Writes a face's entry points. Each translates its arguments and calls MPICH's entry point.

use std::io;

use super::Face;
use super::translation::{self, Translations};
use crate::bindings::entry::{entry, list, raise_on};
use crate::bindings::function::{Bodies, Body, Direction, Form, Parameter};
use crate::bindings::types::{callback, rust_type};

/// A function's body for a face, if that is not MPICH's: one that names `ABI`, or the function of `abi::faces` that has
/// the name of the ordinary body.
fn own_body(form: Form, bodies: &Bodies) -> Option<Body> {
    let body = &form.function.body;
    match body {
        Body::Call { arguments: rust, .. } | Body::Expression(rust) if rust.contains("ABI") => {
            Some(body.clone())
        }
        Body::Call { path, arguments } => {
            let path = format!("{}::<F>", bodies.get(path.rsplit("::").next()?)?);
            Some(Body::Call { path, arguments: arguments.clone() })
        }
        _ => None,
    }
}

/// All that is generated for a face, for a module that has its type as `F`.
pub fn module(face: &Face, translations: &Translations, bodies: &Bodies) -> io::Result<String> {
    // These take MPICH's values but the face's callbacks.
    let own_entries = face
        .forms()
        .filter_map(|(form, number)| Some(entry(face.tables, form, number, &own_body(form, bodies)?)));
    let exported = |(form, number): (Form, u32)| {
        let function = form.function;
        let declare = |it: &Parameter| format!("{}: {}", it.name, rust_type(&form.c_type(it)));
        let module = if own_body(form, bodies).is_some() { "own_entries" } else { "entries" };
        let arguments = list(form.parameters().map(|parameter| parameter.name.clone()));
        let call = format!("{module}::P{}({arguments})", form.name());
        let code = match &function.result {
            Some(_) if function.name.ends_with("_toint") => format!("    F::number_of({arguments}) as i32\n"),
            Some(_) if function.name.ends_with("_fromint") => format!("    F::handle_of({arguments})\n"),
            Some(_) => format!("    {call}\n"),
            None => {
                format!("{}    ErrorCode::<F>::outward({call})\n", steps(face, form, number, translations)?)
            }
        };
        Ok(format!(
            "#[cfg_attr(rmpi_library, unsafe(no_mangle))]\nunsafe extern \"C\" fn {}({}) -> {} {{\n{code}}}\n\n",
            face.symbol(form),
            list(form.parameters().map(declare)),
            rust_type(function.result.as_deref().unwrap_or("int")),
        ))
    };
    Ok(format!(
        "use crate::abi::faces::prelude::*;\n\ntype MPI_Status = FaceStatus<F>;\n{}\n{}\
         mod own_entries {{\nuse crate::abi::entries::prelude::*;\nuse super::{{F, {}}};\n\
         const ABI: Interface<super::Handle, super::Handle> = faces::callback::interface::<F>();\n\n{}}}\n\n{}",
        face.callbacks().map(callback).collect::<String>(),
        translations.constants(&face.constants, &face.tables.constants),
        list(face.callbacks().map(|callback| callback.name.clone())),
        own_entries.collect::<String>(),
        face.forms().map(exported).collect::<io::Result<String>>()?,
    ))
}

/// The statements that bind each parameter's name to what MPICH's entry point gets. A copy goes back to the
/// program's variable when it is dropped.
fn steps(face: &Face, form: Form, number: u32, translations: &Translations) -> io::Result<String> {
    let function = form.function;
    // An error needs the handles, and an array's length may need anything else.
    let (mut first, mut second, mut third) = (String::new(), String::new(), String::new());
    let check = |check: String| {
        let on = raise_on(function, "");
        format!("    if let Err(error) = {check} {{ return refuse::<F>({number}, {on}, error); }}\n")
    };
    for parameter in form.parameters() {
        let Some(translator) = translations.of(function, parameter) else { continue };
        let inlined = format!("{translator}::<F>");
        let translator =
            if face.tables.is_fast(function) { inlined.clone() } else { format!("Outlined::<{inlined}>") };
        let (name, kind) = (&parameter.name, &parameter.kind);
        let is_const = form.c_type(parameter).starts_with("const ");
        let given = format!("{name}{}", if is_const { ".cast_mut()" } else { "" });
        let (is_handle, is_status) =
            (translation::handle(parameter).is_some(), kind.c_type.contains("MPI_Status"));
        let access = match parameter.direction {
            Direction::In => "Intent::In",
            Direction::Out => "Intent::Out",
            Direction::InOut => "Intent::InOut",
        };
        if parameter.array || is_status && !parameter.needs.is_empty() {
            third += &format!("    let len = {};\n", translations.length(function, parameter)?);
            if !is_handle && parameter.direction == Direction::In {
                third += &check(format!("{translator}::check_all({name}, len, \"an element of {name}\")"));
            }
            third += &copied(name, &format!("ArrayCopy::<{translator}>::new({given}, len, {access}"), "");
        } else if parameter.by_reference() || is_status || kind.name == "out_pointer" {
            let cast = if kind.name == "out_pointer" { ".cast()" } else { "" };
            first +=
                &copied(name, &format!("VariableCopy::<{translator}>::new({given}{cast}, {access}"), cast);
        } else if is_handle || kind.c_type.ends_with('*') {
            // That takes fewer instructions than a call.
            first += &format!("    let {name} = {inlined}::inward({given});\n");
        } else {
            second += &check(format!("{translator}::check({name}, \"{name}\")"));
            second += &format!("    let {name} = {translator}::inward({name});\n");
        }
    }
    Ok(first + &second + &third)
}

/// Binds a name to the address of a copy. `make` is a constructor's call, up to its storage.
fn copied(name: &str, make: &str, cast: &str) -> String {
    format!(
        "    let mut storage = MaybeUninit::uninit();\n    let {name} = {make}, &mut storage);\n    let {name} = {name}.copy{cast};\n"
    )
}
