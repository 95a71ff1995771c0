//! What is told of a rank that crashes, and that it dies just as it would have without rmpi.

use std::fs;
use std::ops::Range;

use object::read::elf::{ElfFile64, ProgramHeader};

use super::{one_line, shell};
use crate::support::{Outcome, RMPIRUN, Run, command, job, program, project_file, scratch};

fn crash(how: &str) -> Outcome {
    shell(r#"ulimit -c 0 -s 8192; "$0" -n 2 "$1" "$2""#).arg(program("crashes")).arg(how).run()
}

/// The functions of the backtrace, innermost first.
fn functions(outcome: &Outcome) -> Vec<&str> {
    outcome.stderr.lines().skip(1).filter_map(|line| line.split_whitespace().nth(1)).collect()
}

#[test]
fn a_crash_is_told_with_host_pid_signal_and_source_lines() {
    let source = fs::read_to_string(project_file("tests/programs/crashes.c")).unwrap();
    let line = source.lines().position(|line| line.contains("the fault")).unwrap() + 1;
    let host = nix::unistd::gethostname().unwrap();
    let outcome = crash("store");
    outcome.exits_with(139).says("rmpirun: rank 1 (").says("crashes, pid ");
    outcome
        .says(&format!(" on {}) died of SIGSEGV", host.display()))
        .says(&format!("crashes.c:{line}\n  #1"));
    assert_eq!(functions(&outcome), ["store", "crash", "main"]);
}

#[test]
fn a_crash_in_a_thread_or_behind_a_wrapper_has_its_backtrace() {
    assert_eq!(functions(crash("thread").exits_with(139))[..2], ["store", "store_in_a_thread"]);
    let outcome = shell(r#""$0" -n 2 sh -c '"$0" store; exit 7' "$1""#).arg(program("crashes")).run();
    outcome.exits_with(7).says("died of SIGSEGV").says("#0  store at ");
}

#[test]
fn a_stack_overflow_and_a_call_to_nowhere_have_theirs() {
    let outcome = crash("overflow");
    assert!(functions(outcome.exits_with(139).says(" times)")).ends_with(&["descend", "crash", "main"]));
    assert_eq!(functions(crash("wild-call").exits_with(139).says("at 0x0")), ["?", "crash", "main"]);
}

#[test]
fn a_stack_that_cannot_be_unwound_changes_nothing() {
    crash("smash").exits_with(134).says("died of SIGABRT").says(" smash at ");
    crash("loader-held").exits_with(139).says("died of SIGSEGV");
}

#[test]
fn the_programs_own_handler_stays() {
    one_line(&crash("own-handler"), 61, &["exited with status 61"]);
    crash("restored").exits_with(139).says("#0  store at ");
}

#[test]
fn the_crash_of_a_forked_child_is_not_the_ranks() {
    one_line(&crash("child"), 5, &["exited with status 5"]);
    assert_eq!(job(2, "crashes").arg("none").run().succeeds().stderr, "");
}

/// Runs a job of which one rank dumps its core. Gives the addresses that the dump holds, and checks that it is whole.
fn dump(how: &str) -> (Outcome, Vec<Range<u64>>) {
    let folder = scratch();
    let mut command = shell(r#"ulimit -c unlimited; "$0" -n 2 "$1" "$2""#);
    let outcome = command.arg(program("crashes")).arg(how).current_dir(&folder).run();
    outcome.fails();
    let [core] = &Vec::from_iter(fs::read_dir(&folder).unwrap().flatten())[..] else {
        panic!("not one dump")
    };
    let file = object::ReadCache::new(fs::File::open(core.path()).unwrap());
    let elf = ElfFile64::<object::Endianness, _>::parse(&file).unwrap();
    let held = elf.elf_program_headers().iter().map(|part| {
        let ((at, len), address) = (part.file_range(elf.endian()), part.p_vaddr(elf.endian()));
        assert!(at + len <= core.metadata().unwrap().len());
        address..address + len
    });
    (outcome, held.collect())
}

#[test]
#[ignore = "needs core dumps"]
fn a_core_dump_finishes_though_another_rank_fails_meanwhile() {
    let (_, held) = dump("dump");
    assert!(held.iter().any(|part| part.end - part.start >= 96 << 20));
}

#[test]
#[ignore = "needs core dumps"]
fn a_core_dump_holds_own_and_shared_windows_and_not_those_of_others() {
    let (outcome, held) = dump("windows");
    let addresses: Vec<u64> = outcome.stdout.split_whitespace().map(|word| word.parse().unwrap()).collect();
    assert_eq!(addresses.iter().filter(|address| held.iter().any(|part| part.contains(address))).count(), 2);
    assert!(held.iter().all(|part| part.end - part.start < 256 << 20));
}

/// A test may not make control groups, so a file stands in for the kernel's count of its victims.
#[test]
#[ignore = "needs user namespaces"]
fn a_kill_is_blamed_on_memory_only_if_the_kernel_has_counted_one() {
    let folder = scratch();
    let pretend = r#"echo oom_kill 4 >count && mount --bind count /proc/vmstat &&
        mount -t tmpfs none /sys/fs/cgroup && exec "$@""#;
    let pretended = || {
        let mut command = command("unshare");
        command.args(["-rm", "sh", "-c", pretend, "sh"]).current_dir(&folder);
        command
    };
    let killed = |victims: u32| {
        // Once a rank has joined, the launcher has read the first count.
        let rank = format!(r#""$0" ok; echo oom_kill {victims} >count; kill -KILL $$"#);
        pretended().args([RMPIRUN, "-n", "1", "sh", "-c", &rank]).arg(program("fate")).run()
    };
    one_line(&killed(5), 137, &["rank 0 (", "died of SIGKILL, most likely from the out-of-memory killer"]);
    assert!(!killed(4).exits_with(137).says("died of SIGKILL").stderr.contains("memory"));
}
