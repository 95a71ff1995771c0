//! Whether the kernel has killed a process for want of memory.
//!
//! Only its log, which few may read, names the victim. Anybody can see counts of them.

use std::path::{Path, PathBuf};

use crate::job::procfs;
use crate::topo::cgroup;

/// The machine's count of victims when a job began.
pub struct OomKills {
    root: PathBuf,
    before: Option<u64>,
}

fn count(file: &Path) -> Option<u64> {
    procfs::field(&procfs::text(file), "oom_kill ")?.parse().ok()
}

impl OomKills {
    /// `root` holds `proc` and `sys`.
    pub fn count(root: &Path) -> Self {
        Self { root: root.into(), before: count(&root.join("proc/vmstat")) }
    }

    /// Words for a death by SIGKILL, if there has been a victim since, and it may be of the launcher's control group.
    pub fn explanation(&self) -> Option<String> {
        if count(&self.root.join("proc/vmstat"))? <= self.before? {
            return None;
        }
        let groups = cgroup::memory_folders(&self.root);
        let own = |group: &PathBuf| {
            ["memory.events", "memory.oom_control"].iter().find_map(|file| count(&group.join(file)))
        };
        if groups.iter().find_map(own) == Some(0) {
            return None;
        }
        let limit = cgroup::memory_limits(&groups, 0).iter().map(|limit| limit.bytes).min();
        let limit = limit.map(|bytes| format!(" (the control group allows {} MiB)", bytes >> 20));
        Some(format!(", most likely from the out-of-memory killer{}", limit.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn explanation(group: &str, mount: &str, files: &[(&str, &str)], victims: u64) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        };
        write("proc/self/cgroup", group);
        write("proc/self/mountinfo", &format!("30 20 0:26 / /groups rw - {mount}\n"));
        write("proc/vmstat", "pgfault 9\noom_kill 4\n");
        let before = OomKills::count(root.path());
        write("proc/vmstat", &format!("pgfault 99\noom_kill {}\n", 4 + victims));
        files.iter().for_each(|(file, text)| write(&format!("groups/{file}"), text));
        before.explanation()
    }

    #[test]
    fn a_new_victim_in_the_control_group_is_told_with_the_lowest_limit() {
        let files = [
            ("a/b/memory.events", "oom 1\noom_kill 1\n"),
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "67108864\n"),
        ];
        let told = explanation("0::/a/b\n", "cgroup2 none rw", &files, 1).unwrap();
        assert!(told.ends_with("out-of-memory killer (the control group allows 64 MiB)"), "{told}");
        let files = [
            ("a/memory.oom_control", "oom_kill_disable 0\noom_kill 1\n"),
            ("a/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        let told = explanation("4:memory:/a\n", "cgroup none rw,memory", &files, 1).unwrap();
        assert!(told.ends_with("killer"));
        assert!(explanation("", "proc proc rw", &[], 1).unwrap().ends_with("killer"));
    }

    #[test]
    fn an_earlier_victim_or_one_of_another_group_is_not() {
        for (events, victims) in [("oom_kill 3\n", 0), ("oom_kill 0\n", 1)] {
            let files = [("a/memory.events", events)];
            assert_eq!(explanation("0::/a\n", "cgroup2 none rw", &files, victims), None);
        }
    }
}
