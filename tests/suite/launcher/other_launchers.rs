//! Command lines that were written for other MPIs' launchers and compiler wrappers.

use std::fs;

use crate::support::*;

const MACHINE: &str = "pack:2 core:2 pu:2";

/// A job whose options are these words, and whose ranks run a script.
fn with(options: &str, script: &str) -> std::process::Command {
    let mut command = rmpirun();
    command.args(options.split_whitespace()).args(["sh", "-c", script]);
    command
}

/// Each rank's CPUs on a pretended machine.
fn bindings(options: &str) -> String {
    let outcome = with(options, "").env("RMPI_TOPOLOGY", MACHINE).env("RMPI_REPORT_BINDINGS", "1").run();
    let lists = outcome.succeeds().stderr.lines().map(|line| line.rsplit(' ').nth(1).unwrap());
    Vec::from_iter(lists).join(" ")
}

#[test]
fn their_ways_to_place_ranks_are_honored() {
    for (options, expected) in [
        ("-c 2 --bind-to-core", "0-1 2-3"),
        ("-npersocket 1", "0-3 4-7"),
        ("-n 4 --map-by socket --bind-to core", "0-1 4-5 2-3 6-7"),
        ("-n 4 --map-by socket --bind-to core --rank-by core", "0-1 2-3 4-5 6-7"),
        ("-n 3 -bind-to user:5,0+1", "5 0-1 5"),
        ("--map-by pe-list=3,0-1:ordered", "6-7 0-1 2-3"),
        ("--use-hwthread-cpus --bind-to hwthread", "0 1 2 3 4 5 6 7"),
        ("-n 5 -soft 1,2:8:2 --mca hwloc_base_binding_policy core", "0-1 2-3 4-5 6-7"),
    ] {
        assert_eq!(bindings(options), expected, "{options}");
    }
}

#[test]
fn a_rank_file_places_each_rank_or_its_bad_line_is_named() {
    let folder = scratch();
    let file = folder.path().join("ranks");
    let options = format!("--rankfile {}", file.display());
    fs::write(&file, "\u{feff}# mine\r\nrank 1=+n0 slot=1:*\r\nrank 0 = localhost slot=0:1,1:0\r\n").unwrap();
    assert_eq!(bindings(&options), "2-5 4-7");
    for (text, cause) in [
        ("rank 0=a slot=0\nrank 0=a slot=1", ":2: this is the second line for rank 0"),
        ("rank 1=a slot=0", "has no line for rank 0"),
        ("rank 0=a", ":1: a line must be like"),
        ("rank 0=localhost slot=9999", "rank 0: there is no core 9999"),
    ] {
        fs::write(&file, text).unwrap();
        with(&options, "").run().exits_with(2).says(cause);
    }
}

#[test]
fn a_rank_file_overrides_other_mappings() {
    let folder = scratch();
    let lines =
        ["a", "a", "b", "b"].iter().zip(0..).map(|(host, rank)| format!("rank {rank}={host} slot=0\n"));
    fs::write(folder.path().join("ranks"), String::from_iter(lines)).unwrap();
    fs::write(folder.path().join("shell"), "export NODE=$1; shift; exec sh -c \"$*\"").unwrap();
    for options in ["--rankfile ranks --map-by node", "--map-by rankfile:file=ranks:oversubscribe -N 1"] {
        let mut job = with(options, "echo $RMPI_RANK$NODE");
        let outcome = job.env("RMPI_REMOTE_SHELL", "sh shell").current_dir(&folder).run();
        outcome.succeeds().prints("0a").prints("1a").prints("2b").prints("3b");
    }
}

#[test]
fn open_mpis_list_of_variables_is_exported() {
    with("-n 1 --mca mca_base_env_list A=1;B=2", "echo $A$B").run().succeeds().prints("12\n");
}

#[test]
#[ignore = "needs two CPUs"]
fn a_set_of_cores_confines_ranks_that_are_not_bound() {
    let outcome = with("-n 2 --use-hwthread-cpus --cpu-set 1", "nproc").env_remove("OMP_NUM_THREADS").run();
    assert_eq!(outcome.succeeds().stdout, "1\n1\n");
}

#[test]
fn a_host_without_slots_gets_no_rank() {
    assert_eq!(with("-H nowhere:0,localhost:3", "echo").run().succeeds().stdout, "\n\n\n");
    with("-H nowhere:0", "").run().exits_with(2).says("no host that has a slot");
    with("-H localhost:2 -nolocal", "").run().exits_with(2).says("--nolocal leaves no host");
}

