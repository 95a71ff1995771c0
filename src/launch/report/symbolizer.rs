//! Finds the function, file and line of an address in a program or library, and of each frame of a backtrace.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::job::memory::backtrace::{BacktraceFrame, FRAMES};
use crate::launch::preload::linkage::map_program;

/// What a file says of an address. A stripped one may say nothing.
#[derive(Clone, Default)]
pub struct SourceLocation {
    /// Its name in the symbol table, demangled.
    pub function: Option<String>,
    /// The source file and the line.
    pub line: Option<(String, u32)>,
}

/// Remembers its answers.
#[derive(Default)]
pub struct Symbolizer(HashMap<(PathBuf, u64), SourceLocation>);

impl Symbolizer {
    /// `address` is as the ELF file has it, before it is loaded.
    pub fn find(&mut self, module: &Path, address: u64) -> &SourceLocation {
        self.0.entry((module.into(), address)).or_insert_with(|| read(module, address).unwrap_or_default())
    }
}

fn read(module: &Path, address: u64) -> Option<SourceLocation> {
    let bytes = map_program(module)?;
    let file = object::File::parse(&*bytes).ok()?;
    let function = file.symbols().chain(file.dynamic_symbols()).find(|symbol| {
        symbol.kind() == SymbolKind::Text && address.wrapping_sub(symbol.address()) < symbol.size()
    });
    let name = function.and_then(|symbol| symbol.name().ok());
    // Without `cli` there is no demangler, and no reader of DWARF.
    #[cfg(not(feature = "cli"))]
    let (function, line) = (name.map(String::from), None);
    #[cfg(feature = "cli")]
    let (function, line) =
        (name.map(|name| addr2line::demangle_auto(name.into(), None).into()), line(&file, address));
    Some(SourceLocation { function, line })
}

#[cfg(feature = "cli")]
fn line(file: &object::File<'_>, address: u64) -> Option<(String, u32)> {
    use addr2line::{Context, gimli};
    let section = |id: gimli::SectionId| {
        let stored = file.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
        let plain = stored.filter(|stored| stored.format == object::CompressionFormat::None);
        Ok::<_, ()>(gimli::EndianSlice::new(plain.map_or(&[][..], |plain| plain.data), gimli::LittleEndian))
    };
    let context = Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?;
    let location = context.find_location(address).ok()??;
    Some((location.file?.to_owned(), location.line?))
}

/// A line for each frame up to `main`, each after a newline.
pub fn describe_backtrace(frames: &[BacktraceFrame]) -> String {
    let (mut symbolizer, mut text) = (Symbolizer::default(), String::new());
    for (number, BacktraceFrame { address, repeats, file }) in frames.iter().enumerate() {
        let path = Path::new(OsStr::from_bytes(file.split(|&byte| byte == 0).next().unwrap_or_default()));
        let location = symbolizer.find(path, *address);
        let function = location.function.as_deref();
        let mut line = format!("#{number:<2} {}", function.unwrap_or("?"));
        let _ = match (&location.line, short_name(path)) {
            (Some((source, row)), _) => write!(line, " at {source}:{row}"),
            (None, Some(name)) => write!(line, " in {name}+{address:#x}"),
            (None, None) => write!(line, " at {address:#x}, in no file"),
        };
        if *repeats > 1 {
            let _ = write!(line, " ({repeats} times)");
        }
        let _ = write!(text, "\n  {}", line.replace(char::is_control, "?"));
        if function == Some("main") {
            return text;
        }
    }
    if frames.len() == FRAMES { text + "\n  ..." } else { text }
}

/// The launcher's own libraries are loaded by way of a descriptor, and have their names behind that.
fn short_name(path: &Path) -> Option<String> {
    let behind = path.read_link().ok().filter(|_| path.starts_with("/proc"));
    let name = behind.as_deref().unwrap_or(path).file_name()?.to_string_lossy();
    Some(name.trim_start_matches("memfd:").trim_end_matches(" (deleted)").to_owned())
}
