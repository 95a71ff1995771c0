//! Writes what the links of Open MPI's two libraries need: their symbols, and the constants of the C++ classes.

use std::path::Path;
use std::{fs, io};

use super::Face;
use crate::bindings::fortran;
use crate::bindings::table::{columns, parse_lines};

/// `table` is the face's folder.
pub fn generate([c, in_fortran]: &[Face; 2], table: &Path, out: &Path) -> io::Result<()> {
    let mut kept = c.symbols() + &in_fortran.symbols();
    let mut named = Vec::new();
    for (form, _) in c.forms() {
        let names = c.names(form).flat_map(|name| [format!("P{name}"), name]);
        let exists = |name: &String| !["POMPI_", "PMPIX_Query_"].iter().any(|start| name.starts_with(start));
        named.extend(names.filter(exists).map(|name| (name, c.symbol(form))));
    }
    let objects = c.objects().flat_map(|(constant, _)| &constant.objects);
    let objects = objects.map(|object| [object.clone(), object.clone()]);
    for [symbol, names] in
        parse_lines(&table.join("symbols.txt"), |line| Ok(columns(line)))?.into_iter().chain(objects)
    {
        kept += &format!("{symbol}\n");
        named.extend(names.split_whitespace().map(|name| (name.to_owned(), symbol.clone())));
    }
    let aliases = named.iter().filter(|(name, symbol)| name != symbol);
    let exported = named.iter().filter(|(name, _)| !name.starts_with("rmpi_"));
    let exports = String::from_iter(exported.map(|(name, _)| format!("{name}\n")));
    let (classes, class_exports) =
        classes(c, &parse_lines(&table.join("classes.txt"), |line| Ok(columns(line)))?)?;
    let files = [
        ("exports.txt", exports + &fortran::generate_library(c.tables, Some(in_fortran), out)?),
        ("engine.txt", kept),
        ("aliases.ld", aliases.map(|(name, symbol)| format!("{name} = {symbol};\n")).collect()),
        ("classes.s", classes),
        ("classes.txt", class_exports),
    ];
    files.into_iter().try_for_each(|(name, text)| fs::write(out.join(name), text))
}

/// The assembly for the constants of `classes.txt`, and their symbols.
///
/// An object points into its class's table of virtual functions, which the program has if it can call any.
fn classes(face: &Face, rows: &[[String; 2]]) -> io::Result<(String, String)> {
    let mangled = |name: &str| format!("N3MPI{}{name}E", name.len());
    let (mut code, mut exports) = (String::from(".data\n.balign 8\n"), String::new());
    for [class, names] in rows {
        for name in names.split_whitespace() {
            let (name, in_c) = name.split_once('=').unwrap_or((name, name));
            let constant = face.constants.iter().find(|constant| constant.name == format!("MPI_{in_c}"));
            let constant =
                constant.ok_or_else(|| io::Error::other(format!("classes.txt: there is no MPI_{in_c}")))?;
            let (symbol, value) =
                (format!("_Z{}", mangled(name)), constant.objects.first().unwrap_or(&constant.value));
            code += &format!(".globl {symbol}\n.type {symbol}, STT_OBJECT\n{symbol}:\n");
            if !class.is_empty() {
                code += &format!(".weak _ZTV{0}\n.quad _ZTV{0} + 16\n", mangled(class));
            }
            code += &format!(".quad {value}\n.size {symbol}, . - {symbol}\n");
            exports += &format!("{symbol}\n");
        }
    }
    Ok((code, exports))
}
