//! Jobs that another launcher starts. `.ci/check-pmi` runs the real ones.

pub mod server;

use std::path::Path;
use std::process::Command;

use self::server::{Ended, Launcher};
use crate::support::{RMPIRUN, Run, command, program, scratch};

const ONE_NODE: &str = "(vector,(0,1,1))";
const IN_TURNS: &str = "(vector,(0,2,1))";

fn rank(name: &str, args: &[&str]) -> Command {
    let mut rank = command(program(name));
    rank.args(args);
    rank
}

fn with(mut rank: Command, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Command {
    rank.env(name, value);
    rank
}

/// The first rank of each rank's node, as `guest.c` prints it.
fn firsts(ended: &Ended) -> Vec<&str> {
    ended.well().into_iter().map(|line| line.split([' ', ',']).nth(4).unwrap()).collect()
}

#[test]
fn ranks_take_their_places_from_the_launcher() {
    let ended = Launcher::new(5, "(vector,(0,2,1),(1,1,1),(0,1,2))").run(|_| rank("guest", &[]));
    let places = [(0, 0), (1, 0), (1, 0), (0, 0), (0, 1)].into_iter().enumerate();
    let places =
        places.map(|(rank, (first, app))| format!("{rank} of 5 beside {first}, program {app} in 99"));
    assert_eq!(ended.well(), places.collect::<Vec<_>>());
    // Only a node's first rank pays for the other nodes.
    assert_eq!([2, 3, 4].map(|rank| (ended.count(rank, "put"), ended.count(rank, "get"))), [(0, 2); 3]);
}

#[test]
fn without_a_mapping_ranks_find_their_node_through_a_small_store() {
    for mapping in [None, Some(""), Some("(matrix,3)")] {
        let launcher = Launcher { mapping, longest_value: 31, ..Launcher::new(3, "") };
        assert_eq!(firsts(&launcher.run(|_| rank("guest", &[]))), ["0"; 3]);
    }
}

#[test]
fn all_ranks_follow_the_settings_of_rank_0() {
    let ended = Launcher::new(3, ONE_NODE)
        .run(|own| with(rank("guest", &[]), "RMPI_VIRTUAL_NODES", ["2", "3", ""][own]));
    assert_eq!(firsts(&ended), ["0", "0", "2"]);
}

#[test]
fn all_ranks_follow_the_tuning_file_of_rank_0() {
    let folder = scratch();
    let file = folder.path().join("rules.toml");
    let run = |rules: &str| {
        std::fs::write(&file, format!("version = 1\n[[rule]]\nhierarchy = \"{rules}\"\n")).unwrap();
        Launcher::new(3, ONE_NODE).run(|own| {
            let mut rank = with(rank("one_sum", &[]), "PATH", Path::new(RMPIRUN).parent().unwrap());
            if own == 0 {
                rank.env("RMPI_TUNING", &file).env("RMPI_TOPOLOGY", "pack:2 core:2");
                rank.env("RMPI_BIND_TO", "core").env("RMPI_COUNTERS", "1");
            }
            rank
        })
    };
    for (shape, unused) in [("flat", "hierarchical"), ("full", "flat")] {
        assert!(run(shape).ranks.iter().all(|rank| rank.counted(unused) == 0), "{shape}");
    }
    run("round").aborted("rules.toml", "exitcode=");
}

#[test]
fn sessions_start_again_and_finalized_ranks_end_in_any_way() {
    for (mapping, expected) in [(ONE_NODE, ["0"; 4]), (IN_TURNS, ["0", "1", "0", "1"])] {
        assert_eq!(firsts(&Launcher::new(4, mapping).run(|_| rank("guest", &["again"]))), expected);
    }
}

#[test]
fn what_a_rank_forks_or_starts_is_no_rank() {
    let inner = format!(r#""$0" ok && (exec 200>&-; "$0" ok) && "{RMPIRUN}" -n 3 "$0" ok"#);
    let inner = format!("bash -c '{inner}' '{}'", program("fate").display());
    let ended = Launcher::new(2, ONE_NODE).run(|_| rank("fate", &["run", &inner]));
    let mut places: Vec<_> =
        ended.well().into_iter().filter_map(|line| line.strip_prefix("rank ")?.get(..6)).collect();
    places.sort_unstable();
    assert_eq!(places, ["0 of 1", "0 of 1", "0 of 2", "0 of 3", "1 of 2", "1 of 3", "2 of 3"]);
    assert_eq!(Launcher::new(2, ONE_NODE).run(|_| rank("fate", &["fork"])).well().len(), 4);
}

#[test]
fn a_rank_that_fails_has_the_launcher_end_the_job() {
    for (fate, words, abort) in [
        (["abort", "7"], "rank 2 aborted with code 7", "exitcode=7 message=it_called_MPI_Abort"),
        (["abort", "256"], "rank 2 aborted with code 256", "exitcode=1 "),
        (["exit", "3"], "without calling MPI_Finalize", "exitcode=3 "),
        (["exit", "0"], "without calling MPI_Finalize", "exitcode=1 "),
        (["crash-inside", ""], "rank 2 died of SIGSEGV in MPI_Comm_rank", "exitcode=139 "),
        (["signal", "9"], "rank 2 got killed", "exitcode=1 "),
    ] {
        Launcher::new(3, ONE_NODE).run(|_| rank("fate", &fate)).aborted(words, abort);
    }
}

#[test]
fn what_needs_rmpirun_says_so_and_raises_no_false_alarm() {
    let launcher = Launcher::new(2, ONE_NODE);
    assert_eq!(firsts(&launcher.run(|_| rank("guest", &["launcher"]))), ["0"; 2]);
    let ended = launcher
        .run(|_| with(with(rank("guest", &["slow"]), "RMPI_CHECK", "1"), "RMPI_STALL_WARNING", "0.1"));
    assert_eq!(firsts(&ended), ["0"; 2]);
    assert_eq!(ended.ranks.iter().map(|rank| rank.stderr.as_str()).collect::<String>(), "");
    launcher
        .run(|_| with(rank("guest", &[]), "RMPI_PROFILE", "x.html"))
        .aborted("RMPI_PROFILE needs rmpirun", "");
    launcher
        .run(|own| with(rank("guest", &[]), "RMPI_BANKS", ["", "many"][own]))
        .aborted("RMPI_BANKS is", "");
}

#[test]
fn a_broken_server_is_named_as_the_cause() {
    for (request, answer, words) in [
        ("cmd=init", Some(""), "did not send `response_to_init` within 0.2 s"),
        ("cmd=init", Some("cmd=response_to_init rc=1\n"), "refused a request"),
        ("get_maxes", None, "it has closed the connection"),
        ("get_maxes", Some("cmd=maxes keylen_max=8 vallen_max=-1\n"), "keys and values need room"),
        ("get_my_kvsname", Some("\x1b[2J\n"), r#"sent "\u{1b}[2J" in place of `my_kvsname`"#),
        ("barrier_in", None, "did not send `barrier_out`"),
        ("key=rmpi-terms-0", Some("cmd=put_result rc=-1 msg=full\n"), "msg=full"),
        ("get kvsname=store key=rmpi-terms", Some("cmd=get_result value=.zz\n"), "has garbled"),
        ("get kvsname=store key=rmpi-terms", Some("cmd=get_result value=.013900\n"), "rank 0 carries rmpi 9"),
        ("get kvsname=store key=rmpi-node", Some("cmd=get_result rc=1\n"), "has no value for rmpi-node-0"),
    ] {
        let launcher = Launcher { fault: Some((request, answer)), ..Launcher::new(2, IN_TURNS) };
        let patience = if answer == Some("") { "0.2" } else { "" };
        let ended = launcher.run(|_| with(rank("guest", &[]), "RMPI_LINK_TIMEOUT", patience));
        // The first rank to give up ends the other's connection.
        let said: String = ended.ranks.iter().map(|rank| rank.fails().stderr.as_str()).collect();
        assert!(said.contains("cannot join its job through PMI") && said.contains(words), "{words}: {said}");
    }
}

#[test]
fn ranks_do_not_outlive_their_launcher() {
    let launcher = Launcher {
        fault: Some(("cmd=put kvsname=store key=rmpi-addrs", None)),
        ..Launcher::new(2, IN_TURNS)
    };
    for rank in launcher.run(|_| rank("fate", &["wait"])).ranks {
        rank.fails().says("stopping the ranks on the node").says("closed the connection");
    }
}

#[test]
fn an_offer_that_leads_nowhere_is_an_error_and_not_a_job_of_one() {
    for (variables, words) in [
        ("PMI_FD=200 PMI_RANK=0 PMI_SIZE=2", "PMI_FD is 200, which is no open socket"),
        ("PMI_FD=1 PMI_RANK=0 PMI_SIZE=2", "PMI_FD is 1, which is no open socket"),
        ("PMI_FD=-1 PMI_RANK=0 PMI_SIZE=2", r#"PMI_FD is "-1""#),
        ("PMI_FD=200 PMI_RANK=2 PMI_SIZE=2", "PMI_RANK is 2 of 2"),
        ("PMI_FD=200 PMI_RANK=0", "PMI_SIZE is not set"),
        ("PMI_FD=200 PMI_RANK=0 PMI_SIZE=1 PMI_SPAWNED=1", "another MPI has spawned"),
        ("PMI_PORT=nonsense PMI_ID=0", "cannot connect to PMI_PORT"),
        ("PMI_PORT=elsewhere.invalid:7 PMI_ID=0", "neither an address nor a port of this machine"),
    ] {
        let variables = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
        rank("guest", &[]).envs(variables).run().fails().says(words);
    }
}
