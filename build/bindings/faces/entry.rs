//! Writes a face's entry points. Each translates its arguments and calls MPICH's entry point.

use std::io;

use super::Face;
use super::translation::{self, Translations};
use crate::bindings::entry::{declarations, entry, inlined_entry, list, names, raise_on};
use crate::bindings::function::{Bodies, Body, Direction, Form};
use crate::bindings::types::{callback, rust_type};

/// The face of Fortran's handles, for a face that converts to them.
const FORTRAN: &str = "super::fortran::Fortran";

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
    let own_entry = |(form, number): (Form, u32)| match own_body(form, bodies) {
        Some(body) => Some(entry(face.tables, form, number, &body)),
        None => face.tables.inlined_in_faces.contains(&form.name()).then(|| inlined_entry(form, number)),
    };
    let exported = |(form, number): (Form, u32)| {
        let function = form.function;
        let module = if own_entry((form, number)).is_some() { "own_entries" } else { "entries" };
        let arguments = names(form);
        let call = format!("{module}::P{}({arguments})", form.name());
        let code = match &function.result {
            Some(_) if function.name.ends_with("_toint") => format!("    {arguments} as i32\n"),
            Some(_) if function.name.ends_with("_fromint") => format!("    Handle::made({arguments})\n"),
            Some(_) if function.name.ends_with("_c2f") => {
                let kind = function.parameters[0].kind.c_type.trim_start_matches("MPI_");
                format!("    {kind}::<{FORTRAN}>::outward({kind}::<F>::inward({arguments})) as i32\n")
            }
            Some(handle) if function.name.ends_with("_f2c") => {
                let kind = handle.trim_start_matches("MPI_");
                format!("    {kind}::<F>::outward({kind}::<{FORTRAN}>::inward(Handle::made({arguments})))\n")
            }
            Some(_) => format!("    {call}\n"),
            None => {
                format!("{}    ErrorCode::<F>::outward({call})\n", steps(face, form, number, translations)?)
            }
        };
        Ok(format!(
            "#[cfg_attr(rmpi_library, unsafe(no_mangle))]\npub unsafe extern \"C\" fn {}({}) -> {} {{\n{code}}}\n\n",
            face.symbol(form),
            declarations(form, ""),
            rust_type(function.result.as_deref().unwrap_or("int")),
        ))
    };
    Ok(format!(
        "use crate::abi::faces::prelude::*;\n\ntype MPI_Status = FaceStatus<F>;\n\
         #[allow(dead_code, reason = \"only a face with Fortran's conversions has it\")]\ntype MPI_F08_status = MPI_Status;\n{}{}\n{}{}\
         mod own_entries {{\nuse crate::abi::entries::prelude::*;\nuse super::{{F, {}}};\n\
         const ABI: Interface<super::MPI_Comm, super::MPI_File> = faces::callback::interface::<F>();\n\n{}}}\n\n{}",
        translation::handle_types(),
        face.callbacks().map(callback).collect::<String>(),
        translations.constants(&face.constants, &face.tables.constants),
        objects(face),
        list(face.callbacks().map(|callback| callback.name.clone())),
        face.forms().filter_map(own_entry).collect::<String>(),
        face.forms().map(exported).collect::<io::Result<String>>()?,
    ))
}

/// The objects whose addresses are predefined handles, and `OBJECTS`, which has those by their numbers.
fn objects(face: &Face) -> String {
    let (mut code, mut numbered) = (String::new(), String::new());
    for (constant, bytes) in face.objects() {
        let is_shared =
            constant.c_type != "MPI_File" && face.tables.constants.iter().any(|it| it.name == constant.name);
        let handle = if is_shared { format!("c::{}", constant.name) } else { "0".into() };
        for object in &constant.objects {
            code += &format!(
                "#[cfg_attr(rmpi_library, unsafe(no_mangle))]\nstatic {object}: [i32; {bytes} / 4] = super::object({handle});\n"
            );
        }
        numbered += &format!("&{}[0], ", constant.objects[0]);
    }
    if code.is_empty() {
        code
    } else {
        code + &format!("pub static OBJECTS: [&i32; {}] = [{numbered}];\n", face.objects().count())
    }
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
        let (is_handle, is_status) = (translation::handle(parameter).is_some(), kind.name.contains("status"));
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
            // Fortran's statuses have the layout of C's.
            let cast =
                if kind.name == "out_pointer" || kind.c_type.contains("MPI_Fint") { ".cast()" } else { "" };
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
