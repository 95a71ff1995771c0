//! The machine's shape, where ranks go on it, and how near any two of them are.
//!
//! - `machine` is the tree of objects at each `level`, over a `cpuset`. `sysfs` reads it, and `synthetic` makes one up.
//! - `placement` binds ranks by the options of `policy` and the variables of `openmp`.
//! - `locality` holds all ranks' bindings.
//! - [`cgroup`] and [`affinity`] tell what this process may use.
//!
//! Only `sysfs` and the last two ask the system anything. The rest is pure, so it is tested for machines and jobs far
//! larger than the one at hand.

pub mod affinity;
pub mod cgroup;
mod cpuset;
mod level;
mod locality;
mod machine;
mod openmp;
mod placement;
mod policy;
mod synthetic;
mod sysfs;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use cpuset::{CpuSet, MAX_CPUS};
pub use level::Level;
pub use locality::Locality;
pub use machine::Machine;
pub use openmp::OpenMp;
pub use placement::Placement;
pub use policy::{BindTo, MapBy, RankCpus};
pub use synthetic::Synthetic;