#[test]
fn ranks_have_open_mpis_variables_and_still_join() {
    let script =
        "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $OMPI_COMM_WORLD_LOCAL_RANK; $0 >/dev/null";
    let outcome = with("-n 3 --virtual-nodes 2", script).arg(program("witness")).run();
    assert_eq!(outcome.succeeds().sorted_lines(), ["0/3 0", "1/3 1", "2/3 0"]);
}

#[test]
fn all_ranks_read_the_whole_input_whoever_does_not() {
    let input = vec![b'x'; 3 << 20];
    let script = "[ $RMPI_RANK = 1 ] && exec sleep 1; wc -c";
    for options in ["-n 4 --stdin all", "-n 4 -s all --virtual-nodes 2"] {
        assert_eq!(with(options, script).run_with_input(&input).succeeds().sorted_lines(), ["3145728"; 3]);
    }
    let folder = scratch();
    fs::write(folder.path().join("input"), input).unwrap();
    let mut from_file = command("sh");
    from_file.args(["-c", "$0 -n 2 --stdin all wc -c <input", RMPIRUN]).current_dir(&folder);
    assert_eq!(from_file.run().succeeds().sorted_lines(), ["3145728"; 2]);
}

#[test]
fn output_is_labeled_merged_and_stamped() {
    let outcome = with("-n 2 -prepend-pattern <%r> --merge-stderr-to-stdout", "echo a >&2").run();
    assert_eq!(outcome.succeeds().sorted_lines(), ["<0>a", "<1>a"]);
    for options in ["-n 1 --output tag,timestamp", "-n 2 --output=timestamp,tag --virtual-nodes 2"] {
        let outcome = with(options, "echo a").run();
        let shape = outcome.succeeds().sorted_lines()[0].replace(char::is_numeric, "0");
        assert_eq!(shape, "0000-00-00 00:00:00.000 [0,0]<stdout>:a");
    }
}

#[test]
fn the_standards_own_options_work() {
    let (folder, arch) = (scratch(), std::env::consts::ARCH);
    let mut job = rmpirun();
    job.args(["-n", "2", "-host", "localhost", "-arch", arch, "-wdir"]).arg(folder.path());
    job.arg("-path").arg(program("witness").parent().unwrap()).arg("witness");
    job.run().succeeds().prints("rmpi with 2");
    with("-arch sparc", "").run().exits_with(2).says("-arch is not supported");

    // Before `MPI_Init`, and after it.
    let script = "import ctypes\nmpi = ctypes.CDLL('libmpi.so.12')\n\
                  assert mpi.MPI_Info_free(None) and not mpi.MPI_Init(None, None) and mpi.MPI_Barrier(0)\n\
                  assert mpi.MPI_Comm_rank(0x44000000, None) and not mpi.MPI_Finalize()";
    let python = |options: &[&str]| rmpirun().args(options).args(["-n", "2", "python3", "-c", script]).run();
    python(&["-initial-errhandler", "mpi_errors_return"]).succeeds();
    python(&[]).fails().says("MPI_Info_free");
}

#[test]
fn what_is_ignored_or_refused_or_mistyped_is_named() {
    with("-n 1 -disable-auto-cleanup", "").run().succeeds().says("a rank that fails ends its job");
    assert_eq!(with("-n 1 -q --mca btl self", "").run().succeeds().stderr, "");
    with("--xterm 0", "").run().exits_with(2).says("--xterm is not supported").says("--debug RANK");
    with("--bnid-to core", "").run().exits_with(2).says("did you mean --bind-to?");
    rmpirun().args(["instal", "here"]).run().exits_with(127).says("did you mean `rmpirun install`?");
    rmpirun().args(["help", "launchers"]).run().succeeds().prints("-npersocket");
    rmpirun().args(["--called-as", "mpirun", "--version"]).run().succeeds().prints("MPICH");
}

#[test]
fn the_wrappers_take_the_options_of_theirs() {
    let cc = |words: &[&str]| rmpirun().arg("cc").args(words).run();
    let shown = cc(&["-cc=my cc", "-mt_mpi", "-mpi-abi", "-profile=tool", "-show"]);
    assert!(shown.succeeds().prints(" -ltool ").prints("-lmpi_abi").stdout.starts_with("my cc -I"));
    assert!(!shown.stdout.contains("mt_mpi"));
    assert_eq!(cc(&["--showme:libs"]).succeeds().stdout, "mpi\n");
    cc(&["-echo", "-cc=true", "a.c"]).succeeds().prints("true -I");
    cc(&["-check_mpi", "a.c"]).fails().says("`rmpirun --check`");
}
