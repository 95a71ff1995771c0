//! The limits that control groups, version 1 or 2, put on this process's CPUs and memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::CpuSet;

/// What cannot be read is no limit.
pub struct CpuLimits {
    pub cpuset: Option<CpuSet>,
    /// The CPU time granted, in CPUs. It is rounded down, since spinning past it stalls the whole job.
    pub quota: Option<usize>,
}

impl CpuLimits {
    pub fn read(root: &Path) -> Self {
        let read = |file| fs::read_to_string(root.join(file)).unwrap_or_default();
        let (groups, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
        let folders = |controller| folders(root, &groups, &mounts, controller).unwrap_or_default();
        let files = ["cpuset.cpus.effective", "cpuset.effective_cpus"];
        let cpuset = |folder: &PathBuf| files.iter().find_map(|file| CpuSet::read(&folder.join(file)));
        let quota = folders("cpu").iter().filter_map(|folder| quota(folder)).min();
        Self { cpuset: folders("cpuset").iter().find_map(cpuset), quota }
    }
}

/// The folder of this process's group for memory, then those of the groups above it.
pub fn memory_folders(root: &Path) -> Vec<PathBuf> {
    let read = |file| fs::read_to_string(root.join(file)).unwrap_or_default();
    folders(root, &read("proc/self/cgroup"), &read("proc/self/mountinfo"), "memory").unwrap_or_default()
}

/// A control group's limit on the memory of all its processes.
pub struct MemoryLimit {
    /// The same in every process, and never zero.
    pub group: u64,
    /// With any swap that the group may use.
    pub bytes: u64,
    folder: PathBuf,
}

/// The bytes that a group uses and that the kernel cannot drop, so without the cache of files.
pub struct MemoryUsage {
    pub total: u64,
    /// Those of them that are shared memory.
    pub shared: u64,
}

/// No limit is written `max`, or as a number near 2^63.
fn bytes_in(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok().filter(|&bytes| bytes < 1 << 62)
}

fn statistic(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The limits among [`memory_folders`], on a machine with so many bytes of swap.
pub fn memory_limits(folders: &[PathBuf], swap: u64) -> Vec<MemoryLimit> {
    let swap = match swap {
        0 => 0,
        _ => folders.iter().filter_map(|folder| bytes_in(folder, "memory.swap.max")).fold(swap, u64::min),
    };
    let limit = |folder: &PathBuf| {
        let own = bytes_in(folder, "memory.max").or_else(|| bytes_in(folder, "memory.limit_in_bytes"));
        // Version 1 tells a container of the groups above its mount. The root has none, and is slow to read.
        let is_top = Some(folder) == folders.last() && !folder.join("cgroup.sane_behavior").exists();
        let text = is_top.then(|| fs::read_to_string(folder.join("memory.stat")).ok()).flatten();
        let hidden = text.and_then(|text| statistic(&text, "hierarchical_memory_limit"));
        let memory = own.into_iter().chain(hidden.filter(|&bytes| bytes < 1 << 62)).min()?;
        let bytes = bytes_in(folder, "memory.memsw.limit_in_bytes").into_iter().fold(memory + swap, u64::min);
        Some(MemoryLimit { group: fs::metadata(folder).ok()?.ino().max(1), bytes, folder: folder.clone() })
    };
    folders.iter().filter_map(limit).collect()
}

impl MemoryLimit {
    pub fn usage(&self) -> Option<MemoryUsage> {
        // Version 1 has the first of these, and version 2 the others.
        const OTHER: [&str; 6] =
            ["total_rss", "anon", "pagetables", "kernel_stack", "slab_unreclaimable", "sock"];
        let text = fs::read_to_string(self.folder.join("memory.stat")).ok()?;
        // In version 1 the second leaves out the groups below.
        let shared = ["total_shmem", "shmem"].iter().find_map(|name| statistic(&text, name)).unwrap_or(0);
        let other: u64 = OTHER.iter().filter_map(|name| statistic(&text, name)).sum();
        Some(MemoryUsage { total: shared + other, shared })
    }
}

/// The folder of this process's group for a controller, then those of the groups above it.
fn folders(root: &Path, groups: &str, mounts: &str, controller: &str) -> Option<Vec<PathBuf>> {
    let listed = |list: &str, name: &str| list.split(',').any(|entry| entry == name);
    let group_of = |name| {
        let mut entries = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        entries.find(|(controllers, _)| listed(controllers, name)).map(|(_, path)| Path::new(path))
    };
    // A controller that no version 1 hierarchy claims belongs to version 2, whose list is empty.
    let version_1 = group_of(controller);
    let group = version_1.or_else(|| group_of(""))?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut filesystem = filesystem.split(' ');
        let serves = match filesystem.next()? {
            "cgroup" => version_1.is_some() && listed(filesystem.nth(1)?, controller),
            "cgroup2" => version_1.is_none(),
            _ => false,
        };
        // A container's mount may start below the top of the hierarchy.
        let mut fields = serves.then(|| mount.split(' ').skip(3))?;
        let below = group.strip_prefix(fields.next()?).ok()?;
        let point = root.join(fields.next()?.trim_start_matches('/'));
        Some(below.ancestors().map(|group| point.join(group)).collect())
    })
}

fn quota(folder: &Path) -> Option<usize> {
    let read = |file| fs::read_to_string(folder.join(file)).ok();
    // No limit is written `max` or `-1`, and neither parses.
    let number = |text: &str| text.trim().parse::<usize>().ok();
    let (time, period) = match read("cpu.max") {
        Some(both) => both.split_once(' ').and_then(|(time, period)| number(time).zip(number(period)))?,
        None => (number(&read("cpu.cfs_quota_us")?)?, number(&read("cpu.cfs_period_us")?)?),
    };
    Some(time.checked_div(period)?.max(1))
}
