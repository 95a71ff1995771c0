//! The header, the library's symbols, and the calls that manage MPI itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::standard_abi::standard_program;
use crate::support::*;

#[test]
fn the_header_is_clean_in_every_dialect() {
    let c = ["c89", "c99", "c11", "c17"].map(|standard| ("cc", "c", standard));
    let cxx = ["c++98", "c++11", "c++17", "c++20"].map(|standard| ("cxx", "c++", standard));
    let dialects = c.into_iter().chain(cxx);
    let oldest_and_newest = [c[0], c[3], cxx[0], cxx[3]].map(|dialect| (dialect, "--abi=standard"));
    for ((wrapper, language, standard), abi) in
        dialects.map(|dialect| (dialect, "--abi=mpich")).chain(oldest_and_newest)
    {
        rmpirun()
            .args([wrapper, abi, "-x", language, &format!("-std={standard}"), "-O2", "-c", "-o", "/dev/null"])
            .args(["-Wall", "-Wextra", "-Werror", "-pedantic"])
            .arg(project_file("tests/programs/header.c"))
            .run()
            .succeeds();
    }
}

/// One of the libraries that a program for the standard ABI loads.
fn library(soname: &str) -> PathBuf {
    let linked = command("ldd").arg(standard_program("profiled")).run();
    let line = linked.succeeds().stdout.lines().find(|line| line.contains(&format!("{soname} => "))).unwrap();
    line.split_once(" => ").unwrap().1.rsplit_once(" (").unwrap().0.into()
}

/// A library's symbols, each with its address and the letter that `nm` gives its kind.
type Symbols = BTreeMap<String, (String, String)>;

fn symbols(library: &Path) -> Symbols {
    let listed = command("nm").args(["--dynamic", "--defined-only"]).arg(library).run();
    let rows =
        listed.succeeds().stdout.lines().map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>());
    rows.map(|row| (row[2].clone(), (row[0].clone(), row[1].clone()))).collect()
}

/// The functions that a line of the table stands for, without their large-count twins.
fn functions_of(line: &str) -> Vec<String> {
    let (name, rest) = line.split_once('(').unwrap();
    if !rest.contains(") collective") {
        return vec![name.to_owned()];
    }
    vec![name.to_owned(), format!("MPI_I{}", name["MPI_".len()..].to_lowercase()), format!("{name}_init")]
}

/// Takes the table's functions and their twins out of a library's symbols. Returns how many it found, and the
/// functions that it did not.
fn take_table(symbols: &mut Symbols) -> (usize, Vec<String>) {
    let (mut found, mut missing) = (0, Vec::new());
    let chapters =
        fs::read_dir(project_file("src/abi/table/functions")).unwrap().map(|it| it.unwrap().path());
    // Only Open MPI's library has that chapter.
    for chapter in chapters.filter(|path| !path.ends_with("openmpi.txt")) {
        let text = fs::read_to_string(chapter).unwrap();
        for line in text.lines().filter(|line| line.starts_with("MPI")) {
            assert!(!line.starts_with("MPI_") || !line.contains("unsupported"), "{line}");
            for name in functions_of(line) {
                let twin = Some(format!("{name}_c")).filter(|twin| symbols.contains_key(twin));
                for name in twin.into_iter().chain([name]) {
                    let Some((address, kind)) = symbols.remove(&name) else {
                        missing.push(name);
                        continue;
                    };
                    assert_eq!(kind, "W", "{name} is not weak");
                    assert_eq!(
                        symbols.remove(&format!("P{name}")),
                        Some((address, "T".to_owned())),
                        "P{name}"
                    );
                    found += usize::from(name.starts_with("MPI_"));
                }
            }
        }
    }
    (found, missing)
}

/// The functions of the standard ABI, large-count twins included.
const STANDARD_FUNCTIONS: usize = 664;

#[test]
fn the_standard_library_exports_the_standards_part_of_the_table_and_nothing_else() {
    let mut symbols = symbols(&library("libmpi_abi.so.1"));
    let (found, mut missing) = take_table(&mut symbols);
    assert_eq!((found, symbols), (STANDARD_FUNCTIONS, Symbols::new()));
    missing.retain(|name| {
        name.starts_with("MPI_") && !["_c2f", "_f2", "_f082"].iter().any(|part| name.contains(part))
    });
    missing.sort();
    let removed = "MPI_Address MPI_Errhandler_create MPI_Errhandler_get MPI_Errhandler_set MPI_Type_extent \
        MPI_Type_hindexed MPI_Type_hvector MPI_Type_lb MPI_Type_struct MPI_Type_ub";
    assert_eq!(missing.join(" "), removed);
}

