//! Makes programs that were linked against another `libmpi` load the one that `rmpirun` carries.

pub mod audit;
pub mod embedded;
pub mod linkage;
pub mod loader;
