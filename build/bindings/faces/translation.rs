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
const SINGLE: [&str; 8] = [
    "MPI_BUFFER_AUTOMATIC",
    "MPI_COMM_DUP_FN",
    "MPI_DISPLACEMENT_CURRENT",
    "MPI_FILE_NULL",
    "MPI_IN_PLACE",
    "MPI_T_PVAR_ALL_HANDLES",
    "MPI_UNWEIGHTED",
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
            (Some(kind), _) => kind == parameter.kind.name,
            (_, Some((owner, name))) => fits(owner, &function.name) && fits(name, &parameter.name),
            _ => fits(selector, &parameter.name),
        }
    })
}

pub fn handle(parameter: &Parameter) -> Option<&'static str> {
    HANDLES.into_iter().find(|&handle| parameter.kind.c_type.strip_prefix("MPI_") == Some(handle))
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
        let handles = int_handles().map(|name| (name, "handles", String::new()));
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
        format!("{code}pub trait Constants {{\n{members}    fn handles() -> &'static [i32];\n}}\n")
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
        let handles = shared().filter(|constant| int_handles().any(|name| is_of(constant, name)));
        let handles: BTreeMap<i64, &str> = handles.filter_map(|it| Some((it.number()?, &*it.name))).collect();
        let len = handles.keys().last().map_or(0, |last| last + 1);
        let element = |at| handles.get(&at).map_or(format!("{at}, "), |name| format!("c::{name}, "));
        format!(
            "impl Constants for F {{\n{code}    #[inline(always)]\n    fn handles() -> &'static [i32] {{\n        \
             static HANDLES: [i32; {len}] = [{}];\n        &HANDLES\n    }}\n}}\n\n",
            (0..len).map(element).collect::<String>()
        )
    }
}
