//! Finds the function, file and line of an address in a program or library.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::{Context, gimli};
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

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
        self.0
            .entry((module.to_owned(), address))
            .or_insert_with(|| read(module, address).unwrap_or_default())
    }
}

fn read(module: &Path, address: u64) -> Option<SourceLocation> {
    // SAFETY: it is a program that runs, which nobody may change.
    let bytes = unsafe { Mmap::map(&File::open(module).ok()?) }.ok()?;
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
    let section = |id: gimli::SectionId| {
        let stored = file.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
        let plain = stored.filter(|stored| stored.format == object::CompressionFormat::None);
        Ok::<_, ()>(gimli::EndianSlice::new(plain.map_or(&[][..], |plain| plain.data), gimli::LittleEndian))
    };
    let context = Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?;
    let location = context.find_location(address).ok()??;
    Some((location.file?.to_owned(), location.line?))
}
