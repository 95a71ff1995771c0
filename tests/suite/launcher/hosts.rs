//! Host lists, host files, allocations and remote shells. All hosts are this machine: `ssh` and schedulers are scripts.
//! `.ci/check-cluster` has the real ones.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{all_die, one_line};
use crate::support::{RMPIRUN, Run, command, program, scratch};

/// Like a login: it greets, and starts with little. `NODE` tells how it was reached.
const SSH: &str = r#"for word; do host=$last; last=$word; done
echo "Welcome to $host"; printf 'no newline'; echo 'You have mail' >&2
cd /; exec env -i PATH=/usr/bin:/bin TMPDIR="$TMPDIR" NODE="$host" sh -c "$last""#;
const SRUN: &str = r#"for word; do case $word in --nodelist=*) host=${word#*=};; esac; done
NODE=srun-$host exec "$word""#;

const FLUX: &str = r#"[ $1 = exec ] && NODE=flux-${2#--rank=} exec $3
echo '{"version": 1, "execution": {"nodelist": ["f[1-2]", "g"], "R_lite":
    [{"rank": "0,2", "children": {"core": "7"}}, {"rank": "1", "children": {"core": "0-1", "gpu": "0"}}]}}'"#;

/// A folder to work in, whose scripts come first on the path.
struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(scratch());
        site.script("ssh", SSH);
        site.script("srun", SRUN);
        fs::create_dir(site.0.path().join("tmp")).unwrap();
        site
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn script(&self, name: &str, text: &str) {
        self.write(name, format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(self.0.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, folder) = (command(program), self.0.path());
        command.current_dir(folder).env("TMPDIR", folder.join("tmp"));
        command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        command
    }

    /// Leading words with `=` are variables. `WHO` is a program that prints its rank and its host.
    fn line(&self, line: &str) -> Command {
        let (mut command, mut words) = (self.command(RMPIRUN), line.split(' ').peekable());
        while let Some(variable) = words.next_if(|word| word.contains('=') && !word.starts_with('-')) {
            command.envs(variable.split_once('='));
        }
        for word in words {
            match word {
                "WHO" => command.args(["sh", "-c", "echo $RMPI_RANK ${NODE:-.}"]),
                word => command.arg(word),
            };
        }
        command
    }

    /// The host of each rank. This machine is a dot.
    fn hosts(&self, line: &str) -> String {
        let outcome = self.line(line).run();
        assert_eq!(outcome.succeeds().stderr, "", "{line}");
        let lines = outcome.sorted_lines().into_iter().enumerate();
        Vec::from_iter(lines.map(|(rank, line)| line.strip_prefix(&format!("{rank} ")).unwrap())).join(" ")
    }
}

#[test]
fn ranks_are_dealt_out_as_the_options_say() {
    let site = Site::new();
    site.write("open", "a slots=2 max_slots=2\nb slots=1\nidle slots=0\n");
    site.write("hydra", "a:1\nb:2\nA\n");
    for (line, hosts) in [
        ("--hosts a:2,me@b,[fd00::1]:1 WHO", "a a me@b fd00::1"),
        ("--hosts localhost,n[09-10] WHO", ". n09 n10"),
        ("-H a WHO", "a"),
        ("-H a:2,b -n 5 WHO", "a a b a a"),
        ("-H a:2,b -n 1 WHO", "a"),
        ("-H localhost:2,a -n 2 WHO", ". ."),
        ("-H a:9,b,a -ppn 2 WHO", "a a b b"),
        ("-H a,b -N 1 -n 3 WHO", "a b a"),
        ("-H a,b --map-by ppr:2:node WHO", "a a b b"),
        ("-H a:3,b --map-by node WHO", "a b a a"),
        ("-perhost 3 WHO", ". . ."),
        ("-npernode 2 --virtual-nodes 2 WHO", ". . . ."),
        ("--hostfile open -n 5 WHO", "a a b b b"),
        ("-f hydra WHO", "a b b a"),
        ("-machinefile hydra -H b WHO", "b b"),
        ("-H b WHO : -H a:2,b WHO", "b a a b"),
        ("-f open -n 1 WHO : -n 2 WHO", "a a b"),
        ("WHO : -H a WHO", ". a"),
    ] {
        assert_eq!(site.hosts(line), hosts, "{line}");
    }
}

