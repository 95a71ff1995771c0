//! What the kernel says of this process's mappings.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::fd::AsRawFd;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};

/// The flags in `smaps` that ordinary memory may have. Any other is a wish of the program's that a move would lose.
const PLAIN_FLAGS: [&str; 11] = ["rd", "wr", "mr", "mw", "me", "ac", "sd", "nr", "hg", "nh", "mg"];

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub range: Range<usize>,
    pub protection: i32,
    pub is_shared: bool,
    /// Zero unless it maps a file.
    pub inode: u64,
    pub offset: u64,
}

impl Mapping {
    /// From a line of `maps`.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let letters = fields.next()?;
        let bits = [('r', PROT_READ), ('w', PROT_WRITE), ('x', PROT_EXEC)];
        Some(Self {
            range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
            protection: bits.iter().filter(|(letter, _)| letters.contains(*letter)).map(|(_, bit)| bit).sum(),
            is_shared: letters.ends_with('s'),
            offset: u64::from_str_radix(fields.next()?, 16).ok()?,
            inode: fields.nth(1)?.parse().ok()?,
        })
    }

    /// Whether it is memory as an allocator gets it from the kernel.
    pub fn is_ordinary(&self) -> bool {
        !self.is_shared && self.inode == 0 && self.protection == PROT_READ | PROT_WRITE
    }

    /// Whether it maps a file in which each address has the offset `base` more.
    pub fn has_base(&self, base: u64) -> bool {
        self.is_shared && self.offset == base + self.range.start as u64
    }

    /// The same for a private mapping.
    pub fn copies_base(&self, base: u64) -> bool {
        !self.is_shared && self.inode != 0 && self.offset == base + self.range.start as u64
    }
}

/// The text of a file in `/proc/self`.
pub fn own_text(name: &str) -> Option<String> {
    // The file has no size, so each read would start short.
    let mut bytes = Vec::with_capacity(32 << 10);
    File::open(format!("/proc/self/{name}")).ok()?.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// All, in the order of their addresses.
pub fn all() -> Option<Vec<Mapping>> {
    own_text("maps")?.lines().map(Mapping::parse).collect()
}

/// The addresses around some pages that are all ordinary memory, or have been moved to a file with this `base`.
pub fn plain_region(mappings: &[Mapping], pages: &Range<usize>, base: u64) -> Option<Range<usize>> {
    let is_plain =
        |it: &&Mapping| it.is_ordinary() || it.has_base(base) && it.protection == PROT_READ | PROT_WRITE;
    let plain = Vec::from_iter(mappings.iter().filter(is_plain).map(|it| &it.range));
    let mut regions = plain.chunk_by(|a, b| a.end == b.start).map(|run| run[0].start..run[run.len() - 1].end);
    regions.find(|region| region.start <= pages.start && pages.end <= region.end)
}

/// The ordinary mappings that the program has locked, keyed, watched or given advice on forks for. The kernel walks all
/// page tables for this, which can take 0.1 s for each GiB.
pub fn special() -> Option<Vec<Range<usize>>> {
    Some(special_in(&own_text("smaps")?))
}

fn special_in(smaps: &str) -> Vec<Range<usize>> {
    let (mut found, mut last) = (Vec::new(), None);
    for line in smaps.lines() {
        let is_special = match line.split_once(':') {
            Some(("VmFlags", flags)) => flags.split_whitespace().any(|flag| !PLAIN_FLAGS.contains(&flag)),
            Some(("ProtectionKey", key)) => key.trim() != "0",
            _ => false,
        };
        last = Mapping::parse(line).or(last);
        found.extend(last.take_if(|it| is_special && it.is_ordinary()).map(|it| it.range));
    }
    found
}

/// Asks about one mapping, much faster than [`all`].
pub struct Query {
    maps: File,
    /// Whether the kernel has `PROCMAP_QUERY`, which came with Linux 6.11.
    pub is_fast: bool,
}

impl Query {
    pub fn open() -> Option<Self> {
        let query = Self { maps: File::open("/proc/self/maps").ok()?, is_fast: true };
        let is_fast = query.at((&raw const query).addr()).is_some();
        Some(Self { is_fast, ..query })
    }

    /// Whether some pages are one writable mapping of a file in which each address has the offset `base` more.
    pub fn confirms(&self, pages: &Range<usize>, base: u64) -> bool {
        if !self.is_fast {
            // The link exists only for the exact bounds of a mapping.
            let link = fs::read_link(format!("/proc/self/map_files/{:x}-{:x}", pages.start, pages.end));
            return link.is_ok_and(|file| file.as_os_str().as_encoded_bytes().starts_with(b"/memfd:rmpi "));
        }
        self.at(pages.start).is_some_and(|it| {
            it.has_base(base) && it.range.end >= pages.end && it.protection == PROT_READ | PROT_WRITE
        })
    }

    fn at(&self, address: usize) -> Option<Mapping> {
        const WORDS: usize = 13;
        const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<[u64; WORDS]>(b'f' as u32, 17);
        let mut words = [0_u64; WORDS];
        (words[0], words[2]) = (8 * WORDS as u64, address as u64);
        // SAFETY: the words are a request of that size, which asks for no name.
        let status = unsafe { libc::ioctl(self.maps.as_raw_fd(), PROCMAP_QUERY, words.as_mut_ptr()) };
        let [_, _, _, start, end, flags, _, offset, inode, ..] = words;
        let (range, protection) = (start as usize..end as usize, flags as i32 & 7);
        (status == 0).then_some(Mapping { range, protection, is_shared: flags & 8 != 0, inode, offset })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shm::{FileExtent, MemoryFile, page_size};

    #[test]
    fn only_memory_with_a_special_flag_or_key_is_special() {
        let entry = |range: &str, inode: u32, key: u32, flags: &str| {
            format!(
                "{range} rw-p 00000000 00:00 {inode} /a b\nSize: 4 kB\nProtectionKey: {key}\nVmFlags: {flags} \n"
            )
        };
        let entries = [
            entry("1000-2000", 0, 0, "rd wr mr mw me ac hg"),
            entry("2000-3000", 0, 0, "rd wr wf"),
            entry("3000-4000", 0, 1, "rd wr lo"),
            entry("4000-5000", 7, 0, "rd wr dc"),
        ];
        assert_eq!(special_in(&entries.concat()), [0x2000..0x3000, 0x3000..0x4000]);
    }

    #[test]
    fn both_kinds_of_query_confirm_a_mapping_only_while_it_is_there() {
        let (file, page) = (MemoryFile::create().unwrap(), page_size());
        let room = memmap2::MmapMut::map_anon(5 * page).unwrap();
        let pages = room.as_ptr().addr() + page..room.as_ptr().addr() + 4 * page;
        let extent = FileExtent::new(page as u64 + pages.start as u64, pages.len());
        file.grow(extent).unwrap();
        let mut queries = [Query::open().unwrap(), Query::open().unwrap()];
        queries[1].is_fast = false;
        let answers = || queries.each_ref().map(|query| query.confirms(&pages, page as u64));
        assert_eq!(answers(), [false; 2]);
        // SAFETY: the pages are this test's, and hold zeroes as the file does.
        unsafe { file.pages_at(pages.start, extent).share() }.unwrap();
        assert_eq!(answers(), [true; 2]);
        assert!(all().unwrap().iter().any(|it| it.range == pages && it.has_base(page as u64)));
        // SAFETY: nothing uses the page.
        unsafe { crate::shm::pages::discard(pages.start + page..pages.start + 2 * page) }.unwrap();
        assert_eq!(answers(), [false; 2]);
    }
}
