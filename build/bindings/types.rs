//! Spells C's types, and the header's constants and callbacks, in Rust.

use super::table::{Callback, Constant, Tables};

/// The Rust spelling of a C type. `abi::support::c` defines MPI's types under their C names.
pub fn rust_type(c_type: &str) -> String {
    if let Some(target) = c_type.strip_suffix('*').map(str::trim_end) {
        return match target.strip_prefix("const ") {
            Some(target) => format!("*const {}", rust_type(target)),
            None if target.contains("_function") => format!("Option<{target}>"),
            None => format!("*mut {}", rust_type(target)),
        };
    }
    if let Some((element, length)) = c_type.split_once('[') {
        return format!("[{}; {length}", rust_type(element));
    }
    match c_type {
        "int" | "char" | "void" | "double" => format!("std::ffi::c_{c_type}"),
        _ => c_type.to_owned(),
    }
}

pub fn declarations(tables: &Tables) -> String {
    tables.callbacks.iter().map(callback).chain(tables.constants.iter().map(constant)).collect()
}

/// Each `ErrorClass` with its number. `MPI_ERR_IN_STATUS` is that of `InStatus`.
pub fn error_classes(tables: &Tables) -> String {
    let pair = |Constant { name, .. }: &Constant| {
        let words = name.strip_prefix("MPI_ERR_").filter(|&class| class != "LASTCODE")?.split('_');
        let class: String = words.map(|word| word[..1].to_owned() + &word[1..].to_lowercase()).collect();
        Some(format!("    {class} => {name},\n"))
    };
    format!("classes! {{\n{}}}\n", tables.constants.iter().filter_map(pair).collect::<String>())
}

pub fn callback(Callback { name, result, parameters }: &Callback) -> String {
    let parameters: Vec<String> = parameters.split(", ").map(rust_type).collect();
    let result = if result == "void" { String::new() } else { format!(" -> {}", rust_type(result)) };
    format!("pub type {name} = unsafe extern \"C\" fn({}){result};\n", parameters.join(", "))
}

fn constant(Constant { name, c_type, value, .. }: &Constant) -> String {
    let pointer = c_type.ends_with('*') || c_type.starts_with("MPI_T_") || c_type == "MPI_File";
    let value = if c_type.contains("_function") {
        "None".to_owned()
    } else if pointer {
        format!("std::ptr::without_provenance_mut(isize::cast_unsigned({value}))")
    } else if value.starts_with("0x") {
        format!("u32::cast_signed({value})")
    } else {
        value.clone()
    };
    format!("pub const {name}: {} = {value};\n", rust_type(c_type))
}
