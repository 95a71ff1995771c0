//! Writes each further binary interface: its header, its entry points, and the jumps that its library is made of.
//!
//! A face has the functions of the one function table. Its folder in `src/abi/table/faces` says how its values differ.

mod entry;
mod translation;

use std::path::Path;
use std::{fs, io};

use self::translation::Translations;
use super::function::Form;
use super::header;
use super::table::{self, Callback, Constant, Tables, columns, parse_lines};

/// A folder of `table/faces`.
struct Face<'a> {
    name: String,
    tables: &'a Tables,
    constants: Vec<Constant>,
    /// The lines of its `face.txt`.
    properties: Vec<[String; 2]>,
}

/// Whether a text fits a pattern in which `*` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(start).is_some_and(|rest| (0..=rest.len()).any(|at| fits(pattern, &rest[at..])))
}

fn fits_any(patterns: &str, text: &str) -> bool {
    patterns.split_whitespace().any(|pattern| fits(pattern, text))
}

/// Writes `translators.rs`, and for each face its header and a folder of its name.
pub fn generate(tables: &Tables, abi: &Path, out_dir: &Path) -> io::Result<()> {
    let translations = Translations::read(&abi.join("table/faces"))?;
    fs::write(out_dir.join("translators.rs"), translations.translators())?;
    let bodies = table::bodies(abi, "faces")?;
    for entry in fs::read_dir(abi.join("table/faces"))? {
        let table = entry?.path();
        if !table.is_dir() {
            continue;
        }
        let face = Face {
            name: table::stem(&table),
            tables,
            constants: table::constants(&table.join("constants.txt"))?,
            properties: parse_lines(&table.join("face.txt"), |line| Ok(columns(line)))?,
        };
        let (folder, include) = (out_dir.join(&face.name), out_dir.join(face.property("include")));
        fs::create_dir_all(&folder)?;
        fs::create_dir_all(&include)?;
        fs::write(include.join("mpi.h"), face.header(fs::read_to_string(table.join("mpi.h.in"))?))?;
        let names = face.forms().flat_map(|(form, _)| face.names(form));
        let files = [
            ("exports.txt", names.map(|name| format!("{name}\nP{name}\n")).collect()),
            ("entries.txt", face.forms().map(|(form, _)| face.symbol(form) + "\n").collect()),
            ("jumps.S", face.jumps()),
            ("entries.rs", entry::module(&face, &translations, &bodies)?),
        ];
        files.into_iter().try_for_each(|(name, text): (_, String)| fs::write(folder.join(name), text))?;
    }
    Ok(())
}

impl Face<'_> {
    fn property(&self, key: &str) -> &str {
        self.properties.iter().find(|[name, _]| name == key).map_or("", |[_, value]| value)
    }

    /// Its functions, each with its call number.
    fn forms(&self) -> impl Iterator<Item = (Form<'_>, u32)> {
        self.tables
            .forms()
            .zip(1..)
            .filter(|(form, _)| !fits_any(self.property("absent"), &form.function.name))
    }

    fn callbacks(&self) -> impl Iterator<Item = &Callback> {
        self.tables.callbacks.iter().filter(|callback| !fits_any(self.property("absent"), &callback.name))
    }

    /// The `MPI_` names of a function.
    fn names(&self, form: Form) -> impl Iterator<Item = String> + use<> {
        let twin = fits_any(self.property("own_twins"), &form.function.name).then(|| form.name() + "_c");
        [form.name()].into_iter().chain(twin)
    }

    /// The name under which `libmpi.so.12` exports a function's entry point.
    fn symbol(&self, form: Form) -> String {
        format!("rmpi_{}_{}", self.name, form.name().trim_start_matches("MPI_"))
    }

    fn header(&self, mut template: String) -> String {
        let enumerations = self.property("enumerations");
        for enumeration in enumerations.split_whitespace() {
            let members = self.constants.iter().filter(|constant| constant.c_type == enumeration);
            let members: Vec<_> =
                members.map(|member| format!("    {} = {}", member.name, member.value)).collect();
            template = template.replace(&format!("@{enumeration}@"), &members.join(",\n"));
        }
        let macros = self.constants.iter().filter(|constant| !fits_any(enumerations, &constant.c_type));
        let functions = self.forms().flat_map(|(form, _)| self.names(form).map(move |name| (name, form)));
        header::fill(&template, self.callbacks(), macros, functions.collect())
    }

    /// Each function is one jump, which leaves the arguments where they are.
    fn jumps(&self) -> String {
        let mut code = String::from(
            "#ifdef __x86_64__\n#define JUMP(to) jmp *to@GOTPCREL(%rip)\n#else\n#define JUMP(to) b to\n#endif\n.text\n",
        );
        for (form, _) in self.forms() {
            for name in self.names(form) {
                code += &format!(
                    ".globl P{name}\n.type P{name}, %function\n.p2align 3\nP{name}: JUMP({})\n.size P{name}, . - P{name}\n\
                     .weak {name}\n.set {name}, P{name}\n",
                    self.symbol(form)
                );
            }
        }
        code
    }
}
