//! Reads the machine tree from sysfs.
//!
//! Every launch pays for this, so one file is read for each object, not for each CPU. Nothing here
//! fails: a level that cannot be read is left out, and with no level at all the machine is flat.

use std::fs;
use std::path::{Path, PathBuf};

use super::cgroup::CpuLimits;
use super::machine::Labels;
use super::{CpuSet, Level, Machine, Synthetic, affinity};

impl Machine {
    /// The machine as far as this process may use it, or else the one that it is told to pretend.
    pub fn detect(pretend: Option<&Synthetic>) -> Self {
        Self::detect_for(&affinity::at_exec().unwrap_or_else(affinity::current), pretend)
    }

    /// The same for a process with the affinity `allowed`.
    pub fn detect_for(allowed: &CpuSet, pretend: Option<&Synthetic>) -> Self {
        let real = Self::read(Path::new("/"), allowed);
        let capacity = real.capacity;
        pretend.map_or(real, |shape| Self { capacity, ..shape.machine() })
    }

    /// Reads `sys` and `proc` under `root`, for a process with the affinity `allowed`.
    pub(super) fn read(root: &Path, allowed: &CpuSet) -> Self {
        let system = root.join("sys/devices/system");
        let limits = CpuLimits::read(root);
        // Not `online`: LXCFS rewrites that to count a container's quota, whatever its CPUs' numbers.
        let mut cpus = allowed.without(&CpuSet::read(&system.join("cpu/offline")).unwrap_or_default());
        if let Some(cpuset) = &limits.cpuset {
            cpus = cpus.intersection(cpuset);
        }
        if cpus.is_empty() {
            cpus = allowed.clone();
        }

        let tree = Sysfs { system, cpus: cpus.iter().collect() };
        let mut described = vec![
            (Level::Core, tree.siblings("topology/thread_siblings_list")),
            (Level::Package, tree.siblings("topology/core_siblings_list")),
            (Level::Numa, tree.numa_nodes()),
        ];
        for (level, index) in tree.caches().into_iter().rev() {
            described.push((level, tree.siblings(&format!("cache/index{index}/shared_cpu_list"))));
        }
        let described = described.into_iter().filter_map(|(level, labels)| Some((level, labels?)));
        let capacity = cpus.len().min(limits.quota.unwrap_or(usize::MAX));
        Self { capacity, ..Self::assemble(&cpus, described.collect()) }
    }
}

struct Sysfs {
    system: PathBuf,
    /// The available CPUs, ascending.
    cpus: Vec<usize>,
}

impl Sysfs {
    fn cpu_file(&self, cpu: usize, file: &str) -> PathBuf {
        self.system.join(format!("cpu/cpu{cpu}/{file}"))
    }

    /// Gives `label` to those of `members` that are available and have none yet.
    fn mark(&self, labels: &mut [Option<usize>], members: &CpuSet, label: usize) {
        for index in members.iter().filter_map(|cpu| self.cpus.binary_search(&cpu).ok()) {
            labels[index].get_or_insert(label);
        }
    }

    /// The objects that a file of each CPU lists. A CPU without the file is an object by itself.
    fn siblings(&self, file: &str) -> Option<Labels> {
        let mut labels = vec![None; self.cpus.len()];
        for (index, &cpu) in self.cpus.iter().enumerate() {
            if labels[index].is_none()
                && let Some(members) = CpuSet::read(&self.cpu_file(cpu, file))
            {
                self.mark(&mut labels, &members, index);
            }
        }
        let described = labels.iter().any(Option::is_some);
        described.then(|| labels.iter().enumerate().map(|(index, label)| label.unwrap_or(index)).collect())
    }

    /// The NUMA nodes that have CPUs, if every CPU is in one.
    fn numa_nodes(&self) -> Option<Labels> {
        let mut labels = vec![None; self.cpus.len()];
        for node in CpuSet::read(&self.system.join("node/online"))?.iter() {
            let members = CpuSet::read(&self.system.join(format!("node/node{node}/cpulist")));
            self.mark(&mut labels, &members.unwrap_or_default(), node);
        }
        labels.into_iter().collect()
    }

    /// Which `cache/index` folders hold the second and third levels.
    fn caches(&self) -> Vec<(Level, usize)> {
        let file = |index: usize| self.cpu_file(self.cpus[0], &format!("cache/index{index}/level"));
        let mut found = Vec::new();
        for (index, depth) in (0..).map_while(|index| Some((index, fs::read_to_string(file(index)).ok()?))) {
            let level = match depth.trim() {
                "2" => Level::L2,
                "3" => Level::L3,
                _ => continue,
            };
            // Separate data and instruction caches are one level, and the kernel lists data first.
            if found.last().is_none_or(|&(last, _)| last != level) {
                found.push((level, index));
            }
        }
        found
    }
}
