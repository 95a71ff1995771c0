//! Placing ranks, the locality that they then see, and `rmpirun topo`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{RMPIRUN, Run, build, command, job, program, project_file, rmpirun};

const SERVER: [&str; 2] = ["--topology", "pack:2 numa:1 l3:2 core:2 pu:2"];

/// Makes each rank print its number and the CPUs that the kernel lets it use.
const SHOW_CPUS: [&str; 3] =
    ["sh", "-c", "echo $RMPI_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2)"];

fn topo(options: &[&str]) -> Value {
    serde_json::from_str(&rmpirun().args(["topo", "--json"]).args(options).run().succeeds().stdout).unwrap()
}

/// The CPU list of each of this machine's objects of a level.
fn real(level: &str) -> Vec<String> {
    let report = topo(&[]);
    let layer = report["machine"]["levels"].as_array().unwrap().iter().find(|layer| layer["name"] == level);
    serde_json::from_value(layer.unwrap()["objects"].clone()).unwrap()
}

#[test]
fn topo_prints_locality_and_levels_as_json() {
    let report = topo(&[SERVER[0], SERVER[1], "--rank-cpus", "0;8;1;2;4-7;0-15"]);
    assert_eq!(report["locality"][0], json!(["pu", "node", "core", "l3", "numa", "node"]));
    assert_eq!(report["locality"][4], json!(["numa", "node", "numa", "numa", "l3", "node"]));
    assert_eq!(report["level_names"], json!(["core", "l3", "numa", "node"]));
    assert_eq!(
        report["levels"],
        json!([[[0, 2], [3], [4], [1], [5]], [[0, 3], [4], [1], [5]], [[0, 4], [1], [5]], [[0, 1, 5]]])
    );
    assert_eq!(report["leaf_order"], json!([0, 2, 3, 4, 1, 5]));
}

#[test]
fn topo_shows_virtual_nodes_as_the_top_level() {
    let report =
        topo(&["-n", "3", "--virtual-nodes", "2", "--topology", "pack:2 core:2", "--bind-to", "core"]);
    assert_eq!(report["nodes"], json!([0, 0, 1]));
    assert_eq!(report["locality"][1], json!(["package", "pu", "network"]));
    assert_eq!(report["level_names"], json!(["package", "network"]));
    assert_eq!(report["levels"], json!([[[0, 1], [2]], [[0, 2]]]));
}

#[test]
fn topo_draws_the_picture_in_the_manual() {
    let options =
        ["--topology", "pack:2 numa:1 l3:2 core:2 pu:1", "--map-by", "package", "--bind-to", "core"];
    let outcome = rmpirun().arg("topo").args(options).run();
    let picture = &outcome.succeeds().prints("rank 7").stdout;
    assert!(fs::read_to_string(project_file("docs/placement.md")).unwrap().contains(picture), "{picture}");
}

#[test]
fn the_machine_is_cut_to_the_launchers_affinity() {
    let last = real("pu").pop().unwrap();
    let outcome = command("taskset").args(["-c", &last, RMPIRUN]).args(SHOW_CPUS).run();
    assert_eq!(outcome.succeeds().sorted_lines(), [format!("0 {last}")]);
}

#[test]
fn ranks_run_on_the_cpus_asked_for_and_are_reported() {
    let (cores, threads) = (real("core"), real("pu"));
    let outcome = rmpirun().args(["-n", "3", "--bind-to", "core", "--report-bindings"]).args(SHOW_CPUS).run();
    let expected = [0, 1, 2].map(|rank| format!("{rank} {}", cores[rank % cores.len()]));
    assert_eq!(outcome.succeeds().says("rank 2 ").sorted_lines(), expected);

    let (first, last) = (&threads[0], &threads[threads.len() - 1]);
    let outcome = rmpirun().env("RMPI_RANK_CPUS", format!("{last};{first}")).args(SHOW_CPUS).run();
    assert_eq!(outcome.succeeds().sorted_lines(), [format!("0 {last}"), format!("1 {first}")]);
}

#[test]
fn cpus_per_rank_divides_the_ranks_and_sets_only_an_unset_thread_count() {
    let mut job = rmpirun();
    job.args(SERVER).args(["--cpus-per-rank", "4", "printenv", "OMP_NUM_THREADS"]);
    assert_eq!(job.env_remove("OMP_NUM_THREADS").run().succeeds().stdout, "4\n4\n");
    assert_eq!(job.env("OMP_NUM_THREADS", "3").run().succeeds().stdout, "3\n3\n");
}

#[test]
fn ranks_on_a_pretended_machine_run_unpinned_but_act_as_placed() {
    let mut job = rmpirun();
    job.args(SERVER).args(["--rank-cpus", "0;1;4;8;0-15"]).arg(program("bindings"));
    let cpus = real("pu").len();
    let expected = [(0, 2, 3), (1, 2, 3), (2, 1, 3), (3, 1, 1), (4, 0, 0)]
        .map(|(rank, core, package)| format!("rank {rank}: {cpus} CPUs, core {core}, package {package}"));
    assert_eq!(job.args(["core", "package"]).run().succeeds().sorted_lines(), expected);
}

