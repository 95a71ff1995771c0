//! Fortran: its three interfaces, the compiler wrapper, and programs that were built elsewhere.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Outcome, Run, build, command, project_file, rmpirun, scenarios, scratch};

static USE_MPI: LazyLock<PathBuf> = LazyLock::new(|| program("use_mpi.f90", &[]));
static USE_MPI_F08: LazyLock<PathBuf> = LazyLock::new(|| program("use_mpi_f08.f90", &[]));

fn source(name: &str) -> PathBuf {
    project_file("tests/programs/fortran").join(name)
}

/// Optimised, since that is when a wrong interface shows.
fn program(name: &str, flags: &[&str]) -> PathBuf {
    build(&format!("tests/programs/fortran/{name}"), &[&["-O2", "-std=f2018"], flags].concat())
}

/// `rmpirun fort` in a folder of the test's.
fn fort(folder: &Path) -> Command {
    let mut command = rmpirun();
    command.arg("fort").current_dir(folder);
    command
}

fn job(ranks: usize, program: &Path, scenario: &str) -> Outcome {
    let folder = scratch();
    rmpirun().args(["-n", &ranks.to_string()]).arg(program).arg(scenario).current_dir(&folder).run()
}

fn play(ranks: usize, scenario: &str, program: &Path) -> Outcome {
    job(ranks, program, scenario)
}

scenarios! {
    play;
    strings_are_stripped_padded_and_never_overrun: strings [3], &USE_MPI;
    indices_of_requests_count_from_one: requests [3], &USE_MPI;
    sentinels_addresses_and_logicals_reach_c: memory [3], &USE_MPI;
    callbacks_follow_the_conventions_of_fortran: callbacks [3], &USE_MPI;
    spawned_programs_get_their_arguments: spawning [3], &USE_MPI;
    handles_statuses_and_large_counts_have_types: types [3], &USE_MPI_F08;
    blocking_calls_take_sections: blocking_sections [3], &USE_MPI_F08;
    nonblocking_and_persistent_calls_take_sections: pending_sections [3], &USE_MPI_F08;
    polymorphic_arrays_and_components_are_buffers: odd_arrays [3], &USE_MPI_F08;
    windows_take_sections: window [3], &USE_MPI_F08;
    files_take_sections_and_representations: file [3], &USE_MPI_F08;
}

#[test]
fn nonblocking_file_calls_are_done_with_the_compilers_copy_of_a_section() {
    job(1, &program("file_sections.f90", &[]), "").succeeds();
}

#[test]
fn a_section_that_cannot_serve_is_refused() {
    job(1, &USE_MPI_F08, "overrun")
        .exits_with(1)
        .says("MPI_Send: ")
        .says("buf is an array section of 20 bytes");
    job(1, &USE_MPI_F08, "gaps").exits_with(1).says("MPI_Buffer_attach: ").says("must be contiguous");
}

#[test]
fn a_compiler_with_unknown_descriptors_passes_addresses() {
    job(1, &USE_MPI_F08, "subarrays").succeeds().prints("T");
    let folder = scratch();
    let mut other = fort(folder.path());
    other.env("RMPI_FC", "gfortran -U__GFORTRAN__").arg(source("use_mpi_f08.f90")).run().succeeds();
    let program = folder.path().join("a.out");
    job(1, &program, "subarrays").succeeds().prints("F");
    for scenario in ["types", "blocking_sections"] {
        job(2, &program, scenario).succeeds();
    }
}

#[test]
fn profilers_see_each_call_once_and_attributes_cross_languages() {
    let half = build("tests/programs/fortran/mixed.c", &["-c"]);
    for link in ["-pie", "-static"] {
        job(1, &program("mixed.f90", &[link, half.to_str().unwrap(), "-Wno-c-binding-type"]), "")
            .succeeds()
            .prints("Fortran saw probes: 1\n")
            .prints("C saw broadcasts: 2, probes: 0, sets: 1\n");
    }
}

