//! Reads the tables, and finds each function's body.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::function::{Bodies, Form, Function, Kind};

/// A line of `constants.txt`.
pub struct Constant {
    pub name: String,
    pub c_type: String,
    /// The value as the table spells it.
    pub value: String,
    /// For a handle that is an address, the objects that it may be the address of.
    pub objects: Vec<String>,
}

impl Constant {
    /// Its value, if that is a number.
    pub fn number(&self) -> Option<i64> {
        match self.value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok().map(|bits| bits.cast_signed().into()),
            None => self.value.parse().ok(),
        }
    }
}

/// A line of `callbacks.txt`.
pub struct Callback {
    pub name: String,
    pub result: String,
    pub parameters: String,
}

/// All that the generator knows.
pub struct Tables {
    pub functions: Vec<Function>,
    pub constants: Vec<Constant>,
    pub callbacks: Vec<Callback>,
    pub header_template: String,
    /// The names in `fast.txt`.
    fast: Vec<String>,
    /// Those in `faces/inlined.txt`.
    pub inlined_in_faces: Vec<String>,
    /// The functions of `abi::entries::outlined`.
    pub outlined: Vec<String>,
}

impl Tables {
    /// Reads the tables and the bodies under the folder of the `abi` module.
    pub fn read(abi: &Path) -> io::Result<Self> {
        let table = abi.join("table");
        let callbacks = parse_lines(&table.join("callbacks.txt"), |line| {
            let [name, result, parameters] = columns(line);
            Ok(Callback { name, result, parameters })
        })?;
        let mut kinds = parse_lines(&table.join("kinds.txt"), kind)?;
        kinds.extend(callbacks.iter().map(|callback| callback_kind(&callback.name, &callbacks)));
        let mut functions = Vec::new();
        for file in files(&table.join("functions"), "txt")? {
            let bodies = bodies(abi, &format!("mpi/{}", stem(&file)))?;
            let own = parse_lines(&file, |line| Function::parse_all(line, &kinds, &bodies))?;
            // A file that is named after a face has what only that face has.
            let is_native = !table.join("faces").join(stem(&file)).exists();
            functions.extend(own.into_iter().flatten().map(|function| Function { is_native, ..function }));
        }
        let known = |name: &str| {
            let is_known = functions.iter().any(|function: &Function| function.name == name);
            is_known.then(|| name.to_owned()).ok_or(format!("{name} is not in the function table"))
        };
        let names = |file| {
            let line = |line: &str| line.split_whitespace().map(known).collect::<Result<Vec<_>, _>>();
            parse_lines(&table.join(file), line).map(|lines| lines.concat())
        };
        Ok(Self {
            fast: names("fast.txt")?,
            inlined_in_faces: names("faces/inlined.txt")?,
            outlined: bodies(abi, "entries/outlined")?.into_keys().collect(),
            functions,
            constants: constants(&table.join("constants.txt"))?,
            callbacks,
            header_template: fs::read_to_string(table.join("mpi.h.in"))?,
        })
    }

    pub fn is_fast(&self, function: &Function) -> bool {
        self.fast.contains(&function.name)
    }

    /// The C functions of MPICH's interface.
    pub fn native_forms(&self) -> impl Iterator<Item = Form<'_>> {
        self.forms().filter(|form| form.function.is_native)
    }

    /// Every C function, twins included. A call's number is its place here, counted from one.
    pub fn forms(&self) -> impl Iterator<Item = Form<'_>> {
        self.functions.iter().flat_map(Function::forms)
    }
}

/// Parses each line that is neither blank nor a comment. An error names the file and the line.
pub fn parse_lines<T>(path: &Path, mut parse: impl FnMut(&str) -> Result<T, String>) -> io::Result<Vec<T>> {
    let text = fs::read_to_string(path)?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, at)| {
            parse(line).map_err(|why| io::Error::other(format!("{}:{at}: {why}", path.display())))
        })
        .collect()
}

pub fn columns<const N: usize>(line: &str) -> [String; N] {
    let mut columns = line.split('|');
    std::array::from_fn(|_| columns.next().unwrap_or_default().trim().to_owned())
}

fn kind(line: &str) -> Result<Kind, String> {
    let [name, c_type, large, converter] = columns(line);
    if c_type.is_empty() {
        return Err(format!("the kind {name} has no C type"));
    }
    Ok(Kind {
        name,
        widened: c_type == "int" && !large.is_empty(),
        c_type,
        large_type: Some(large).filter(|large| !large.is_empty() && large != "widened"),
        converter: Some(converter).filter(|converter| !converter.is_empty()),
    })
}

/// `MPI_User_function` gives the kind `user_function`, which is `MPI_User_function_c` in the large-count twin.
fn callback_kind(name: &str, callbacks: &[Callback]) -> Kind {
    let twin = format!("{name}_c");
    Kind {
        name: name.split_once('_').map_or(name, |(_, rest)| rest).to_lowercase(),
        c_type: format!("{name} *"),
        large_type: callbacks.iter().any(|callback| callback.name == twin).then(|| twin + " *"),
        widened: false,
        converter: None,
    }
}

pub fn constants(path: &Path) -> io::Result<Vec<Constant>> {
    let mut c_type = String::new();
    let lines = parse_lines(path, |line| {
        if let Some(heading) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            c_type = heading.to_owned();
            return Ok(None);
        }
        let (name, value) = line.split_once(" = ").ok_or("expected `NAME = value` or `[C type]`")?;
        let mut words = value.split_whitespace().map(str::to_owned);
        let (value, objects) = (words.next().unwrap_or_default(), words.collect());
        Ok(Some(Constant { name: name.to_owned(), c_type: c_type.clone(), value, objects }))
    })?;
    Ok(lines.into_iter().flatten().collect())
}

/// The public functions of a module under `abi` and of its submodules.
pub fn bodies(abi: &Path, module: &str) -> io::Result<Bodies> {
    let mut sources = files(&abi.join(module), "rs")?;
    sources.extend(Some(abi.join(format!("{module}.rs"))).filter(|file| file.exists()));
    let mut bodies = Bodies::new();
    for source in sources {
        let path = source.strip_prefix(abi).unwrap_or(&source).with_extension("");
        let module = path.to_string_lossy().trim_end_matches("/mod").replace('/', "::");
        for line in fs::read_to_string(&source)?.lines() {
            let signature = line.strip_prefix("pub fn ").or_else(|| line.strip_prefix("pub unsafe fn "));
            if let Some((name, _)) = signature.and_then(|signature| signature.split_once(['(', '<'])) {
                bodies.insert(name.to_owned(), format!("{module}::{name}"));
            }
        }
    }
    Ok(bodies)
}

/// The files of a folder that have an extension, in order. A folder that is missing has none.
fn files(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.sort();
    Ok(files)
}

pub fn stem(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
