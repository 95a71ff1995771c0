//! Writes each further binary interface: its entry points, and for the standard's its header and the jumps that its
//! library is made of.
//!
//! A face has the functions of the one function table. Its folder in `src/abi/table/faces` says how its values differ.

mod entry;
mod openmpi;
mod translation;

use std::path::Path;
use std::{fs, io};

use self::translation::Translations;
use super::function::Form;
use super::header;
use super::table::{self, Callback, Constant, Tables, columns, parse_lines};

/// A folder of `table/faces`.
pub struct Face<'a> {
    name: String,
    tables: &'a Tables,
    pub constants: Vec<Constant>,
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

/// Writes `translators.rs`, and for each face a folder of its name.
pub fn generate(tables: &Tables, abi: &Path, out_dir: &Path) -> io::Result<()> {
    let (faces, bodies) = (abi.join("table/faces"), table::bodies(abi, "faces")?);
    let translations = Translations::read(&faces)?;
    fs::write(out_dir.join("translators.rs"), translations.translators())?;
    let generated = |name| {
        let face = Face::read(tables, &faces, name)?;
        fs::create_dir_all(out_dir.join(name))?;
        fs::write(out_dir.join(name).join("entries.rs"), entry::module(&face, &translations, &bodies)?)?;
        io::Result::Ok(face)
    };

    let standard = generated("standard")?;
    let (folder, include) = (out_dir.join("standard"), out_dir.join(standard.property("include")));
    fs::create_dir_all(&include)?;
    fs::write(include.join("mpi.h"), standard.header(fs::read_to_string(faces.join("standard/mpi.h.in"))?))?;
    let names = standard.forms().flat_map(|(form, _)| standard.names(form));
    fs::write(folder.join("exports.txt"), String::from_iter(names.map(|name| format!("{name}\nP{name}\n"))))?;
    fs::write(folder.join("entries.txt"), standard.symbols())?;
    fs::write(folder.join("jumps.S"), standard.jumps())?;

    let languages = [generated("openmpi")?, generated("openmpi_fortran")?];
    openmpi::generate(&languages, &faces.join("openmpi"), &out_dir.join("openmpi"))
}

impl<'a> Face<'a> {
    fn read(tables: &'a Tables, faces: &Path, name: &str) -> io::Result<Self> {
        let rows =
            |name: &str| parse_lines(&faces.join(name).join("face.txt"), |line| Ok(columns::<2>(line)));
        let mut face = Self { name: name.into(), tables, constants: Vec::new(), properties: rows(name)? };
        let mut owner = face.property("extends");
        if owner.is_empty() {
            owner = name.into();
        } else {
            let mut inherited = rows(&owner)?;
            inherited.retain(|[key, _]| {
                !face.properties.iter().any(|[own, value]| own == key && value.is_empty())
            });
            face.properties.extend(inherited);
        }
        face.constants = table::constants(&faces.join(owner).join("constants.txt"))?;
        // A handle that is an address gets the number of its object.
        let objects = Vec::from_iter(face.objects().map(|(constant, _)| constant.objects[0].clone()));
        for constant in &mut face.constants {
            if let Some(number) = objects.iter().position(|object| constant.objects.first() == Some(object)) {
                constant.value = number.to_string();
            }
        }
        Ok(face)
    }

    fn property(&self, key: &str) -> String {
        let rows = self.properties.iter().filter(|[name, _]| name == key);
        Vec::from_iter(rows.map(|[_, value]| &**value)).join(" ")
    }

    /// The constants that are the addresses of objects, each with the bytes of those. An object is there once.
    fn objects(&self) -> impl Iterator<Item = (&Constant, String)> {
        let sizes = self.property("objects");
        self.constants.iter().enumerate().filter_map(move |(at, constant)| {
            let (object, kind) = (constant.objects.first()?, constant.c_type.strip_prefix("MPI_")?);
            let bytes =
                sizes.split_whitespace().find_map(|size| size.strip_prefix(kind)?.strip_prefix(':'))?;
            let is_first = !self.constants[..at].iter().any(|earlier| earlier.objects.contains(object));
            is_first.then(|| (constant, bytes.to_owned()))
        })
    }

    pub fn has(&self, form: Form) -> bool {
        let is_listed = |key| fits_any(&self.property(key), &form.function.name);
        (!is_listed("absent") || is_listed("present")) && !(form.large && self.property("twins") == "none")
    }

    /// Its functions, each with its call number.
    fn forms(&self) -> impl Iterator<Item = (Form<'_>, u32)> {
        self.tables.forms().zip(1..).filter(|&(form, _)| self.has(form))
    }

    /// The symbols of its entry points, one a line.
    fn symbols(&self) -> String {
        self.forms().map(|(form, _)| self.symbol(form) + "\n").collect()
    }

    fn callbacks(&self) -> impl Iterator<Item = &Callback> {
        self.tables.callbacks.iter().filter(|callback| !fits_any(&self.property("absent"), &callback.name))
    }

    /// The `MPI_` names of a function.
    pub fn names(&self, form: Form) -> impl Iterator<Item = String> + use<> {
        let twin = fits_any(&self.property("own_twins"), &form.function.name).then(|| form.name() + "_c");
        let prefix = Some(self.property("persistent"))
            .filter(|it| !it.is_empty() && form.function.runner == Some("persistent"));
        [form.name()]
            .into_iter()
            .chain(twin)
            .chain(prefix.map(|prefix| form.name().replacen("MPI_", &prefix, 1)))
    }

    /// The engine's name for a function's entry point.
    pub fn symbol(&self, form: Form) -> String {
        format!("rmpi_{}_{}", self.name, form.name().trim_start_matches("MPI_"))
    }

    fn header(&self, mut template: String) -> String {
        let enumerations = &self.property("enumerations");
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