#[test]
fn a_host_file_reads_the_same_however_it_was_saved() {
    let (site, clean) = (Site::new(), "# our café\n\n  a\tslots = 2  # fast\nb:1 user=me");
    let windows = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = clean.chars().map(|letter| letter as u8).collect();
    for bytes in [clean.into(), windows.into_bytes(), utf16, latin] {
        site.write("hosts", bytes as Vec<u8>);
        assert_eq!(site.hosts("-f hosts WHO"), "a a me@b");
    }
}

#[test]
fn an_allocation_gives_the_nodes_but_not_to_each_of_its_tasks() {
    let (site, this) = (Site::new(), nix::unistd::gethostname().unwrap().into_string().unwrap());
    site.write("granted", format!("{this}\nb\nb\n"));
    site.write("queues", "a 2 all.q@a UNDEFINED\nb 1 all.q@b 0,0\n");
    site.script("blaunch", "NODE=lsf-$1 exec $2");
    site.script("qrsh", "[ $1 = -inherit ] && NODE=sge-$2 exec $3");
    site.script("flux", FLUX);
    let slurm = "SLURM_JOB_NODELIST=n[1-2],m SLURM_TASKS_PER_NODE=1(x2),2";
    for (line, hosts) in [
        (format!("{slurm} WHO"), "srun-n1 srun-n2 srun-m srun-m"),
        (format!("{slurm} SLURMD_NODENAME=n1 -ppn 1 WHO"), ". srun-n2 srun-m"),
        (format!("{slurm} -H m,other WHO"), "srun-m srun-m other"),
        (format!("{slurm} --remote-shell ssh -n 2 WHO"), "n1 n2"),
        (format!("{slurm} SLURM_STEP_ID=0 SLURM_PTY_PORT=1 -n 2 WHO"), "srun-n1 srun-n2"),
        (format!("{slurm} SLURM_STEP_ID=0 -n 2 WHO"), ". ."),
        (format!("{slurm} -n 1 {RMPIRUN} -n 2 WHO"), "srun-n1 srun-n1"),
        (format!("RMPI_HOST=a,b -n 1 {RMPIRUN} -n 2 WHO"), "a a"),
        (format!("SLURM_JOB_NODELIST={this} SLURM_JOB_CPUS_PER_NODE=3 WHO"), ". . ."),
        ("PBS_NODEFILE=granted WHO".into(), ". b b"),
        (format!("{slurm} SLURM_STEP_ID=0 SLURM_PTY_PORT=1 PMIX_RANK=0 PMI_RANK=0 -n 1 WHO"), "srun-n1"),
        (format!("{slurm} SLURM_STEP_ID=0 SLURM_PTY_PORT=1 MPI_LOCALRANKID=0 -n 1 WHO"), "."),
        (format!("LSB_MCPU_HOSTS={this}\t1\tb\t2\t WHO"), ". lsf-b lsf-b"),
        ("PE_HOSTFILE=queues WHO".into(), "sge-a sge-a sge-b"),
        (format!("{slurm} SLURM_STEP_ID=0 FLUX_URI=here WHO"), "flux-0 flux-1 flux-1 flux-2"),
        ("FLUX_URI=here FLUX_TASK_RANK=0 -n 1 WHO".into(), "."),
    ] {
        assert_eq!(site.hosts(&line), hosts, "{line}");
    }
}

