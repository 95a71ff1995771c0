//! Input and output.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::Signal;

use super::{all_die, eventually, one_line, read_pids, read_until, script, send, shell, state};
use crate::support::{Run, Running, job, program, rmpirun, scratch};

#[test]
fn rank_0_gets_stdin_and_any_bytes_pass_unchanged() {
    let bytes: Vec<u8> = (0..3_000_001_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    let outcome = rmpirun().args(["-n", "3", "cat"]).run_with_input(&bytes);
    assert!(outcome.succeeds().stdout_bytes == bytes);
}

#[test]
fn stdout_and_stderr_stay_apart_and_keep_their_order_when_joined() {
    let outcome = script(1, "echo a; echo b >&2; echo c").run();
    assert_eq!((&*outcome.succeeds().stdout, &*outcome.stderr), ("a\nc\n", "b\n"));
    let outcome = shell(r#""$0" -n 1 sh -c 'echo a; echo b >&2; echo c' 2>&1"#).run();
    assert_eq!(outcome.succeeds().stdout, "a\nb\nc\n");
}

#[test]
fn long_lines_of_different_ranks_never_mix() {
    const LEN: usize = 1_000_000;
    let outcome =
        script(4, &format!("for i in 1 2 3; do head -c {LEN} /dev/zero | tr '\\0' $RMPI_RANK; echo; done"))
            .run();
    let expected: Vec<_> = (0..12).map(|line| (line / 3).to_string().repeat(LEN)).collect();
    assert!(outcome.succeeds().sorted_lines() == expected);
}

#[test]
fn many_short_lines_arrive_whole_and_in_each_ranks_order() {
    let outcome = rmpirun().args(["-l", "-n", "5", "seq", "50000"]).run();
    for rank in 0..5 {
        let label = format!("[{rank}] ");
        let numbers = outcome.succeeds().stdout.lines().filter_map(|line| line.strip_prefix(&label));
        assert!(numbers.map(|number| number.parse::<u32>().unwrap()).eq(1..=50_000));
    }
}

#[test]
fn tags_name_the_rank_and_the_stream() {
    let outcome = shell(r#""$0" --tag-output -n 2 sh -c 'printf a; echo b >&2' 2>&1"#).run();
    let expected = ["[1,0]<stderr>:b", "[1,0]<stdout>:a", "[1,1]<stderr>:b", "[1,1]<stdout>:a"];
    assert_eq!(outcome.succeeds().sorted_lines(), expected);
}

#[test]
fn a_prompt_is_shown_before_its_answer_is_read() {
    let mut job = script(1, "printf 'name? '; read name; echo hello $name").start();
    assert_eq!(read_until(&mut job, "? "), "name? ");
    job.child.stdin.as_mut().unwrap().write_all(b"you\n").unwrap();
    assert_eq!(job.finish().succeeds().stdout, "hello you\n");
}

#[test]
fn an_unfinished_line_does_not_silence_the_others_for_good() {
    let folder = scratch();
    let text = "if [ $RMPI_RANK = 0 ]; then printf open; cat; else until [ -e go ]; do sleep 0.02; done; echo other; fi";
    let mut job = script(2, text).current_dir(&folder).start();
    read_until(&mut job, "open");
    File::create(folder.path().join("go")).unwrap();
    assert_eq!(read_until(&mut job, "other\n"), "\nother\n");
    job.finish().succeeds();
}

#[test]
fn lines_printed_before_a_crash_reach_a_file() {
    let folder = scratch();
    let crash = |words: &str| {
        let text = format!(r#""$0" {words} > out; status=$?; cat out; exit $status"#);
        shell(&text).arg(program("fate")).current_dir(&folder).run()
    };
    crash(r#"-n 2 "$1" signal 11"#).exits_with(139).prints("rank 0 of 2").prints("rank 1 of 2");
    assert_eq!(crash(r#"-n 1 "$1" crash-early"#).exits_with(139).stdout, "before init\n");
}

#[test]
fn a_failures_message_starts_on_a_line_of_its_own() {
    script(1, "printf half >&2; exit 3").run().exits_with(3).says("half\nrmpirun: rank 0");
}

#[test]
fn when_the_reader_leaves_the_job_ends_quietly() {
    let outcome = shell(r#"set -o pipefail; "$0" -n 3 yes | head -2"#).run();
    assert_eq!((&*outcome.exits_with(141).stdout, &*outcome.stderr), ("y\ny\n", ""));
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    one_line(&shell(r#""$0" -n 2 echo x > /dev/full"#).run(), 1, &["No space left"]);
}

#[test]
fn closed_streams_do_no_harm() {
    shell(r#""$0" -n 2 sh -c 'cat; echo x; echo y >&2' <&- >&- 2>&-"#).run().succeeds();
}

#[test]
fn output_of_a_ranks_background_process_is_not_waited_for_without_end() {
    let outcome = script(1, "sleep 1000 & echo $!").run();
    let pid = outcome.succeeds().stdout.trim().parse().unwrap();
    assert_ne!(state(pid), 'Z');
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGKILL).unwrap();
}

#[test]
fn a_reader_that_takes_nothing_holds_up_neither_memory_nor_the_end() {
    let mut job = script(2, "if [ $RMPI_RANK = 0 ]; then read go; exit 5; fi; echo $$; exec yes").start();
    let pids = read_pids(&mut job, 1);
    let written = || fs::read_to_string(format!("/proc/{}/io", pids[0])).ok();
    let mut before = None;
    eventually("the writer is held up", || {
        std::mem::replace(&mut before, written()) == before && state(pids[0]) == 'S'
    });
    job.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    all_die(&pids);
    let outcome = job.finish();
    one_line(&outcome, 5, &["rank 0"]);
    assert!(outcome.stdout.len() < 8 << 20, "{} bytes were kept", outcome.stdout.len());
}

#[test]
fn a_signal_ends_a_launcher_whose_reader_takes_nothing() {
    let mut job = script(2, "echo $$; exec yes").env("RMPI_GRACE", "0").start();
    read_pids(&mut job, 1);
    send(&job, Signal::SIGTERM);
    assert_eq!(job.child.wait().unwrap().code(), Some(143));
}

/// A shell with job control on a terminal of its own, and that terminal's keyboard. Its stdout is a pipe.
pub fn on_terminal(text: &str) -> (Running, PtyMaster) {
    let keyboard = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    grantpt(&keyboard).and(unlockpt(&keyboard)).unwrap();
    let mut command = shell(&format!("exec <>{} 2>&0; set -m; {text}", ptsname_r(&keyboard).unwrap()));
    // SAFETY: `setsid` may be called after a fork.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    (command.start(), keyboard)
}

#[test]
fn what_is_typed_reaches_rank_0_until_ctrl_d() {
    let (mut shell, mut keyboard) = on_terminal(r#""$0" -l -n 2 cat; exit $?"#);
    keyboard.write_all(b"one\n").unwrap();
    assert_eq!(read_until(&mut shell, "\n"), "[0] one\n");
    keyboard.write_all(b"\x04").unwrap();
    shell.finish().succeeds();
}

#[test]
fn a_background_job_is_not_stopped_by_typing_and_reads_once_in_the_foreground() {
    let folder = scratch();
    let (mut shell, mut keyboard) = on_terminal(&format!(
        r#"cd '{}'; "$0" -n 1 sh -c 'until [ -e typed ]; do sleep 0.02; done; echo running; head -1' &
           until [ -e seen ]; do sleep 0.02; done; fg >/dev/null"#,
        folder.path().display()
    ));
    keyboard.write_all(b"typed\n").unwrap();
    File::create(folder.path().join("typed")).unwrap();
    read_until(&mut shell, "running\n");
    File::create(folder.path().join("seen")).unwrap();
    assert_eq!(shell.finish().succeeds().stdout, "typed\n");
}

#[test]
fn ctrl_z_suspends_the_ranks_and_ctrl_c_ends_them() {
    let (mut shell, mut keyboard) =
        on_terminal(r#""$0" -n 2 sh -c 'echo $$; exec sleep 1000'; read go; fg >/dev/null"#);
    let pids = read_pids(&mut shell, 2);
    keyboard.write_all(b"\x1a").unwrap();
    eventually("the ranks are suspended", || pids.iter().all(|&pid| state(pid) == 'T'));
    eventually("the shell has the terminal", || {
        nix::unistd::tcgetpgrp(&keyboard).unwrap().as_raw() == shell.child.id() as i32
    });
    keyboard.write_all(b"\n").unwrap();
    eventually("the ranks run again", || pids.iter().all(|&pid| state(pid) == 'S'));
    keyboard.write_all(b"\x03").unwrap();
    shell.finish().exits_with(130);
    all_die(&pids);
}

#[test]
fn a_line_is_shown_while_its_rank_still_runs() {
    let mut running = job(2, "fate").arg("wait").start();
    assert!(read_pids(&mut running, 2).into_iter().all(|pid| state(pid) != 'Z'));
}