#[test]
fn the_library_exports_the_table_and_nothing_else() {
    let mut symbols = symbols(&library("libmpi.so.12"));
    // It lacks two twins, and adds Fortran's conversions and what MPI 3.0 removed.
    assert_eq!(take_table(&mut symbols), (STANDARD_FUNCTIONS - 2 + 28 + 10, Vec::new()));
    symbols.retain(|name, _| !name.starts_with("rmpi_standard_"));
    symbols.retain(|name, _| !crate::shmem::is_shmem(name.strip_prefix('p').unwrap_or(name)));
    let others = [
        "MPIR_Dup_fn",
        "MPIR_fortran_false",
        "MPIR_fortran_true",
        "MPI_F08_STATUSES_IGNORE",
        "MPI_F08_STATUS_IGNORE",
        "MPI_F_STATUSES_IGNORE",
        "MPI_F_STATUS_IGNORE",
        "MPI_T_PVAR_ALL_HANDLES",
        "MPI_UNWEIGHTED",
        "MPI_WEIGHTS_EMPTY",
        "rmpi_selftest",
    ];
    symbols.retain(|name, _| !name.starts_with("rmpi_fortran_"));
    assert_eq!(symbols.keys().collect::<Vec<_>>(), others);
}

#[test]
fn a_profiler_sees_only_the_programs_calls() {
    for program in [program("profiled"), standard_program("profiled")] {
        rmpirun().args(["-n", "2"]).arg(program).arg(scratch().path().join("file")).run().succeeds();
    }
}

/// A profiler could catch only a call that the loader binds.
#[test]
fn neither_library_calls_a_function_that_a_profiler_can_replace() {
    for soname in ["libmpi.so.12", "libmpi_abi.so.1"] {
        let (library, mut bound) = (library(soname), 0);
        let (symbols, listed) =
            (symbols(&library), command("readelf").args(["--relocs", "--wide"]).arg(library).run());
        for name in listed.succeeds().stdout.lines().filter_map(|line| line.split_whitespace().nth(4)) {
            let is_variable = symbols.get(name).is_some_and(|(_, kind)| "BDR".contains(kind));
            assert!(is_variable || !name.trim_start_matches('P').starts_with("MPI"), "{soname} binds {name}");
            bound += 1;
        }
        assert!(bound > 50);
    }
}

#[test]
fn tools_read_and_write_settings_count_and_hear_events() {
    for program in [program("tool"), standard_program("tool")] {
        let flags = ["-n", "2", "--banks", "7", "--grace", "2.5", "--label", "--bind-to", "none"];
        rmpirun().args(flags).arg(program).run().succeeds();
    }
}

#[test]
fn mpichs_extensions_work_where_they_have_a_meaning() {
    job(3, "extensions").run().succeeds();
}

#[test]
fn queries_work_from_before_init_until_exit() {
    job(3, "environment").run().succeeds();
    command(program("environment")).run().succeeds();
}

#[test]
fn info_objects_work_at_any_time() {
    job(2, "info").args(["one", "two"]).run().succeeds();
}

#[test]
fn sessions_work_before_beside_and_after_the_world() {
    job(3, "sessions").run().succeeds();
}

#[test]
fn errors_reach_handlers_with_their_class_and_cause() {
    job(2, "errors").run().succeeds();
}

#[test]
fn a_fatal_error_names_the_rank_the_call_and_the_argument() {
    job(3, "misuse").arg("tag").run().fails().says("rank 1").says("MPI_Send: invalid tag: tag is -7");
}

#[test]
fn an_extension_without_a_meaning_says_so() {
    job(1, "misuse")
        .arg("unsupported")
        .run()
        .fails()
        .says("MPIX_Waitall_enqueue: unsupported operation: rmpi does not support GPU streams");
}

#[test]
fn calls_at_the_wrong_time_say_so() {
    for (mistake, words) in [
        ("early", "MPI_Comm_rank: other error: it was called before MPI_Init"),
        ("twice", "MPI is initialised already"),
        ("late", "MPI_Barrier: other error: it was called after MPI_Finalize"),
        ("again", "cannot be initialised again"),
    ] {
        job(2, "misuse").arg(mistake).run().fails().says(words);
    }
}

#[test]
fn abort_ends_the_job_whatever_its_communicator() {
    job(3, "misuse").arg("abort").run().exits_with(42).says("rank 1").says("MPI_Abort");
}

fn leak(ranks: usize, scenario: &str) -> Outcome {
    job(ranks, "leaks").arg(scenario).run()
}

scenarios! {
    leak;
    handles_that_are_given_again_take_no_memory: repeated [1];
    each_reference_to_a_handle_is_freed_by_itself: counted [1];
    objects_may_outnumber_the_handles_with_a_generation: millions [1];
}

#[test]
fn short_sends_to_another_node_that_nobody_waits_for_take_no_memory() {
    job(2, "leaks").arg("sends").env("RMPI_VIRTUAL_NODES", "2").run().succeeds();
}
