//! The machine's shape, where ranks go on it, and how near any two of them are.
//!
//! Only `sysfs`, [`cgroup`] and [`affinity`] ask the system anything. The rest is pure, so it is tested for machines
//! and jobs far larger than the one at hand.

pub mod affinity;
pub mod cgroup;
mod cores;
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

pub use cores::Cores;
pub use cpuset::{CpuSet, MAX_CPUS};
pub use level::Level;
pub use locality::Locality;
pub use machine::Machine;
pub use openmp::OpenMp;
pub use placement::Placement;
pub use policy::{BindTo, MapBy, RankCpus};
pub use synthetic::Synthetic;
