//! Ranks that handle a signal to the launcher, on one node and on two.

use std::io::Write;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::stdio::on_terminal;
use super::{all_die, one_line, read_pids, read_until, script, send};
use crate::support::{Outcome, Run, Running, program};

/// Runs `check` on one node and on two, at once. It gets a job of two ranks, each of which has printed its pid.
/// They run a script in which `$0` is `tests/programs/handler.c`, built.
fn on_both(text: &str, variables: &[(&str, &str)], check: impl Fn(Running) + Sync) {
    let run = |nodes| {
        let mut command = script(2, text);
        command.arg(program("handler")).envs(variables.iter().copied()).env("RMPI_VIRTUAL_NODES", nodes);
        let mut running = command.start();
        let pids = read_pids(&mut running, 2);
        check(running);
        all_die(&pids);
    };
    thread::scope(|scope| {
        scope.spawn(|| run("2"));
        run("");
    });
}

fn after(signal: Signal, running: Running) -> Outcome {
    send(&running, signal);
    running.finish()
}

#[test]
fn ranks_that_handle_a_signal_take_their_time_and_end_well() {
    on_both(r#"exec "$0" save 6"#, &[], |running| {
        let outcome = after(Signal::SIGTERM, running);
        assert_eq!((&outcome.succeeds().stdout[..], &outcome.stderr[..]), ("saved\nsaved\n", ""));
    });
}

#[test]
fn the_wrapper_and_the_pipe_of_a_program_that_handles_a_signal_are_spared() {
    on_both(r#""$0" save 4 | cat; echo copied"#, &[], |running| {
        let outcome = after(Signal::SIGTERM, running);
        assert_eq!(outcome.succeeds().sorted_lines(), ["copied", "copied", "saved", "saved"]);
    });
}

#[test]
fn the_next_program_of_a_script_that_was_spared_gets_the_signal() {
    on_both(r#""$0" save 1; echo copied; "$0" save 1000; echo late"#, &[], |running| {
        let outcome = after(Signal::SIGTERM, running);
        one_line(&outcome, 143, &["the job was ended by SIGTERM\n"]);
        assert_eq!(outcome.sorted_lines(), ["copied", "copied", "saved", "saved"]);
    });
}

#[test]
fn a_script_that_was_spared_gets_the_signal_when_its_program_has_ended() {
    on_both(r#""$0" save 4 | cat; sleep 1000; echo late"#, &[], |running| {
        let outcome = after(Signal::SIGTERM, running);
        one_line(&outcome, 143, &["the job was ended by SIGTERM\n"]);
        assert_eq!(outcome.stdout, "saved\nsaved\n");
    });
}

#[test]
fn a_loop_of_programs_that_handle_the_signal_ends() {
    on_both(r#"while "$0" early; do :; done"#, &[], |running| {
        let outcome = after(Signal::SIGTERM, running);
        one_line(&outcome, 143, &["the job was ended by SIGTERM\n"]);
        assert!((2..=4).contains(&outcome.stdout.matches("saved").count()), "{}", outcome.stdout);
    });
}

#[test]
fn a_script_that_gets_the_signal_late_does_not_hurry_the_others() {
    on_both(r#""$0" leave 9; sleep 1000"#, &[], |running| {
        one_line(after(Signal::SIGTERM, running).prints("saved"), 143, &["the job was ended by SIGTERM\n"]);
    });
}

#[test]
fn a_script_with_a_trap_takes_its_time_after_its_program() {
    on_both(r#"trap : TERM; "$0" save 1 | cat; sleep 4; echo copied"#, &[], |running| {
        after(Signal::SIGTERM, running).succeeds().prints("copied");
    });
}

#[test]
fn a_message_to_a_rank_that_has_left_neither_ends_the_job_nor_keeps_it() {
    on_both(r#"exec "$0" abandon 12"#, &[("RMPI_LINK_TIMEOUT", "4")], |running| {
        one_line(after(Signal::SIGTERM, running).prints("saved"), 143, &["the job was ended by SIGTERM\n"]);
    });
    on_both(r#"exec "$0" abandon 0"#, &[], |running| {
        after(Signal::SIGTERM, running).exits_with(143).says("the job was ended by SIGTERM");
    });
}

