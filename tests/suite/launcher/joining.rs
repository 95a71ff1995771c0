//! Who becomes a rank, and who does not.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};

use super::{one_line, read_until, shell, wrapper};
use crate::support::{Outcome, RMPIRUN, Run, Running, build, command, job, program, scratch};

/// The "R of N" that each process printed, sorted.
pub fn places(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.succeeds().sorted_lines().into_iter();
    lines.filter_map(|line| line.strip_prefix("rank ")?.split(" is ").next()).collect()
}

#[test]
fn started_alone_a_program_is_a_job_of_one() {
    assert_eq!(places(&command(program("fate")).arg("ok").env_clear().run()), ["0 of 1"]);
}

#[test]
fn ranks_join_from_behind_a_wrapper_that_closes_descriptors() {
    let text = r#"for fd in /proc/$$/fd/*; do fd=${fd##*/}; [ $fd -gt 2 ] && eval "exec $fd>&-"; done; "$0" ok; true"#;
    let outcome = shell(r#""$0" -n 2 bash -c "$1" "$2""#).arg(text).arg(program("fate")).run();
    assert_eq!(places(&outcome), ["0 of 2", "1 of 2"]);
}

#[test]
fn ranks_join_from_behind_a_static_wrapper_that_cleans_the_environment() {
    let starter = build("tests/programs/starter.c", &["-static"]);
    for (function, flags) in [("execve", &[][..]), ("vfork", &["-static"])] {
        let mut job = command(RMPIRUN);
        job.args(["-n", "2"]).arg(&starter).arg(function).arg(build("tests/programs/fate.c", flags));
        assert_eq!(places(&job.arg("ok").run()), ["0 of 2", "1 of 2"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_wrapper_that_changes_the_user_and_cleans_the_environment_is_an_error() {
    // The other user may be unable to enter the programs' folder.
    let text = r#"exec "$1" execv /usr/bin/setpriv --reuid=65534 /proc/self/fd/0 ok <"$0""#;
    let mut job = super::script(2, text);
    job.args(["fate", "starter"].map(|name| build(&format!("tests/programs/{name}.c"), &["-static"])));
    job.run().fails().says("a wrapper has changed this rank's user");
}

#[test]
fn several_programs_make_one_world() {
    let outcome = job(1, "fate").args(["ok", ":", "-n", "2"]).arg(program("fate")).arg("ok").run();
    assert_eq!(places(&outcome), ["0 of 3", "1 of 3", "2 of 3"]);
}

#[test]
fn hundreds_of_ranks_join() {
    assert_eq!(places(&job(300, "fate").arg("ok").run()).len(), 300);
}

#[test]
fn a_program_that_a_rank_runs_is_a_job_of_one() {
    let outcome = job(2, "fate").args(["run", r#""$FATE" ok"#]).env("FATE", program("fate")).run();
    assert_eq!(places(&outcome), ["0 of 1", "0 of 2", "1 of 2"]);
}

#[test]
fn a_launcher_inside_a_rank_starts_a_job_of_its_own() {
    let mut outer = job(2, "fate");
    outer
        .args(["run", r#""$LAUNCHER" -n 3 "$FATE" ok"#])
        .env("FATE", program("fate"))
        .env("LAUNCHER", RMPIRUN);
    assert_eq!(places(&outer.run()), ["0 of 2", "0 of 3", "1 of 2", "1 of 3", "2 of 3"]);
}

#[test]
fn a_forked_childs_exit_is_not_its_ranks() {
    assert_eq!(places(&job(2, "fate").arg("fork").run()), ["0 of 2", "1 of 2"]);
}

#[test]
fn under_another_launcher_init_fails_with_the_remedy() {
    for name in ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMIX_RANK"] {
        let outcome = command(program("fate")).arg("ok").env(name, "2").run();
        outcome.fails().says(name).says("rmpirun -n");
        assert_eq!(outcome.stdout, "before init\n");
        // Our own launcher drops the identity that it inherits.
        assert_eq!(
            places(&job(2, "fate").arg("ok").env(name, "2").env("PMI_FD", "9").run()),
            ["0 of 2", "1 of 2"]
        );
    }
    assert_eq!(places(&command(program("fate")).arg("ok").env("PMI_SIZE", "1").run()), ["0 of 1"]);
    wrapper(1, r#"PMI_FD=9 PMI_SIZE=4 exec "$0" ok"#).run().fails().says("PMI_FD is 9");
}

#[test]
fn under_another_launcher_a_cleaned_environment_is_an_error() {
    use std::os::unix::process::CommandExt;
    let under = |launcher: &str, text: &str| {
        command("sh").arg0(launcher).args(["-c", &format!("{text}; exit $?")]).arg(program("fate")).run()
    };
    let rank = |size: &str, text: &str| format!("{size} sh -c 'env -i {text}; exit $?' $0");
    for (launcher, name) in
        [("/opt/bin/hydra_pmi_proxy", "PMI_SIZE"), ("slurmstepd: [7.0]", "SLURM_STEP_NUM_TASKS")]
    {
        let (one, two) = (format!("{name}=1"), format!("{name}=2"));
        // In the second, only the other rank tells of the size.
        for text in [&rank(&two, "$0 ok"), "mkfifo $D/p; cat $D/p & env -i $0 ok 3>$D/p"] {
            let folder = scratch();
            let text = text.replace("$D", folder.path().to_str().unwrap());
            under(launcher, &text).fails().says("a wrapper has removed its variables");
        }
        for text in [&rank(&one, "$0 ok"), "env -i $0 ok"] {
            assert_eq!(places(&under(launcher, text)), ["0 of 1"]);
        }
        let detached = rank(&two, r#"RMPI_TICKET= $0 run "env -i $0 ok""#);
        assert_eq!(places(&under(launcher, &detached)), ["0 of 1"; 2]);
    }
    assert_eq!(places(&under("slurmstepd: [7.batch]", &rank("SLURM_STEP_NUM_TASKS=2", "$0 ok"))), ["0 of 1"]);
}

#[test]
fn a_ticket_that_leads_nowhere_is_an_error_and_not_a_job_of_one() {
    let stale = super::script(1, "echo $RMPI_TICKET").run();
    for (ticket, cause) in
        [(stale.succeeds().stdout.trim(), "cannot reach its launcher"), ("nonsense", "RMPI_TICKET")]
    {
        command(program("fate")).arg("ok").env("RMPI_TICKET", ticket).run().fails().says(cause);
    }
}

fn new_socket(job: &str) -> (OwnedFd, UnixAddr) {
    let socket =
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None).unwrap();
    (socket, UnixAddr::new_abstract(format!("rmpi-{job}").as_bytes()).unwrap())
}

fn version_of_another_release() -> Vec<u8> {
    format!("{:\0<32}", "rmpi 0.0.0/7").into_bytes()
}

/// A job whose one rank has not joined yet, with the name and the secret from its ticket.
fn waiting_job() -> (Running, String, [u8; 16]) {
    let mut running = wrapper(1, r#"echo $RMPI_TICKET; read go; exec "$0" ok"#).start();
    let ticket = read_until(&mut running, "\n");
    let parts: Vec<_> = ticket.split(':').collect();
    (running, parts[0].into(), u128::from_str_radix(parts[1], 16).unwrap().to_be_bytes())
}

fn call(job: &str) -> OwnedFd {
    let (socket, address) = new_socket(job);
    socket::connect(socket.as_raw_fd(), &address).unwrap();
    socket
}

/// Sends a packet to a launcher that the test has started, and returns its answer.
fn ask(job: &str, packet: &[u8]) -> Vec<u8> {
    let (socket, mut answer) = (call(job), [0; 256]);
    socket::send(socket.as_raw_fd(), packet, MsgFlags::empty()).unwrap();
    let len = socket::recv(socket.as_raw_fd(), &mut answer, MsgFlags::empty()).unwrap();
    answer[..len].to_vec()
}

#[test]
fn a_caller_without_the_secret_gets_nothing_and_the_job_goes_on() {
    let (running, job, secret) = waiting_job();
    let _silent = call(&job);
    let hello = |secret: [u8; 16], rank: u32| {
        [&version_of_another_release(), &secret[..], &rank.to_ne_bytes()].concat()
    };
    for packet in [b"hello?".to_vec(), vec![0xff; 100_000], hello([0; 16], 0), hello(secret, 1)] {
        assert_eq!(ask(&job, &packet), b"");
    }
    assert_eq!(places(&running.finish()), ["0 of 1"]);
}

#[test]
#[ignore = "needs root"]
fn another_user_is_refused_even_with_the_secret() {
    const NOBODY: u32 = 65534;
    let (running, job, secret) = waiting_job();
    let hello = [&version_of_another_release(), &secret[..], &[0; 4]].concat();
    let stranger = std::thread::spawn(move || {
        // SAFETY: without libc's wrapper it changes the user of this thread alone, which ends soon.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, NOBODY, NOBODY, NOBODY) }, 0);
        let (socket, mut answer) = (call(&job), [0; 256]);
        // The launcher may hang up before, or with the packet unread.
        let _ = socket::send(socket.as_raw_fd(), &hello, MsgFlags::MSG_NOSIGNAL);
        assert_eq!(socket::recv(socket.as_raw_fd(), &mut answer, MsgFlags::empty()).unwrap_or(0), 0);
    });
    stranger.join().unwrap();
    assert_eq!(places(&running.finish()), ["0 of 1"]);
}

#[test]
fn the_launcher_explains_a_program_of_another_release() {
    let (running, job, secret) = waiting_job();
    let answer = ask(&job, &[&version_of_another_release(), &secret[..], &[0; 4]].concat());
    assert!(answer.starts_with(concat!("rmpi ", env!("CARGO_PKG_VERSION")).as_bytes()));
    one_line(&running.finish(), 1, &["rank 0", "carries rmpi 0.0.0/7", "rebuild"]);
}

#[test]
fn a_program_explains_a_launcher_of_another_release() {
    let job = format!("{:016x}", std::process::id());
    let (listener, address) = new_socket(&job);
    socket::bind(listener.as_raw_fd(), &address)
        .and_then(|()| socket::listen(&listener, Backlog::MAXCONN))
        .unwrap();
    std::thread::spawn(move || {
        // SAFETY: the kernel has just opened it.
        let link = unsafe {
            OwnedFd::from_raw_fd(socket::accept4(listener.as_raw_fd(), SockFlag::SOCK_CLOEXEC).unwrap())
        };
        socket::recv(link.as_raw_fd(), &mut [0; 4096], MsgFlags::empty()).unwrap();
        socket::send(
            link.as_raw_fd(),
            &[version_of_another_release(), vec![0; 4]].concat(),
            MsgFlags::empty(),
        )
        .unwrap();
    });
    let outcome = command(program("fate")).arg("ok").env("RMPI_TICKET", format!("{job}:0:0")).run();
    outcome.fails().says("this launcher's rmpi 0.0.0/7").says("rebuild");
}
