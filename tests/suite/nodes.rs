//! The launcher of a job on several nodes: what ranks start with, their stdio, how the job ends, and its reports.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::launcher::{
    all_die, eventually, one_line, read_pids, read_until, script, send, shell, state, wrapper,
};
use crate::support::{Outcome, Run, Running, job, program, rmpirun, scratch};

fn on(nodes: usize, mut command: Command) -> Command {
    command.env("RMPI_VIRTUAL_NODES", nodes.to_string());
    command
}

fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

#[test]
fn ranks_are_numbered_in_the_job_and_on_their_node() {
    let text = "echo $RMPI_RANK/$RMPI_SIZE $RMPI_LOCAL_RANK/$RMPI_LOCAL_SIZE";
    let expected = ["0/5 0/2", "1/5 1/2", "2/5 0/2", "3/5 1/2", "4/5 0/1"];
    assert_eq!(on(3, script(5, text)).run().succeeds().sorted_lines(), expected);
    assert_eq!(on(9, script(2, text)).run().succeeds().sorted_lines(), ["0/2 0/1", "1/2 0/1"]);
    let two = on(2, rmpirun()).args("-l -n 1 echo a : -n 3 echo b".split(' ')).run();
    assert_eq!(two.succeeds().sorted_lines(), ["[0] a", "[1] b", "[2] b", "[3] b"]);
}

#[test]
fn arguments_arrive_unchanged_and_are_on_no_agents_command_line() {
    let odd = "a 'b' \"$c\"\n`d` \\";
    let text =
        r#"[ $RMPI_RANK = 1 ] && printf '%s|%s|' "$0" "$ODD" && tr '\0' ' ' </proc/$PPID/cmdline; true"#;
    let outcome = on(2, script(2, text)).arg(odd).env("ODD", odd).run();
    assert_eq!(outcome.succeeds().stdout, format!("{odd}|{odd}|rmpirun --rmpi-node-agent "));
}

#[test]
fn variables_that_describe_the_callers_machine_stay_behind() {
    let mut job = rmpirun();
    job.args(["--remote-shell", "sh -c 'exec env -i \"$1\"'", "--hosts", "far", "/usr/bin/env"]);
    let outcome = job.envs([("HOSTNAME", "near"), ("SSH_TTY", "near"), ("HOSTNAMES", "all")]).run();
    assert!(outcome.succeeds().stdout.contains("HOSTNAMES=all") && !outcome.stdout.contains("=near"));
}

#[test]
fn virtual_nodes_are_placed_together() {
    let options = ["--topology", "core:4", "--bind-to", "core", "--report-bindings", "-n", "4", "true"];
    let outcome = on(2, rmpirun()).args(options).run();
    let lines: Vec<_> = outcome.succeeds().stderr.lines().collect();
    assert_eq!(lines.len(), 4);
    for (rank, line) in lines.iter().enumerate() {
        assert!(line.ends_with(&format!("-v{} is bound to CPUs {rank} (pretended)", rank / 2)), "{line}");
    }
}

