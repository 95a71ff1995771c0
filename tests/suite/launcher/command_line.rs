//! Flags, variables, config files, finding the program, and bad input.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{one_line, script, shell};
use crate::support::{Outcome, Run, rmpirun, scratch};

fn run(words: &str) -> Outcome {
    rmpirun().args(words.split_whitespace()).run()
}

fn executable(file: &Path, bytes: &[u8]) {
    // Written by another process: a test that forks meanwhile would keep the file open, and busy.
    shell(r#"cat > "$1" && chmod +x "$1""#).arg(file).run_with_input(bytes).succeeds();
}

#[test]
fn every_rank_is_told_its_place_in_our_words_and_in_hydras() {
    let text = "echo $RMPI_RANK$RMPI_LOCAL_RANK$PMI_RANK$MPI_LOCALRANKID $RMPI_SIZE$RMPI_LOCAL_SIZE$PMI_SIZE$MPI_LOCALNRANKS";
    let outcome = script(3, text).env("RMPI_RANK", "9").env("PMI_SIZE", "9").run();
    assert_eq!(outcome.succeeds().sorted_lines(), ["0000 3333", "1111 3333", "2222 3333"]);
}

#[test]
fn the_number_of_ranks_has_many_spellings() {
    for flags in [
        "-n 3",
        "--n 3",
        "-np 3",
        "--np=3",
        "-n3",
        "-host localhost:3",
        "-H localhost,localhost:2",
        "-n 1 -n 3",
    ] {
        assert_eq!(run(&format!("{flags} echo x")).succeeds().stdout, "x\nx\nx\n", "{flags}");
    }
}

#[test]
fn without_a_count_there_is_a_rank_for_each_available_core() {
    assert_eq!(run("--topology core:5 echo").succeeds().stdout.len(), 5);
    let first_cpu = "$(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*' | head -1)";
    assert_eq!(shell(&format!(r#"taskset -c {first_cpu} "$0" echo x"#)).run().succeeds().stdout, "x\n");
}

#[test]
fn a_variable_stands_for_its_flag_and_the_flag_wins() {
    let with_variables = |flags: &[&str]| {
        rmpirun().envs([("RMPI_NP", "2"), ("RMPI_LABEL", "yes")]).args(flags).args(["echo", "x"]).run()
    };
    assert_eq!(with_variables(&[]).succeeds().sorted_lines(), ["[0] x", "[1] x"]);
    assert_eq!(with_variables(&["-n", "1", "--label=0"]).succeeds().stdout, "x\n");
    one_line(&rmpirun().env("RMPI_NP", "lots").arg("true").run(), 2, &["RMPI_NP", "lots"]);
}

#[test]
fn all_after_the_program_is_the_programs_byte_for_byte() {
    let odd = OsStr::from_bytes(b"caf\xe9 $HOME");
    let outcome =
        rmpirun().args(["-n", "1", "printf", "%s|", "-n", "--help", "", "cc", "a:b", "--"]).arg(odd).run();
    assert_eq!(outcome.succeeds().stdout_bytes, b"-n|--help||cc|a:b|--|caf\xe9 $HOME|");
}

#[test]
fn a_subcommand_counts_only_as_the_first_word() {
    let folder = scratch();
    executable(&folder.path().join("cc"), b"#!/bin/sh\necho mine\n");
    rmpirun().args(["-n", "1", "cc"]).env("PATH", folder.path()).run().succeeds().prints("mine");
}

#[test]
fn programs_share_a_job_and_keep_their_own_options() {
    let show = ["sh", "-c", "echo $RMPI_RANK/$RMPI_SIZE $A $B $C $PWD $(pwd)"];
    let outcome = rmpirun()
        .args(["-genv", "A", "all", "-n", "2", "-env", "B", "x=y", "-x", "C", "-wdir", "/usr"])
        .args(show)
        .args([":", "-x", "B=second", "--env", "C=own", "--wdir", "/"])
        .args(show)
        .env("C", "mine")
        .run();
    let expected = ["0/3 all x=y mine /usr /usr", "1/3 all x=y mine /usr /usr", "2/3 all second own / /"];
    assert_eq!(outcome.succeeds().sorted_lines(), expected);
}

#[test]
fn other_launchers_flags_are_taken_and_mca_gets_one_notice() {
    let outcome = run("--oversubscribe -allow-run-as-root -genvall --mca btl self -mca pml ob1 -n 2 echo x");
    one_line(outcome.prints("x\nx\n"), 0, &["ignoring --mca", "btl, pml"]);
}

#[test]
fn bad_options_get_one_line_and_start_nothing() {
    for (words, cause) in [
        ("-n 0 echo x", "from 1 to 16384"),
        ("-n -1 echo x", "\"-1\""),
        ("-n banana echo x", "\"banana\""),
        ("-n 16385 echo x", "16384"),
        ("-n 99999999999999999999999 echo x", "16384"),
        ("-n 16384 echo x : echo y", "16385 ranks"),
        ("--frobnicate echo x", "unknown flag --frobnicate"),
        ("-n", "-n needs a value"),
        ("-genv A", "-genv needs a name and a value"),
        ("-x =1 echo x", "NAME=VALUE"),
        ("", "no program"),
        ("-n 2", "no program"),
        ("echo x :", "a program on each side"),
        (": echo x", "a program on each side"),
        ("-host localhost:none echo x", "localhost:none"),
        ("echo x : -wdir /no/such/folder echo y", "/no/such/folder"),
        ("-wdir /dev/null echo x", "Not a directory"),
        ("--bind-to shelf echo x", "shelf"),
        ("--buffer-budget 1parsec echo x", "16M"),
        ("-configfile /no/such/file", "/no/such/file"),
        ("-configfile /dev/zero", "16 MiB"),
        ("-configfile /dev/null", "names no program"),
        ("-configfile /dev/null echo x", "not both"),
    ] {
        let outcome = run(words);
        one_line(&outcome, 2, &[cause]);
        assert_eq!(outcome.stdout, "", "{words}");
    }
}

#[test]
fn a_program_that_cannot_run_is_named_and_nothing_starts() {
    let folder = scratch();
    fs::write(folder.path().join("plain"), "echo").unwrap();
    fs::set_permissions(folder.path().join("plain"), fs::Permissions::from_mode(0o644)).unwrap();
    executable(&folder.path().join("crlf"), b"#!/bin/sh\r\necho\r\n");
    executable(&folder.path().join("orphan"), b"#!/no/such/shell\n");
    executable(&folder.path().join("empty"), b"");
    for (name, status, cause) in [
        ("", 127, "name is empty"),
        ("nowhere", 127, "not found"),
        ("./nowhere", 127, "no such file"),
        ("./plain", 126, "not executable"),
        ("/usr", 126, "folder"),
        ("./crlf", 126, "CR LF"),
        ("./orphan", 126, "/no/such/shell"),
        ("./empty", 126, "empty"),
    ] {
        let outcome = rmpirun().args(["echo", "started", ":", name]).current_dir(&folder).run();
        one_line(&outcome, status, &[name, cause]);
        assert_eq!(outcome.stdout, "");
    }
    executable(&folder.path().join("data"), b"\x7fELF\0\0\0\0");
    one_line(
        &rmpirun().args(["-n", "3", "./data"]).current_dir(&folder).run(),
        126,
        &["not a program for this machine"],
    );
}

#[test]
fn a_program_is_found_in_the_current_folder_and_in_its_working_folder() {
    let folder = scratch();
    fs::create_dir(folder.path().join("run 1")).unwrap();
    executable(&folder.path().join("outer"), b"echo outer $1\n");
    executable(&folder.path().join("run 1/inner"), b"#!/bin/sh\necho inner\n");
    let words = ["outer", "a", ":", "-wdir", "run 1", "./outer", "b", ":", "-wdir", "run 1", "./inner"];
    let outcome = rmpirun().args(words).current_dir(&folder).run();
    assert_eq!(outcome.succeeds().sorted_lines(), ["inner", "outer a", "outer b"]);
}

#[test]
fn a_config_file_reads_the_same_however_it_was_saved() {
    let clean = "# a job\n-genv W 'é $x'\n\n-n 2 sh -c 'echo $W' # two\n-n 1 \\\n  echo \"a  b\" :\necho c";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = scratch();
    for bytes in [clean.into(), format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")).into_bytes(), utf16] {
        fs::write(folder.path().join("job"), bytes).unwrap();
        let outcome = rmpirun().args(["-l", "-configfile", "job"]).current_dir(&folder).run();
        assert_eq!(outcome.succeeds().sorted_lines(), ["[0] é $x", "[1] é $x", "[2] a  b", "[3] c"]);
    }
}

#[test]
fn a_fault_in_a_config_file_is_named_with_its_line() {
    for (line, cause) in [
        (&b"-n many true"[..], "\"many\""),
        (b"--what true", "--what"),
        (b"echo 'open", "quote"),
        (b"-n 2", "no program"),
        (b"-configfile job", "no place"),
        (b"echo caf\xe9", "UTF-8"),
    ] {
        let outcome =
            rmpirun().args(["-configfile", "/dev/stdin"]).run_with_input(&[b"true\n\n", line].concat());
        one_line(&outcome, 2, &["/dev/stdin:3: ", cause]);
    }
}

#[test]
fn the_help_fits_a_screen_and_has_an_example() {
    let fits = |Outcome { stdout: help, .. }: &Outcome| {
        assert!(help.lines().count() <= 30 && help.lines().all(|line| line.len() <= 80), "{help}");
    };
    for word in ["--help", "-help", "-h", "help"] {
        fits(run(word).succeeds().prints("rmpirun -n 4 ./heat").prints("--bind-to"));
    }
    let help = run("help").stdout;
    let (names, _) = help.split_once("Commands: ").unwrap().1.split_once("More: ").unwrap();
    for name in names.split(',').map(str::trim) {
        let help = rmpirun().args(["help", name]).run();
        fits(help.succeeds());
        let shows_it =
            |line: &str| line.starts_with("Example: ") && line.contains(&format!("rmpirun {name}"));
        assert!(help.stdout.lines().any(shows_it), "{}", help.stdout);
    }
    fits(rmpirun().args(["topo", "--help"]).run().succeeds().prints("--json").prints(" --map-by"));
    let [takes_hosts, refuses_them] = ["smoke-test", "tune"].map(|name| rmpirun().args(["help", name]).run());
    for flag in ["--hostfile", "--virtual-nodes"] {
        assert!(takes_hosts.stdout.contains(flag) && !refuses_them.stdout.contains(flag), "{flag}");
    }
    rmpirun().args(["help", "options"]).run().succeeds().prints("--bind-to").prints("--trace-limit");
    run("--version").succeeds().prints(env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_launcher_raises_its_own_limit_on_files_and_not_the_ranks() {
    let outcome = shell(r#"ulimit -Sn 64; "$0" -n 100 sh -c 'ulimit -Sn'"#).run();
    assert_eq!(outcome.succeeds().stdout, "64\n".repeat(100));
    let outcome = shell(r#"ulimit -n 64; "$0" -n 100 echo x"#).run();
    one_line(&outcome, 1, &["100 ranks", "ulimit -Hn"]);
    assert_eq!(outcome.stdout, "");
}

#[test]
fn ranks_inherit_the_users_descriptors_and_of_the_launchers_only_those_for_joining() {
    for ranks in [2, 100] {
        let outcome = shell(&format!(r#""$0" -n {ranks} sh -c 'ls -m /proc/$$/fd; :' 77</dev/null"#)).run();
        let alone = shell("sh -c 'ls -m /proc/$$/fd; :' 77</dev/null").run();
        // The auditor, the launcher's file, five libraries and the socket for PMI.
        let own = outcome.succeeds().stdout.replace(" 40, 41, 42, 43, 44, 45, 46, 47,", "");
        assert_eq!(own, alone.prints("77").stdout.repeat(ranks));
    }
}

#[test]
fn a_job_of_4096_ranks_runs_or_is_refused_by_the_limit_on_files() {
    let outcome = run("-n 4096 printenv RMPI_RANK");
    let (_, hard) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    if hard < 3 * 4096 + 32 {
        return one_line(&outcome, 1, &["ulimit -Hn"]);
    }
    let mut ranks: Vec<usize> = outcome.succeeds().stdout.lines().map(|line| line.parse().unwrap()).collect();
    ranks.sort_unstable();
    assert!(ranks.into_iter().eq(0..4096));
}
