//! Makes programs that were linked against another `libmpi` load the one that `rmpirun` carries.
//!
//! | | |
//! |---|---|
//! | [`embedded`], [`loader`] | the carried files, and the memfds and variables that serve them |
//! | [`audit`] | the `LD_AUDIT` library that does the swap in each rank |
//! | [`linkage`] | which libraries and which MPI an ELF file uses |

pub mod audit;
pub mod embedded;
pub mod linkage;
pub mod loader;