#[test]
fn bad_hosts_get_one_line_and_start_nothing() {
    let site = Site::new();
    site.script("ssh", "touch started");
    site.write("typo", "a\r\n\r\nb slot=4\r\n");
    site.write("few", "a max_slots=2\n");
    site.write("twice", "a:2 slots=3\n");
    for (line, cause) in [
        ("-H -oProxyCommand=x WHO", "\"-oProxyCommand=x\" is not a host's name"),
        ("-H -l@a WHO", "\"-l\" is not a user's name"),
        ("-H a;b WHO", "\"a;b\""),
        ("-H a,,b WHO", "\"\" is not"),
        ("-H a:0 WHO", "no host that has a slot"),
        ("-H a:-1 WHO", "\"a:-1\""),
        ("-H n[4-1] WHO", "\"4-1\""),
        ("-H a:16384,b WHO", "16385 ranks"),
        ("-f typo WHO", "typo:3: \"slot=4\""),
        ("-f twice WHO", "twice:1: "),
        ("-f few -n 3 WHO", "max_slots"),
        ("-f /dev/null WHO", "names no host"),
        ("-f /dev/zero WHO", "16 MiB"),
        ("-f missing WHO", "\"missing\""),
        ("-H a --map-by ppr:1:socket WHO", "needs -ppn"),
        ("-H a --virtual-nodes 2 WHO", "no other hosts"),
        ("-H a --remote-shell 'ssh WHO", "quote"),
        ("SLURM_JOB_NODELIST=n[1-2 WHO", "SLURM_JOB_NODELIST"),
        ("SLURM_JOB_NODELIST=a,b SLURM_TASKS_PER_NODE=1 WHO", "has 2 nodes"),
        ("PBS_NODEFILE=typo WHO", "PBS_NODEFILE: typo:3"),
        ("LSB_MCPU_HOSTS=a\t2\tb WHO", "LSB_MCPU_HOSTS: \"b\" has no count"),
        ("PE_HOSTFILE=few WHO", "PE_HOSTFILE: the count in \"a max_slots=2\""),
        ("FLUX_URI=gone WHO", "FLUX_URI is set: cannot run `flux`"),
    ] {
        one_line(&site.line(line).run(), 2, &[cause]);
    }
    assert!(!site.0.path().join("started").exists());
}

#[test]
fn a_host_that_cannot_be_reached_is_named_and_nothing_is_left() {
    let site = Site::new();
    site.script("refuse", "[ $1 = a ] && exec $2; echo 'No route to host' >&2; exit 255");
    let outcome = site.line("-H a,b --remote-shell refuse WHO").run();
    assert_eq!(
        outcome.exits_with(1).says("on b: refuse exited with status 255").says("No route to host").stdout,
        ""
    );
    one_line(&site.line("-H a --remote-shell absent WHO").run(), 1, &["on a: cannot run \"absent\""]);

    site.script("hang", "sleep 100 & echo $$ $! >pids; wait");
    site.line("-H a --remote-shell hang --link-timeout 2 WHO").run().exits_with(1).says("on a: ").says("2 s");
    let pids = fs::read_to_string(site.0.path().join("pids")).unwrap();
    all_die(&Vec::from_iter(pids.split_whitespace().map(|pid| pid.parse().unwrap())));
}

#[test]
fn the_path_of_rmpirun_stays_text_and_a_host_without_it_can_be_sent_it() {
    let site = Site::new();
    let odd = site.0.path().join(OsStr::from_bytes(b"it's \"$(false)\" \\!\n\xff"));
    let run = |options: &[&str]| {
        let _ = fs::hard_link(RMPIRUN, &odd);
        site.command(&odd).args(["-H", "a"]).args(options).args(["echo", "here"]).run()
    };
    assert_eq!(run(&[]).succeeds().stdout, "here\n");
    site.script("ssh", &format!("rm it*\n{SSH}"));
    run(&[]).exits_with(1).says("on a: ").says("there is no executable").says("--send-self");
    assert_eq!(run(&["--send-self"]).succeeds().stdout, "here\n");
    assert_eq!(fs::read_dir(site.0.path().join("tmp")).unwrap().count(), 0);
}

#[test]
fn arguments_variables_and_the_folder_arrive_byte_for_byte() {
    let (site, odd) = (Site::new(), OsStr::from_bytes(b"it's \"$(false)\" *\n\xff"));
    let folder = site.0.path().canonicalize().unwrap().join(odd);
    fs::create_dir(&folder).unwrap();
    let mut command = site.line("-H a sh -c");
    command.arg(r#"printf %s "$0" "$ODD" "$(pwd -P)""#).arg(odd).env("ODD", odd).current_dir(&folder);
    let expected = [odd, odd, folder.as_os_str()].map(OsStr::as_bytes).concat();
    assert_eq!(command.run().succeeds().stdout_bytes, expected);
}

#[test]
fn a_program_runs_across_hosts_whose_ranks_take_turns() {
    let outcome = Site::new().line("-H a,localhost -n 4").arg(program("witness")).run();
    assert_eq!(outcome.succeeds().stdout, "rmpi with 4\n".repeat(4));
}
