use std::fs;

use tempfile::TempDir;

use super::lists;
use crate::topo::{Level, Machine, cgroup};

/// A folder that stands for `/`.
struct Root(TempDir);

impl Root {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(self, path: &str, text: &str) -> Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
        self
    }

    /// Writes each of the `;`-separated lists into `file` of each CPU that it names.
    fn groups(mut self, file: &str, lists: &str, text: Option<&str>) -> Self {
        for list in lists.split(';') {
            for cpu in list.parse::<crate::topo::CpuSet>().unwrap().iter() {
                self = self.file(&format!("sys/devices/system/cpu/cpu{cpu}/{file}"), text.unwrap_or(list));
            }
        }
        self
    }

    fn cache(self, index: usize, level: &str, lists: &str) -> Self {
        let this = self.groups(&format!("cache/index{index}/level"), lists, Some(level));
        this.groups(&format!("cache/index{index}/shared_cpu_list"), lists, None)
    }

    fn node(self, node: usize, list: &str) -> Self {
        self.file(&format!("sys/devices/system/node/node{node}/cpulist"), list)
    }

    fn read(&self, affinity: &str) -> Machine {
        Machine::read(self.0.path(), &affinity.parse().unwrap())
    }
}

/// Two sockets, numbered as many servers are: sockets alternate, and second threads come last.
fn server() -> Root {
    let cores = "0,8;1,9;2,10;3,11;4,12;5,13;6,14;7,15";
    Root::new()
        .groups("topology/thread_siblings_list", cores, None)
        .groups("topology/core_siblings_list", "0-14:2;1-15:2", None)
        .cache(0, "1", cores)
        .cache(1, "1", cores)
        .cache(2, "2", cores)
        .cache(3, "3", "0,2,8,10;4,6,12,14;1,3,9,11;5,7,13,15")
        .file("sys/devices/system/node/online", "0,8,250")
        .node(0, "0-14:2")
        .node(8, "1-15:2")
        .node(250, "")
}

fn levels(machine: &Machine) -> String {
    machine.levels().map(Level::name).collect::<Vec<_>>().join(" ")
}

#[test]
fn interleaved_numbering_and_sparse_nodes_make_one_tree() {
    let machine = server().read("0-15");
    assert_eq!(levels(&machine), "pu core l2 l3 numa package node");
    assert_eq!(lists(&machine.cpus_of(Level::Core)), "0,8;2,10;4,12;6,14;1,9;3,11;5,13;7,15");
    assert_eq!(lists(&machine.cpus_of(Level::L3)), "0,2,8,10;4,6,12,14;1,3,9,11;5,7,13,15");
    assert_eq!(machine.cpus_of(Level::Numa), machine.cpus_of(Level::Package));
    assert_eq!((machine.count(Level::Package), machine.capacity), (2, 16));
}

#[test]
fn affinity_and_offline_cpus_cut_the_tree() {
    let machine = server().file("sys/devices/system/cpu/offline", "4,16-255").read("2-5,10");
    assert_eq!(lists(&machine.cpus_of(Level::Core)), "2,10;3;5");
    assert_eq!(lists(&machine.cpus_of(Level::Package)), "2,10;3,5");
}

#[test]
fn a_cache_over_two_numa_nodes_stands_above_them() {
    let root = Root::new()
        .cache(0, "3", "0-3;4-7")
        .file("sys/devices/system/node/online", "0-3")
        .node(0, "0-1")
        .node(1, "2-3")
        .node(2, "4-5")
        .node(3, "6-7");
    assert_eq!(levels(&root.read("0-7")), "pu core numa l3 node");
}

#[test]
fn a_level_that_cuts_across_others_is_left_out() {
    let machine = server().cache(3, "3", "0-2,8-10;3-7,11-15").cache(2, "2", "0;1;2;3").read("0-15");
    assert_eq!(levels(&machine), "pu core numa package node");
}