#[test]
fn a_program_for_another_fortran_library_gets_ours() {
    let folder = scratch();
    let in_folder = |program: &str, args: &[&str]| command(program).current_dir(&folder).args(args).run();
    fort(folder.path()).arg("-c").arg(source("fixed_form.f")).run().succeeds();
    // The other library defines a common block, as MPICH's does, and its routines do nothing.
    let needed = in_folder("nm", &["-u", "fixed_form.o"]);
    let routines = needed.succeeds().stdout.split_whitespace().filter(|word| word.starts_with("mpi_"));
    let routines: String = routines.map(|name| format!("void {name}(void) {{}}\n")).collect();
    fs::write(folder.path().join("other.c"), routines + "int mpipriv1_[7];\n").unwrap();
    for soname in ["libmpifort.so.12", "libmpichfort.so.12"] {
        in_folder("cc", &["-shared", "-fPIC", "other.c", "-o", soname, &format!("-Wl,-soname,{soname}")])
            .succeeds();
        in_folder("gfortran", &["fixed_form.o", soname, "-no-pie", "-Wl,--disable-new-dtags,-rpath,$ORIGIN"])
            .succeeds();
        job(3, &folder.path().join("a.out"), "").succeeds().prints("rmpi 3 6\n");
    }
}

#[test]
fn privately_loaded_libraries_each_have_working_sentinels() {
    let folder = scratch();
    // It defines the common blocks as MPICH's does, so a library that is linked with it gets copies.
    let blocks = "int mpipriv1_[7], mpipriv2_[6], mpiprivc_, mpifcmb5_, mpifcmb9_, mpifcmba_;\n";
    fs::write(folder.path().join("other.c"), blocks).unwrap();
    fs::write(folder.path().join("hiding.map"), "{ global: use_sentinels; local: *; };\n").unwrap();
    let flags = ["-shared", "-fPIC", "other.c", "-o", "other.so", "-Wl,-soname,libmpifort.so.12"];
    command("cc").args(flags).current_dir(&folder).run().succeeds();
    let (mut ours, mut foreign) = (Vec::new(), Vec::new());
    for (interface, style) in ["gnu", "sysv", "both"].into_iter().enumerate() {
        let flags = ["-c", "-fPIC", "-w", "-fallow-argument-mismatch", &format!("-DINTERFACE={interface}")];
        fort(folder.path()).args(flags).arg(source("plugin.F90")).run().succeeds();
        let link = |mut linker: Command, name: &str, flags: &[&str]| {
            let library = folder.path().join(format!("{name}{interface}.so"));
            linker.args(["-shared", "plugin.o", "-o"]).arg(&library).args(flags);
            linker.current_dir(&folder).run().succeeds();
            library
        };
        ours.push(link(fort(folder.path()), "plain", &[]));
        ours.push(link(fort(folder.path()), "hiding", &["-Wl,--version-script=hiding.map"]));
        let flags = ["-Wl,--no-as-needed", "other.so", &format!("-Wl,-Bsymbolic,--hash-style={style}")];
        foreign.push(link(command("gfortran"), "foreign", &flags));
    }
    let program = build("tests/programs/fortran/loads_plugins.c", &["-ldl"]);
    rmpirun().args(["-n", "2"]).arg(&program).args(&foreign).args(&ours).run().succeeds();
    command(&program).args(&ours).args(&foreign).run().succeeds();
    // Libraries lie elsewhere if the stack is very small or has no limit.
    for limit in ["512", "$(ulimit -H -s)"] {
        let script = format!("ulimit -S -s {limit} && exec \"$@\"");
        command("sh").args(["-c", &script, "sh"]).arg(&program).args(&foreign).run().succeeds();
    }
}

#[test]
fn the_installed_mpif77_builds_old_code() {
    let folder = scratch();
    rmpirun().arg("install").arg(folder.path()).run().succeeds();
    let wrapper = |name: &str| {
        let mut command = command(folder.path().join("bin").join(name));
        command.current_dir(&folder);
        command
    };
    let mixes_types =
        "include 'mpif.h'\ncall MPI_Bcast(i, 1, 0, 0, 0, j)\ncall MPI_Bcast(x, 1, 0, 0, 0, j)\nend\n";
    fs::write(folder.path().join("free.f90"), mixes_types).unwrap();
    wrapper("mpif77").args(["-c", "free.f90"]).run().succeeds();
    wrapper("mpif90").arg("-show").run().succeeds().prints("-lmpifort -lmpi");
    wrapper("mpifort").arg(source("fixed_form.f")).run().succeeds();
    command(folder.path().join("a.out")).run().succeeds().prints("rmpi 1 1\n");
}

