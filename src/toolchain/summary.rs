//! What `rmpirun info` says of this file itself.

use super::MPI_VERSION;
use super::pack::glibc_release;
use crate::launch::Embedded;

/// Its lines: the release, what it needs of the system, and the libraries that it stands in for.
pub fn summary(embedded: &Embedded) -> String {
    let (version, arch) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let mut text = format!("rmpi {version} for Linux on {arch}: MPI {MPI_VERSION} and OpenSHMEM 1.6\n");
    // A copy is aligned as ELF's tables need.
    let releases = embedded.libraries().filter_map(|library| glibc_release(&Vec::from(library.bytes)));
    if let Some(release) = releases.max() {
        text +=
            &format!("needs: no library for rmpirun, and glibc 2.{release} or later for dynamic programs\n");
    }
    let mut libraries = Vec::from_iter(embedded.libraries());
    libraries.sort_by_key(|library| library.interface());
    for same in libraries.chunk_by(|one, other| one.interface() == other.interface()) {
        let sonames = Vec::from_iter(same.iter().flat_map(|library| library.sonames).copied());
        text += &format!("serves {}: {}\n", same[0].interface(), sonames.join(" "));
    }
    text
}
