//! Where the special arguments of each interface lie, for the Fortran library.

use super::constants::BLOCKS;
use crate::bindings::faces::Face;

/// The sentinels that can stand for one argument, in the order by which `src/fortran/sentinel.rs` knows them.
const GROUPS: [(&str, &[&str]); 5] = [
    ("buffers", &["MPI_IN_PLACE", "MPI_BOTTOM", "MPI_BUFFER_AUTOMATIC"]),
    ("statuses", &["MPI_STATUS_IGNORE", "MPI_STATUSES_IGNORE"]),
    ("weights", &["MPI_UNWEIGHTED", "MPI_WEIGHTS_EMPTY"]),
    ("error_codes", &["MPI_ERRCODES_IGNORE"]),
    ("arguments", &["MPI_ARGV_NULL", "MPI_ARGVS_NULL"]),
];

/// A sentinel within a common block or a module's variable.
struct Place {
    name: &'static str,
    symbol: String,
    offset: usize,
    bytes: usize,
}

/// Those of rmpi's own interfaces come first.
fn places(open_mpi: Option<&Face>) -> Vec<Place> {
    let (mut common, mut apart) = (Vec::new(), Vec::new());
    for (block, members) in BLOCKS {
        let mut offset = 0;
        for &(name, _, _, bytes) in members {
            common.push(Place { name, symbol: block.to_lowercase() + "_", offset, bytes });
            offset += bytes;
            let (lower, is_status) = (name.to_lowercase(), name.starts_with("MPI_STATUS"));
            // In Open MPI, and in MPICH's `mpi_f08`, each has a symbol of its own.
            let (symbol, bytes) = match name {
                "MPI_BUFFER_AUTOMATIC" if open_mpi.is_some() => continue,
                _ if open_mpi.is_some() => {
                    (lower.replacen('_', "_fortran_", 1) + "_", if is_status { 24 } else { bytes })
                }
                "MPI_BOTTOM" | "MPI_IN_PLACE" => (format!("MPIR_F08_{name}"), bytes),
                _ if is_status => (format!("MPIR_F08_{name}_OBJ"), bytes),
                _ => (format!("__mpi_f08_link_constants_MOD_{lower}"), bytes),
            };
            apart.push(Place { name, symbol, offset: 0, bytes });
        }
    }
    common.into_iter().filter(|_| open_mpi.is_none()).chain(apart).collect()
}

/// The symbols that hold them, each with its bytes.
pub fn blocks(open_mpi: Option<&Face>) -> Vec<(String, usize)> {
    let block =
        |members: &[Place]| (members[0].symbol.clone(), members.iter().map(|place| place.bytes).sum());
    places(open_mpi).chunk_by(|one, other| one.symbol == other.symbol).map(block).collect()
}

/// A function for each group, and one that gives C's values for the weights.
pub fn in_rust(open_mpi: Option<&Face>) -> String {
    let declare = |(symbol, _): &(String, _)| format!("    static mut {symbol}: u8;\n");
    let mut code =
        format!("unsafe extern \"C\" {{\n{}}}\n", String::from_iter(blocks(open_mpi).iter().map(declare)));
    for (group, names) in GROUPS {
        let sentinel = |Place { name, symbol, offset, .. }| {
            let index = names.iter().position(|&known| known == name)?;
            Some(format!(
                "        super::sentinel::Sentinel {{ block: c\"{symbol}\", own: &raw mut {symbol}, offset: {offset}, index: {index} }},\n"
            ))
        };
        let members = Vec::from_iter(places(open_mpi).into_iter().filter_map(sentinel));
        code += &format!(
            "#[inline(always)]\npub fn {group}() -> [super::sentinel::Sentinel; {}] {{\n    [\n{}    ]\n}}\n",
            members.len(),
            members.concat()
        );
    }
    let weights = GROUPS[2].1.iter().map(|&name| {
        match open_mpi.and_then(|face| face.constants.iter().find(|it| it.name == name)) {
            Some(constant) => format!("core::ptr::without_provenance_mut({}), ", constant.value),
            None => format!("{{ unsafe extern \"C\" {{ safe static {name}: *mut i32; }} {name} }}, "),
        }
    });
    code + &format!("pub fn weights_in_c() -> [*mut i32; 2] {{\n    [{}]\n}}\n", String::from_iter(weights))
}