#[test]
fn the_library_has_every_routine_of_the_modules() {
    let folder = scratch();
    let flags = fort(folder.path()).arg("--showme:compile").run();
    let include = shlex::split(&flags.succeeds().stdout).unwrap().remove(0);
    let prefix = Path::new(include.strip_prefix("-I").unwrap()).parent().unwrap();
    let listed = command("nm").args(["-D", "--defined-only"]).arg(prefix.join("lib/libmpifort.so.12")).run();
    let exported: BTreeSet<&str> = listed.succeeds().stdout.split_whitespace().collect();

    let source = fs::read_to_string(prefix.join("share/rmpi/mpi.F90")).unwrap().to_lowercase();
    let heads =
        source.lines().filter_map(|line| line.split_once("subroutine ").or(line.split_once("function ")));
    let names = heads.filter_map(|(_, rest)| Some(rest.split_once('(')?.0));
    // The rest are the abstract interfaces of callbacks.
    let routines: BTreeSet<&str> = names.filter(|name| !name.contains("_function")).collect();
    for name in &routines {
        let twin = name.starts_with("mpi_").then(|| format!("p{name}_"));
        for symbol in twin.into_iter().chain([format!("{name}_")]) {
            assert!(exported.contains(symbol.as_str()), "{symbol} is missing");
        }
    }
    for name in
        ["mpi_type_ub", "mpi_wtime_f08", "mpi_alloc_mem_cptr", "mpi_allreduce_init_c_f08ts", "rmpi_win_eq"]
    {
        assert!(routines.contains(name), "the modules lack {name}");
    }
}

/// A compiler that notes each time that it compiles the modules, and whose version is in a file.
fn noting_compiler(folder: &Path) {
    let script = r#"#!/bin/sh
here=$(dirname "$0")
case "$*" in
--version) exec cat "$here/version" ;;
*mpi.F90) echo compiled >>"$here/log" ;;
esac
exec gfortran "$@"
"#;
    fs::write(folder.join("script"), script).unwrap();
    // A file that this process has written may still be open in a child of another test.
    command("cp").args(["script", "fc"]).current_dir(folder).run().succeeds();
    fs::set_permissions(folder.join("fc"), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn modules_are_compiled_once_for_each_compiler() {
    let folder = scratch();
    noting_compiler(folder.path());
    fs::write(folder.path().join("main.f90"), "use mpi_f08\nend\n").unwrap();
    let compile_at_once = |version: &str| {
        fs::write(folder.path().join("version"), version).unwrap();
        let start = |_| {
            let mut command = fort(folder.path());
            command.env("XDG_CACHE_HOME", folder.path()).env("RMPI_FC", "./fc");
            command.args(["-fsyntax-only", "main.f90"]).start()
        };
        for running in [(); 4].map(start) {
            running.finish().succeeds();
        }
        fs::read_to_string(folder.path().join("log")).unwrap().lines().count()
    };
    assert_eq!([compile_at_once("1"), compile_at_once("1"), compile_at_once("2")], [1, 1, 2]);
}

#[test]
fn a_compiler_that_is_missing_or_fails_is_named() {
    let folder = scratch();
    let with = |compiler| fort(folder.path()).env("RMPI_FC", compiler).arg("-show").run();
    with("no-such-fortran").fails().says("cannot run `no-such-fortran`").says("RMPI_FC");
    with("gfortran -std=f95 -fmax-errors=1").fails().says("cannot compile the Fortran modules").says("Error");
}

#[test]
fn saved_flags_outlast_the_retirement_of_their_folder_of_the_cache() {
    let folder = scratch();
    fs::write(folder.path().join("p.f90"), "use mpi_f08\ncall MPI_Init\ncall MPI_Finalize\nend\n").unwrap();
    // Each round gives this build's folder another build's name and age. The second retires the first's successor.
    let text = r#"export XDG_CACHE_HOME=$PWD
        flags=$("$0" fort -show p.f90 -o p); own=$(ls rmpi)
        for old in aaaaaaaaaaaaaaaa bbbbbbbbbbbbbbbb; do
            mv rmpi/$own rmpi/$old
            find rmpi -depth -exec touch -h -d '40 days ago' {} +
            "$0" cc -fsyntax-only -xc /dev/null
            test -L rmpi/$old
            eval "${flags//$own/aaaaaaaaaaaaaaaa}"
            ./p
        done"#;
    command("bash").args(["-ec", text, crate::support::RMPIRUN]).current_dir(&folder).run().succeeds();
}