#[test]
fn a_wrappers_binding_counts() {
    let threads = real("pu");
    let mut job = rmpirun();
    job.args(["-n", "2", "taskset", "-c", &threads[0]]).arg(program("bindings")).arg("hwthread");
    // On a machine of one CPU, that CPU is the whole node.
    let sharing = if threads.len() > 1 { 2 } else { 0 };
    job.run().succeeds().prints(&format!("rank 1: 1 CPUs, hwthread {sharing}"));
}

#[test]
fn ranks_whose_threads_openmp_binds_get_cpus_of_their_own() {
    let cores = real("core");
    let ranks = cores.len().to_string();
    let mut expected = Vec::from_iter(cores.iter().enumerate().map(|(rank, core)| format!("{rank} {core}")));
    expected.sort();
    for options in [
        &["-x", "OMP_PROC_BIND=true"][..],
        &["-genv", "KMP_AFFINITY", "compact"],
        &["--virtual-nodes", "2", "-env", "OMP_PLACES", "cores"],
    ] {
        let mut job = rmpirun();
        job.env_remove("OMP_NUM_THREADS").args(["-n", &ranks]).args(options).args(SHOW_CPUS);
        assert_eq!(job.run().succeeds().sorted_lines(), expected, "{options:?}");
    }
}

#[test]
fn each_rank_gets_only_the_numbered_places_of_its_share() {
    let cpus = real("pu");
    let places = Vec::from_iter(cpus.iter().map(|cpu| format!("{{{cpu}}}")));
    for (name, mut each) in [("OMP_PLACES", places), ("GOMP_CPU_AFFINITY", cpus)] {
        let run = |words: &[&std::ffi::OsStr]| {
            rmpirun().env(name, each.join(",")).args(["-n", &each.len().to_string()]).args(words).run()
        };
        let hybrid = build("tests/programs/bindings.c", &["-fopenmp"]);
        assert_eq!(run(&[hybrid.as_ref(), "core".as_ref()]).succeeds().stderr, "");
        let shown = run(&["printenv".as_ref(), name.as_ref()]);
        each.sort();
        assert_eq!(shown.succeeds().sorted_lines(), each);
    }
}

#[test]
fn omp_proc_bind_does_not_distort_locality() {
    // The second hides the runtime from the library, as Python does.
    for flags in [&["-fopenmp"][..], &["-fopenmp", "-l:libgomp.a", "-Wl,--as-needed"]] {
        let mut job = rmpirun();
        job.env("OMP_PROC_BIND", "true").args(["-n", "2", "--bind-to", "none"]);
        let outcome = job.arg(build("tests/programs/bindings.c", flags)).arg("core").run();
        assert_eq!(outcome.succeeds().sorted_lines(), ["rank 0: 1 CPUs, core 0", "rank 1: 1 CPUs, core 0"]);
    }
}

#[test]
fn bad_placement_is_refused_before_any_rank_starts() {
    for (options, cause) in [
        (&["--topology", "pack:2 kore:4"][..], "word 2 (kore:4): \"kore\" is not a level"),
        (&["--bind-to", "sock"], "--bind-to \"sock\": \"sock\" is not a level"),
        (&["--map-by", "ppr:0:numa"], "\"0\" is not a count"),
        (&["--rank-cpus", "0;3-1"], "rank 1: the range 3-1 runs backwards"),
        (&["--rank-cpus", "16000"], "rank 0: CPU 16000 is not available"),
        (&["--cpus-per-rank", "16000"], "each rank is to have 16000 cores"),
        (&["--topology", "core:2", "--map-by", "ppr:99999:core"], "a job has from 1 to"),
    ] {
        for outcome in [
            rmpirun().args(options).args(["echo", "started"]).run(),
            rmpirun().arg("topo").args(options).run(),
        ] {
            outcome.exits_with(2).says(cause);
            assert_eq!((outcome.stdout.as_str(), outcome.stderr.lines().count()), ("", 1));
        }
    }
}

#[test]
#[ignore = "needs two CPUs"]
fn crowded_ranks_even_themselves_out_unless_other_threads_run_or_that_is_off() {
    let [first, second, ..] = &real("pu")[..] else { panic!("there is only one CPU") };
    let cpus = vec![format!("{first},{second}"); 4].join(";");
    for (runnable, balance, moved) in [("4", "on", "2"), ("5", "on", "0"), ("4", "off", "0")] {
        let mut job = job(4, "lopsided");
        let outcome = job
            .args([runnable, moved])
            .env("RMPI_BALANCE", balance)
            .env("RMPI_RANK_CPUS", &cpus)
            .env("RMPI_COUNTERS", "1")
            .run();
        assert_eq!(outcome.succeeds().sorted_lines(), [moved; 4]);
        assert_eq!(outcome.counted("moves") == 0, moved == "0");
    }
}