#[test]
fn without_sysfs_the_machine_is_flat() {
    let garbled = Root::new().groups("topology/thread_siblings_list", "1", Some("?"));
    for root in [Root::new(), garbled] {
        let machine = root.read("1,4,2000");
        assert_eq!(levels(&machine), "pu core node");
        assert_eq!(lists(&machine.cpus_of(Level::Core)), "1;4;2000");
    }
}

#[test]
fn version_2_gives_its_cpuset_and_the_tightest_quota_above() {
    let mounts = "1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw";
    let machine = server()
        .file("proc/self/cgroup", "0::/batch/job:7")
        .file("proc/self/mountinfo", mounts)
        .file("sys/fs/cgroup/batch/job:7/cpu.max", "max 100000")
        .file("sys/fs/cgroup/batch/cpu.max", "350000 100000")
        .file("sys/fs/cgroup/cpu.max", "800000 100000")
        .file("sys/fs/cgroup/batch/cpuset.cpus.effective", "4-11")
        .file("sys/fs/cgroup/cpuset.cpus.effective", "0-15")
        .read("0-15");
    assert_eq!((machine.cpus().to_string().as_str(), machine.capacity), ("4-11", 3));
}

#[test]
fn version_1_is_found_in_a_containers_mounts() {
    let root = server()
        .file("proc/self/cgroup", "3:cpuset:/box/1\n2:cpu,cpuacct:/box/1\n0::/")
        .file(
            "proc/self/mountinfo",
            "1 0 0:1 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
             2 0 0:2 /box/1 /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n\
             3 0 0:3 /box/1 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct",
        )
        .file("sys/fs/cgroup/cpuset/cpuset.effective_cpus", "0-5")
        .file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
    let quota = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us";
    let root = root.file(quota, "-1");
    assert_eq!(root.read("0-15").capacity, 6);
    assert_eq!(root.file(quota, "50000").read("0-15").capacity, 1);
}

/// Each limit on memory, with what its group uses in all and of shared memory.
fn memory(root: &Root, swap: u64) -> Vec<[u64; 3]> {
    let limits = cgroup::memory_limits(&cgroup::memory_folders(root.0.path()), swap);
    let row =
        |limit: &cgroup::MemoryLimit| limit.usage().map(|usage| [limit.bytes, usage.total, usage.shared]);
    limits.iter().filter_map(row).collect()
}

#[test]
fn nested_memory_limits_count_swap_and_not_the_cache_of_files() {
    let root = Root::new()
        .file("proc/self/cgroup", "0::/job/step/task")
        .file("proc/self/mountinfo", "30 20 0:26 / /groups rw - cgroup2 none rw")
        .file("groups/job/step/task/memory.max", "max")
        .file("groups/job/step/task/memory.swap.max", "50")
        .file("groups/job/step/memory.max", "1000")
        .file("groups/job/step/memory.stat", "anon 100\nanon_thp 7\nfile 800\npagetables 3\nshmem 20")
        .file("groups/job/memory.max", "2000")
        .file("groups/job/memory.stat", "anon 1500\nshmem 30");
    assert_eq!(memory(&root, 0), [[1000, 123, 20], [2000, 1530, 30]]);
    assert_eq!(memory(&root, 9000), [[1050, 123, 20], [2050, 1530, 30]]);
}

#[test]
fn version_1_tells_a_container_the_memory_limit_above_its_mount() {
    let statistics =
        "rss 1\nshmem 2\nhierarchical_memory_limit 1000\ntotal_cache 900\ntotal_rss 100\ntotal_shmem 20";
    let root = Root::new()
        .file("proc/self/cgroup", "4:memory:/pod/box")
        .file("proc/self/mountinfo", "30 20 0:26 /pod/box /groups rw - cgroup none rw,memory")
        .file("groups/memory.limit_in_bytes", "9223372036854771712")
        .file("groups/memory.memsw.limit_in_bytes", "1200")
        .file("groups/memory.stat", statistics);
    assert_eq!(memory(&root, 0), [[1000, 120, 20]]);
    assert_eq!(memory(&root, 9000), [[1200, 120, 20]]);
}
