//! What a packed file does when it runs: it checks itself, and then starts a job or becomes one rank.
//!
//! The program runs from a memfd, so nothing is written and no folder need be writable.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, io, ptr};

use super::format::{PackedFile, Payload};
use super::guard::{OWN_FILE, UNUSABLE};
use super::image;
use crate::job::{bootstrap, is_offered_a_rank};
use crate::launch::{self, Bundled, Embedded, Failure, Invocation, Loader, SignalPolicy};

/// The length of the packed file that this program is the start of, or 0 in `rmpirun`. By this, a packed file
/// that has lost its end still knows what it is.
///
/// The label keeps the linker from merging it with other constants, which packing would then change too.
static PACKED_LENGTH: [[u8; 8]; 2] = [[0; 8], *b"rmpi len"];

fn packed_length() -> u64 {
    // SAFETY: it is a static. The read is volatile since packing changes the bytes after the compiler has seen them.
    u64::from_le_bytes(unsafe { ptr::read_volatile(&PACKED_LENGTH[0]) })
}

/// Makes the running program's file into the start of a packed one, with only the files that a job can load.
pub fn stamped_launcher(
    embedded: &Embedded,
    payload_size: usize,
    with_open_mpi: bool,
) -> io::Result<Vec<u8>> {
    let (mut rmpirun, needed) = (fs::read(OWN_FILE)?, embedded.encode_for_loader(with_open_mpi));
    let start = launch::file_offset(embedded.encoded);
    rmpirun[start as usize..][..needed.len()].copy_from_slice(&needed);
    let unused = start + needed.len() as u64..start + embedded.encoded.len() as u64;
    let (mut launcher, at) = image::lay_out(&rmpirun, unused, launch::file_offset(&PACKED_LENGTH[0]))
        .ok_or_else(|| refusal!("this rmpirun has been changed since it was linked"))?;
    let length = (launcher.len() + payload_size) as u64;
    launcher[at..][..8].copy_from_slice(&length.to_le_bytes());
    Ok(launcher)
}

/// Whether the running program is a packed file.
pub fn is_packed() -> bool {
    packed_length() != 0
}

/// All that a packed file does. `words` are its name and its arguments. It reads `embedded` only once the checksum
/// has shown that to be whole.
///
/// # Safety
/// The process has one thread.
pub unsafe fn run_packed(embedded: &LazyLock<Embedded>, words: &[OsString]) -> Result<(), Failure> {
    let (name, args) = words.split_first().map_or((OsStr::new("app"), words), |(name, args)| (name, args));
    let unusable = |cause: io::Error| Failure::new(UNUSABLE, format!("cannot run {name:?}: {cause}"));
    let own = map_own_file().map_err(unusable)?;
    let Payload { program, libraries, ranks, passthrough } = check(&own).map_err(unusable)?;
    let program = launch::program_file(program.name, program.bytes).map_err(unusable)?;
    let offset = |bytes: &[u8]| (bytes.as_ptr().addr() - own.as_ptr().addr()) as u64;
    let locate = |it: PackedFile<'_>| Bundled {
        name: it.name.to_vec(),
        offset: offset(it.bytes),
        len: it.bytes.len(),
    };
    let bundle = libraries.into_iter().map(locate).collect();
    drop(own);
    let file = launch::shared_path(&program).map_err(unusable)?;
    let embedded = Embedded { bundle, ..**embedded };
    if args == [launch::AGENT] {
        // SAFETY: the caller vouches for it.
        return unsafe { launch::serve_node(&embedded, Some(file.as_ref())) };
    }
    let (count, args) = if passthrough { (&[][..], args) } else { split_count(args) };

    if is_offered_a_rank() || bootstrap::refuse_other_launchers(false).is_err() {
        let (mut environment, loader) = (env::vars_os().collect(), Loader::new(&embedded).map_err(unusable)?);
        loader.serve_successor(file.as_ref(), &mut environment).map_err(unusable)?;
        return Err(unusable(Command::new(&file).arg0(name).args(args).envs(environment).exec()));
    }
    if let [flag] = count
        && (flag == "-n" || flag == "-np")
    {
        return Err(Failure::usage(format!("{} needs a number of ranks", flag.display())));
    }
    let line = [count, &["--".into(), name.into()], args].concat();
    // The packed count stands where the user's would, and so beats the slots of hosts.
    let packed = |name: &str| (ranks > 0 && name == "RMPI_NP").then(|| ranks.to_string().into());
    let variable = |name: &str| env::var_os(name).filter(|text| !text.is_empty()).or_else(|| packed(name));
    let Invocation::Run(mut job, _) = launch::parse(&line, variable).map_err(Failure::usage)? else {
        unreachable!("a count and a program ask for nothing but a job");
    };
    job.programs[0].file = Some(file.into());
    job.run(SignalPolicy::Forward, Some(&embedded))
}

fn map_own_file() -> io::Result<memmap2::Mmap> {
    let unreadable = |cause| refusal!("it must be readable, and /proc mounted ({OWN_FILE}: {cause})");
    // SAFETY: the kernel lets nobody write to the file of a running program.
    unsafe { memmap2::MmapOptions::new().populate().map(&File::open(OWN_FILE).map_err(unreadable)?) }
}

fn check(file: &[u8]) -> io::Result<Payload<'_>> {
    let payload = match (file.len() as u64, packed_length()) {
        (has, had) if has < had => Err(format!("is truncated: it has {has} of its {had} bytes")),
        (has, had) if has > had => Err(format!("was altered: it has {has} bytes instead of {had}")),
        _ => Payload::read(file).map_err(|error| format!("was altered: {error}")),
    };
    payload.map_err(|how| refusal!("this packed file {how}; copy or pack it again"))
}

/// Parts `[-n N] [--] ARGS` into the words of the count, and the program's. No other flag is taken, since any
/// might be the program's; each has a variable.
fn split_count(args: &[OsString]) -> (&[OsString], &[OsString]) {
    let words = match args.first().map(|word| word.as_bytes()) {
        Some(b"-n" | b"-np") => 2,
        Some([b'-', b'n', digits @ ..]) if digits.iter().all(u8::is_ascii_digit) => 1,
        _ => 0,
    };
    let (count, rest) = args.split_at(words.min(args.len()));
    (count, rest.strip_prefix(&["--".into()]).unwrap_or(rest))
}
