//! Tells from a file's bytes whether it is a program for this machine, and what it asks of the system.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};

use super::format::{FormatError, Payload};

const MACHINE: u16 = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };

/// The loader of a dynamic program, nothing for a static one, or why the file cannot be packed.
pub fn check(file: &[u8]) -> Result<Option<&Path>, String> {
    let (class, machine) = match *file {
        [] => return Err("the file is empty".into()),
        [b'#', b'!', ..] => return Err("it is a script, and only a compiled program can be packed".into()),
        [b'M', b'Z', ..] => return Err("it is a program for Windows".into()),
        [0xcf, 0xfa, 0xed, 0xfe, ..] => return Err("it is a program for macOS".into()),
        [0x7f, b'E', b'L', b'F', class, order, ref rest @ ..] => {
            let &machine = rest.get(12..).and_then(<[u8]>::first_chunk).ok_or(DAMAGED)?;
            (class, if order == elf::ELFDATA2MSB { u16::from_be_bytes } else { u16::from_le_bytes }(machine))
        }
        _ => return Err("it is not a program (it has no ELF header); compile it with `rmpirun cc`".into()),
    };
    if (class, machine) != (elf::ELFCLASS64, MACHINE) {
        let (theirs, ours) = (architecture(class, machine), architecture(elf::ELFCLASS64, MACHINE));
        return Err(format!("it is for another architecture, {theirs}, and this rmpirun is for {ours}"));
    }
    if Payload::read(file) != Err(FormatError::NoTrailer) {
        return Err("it is packed already".into());
    }
    let header = FileHeader64::<Le>::parse(file).map_err(|_| DAMAGED)?;
    match header.e_type(Le) {
        elf::ET_EXEC | elf::ET_DYN => {}
        elf::ET_REL => return Err("it is an object file, not a program; link it with `rmpirun cc`".into()),
        _ => return Err("it is an ELF file, but not a program".into()),
    }
    let segments = header.program_headers(Le, file).map_err(|_| DAMAGED)?;
    let (mut interpreter, mut is_executable) = (None, header.e_type(Le) == elf::ET_EXEC);
    for segment in segments {
        segment.data(Le, file).map_err(|()| DAMAGED)?;
        interpreter = interpreter.or(segment.interpreter(Le, file).map_err(|_| DAMAGED)?);
        let entries = segment.dynamic(Le, file).map_err(|_| DAMAGED)?.unwrap_or_default();
        let mut flags = entries.iter().filter(|entry| entry.tag32(Le) == Some(elf::DT_FLAGS_1));
        is_executable |= flags.any(|entry| entry.d_val(Le) & u64::from(elf::DF_1_PIE) != 0);
    }
    if segments.is_empty() {
        Err(DAMAGED.into())
    } else if !is_executable && interpreter.is_none() {
        Err("it is a shared library, not a program".into())
    } else {
        Ok(interpreter.map(|path| Path::new(OsStr::from_bytes(path))))
    }
}

const DAMAGED: &str = "it is truncated or damaged";

fn architecture(class: u8, machine: u16) -> String {
    let bits = if class == elf::ELFCLASS32 { "32-bit " } else { "" };
    let name = match machine {
        elf::EM_386 => "x86",
        elf::EM_X86_64 => "x86-64",
        elf::EM_ARM => "Arm",
        elf::EM_AARCH64 => "AArch64",
        elf::EM_PPC | elf::EM_PPC64 => "POWER",
        elf::EM_RISCV => "RISC-V",
        elf::EM_S390 => "s390",
        other => return format!("{bits}ELF machine {other}"),
    };
    format!("{bits}{name}")
}

/// The highest `N` of the versions `GLIBC_2.N` that a program or a library asks for.
pub fn glibc_release(file: &[u8]) -> Option<u32> {
    let sections = FileHeader64::<Le>::parse(file).ok()?.sections(Le, file).ok()?;
    let (mut needs, names) = sections.gnu_verneed(Le, file).ok()??;
    let names = sections.strings(Le, file, names).ok()?;
    let mut highest = None;
    while let Some((_, mut versions)) = needs.next().ok()? {
        while let Some(version) = versions.next().ok()? {
            let name = str::from_utf8(version.name(Le, names).ok()?).ok()?;
            highest = highest
                .max(name.strip_prefix("GLIBC_2.").and_then(|rest| rest.split('.').next()?.parse().ok()));
        }
    }
    highest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_damaged_program_is_taken_or_refused_in_one_line(
            changes in prop::collection::vec((0usize..1024, any::<u8>()), 0..6), cut in prop::option::of(0usize..1024),
        ) {
            let mut file = std::fs::read("/bin/true").unwrap();
            prop_assert!(check(&file).is_ok());
            changes.into_iter().for_each(|(at, byte)| file[at] = byte);
            file.truncate(cut.unwrap_or(usize::MAX));
            glibc_release(&file);
            if let Err(cause) = check(&file) {
                prop_assert_eq!(cause.lines().count(), 1);
            }
        }
    }
}