#[test]
fn any_bytes_pass_to_a_remote_rank_and_back() {
    let input: Vec<u8> = (0..1_000_000u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let outcome = on(3, script(3, "cat; echo $RMPI_RANK >&2")).env("RMPI_STDIN", "2").run_with_input(&input);
    assert!(outcome.succeeds().stdout_bytes == input);
    assert_eq!(outcome.stderr.len(), 6);
}

#[test]
fn lines_of_different_nodes_stay_whole_and_in_order() {
    let outcome = on(2, script(4, "seq 20000")).env("RMPI_LABEL", "1").run();
    for rank in 0..4 {
        let label = format!("[{rank}] ");
        let numbers = outcome.succeeds().stdout.lines().filter_map(|line| line.strip_prefix(&label));
        assert!(numbers.map(|number| number.parse::<u32>().unwrap()).eq(1..=20000));
    }
}

#[test]
fn a_reader_that_leaves_or_takes_nothing_does_not_keep_the_job() {
    let left = on(2, shell(r#"set -o pipefail; "$0" -n 2 yes | head -1"#)).run();
    assert_eq!((&left.exits_with(141).stdout[..], &left.stderr[..]), ("y\n", ""));

    let text = "echo $$ >&2; head -c 200000 /dev/zero; echo $$ >&2; exec yes";
    let mut running = on(2, script(2, text)).env("RMPI_GRACE", "0").start();
    // By the third line a rank has written more than the reader's pipe holds.
    let lines = BufReader::new(running.child.stderr.as_mut().unwrap()).lines().take(3);
    let mut pids: Vec<i32> = lines.map(|line| line.unwrap().parse().unwrap()).collect();
    pids.push(running.child.id() as i32);
    send(&running, Signal::SIGTERM);
    all_die(&pids);
    running.finish().exits_with(143);
}

/// Runs a script on two nodes, with a named pipe for stdout, which they relay as they do a file on NFS.
/// What comes out of the pipe is the outcome's stdout.
fn relayed(ranks: usize, stderr: &str, text: &str) -> Outcome {
    let job = r#"set -e; mkfifo all; touch errors; cat all &
                 "$0" -n $1 --stdout all --stderr $2 sh -c "$3"; wait; cat errors >&2"#;
    let (mut command, folder) = (on(2, shell(job)), scratch());
    command.args([&ranks.to_string(), stderr, text]).env("RMPI_LABEL", "1").current_dir(&folder).run()
}

#[test]
fn a_relayed_file_has_one_writer_and_loses_no_line() {
    for stderr in ["all", "errors"] {
        let outcome = relayed(4, stderr, r#"seq -f "$RMPI_RANK %g" 20000 && echo last >&2"#);
        let all = &outcome.succeeds().stdout;
        for rank in ["0 ", "1 ", "2 ", "3 "] {
            let numbers = all.lines().filter_map(|line| line.strip_prefix(rank));
            assert!(numbers.map(|number| number.parse::<u32>().unwrap()).eq(1..=20000));
        }
        let errors = if stderr == "all" { all } else { &outcome.stderr };
        assert_eq!(errors.lines().filter(|&line| line == "last").count(), 4);
    }
}

#[test]
fn a_relayed_file_gets_the_bytes_unchanged_and_a_cut_is_told() {
    let unfinished = relayed(4, "errors", "printf abc");
    assert_eq!((&unfinished.succeeds().stdout[..], &unfinished.stderr[..]), ("abcabcabcabc", ""));
    let outlived = relayed(2, "errors", "(while sleep 1; do echo || exit; done) & echo early");
    outlived.succeeds().prints("early").says("its further output cannot reach the file");
}

#[test]
fn ranks_write_a_shared_local_file_themselves() {
    let folder = scratch();
    let text = "(for _ in $(seq 600); do [ -e over ] && break; sleep 0.1; done; printf late) & printf abc";
    on(2, script(2, text)).env("RMPI_STDOUT", "all").current_dir(&folder).run().succeeds();
    fs::write(folder.path().join("over"), "").unwrap();
    eventually("the late output", || fs::read(folder.path().join("all")).unwrap() == b"abcabclatelate");
}

#[test]
fn nodes_share_an_output_file_or_have_their_own() {
    let folder = scratch();
    fs::write(folder.path().join("all"), "old\n").unwrap();
    fs::create_dir(folder.path().join("1")).unwrap();
    let refused = on(2, script(2, "true"))
        .envs([("RMPI_STDOUT", "all"), ("RMPI_STDERR", "%r")])
        .current_dir(&folder)
        .run();
    one_line(&refused, 2, &[r#"cannot write output to "1": it is a folder"#]);
    assert_eq!(fs::read_to_string(folder.path().join("all")).unwrap(), "old\n");
    let mut command = on(2, script(4, "echo x; echo $RMPI_RANK >&2"));
    command.envs([("RMPI_STDOUT", "all"), ("RMPI_STDERR", "%p/%r")]).current_dir(&folder).run().succeeds();
    let read = |file| fs::read_to_string(folder.path().join(file)).unwrap();
    assert_eq!([read("all"), read("0/1"), read("1/2")], ["x\nx\nx\nx\n", "1\n", "2\n"]);
}

#[test]
fn nothing_starts_unless_every_node_can() {
    let outcome = on(2, rmpirun()).args("-n 1 echo started : -n 1 no-such-program".split(' ')).run();
    one_line(&outcome, 127, &["no-such-program", "-v1)"]);
    assert_eq!(outcome.stdout, "");
    one_line(&on(2, script(2, "true")).env("RMPI_DEBUG", "1").run(), 2, &["--debug needs all ranks on this"]);
    one_line(&rmpirun().arg("--rmpi-node-agent").run_with_input(b"hello\n"), 1, &["no job has come"]);
}

#[test]
fn a_fault_on_one_node_ends_all_and_is_told_once() {
    let fates = [&["ok"][..], &["signal", "11"], &["abort", "6"], &["exit", "0"], &["fail-late", "4"]];
    let [ok, crash, abort, exit, late] =
        fates.map(|fate| on(2, job(4, "fate")).args(fate).start()).map(Running::finish);
    assert_eq!(ok.succeeds().prints("rank 3 of 4").stderr, "");
    crash
        .exits_with(139)
        .says("rank 3 (")
        .says("-v1) died of SIGSEGV")
        .says("stopped the other 3\n")
        .says(" main at ");
    one_line(abort.prints("last words"), 6, &["rank 3", "-v1) aborted with code 6", "stopped the other 3"]);
    one_line(&exit, 1, &["rank 3", "without calling MPI_Finalize"]);
    one_line(late.prints("results"), 4, &["rank 3", "status 4"]);
}

#[test]
fn a_node_that_never_calls_mpi_is_missed_whichever_comes_first() {
    let texts = [
        r#"[ $RMPI_RANK = 1 ] && exec sleep 0.3; exec "$0" ok"#,
        r#"[ $RMPI_RANK = 1 ] && exit; sleep 0.3; exec "$0" ok"#,
    ];
    for outcome in texts.map(|text| on(2, wrapper(2, text)).start()).map(Running::finish) {
        one_line(&outcome, 1, &["rank 1", "without calling MPI_Init"]);
    }
}

#[test]
fn signals_reach_every_node() {
    let text =
        "trap 'echo usr1' USR1; trap 'echo saved; exit' INT; echo $$; while :; do sleep 0.05; done 2>&-";
    let mut running = on(2, script(2, text)).start();
    read_pids(&mut running, 2);
    send(&running, Signal::SIGUSR1);
    read_until(&mut running, "usr1\nusr1\n");
    send(&running, Signal::SIGINT);
    let outcome = running.finish();
    one_line(&outcome, 130, &["the job was ended by SIGINT\n"]);
    assert_eq!(outcome.stdout, "saved\nsaved\n");
}

/// Long enough for a loaded machine.
const LINK_TIMEOUT: (&str, &str) = ("RMPI_LINK_TIMEOUT", "3");
/// By then a launcher or a rank that waits for a silent one has given up.
const BEYOND: Duration = Duration::from_secs(6);

/// A job of two nodes that runs until its stdin ends, with its ranks' processes and their agents.
fn two_nodes() -> (Running, Vec<i32>, Vec<i32>) {
    let text = "echo $RMPI_RANK $$ $PPID; [ $RMPI_RANK = 0 ] && read go && exit 9; exec sleep 1000";
    let mut command = on(2, script(2, text));
    // In an orphaned group, as the tests' may be, the kernel ignores SIGTSTP.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut running = command.envs([LINK_TIMEOUT]).start();
    let mut lines = [(); 2].map(|()| read_until(&mut running, "\n"));
    lines.sort();
    let column =
        |at| lines.iter().map(|line| line.split_whitespace().nth(at).unwrap().parse().unwrap()).collect();
    (running, column(1), column(2))
}

/// These mostly sleep, so they run side by side.
#[test]
fn a_lost_launcher_ends_the_job_everywhere_and_a_suspended_one_does_not() {
    thread::scope(|scope| {
        for (how, words) in
            [(Signal::SIGKILL, "died of SIGKILL"), (Signal::SIGSTOP, "has not answered for 3 s")]
        {
            scope.spawn(move || {
                let (running, ranks, agents) = two_nodes();
                signal(agents[1], how);
                one_line(&running.finish(), 1, &["lost node ", "-v1: ", words]);
                all_die(&[ranks, agents].concat());
            });
            scope.spawn(move || {
                let (running, ranks, agents) = two_nodes();
                send(&running, how);
                all_die(&[ranks, agents].concat());
                send(&running, Signal::SIGCONT);
                let outcome = running.finish();
                assert!(
                    how == Signal::SIGKILL || outcome.exits_with(1).stderr.contains("no word from the job's")
                );
            });
        }
        scope.spawn(|| {
            let (mut running, ranks, _) = two_nodes();
            send(&running, Signal::SIGTSTP);
            eventually("the ranks are stopped", || ranks.iter().all(|&pid| state(pid) == 'T'));
            thread::sleep(BEYOND);
            send(&running, Signal::SIGCONT);
            running.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
            one_line(&running.finish(), 9, &["rank 0", "stopped the other one"]);
        });
        scope.spawn(|| {
            let mut running = on(2, job(2, "stalls")).arg("busy").envs([LINK_TIMEOUT]).start();
            read_until(&mut running, "ready");
            let remote = status(&running, |job| job["ranks"][1]["state"] == "waiting")["ranks"][1].clone();
            assert!(remote["host"].as_str().unwrap().ends_with("-v1"));
            let pid = remote["pid"].as_i64().unwrap() as i32;
            signal(pid, Signal::SIGSTOP);
            drop(running.child.stdin.take());
            thread::sleep(BEYOND);
            signal(pid, Signal::SIGCONT);
            assert_eq!(running.finish().succeeds().stderr, "");
        });
    });
}

/// What `rmpirun status --json` says of a job, once that is as wanted.
fn status(running: &Running, wanted: impl Fn(&Value) -> bool) -> Value {
    let mut job = Value::Null;
    eventually("the job's status is as wanted", || {
        let answer = rmpirun().args(["status", "--json", &running.child.id().to_string()]).run();
        job = serde_json::from_str(&answer.stdout).unwrap_or_default();
        wanted(&job)
    });
    job
}

#[test]
fn deadlocks_time_limits_and_findings_cover_all_nodes() {
    let (stalls, checking) = (program("stalls"), program("checking"));
    let cases = [
        ("-n 3", &stalls, "ring"),
        ("-n 3 --stall-warning 0", &stalls, "ring twin"),
        ("-n 3 --check", &checking, "buffering"),
        ("-n 3 --timeout 0.5", &"sleep".into(), "100"),
    ];
    let start = |(options, file, words): (&str, _, &str)| {
        on(3, rmpirun()).args(options.split(' ')).arg(file).args(words.split(' ')).start()
    };
    let [ring, twin, hidden, late] = cases.map(start).map(Running::finish);
    ring.exits_with(1)
        .says("deadlock: every rank waits")
        .says("cycle: rank 0 -> rank 2 -> rank 1 -> rank 0\n");
    assert_eq!(twin.succeeds().stderr, "");
    hidden.exits_with(1).prints("done").says("deadlock hidden by buffering").says("checking.c:");
    hidden.says("cycle: rank 0 -> rank 1 -> rank 2 -> rank 0").says("--check found 1 error");
    late.exits_with(124).says("the time limit of 0.5 s is up");
}
