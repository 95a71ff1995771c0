//! Which rank reads the input, files for the output, and a rank under gdb.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::PtyMaster;
use nix::sys::termios::tcgetattr;

use super::stdio::on_terminal;
use super::{eventually, one_line, read_until, script, shell};
use crate::support::{Run, job, program, rmpirun, scratch};

const BOTH: &str = "echo out $RMPI_RANK; echo err $RMPI_RANK >&2";

#[test]
fn stdin_goes_to_the_rank_named_or_stays_unread() {
    let outcome = rmpirun().args(["-l", "-n", "3", "--stdin", "2", "cat"]).run_with_input(b"text\n");
    assert_eq!(outcome.succeeds().stdout, "[2] text\n");
    let outcome = shell(r#""$0" -l -n 2 --stdin none cat; cat"#).run_with_input(b"text\n");
    assert_eq!(outcome.succeeds().stdout, "text\n");
}

#[test]
fn a_rank_that_the_job_lacks_is_refused() {
    for flag in ["--stdin", "--debug"] {
        one_line(&rmpirun().args(["-n", "2", flag, "2", "cat"]).run(), 2, &[flag, "the ranks are 0 to 1"]);
    }
    one_line(&rmpirun().args(["--stdin", "some", "cat"]).run(), 2, &["a rank, all or none"]);
}

#[test]
fn each_rank_gets_the_files_that_a_pattern_names() {
    let folder = scratch();
    let read = |file: &str| fs::read_to_string(folder.path().join(file)).unwrap();
    let run =
        |flags: &[&str]| rmpirun().args(flags).args(["-n", "2", "sh", "-c", BOTH]).current_dir(&folder).run();
    fs::write(folder.path().join("all"), "from an earlier run\n").unwrap();

    let outcome = run(&["--stdout", "logs/%g.%r 100%%"]);
    assert_eq!(
        (outcome.succeeds().says("err 0").says("err 1").stdout.len(), read("logs/0.1 100%")),
        (0, "out 1\n".into())
    );
    assert_eq!(run(&["-outfile-pattern", "%r", "-errfile-pattern", "./%r"]).succeeds().stderr, "");
    assert_eq!([read("0"), read("1")], ["out 0\nerr 0\n", "out 1\nerr 1\n"]);
    run(&["--stderr", "all"]).succeeds().prints("out 1");
    assert!(["err 0\nerr 1\n", "err 1\nerr 0\n"].contains(&&*read("all")));
    run(&["--output-filename", "%r"]).succeeds();
    assert_eq!([read("%r/1/rank.0/stdout"), read("%r/1/rank.1/stderr")], ["out 0\n", "err 1\n"]);
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_any_is_emptied() {
    let folder = scratch();
    fs::write(folder.path().join("0"), "kept").unwrap();
    fs::create_dir(folder.path().join("1")).unwrap();
    let run = |pattern| script(2, BOTH).env("RMPI_STDOUT", pattern).current_dir(&folder).run();
    one_line(&run("%r"), 2, &[r#"cannot write output to "1": it is a folder"#]);
    one_line(&run("%d"), 2, &["%r, %g"]);
    assert_eq!(fs::read_to_string(folder.path().join("0")).unwrap(), "kept");
}

/// Reads the screen up to and including `end`.
#[track_caller]
fn see(screen: &mut PtyMaster, end: &str) -> String {
    let (mut text, mut byte) = (Vec::new(), [0]);
    while !text.ends_with(end.as_bytes()) {
        let is_ready = poll(&mut [PollFd::new(screen.as_fd(), PollFlags::POLLIN)], 60_000u16) == Ok(1);
        assert!(is_ready && screen.read_exact(&mut byte).is_ok(), "no {end:?} after {}", text.escape_ascii());
        text.extend(byte);
    }
    String::from_utf8_lossy(&text).into_owned()
}

#[test]
fn on_a_terminal_the_status_is_shown_until_the_job_ends() {
    let mut watched = job(2, "stalls").arg("busy").start();
    read_until(&mut watched, "ready\n");
    let pid = watched.child.id().to_string();
    eventually("the job answers", || rmpirun().args(["status", &pid]).run().status.success());
    let (mut shell, mut terminal) =
        on_terminal(&format!(r#"echo ready; TERM=xterm "$0" status {pid} >&2; exit $?"#));
    read_until(&mut shell, "ready\n");
    (0..2).for_each(|_| _ = see(&mut terminal, "rank 1: MPI_Allreduce"));
    watched.finish().succeeds();
    see(&mut terminal, "ended");
    shell.finish().succeeds();
}

#[test]
fn gdb_gets_the_keys_and_the_others_wait_for_its_rank() {
    let (mut shell, mut terminal) = on_terminal(&format!(
        r#"echo ready; TERM=dumb "$0" --stall-warning 0 -n 2 --debug 0 '{}' none >&2; exit $?"#,
        program("crashes").display()
    ));
    read_until(&mut shell, "ready\n");
    let mut screen = see(&mut terminal, "(gdb) ");
    for (keys, answer) in [
        ("\x03", "Quit"),
        ("break MPI_Barrier\ny\nrun\n", "Breakpoint 1, "),
        ("shell sleep 2\nprint 6 * 7\n", "= 42"),
        ("continue\n", "exited normally"),
    ] {
        terminal.write_all(keys.as_bytes()).unwrap();
        screen += &(see(&mut terminal, answer) + &see(&mut terminal, "(gdb) "));
    }
    terminal.write_all(b"quit\n").unwrap();
    shell.finish().succeeds();
    assert!(!screen.contains("deadlock"), "{screen}");
}

#[test]
fn a_deadlock_under_gdb_is_told_and_can_be_looked_into() {
    let (mut shell, mut terminal) = on_terminal(&format!(
        r#"echo ready; TERM=dumb "$0" -n 2 --debug 1 '{}' deadlock >&2; exit $?"#,
        program("measured").display()
    ));
    read_until(&mut shell, "ready\n");
    see(&mut terminal, "(gdb) ");
    for (keys, answer) in [("run\n", "Ctrl-C stops"), ("\x03", "(gdb) "), ("backtrace -1\n", "in main ")] {
        terminal.write_all(keys.as_bytes()).unwrap();
        see(&mut terminal, answer);
    }
    terminal.write_all(b"kill\ny\n").unwrap();
    shell.finish().exits_with(1);
}

#[test]
fn the_terminal_is_put_back_when_gdb_is_killed_with_its_job() {
    let folder = scratch();
    let (mut shell, mut terminal) = on_terminal(&format!(
        r#"cd '{}'; set +m; echo ready; read go
           "$0" --debug 1 sh -c 'until [ -e fail ]; do sleep 0.02; done; exit 3' : cat >&2; echo $?; read go"#,
        folder.path().display()
    ));
    read_until(&mut shell, "ready\n");
    let before = tcgetattr(&terminal).unwrap().local_flags;
    terminal.write_all(b"\n").unwrap();
    see(&mut terminal, "(gdb) ");
    assert_ne!(tcgetattr(&terminal).unwrap().local_flags, before);
    fs::write(folder.path().join("fail"), "").unwrap();
    assert_eq!(read_until(&mut shell, "\n"), "3\n");
    assert_eq!(tcgetattr(&terminal).unwrap().local_flags, before);
}

#[test]
fn an_abort_stops_in_gdb() {
    let outcome =
        job(2, "fate").env("RMPI_DEBUG", "1").args(["abort", "6"]).run_with_input(b"run\nbt\ncontinue\n");
    outcome.exits_with(6).prints("SIGTRAP").prints("in main ").says("this rank has aborted with code 6");
}
