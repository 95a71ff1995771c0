mod locality;
mod openmp;
mod parsing;
mod placement;
mod sysfs;

use super::CpuSet;

/// Sets as `--rank-cpus` takes them.
fn lists(sets: &[CpuSet]) -> String {
    sets.iter().map(CpuSet::to_string).collect::<Vec<_>>().join(";")
}
