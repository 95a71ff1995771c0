//! Which parameters a face translates, and with which translator. All faces share these two tables.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::{fits, fits_any};
use crate::bindings::function::{Function, Parameter};
use crate::bindings::table::{Constant, columns, parse_lines};

/// The kinds of handle. Each has a translator of its name, and `MPI_` and its name is its C type.
const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// The constants that hand-written translators need.
const SINGLE: [&str; 14] = [
    "MPI_BUFFER_AUTOMATIC",
    "MPI_COMM_DUP_FN",
    "MPI_DISPLACEMENT_CURRENT",
    "MPI_FILE_NULL",
    "MPI_FT",
    "MPI_IN_PLACE",
    "MPI_MAX_ERROR_STRING",
    "MPI_MAX_INFO_KEY",
    "MPI_MAX_OBJECT_NAME",
    "MPI_SUBVERSION",
    "MPI_T_PVAR_ALL_HANDLES",
    "MPI_UNWEIGHTED",
    "MPI_VERSION",
    "MPI_WEIGHTS_EMPTY",
];

/// The lines of `translators.txt` and `lengths.txt`.
pub struct Translations {
    translators: Vec<[String; 5]>,
    lengths: Vec<[String; 2]>,
}

fn selects(selectors: &str, function: &Function, parameter: &Parameter) -> bool {
    selectors.split_whitespace().any(|selector| {
        match (selector.strip_prefix(':'), selector.split_once('.')) {
            (Some(kind), _) => fits(kind, &parameter.kind.name),
            (_, Some((owner, name))) => fits(owner, &function.name) && fits(name, &parameter.name),
            _ => fits(selector, &parameter.name),
        }
    })
}

pub fn handle(parameter: &Parameter) -> Option<&'static str> {
    HANDLES.into_iter().find(|&handle| parameter.kind.c_type.strip_prefix("MPI_") == Some(handle))
}

/// The C types of the handles of the face `F`.
pub fn handle_types() -> String {
    let alias =
        |name| format!("type MPI_{name} = <F as Face>::{};\n", if name == "File" { name } else { "Handle" });
    HANDLES.map(alias).concat()
}

/// The kinds whose handle is an `int` in MPICH's interface.
fn int_handles() -> impl Iterator<Item = &'static str> {
    HANDLES.into_iter().filter(|&name| name != "File")
}

impl Translations {
    pub fn read(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            translators: parse_lines(&folder.join("translators.txt"), |line| Ok(columns(line)))?,
            lengths: parse_lines(&folder.join("lengths.txt"), |line| Ok(columns(line)))?,
        })
    }

    /// The translator of a parameter, if it needs one.
    pub fn of(&self, function: &Function, parameter: &Parameter) -> Option<&str> {
        let row = self.translators.iter().find(|[_, selectors, ..]| selects(selectors, function, parameter));
        handle(parameter).or(row.map(|[name, ..]| &**name))
    }

    /// An expression for the length of an array.
    pub fn length(&self, function: &Function, array: &Parameter) -> io::Result<String> {
        if let [length] = array.needs.as_slice() {
            return Ok(format!("length::given({})", length.name));
        }
        let row = self.lengths.iter().find(|[selectors, _]| selects(selectors, function, array));
        let missing = || io::Error::other(format!("lengths.txt lacks {}.{}", function.name, array.name));
        row.map(|[_, length]| length.clone()).ok_or_else(missing)
    }

    fn constant_sets(&self) -> impl Iterator<Item = &[String; 5]> {
        self.translators.iter().filter(|row| !row[2].is_empty())
    }

    /// Declares each translator that is made of constants, with a macro of `abi::faces::constants`, and the trait
    /// by which a face gives their values.
    pub fn translators(&self) -> String {
        let handles =
            int_handles().map(|name| (name, "handles", format!(", {}_NUMBERED", name.to_uppercase())));
        let sets = self.constant_sets().map(|[name, _, _, class, noun]| match &**class {
            "bits" => (&**name, "bits", String::new()),
            _ => (&**name, "numbers", format!(", {class}, {noun:?}")),
        });
        let (mut code, mut members) = (String::new(), String::new());
        for (name, declare, rest) in handles.chain(sets) {
            code += &format!("{declare}!({name} = {}{rest});\n", name.to_uppercase());
            members += &format!("    const {}: Pairs;\n", name.to_uppercase());
        }
        members.extend(SINGLE.map(|name| format!("    const {name}: isize;\n")));
        members.extend(
            int_handles().map(|name| format!("    const {}_NUMBERED: &[i32];\n", name.to_uppercase())),
        );
        format!("{code}pub trait Constants {{\n{members}}}\n")
    }

    /// That trait's implementation for the face `F`. The two tables of constants are paired by name.
    pub fn constants(&self, own: &[Constant], mpich: &[Constant]) -> String {
        let shared = || own.iter().filter(|constant| mpich.iter().any(|other| other.name == constant.name));
        let mut code = String::new();
        let mut declare = |name: &str, is_member: &dyn Fn(&Constant) -> bool| {
            let members = shared().filter(|constant| is_member(constant));
            let pairs: String = members.map(|it| format!("({}, c::{}), ", it.value, it.name)).collect();
            code += &format!("    const {}: Pairs = &[{pairs}];\n", name.to_uppercase());
        };
        let is_of = |constant: &Constant, name: &str| constant.c_type.strip_prefix("MPI_") == Some(name);
        int_handles().for_each(|name| declare(name, &|constant| is_of(constant, name)));
        self.constant_sets()
            .for_each(|[name, _, patterns, ..]| declare(name, &|it| fits_any(patterns, &it.name)));
        for name in SINGLE {
            let value =
                own.iter().find(|constant| constant.name == name).map_or("isize::MIN", |it| &it.value);
            code += &format!("    const {name}: isize = {value};\n");
        }
        // Where no two kinds share a number, one table serves all, so that a handle of the wrong kind is refused as what it is.
        let handles =
            Vec::from_iter(shared().filter(|constant| int_handles().any(|name| is_of(constant, name))));
        let is_one = handles
            .iter()
            .all(|one| handles.iter().all(|it| it.value != one.value || it.c_type == one.c_type));
        let mut tables = BTreeMap::new();
        for name in int_handles() {
            let members = handles.iter().filter(|constant| is_one || is_of(constant, name));
            let members: BTreeMap<i64, &str> =
                members.filter_map(|it| Some((it.number()?, &*it.name))).collect();
            let len = members.keys().last().map_or(0, |last| last + 1);
            let element = |at| members.get(&at).map_or(format!("{at}, "), |name| format!("c::{name}, "));
            let table = format!("{}_HANDLES", if is_one { "ALL".into() } else { name.to_uppercase() });
            code += &format!("    const {}_NUMBERED: &[i32] = &{table};\n", name.to_uppercase());
            let definition =
                format!("static {table}: [i32; {len}] = [{}];\n", String::from_iter((0..len).map(element)));
            tables.insert(table, definition);
        }
        format!("{}\nimpl Constants for F {{\n{code}}}\n\n", String::from_iter(tables.into_values()))
    }
}
