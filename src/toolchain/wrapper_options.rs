//! The options that the compiler wrappers of MPICH, Open MPI and Intel MPI take for themselves.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

/// What a build system can ask of a wrapper, in place of a run.
#[derive(Clone, Copy, PartialEq)]
pub enum WrapperQuery {
    Command,
    CommandWithoutLink,
    Compiler,
    CompileFlags,
    IncludeFolders,
    Libraries,
    LibraryFolders,
    LinkFlags,
    Version,
}

#[derive(Clone, Copy)]
enum Treatment {
    Query(WrapperQuery),
    ChoosesCompiler,
    Echoes,
    /// It stands for this word, followed by its value.
    Means(&'static str),
    /// It changes nothing that a program relies on.
    Accepted,
    /// With rmpi's way to do it.
    Refused(&'static str),
}

/// An option that ends in `=` has a value. Those of a query may have one dash or two.
const TABLE: &[(&str, Treatment)] = {
    use {Treatment::*, WrapperQuery::*};
    &[
        ("-show -showme -link-info -link_info", Query(Command)),
        ("-compile-info -compile_info", Query(CommandWithoutLink)),
        ("-showme:command", Query(Compiler)),
        ("-show-compile-info -showme:compile", Query(CompileFlags)),
        ("-showme:incdirs", Query(IncludeFolders)),
        ("-showme:libs", Query(Libraries)),
        ("-showme:libdirs", Query(LibraryFolders)),
        ("-show-link-info -showme:link", Query(LinkFlags)),
        ("-showme:version", Query(Version)),
        ("-cc= -cxx= -fc= -f77= -f90=", ChoosesCompiler),
        ("-echo", Echoes),
        ("-mpi-abi -mpi_abi", Means("--abi=standard")),
        ("-profile=", Means("-l")),
        ("-mt_mpi -nativelinking -link_mpi= -nostrip -no_ilp64 -dynamic_log -static_log", Accepted),
        ("-static-mpi -static_mpi", Refused("link with -static, or make one file with `rmpirun pack`")),
        ("-check_mpi", Refused("leave it out, and run the program with `rmpirun --check`")),
        (
            "-trace -trace-imbalance -tcollect",
            Refused("leave it out, and run the program with `rmpirun --trace FILE.json`"),
        ),
        ("-config=", Refused("choose the compiler with -cc=, -cxx= or -fc=")),
        ("-ilp64", Refused("MPI's integers have 4 bytes in rmpi, and its large-count calls take 8")),
        ("-nolinkage", Refused("run the compiler itself, with the flags from -show-compile-info")),
        ("-showme:help", Refused("see `rmpirun help cc`")),
    ]
};

/// A wrapper's arguments, sorted out.
#[derive(Default)]
pub struct WrapperOptions {
    /// Those for the compiler.
    pub args: Vec<OsString>,
    /// The compiler that an option names, and that option.
    pub compiler: Option<(OsString, &'static str)>,
    pub query: Option<WrapperQuery>,
    /// Whether to print the command before it runs.
    pub echoes: bool,
}

impl WrapperOptions {
    pub fn take(words: &[OsString]) -> io::Result<Self> {
        let mut options = Self::default();
        for word in words {
            match look_up(word.as_bytes()) {
                None => options.args.push(word.clone()),
                Some((_, Treatment::Query(query), _)) => _ = options.query.get_or_insert(query),
                Some((flag, Treatment::ChoosesCompiler, value)) => {
                    options.compiler = Some((value.into(), flag))
                }
                Some((_, Treatment::Echoes, _)) => options.echoes = true,
                Some((_, Treatment::Means(start), value)) => {
                    options.args.push(OsString::from_iter([start.as_ref(), value]))
                }
                Some((_, Treatment::Accepted, _)) => {}
                Some((flag, Treatment::Refused(advice), _)) => {
                    return Err(refusal!("{flag} is not supported: {advice}"));
                }
            }
        }
        Ok(options)
    }
}

/// The option that a word is, its treatment, and its value.
fn look_up(word: &[u8]) -> Option<(&'static str, Treatment, &OsStr)> {
    let mut rows =
        TABLE.iter().flat_map(|&(flags, treatment)| flags.split(' ').map(move |flag| (flag, treatment)));
    rows.find_map(|(flag, treatment)| {
        let has_two_dashes = matches!(treatment, Treatment::Query(_)) && word.starts_with(b"--");
        let value = word[usize::from(has_two_dashes)..].strip_prefix(flag.as_bytes())?;
        (value.is_empty() || flag.ends_with('=')).then(|| (flag, treatment, OsStr::from_bytes(value)))
    })
}