#[test]
fn a_program_outlives_a_wrapper_that_acts_on_the_signal() {
    on_both(r#"trap 'exit 143' TERM; "$0" save 4 & wait"#, &[], |running| {
        let outcome = after(Signal::SIGTERM, running);
        one_line(outcome.prints("saved\nsaved\n"), 143, &["the job was ended by SIGTERM\n"]);
    });
}

#[test]
fn a_rank_that_leaves_on_a_signal_does_not_hurry_the_others() {
    on_both(r#"exec "$0" leave 5"#, &[], |running| {
        one_line(after(Signal::SIGTERM, running).prints("saved"), 143, &["the job was ended by SIGTERM\n"]);
    });
}

#[test]
fn ranks_that_wait_for_one_that_has_left_on_a_signal_are_ended() {
    on_both(r#"exec "$0" strand"#, &[], |running| {
        after(Signal::SIGTERM, running).exits_with(143).says("the job was ended by SIGTERM");
    });
}

#[test]
fn a_failure_after_a_signal_ends_the_job_and_is_named() {
    on_both(r#"exec "$0" fail 7"#, &[], |running| {
        one_line(&after(Signal::SIGINT, running), 7, &["rank 0", "status 7"]);
    });
}

#[test]
fn a_rank_that_dies_of_a_signal_ends_those_that_handle_it() {
    let text = "[ $RMPI_RANK = 0 ] && trap : TERM; echo $$; while :; do sleep 1; done 2>&-";
    on_both(text, &[], |running| {
        one_line(&after(Signal::SIGTERM, running), 143, &["the job was ended by SIGTERM\n"]);
    });
}

#[test]
fn ranks_that_all_ignore_a_signal_are_killed() {
    on_both("trap '' TERM; echo $$; exec sleep 1000", &[], |running| {
        one_line(&after(Signal::SIGTERM, running), 143, &["the job was ended by SIGTERM\n"]);
    });
}

#[test]
fn ranks_may_ignore_a_signal_that_another_handles() {
    let text = "if [ $RMPI_RANK = 0 ]; then trap '' TERM; echo $$; sleep 6; echo waited; exit; fi
                trap 'sleep 5; echo saved; exit 0' TERM; echo $$; while :; do sleep 1; done 2>&-";
    on_both(text, &[], |running| {
        assert_eq!(after(Signal::SIGTERM, running).exits_with(143).sorted_lines(), ["saved", "waited"]);
    });
}

#[test]
fn a_grace_that_is_set_and_the_time_limit_end_ranks_that_handle_the_signal() {
    on_both(r#"exec "$0" save 1000"#, &[("RMPI_GRACE", "0.2")], |running| {
        one_line(&after(Signal::SIGTERM, running), 143, &["the job was ended by SIGTERM\n"]);
    });
    on_both(r#"exec "$0" save 1000"#, &[("RMPI_TIMEOUT", "8")], |running| {
        after(Signal::SIGTERM, running).exits_with(124).says("the time limit of 8 s is up");
    });
}

#[test]
fn a_second_interrupt_ends_the_job() {
    on_both(r#"exec "$0" serve"#, &[], |mut running| {
        send(&running, Signal::SIGINT);
        read_until(&mut running, "interrupted\ninterrupted\n");
        thread::sleep(Duration::from_millis(500));
        one_line(&after(Signal::SIGINT, running), 130, &["the job was ended by SIGINT\n"]);
    });
}

#[test]
fn interrupts_that_are_far_apart_are_each_a_first() {
    on_both(r#"exec "$0" serve"#, &[], |mut running| {
        send(&running, Signal::SIGINT);
        read_until(&mut running, "interrupted\ninterrupted\n");
        thread::sleep(Duration::from_secs(11));
        send(&running, Signal::SIGINT);
        thread::sleep(Duration::from_secs(13));
        after(Signal::SIGTERM, running).succeeds().prints("saved\nsaved\n");
    });
}

#[test]
fn a_second_ctrl_c_ends_the_job_however_late_it_comes() {
    let text = format!(r#""$0" -n 2 '{}' serve 2>&1; exit $?"#, program("handler").display());
    let (mut shell, mut keyboard) = on_terminal(&text);
    let pids = read_pids(&mut shell, 2);
    keyboard.write_all(b"\x03").unwrap();
    read_until(&mut shell, "press Ctrl-C again to kill them\n");
    thread::sleep(Duration::from_secs(10));
    keyboard.write_all(b"\x03").unwrap();
    shell.finish().exits_with(130).prints("the job was ended by SIGINT");
    all_die(&pids);
}
