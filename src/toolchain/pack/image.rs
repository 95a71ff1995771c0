//! Makes the start of a packed file: the segments of `rmpirun`, at their addresses, behind a [`guard`].
//!
//! The kernel reads only the first pages of the result before the guard runs, so the rest may be missing.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{FileHeader64, PF_R, PF_X, PT_LOAD, PT_NOTE, ProgramHeader64};
use object::pod::{bytes_of, bytes_of_slice};
use object::read::elf::{FileHeader, ProgramHeader};

use super::guard;

type SegmentHeader = ProgramHeader64<Le>;

const HEADER_BYTES: u64 = size_of::<FileHeader64<Le>>() as u64;

/// The image of `rmpirun` without the `unused` bytes, and where its byte at `offset` has moved to. `None` if that
/// file is not as linkers leave it.
pub fn lay_out(rmpirun: &[u8], unused: Range<u64>, offset: u64) -> Option<(Vec<u8>, usize)> {
    let mut header = *FileHeader64::<Le>::parse(rmpirun).ok()?;
    let mut segments = header.program_headers(Le, rmpirun).ok()?.to_vec();
    let is_loaded = |segment: &SegmentHeader| segment.p_type(Le) == PT_LOAD;
    let page = segments.iter().copied().filter(is_loaded).map(|segment| segment.p_align(Le)).max()?;

    // The table of segments cannot grow, so new rows replace those of notes, which nothing needs at run time.
    let mut take_note = || Some(segments.remove(segments.iter().position(|row| row.p_type(Le) == PT_NOTE)?));
    let mut own = take_note()?;
    // With a linker that puts all notes into one row, the unused bytes stay.
    if unused.end - unused.start > page && take_note().is_some() {
        cut_out(&mut segments, unused)?;
    }

    // The guard has the first page. `moves` has each segment's old range, and its new start.
    let (mut file, mut moves, mut top) = (vec![0; page as usize], Vec::new(), 0);
    for segment in segments.iter_mut().filter(|segment| is_loaded(segment)) {
        let (old, len) = segment.file_range(Le);
        let start = file.len() as u64 + segment.p_vaddr(Le) % page;
        file.resize(start as usize, 0);
        file.extend_from_slice(segment.data(Le, rmpirun).ok()?);
        file.resize(file.len().next_multiple_of(page as usize), 0);
        if segment.p_memsz(Le) > len {
            // The kernel would clear the rest of a page that is only begun, and kill the process if that is missing.
            segment.p_filesz.set(Le, file.len() as u64 - start);
            segment.p_memsz.set(Le, segment.p_memsz(Le).max(segment.p_filesz(Le)));
        }
        top = (segment.p_vaddr(Le) + segment.p_memsz(Le)).next_multiple_of(page);
        moves.push((old..old + len, start));
    }
    let moved = |offset| {
        moves.iter().find(|(old, _)| old.contains(&offset)).map(|(old, start)| offset - old.start + start)
    };
    for segment in segments.iter_mut().filter(|segment| segment.p_filesz(Le) > 0) {
        segment.p_offset.set(Le, moved(segment.p_offset(Le))?);
    }

    let guard = guard::bytes(file.len() as u64, top + HEADER_BYTES - header.e_entry(Le));
    own.p_type.set(Le, PT_LOAD);
    own.p_flags.set(Le, PF_R | PF_X);
    own.p_offset.set(Le, 0);
    own.p_vaddr.set(Le, top);
    own.p_filesz.set(Le, HEADER_BYTES + guard.len() as u64);
    own.p_align.set(Le, page);
    segments.push(SegmentHeader { p_paddr: own.p_vaddr, p_memsz: own.p_filesz, ..own });

    header.e_entry.set(Le, top + HEADER_BYTES + guard::ENTRY as u64);
    header.e_phoff.set(Le, moved(header.e_phoff(Le))?);
    // No sections are kept, so `strip` has nothing to do.
    header.e_shoff.set(Le, 0);
    header.e_shnum.set(Le, 0);
    header.e_shstrndx.set(Le, 0);
    let mut put = |at: u64, bytes: &[u8]| file[at as usize..][..bytes.len()].copy_from_slice(bytes);
    put(0, bytes_of(&header));
    put(HEADER_BYTES, &guard);
    put(header.e_phoff(Le), bytes_of_slice(&segments));
    Some((file, moved(offset)? as usize))
}

/// Replaces the segment that holds these bytes of the file by one before them and one after them.
fn cut_out(segments: &mut Vec<SegmentHeader>, unused: Range<u64>) -> Option<()> {
    let at =
        segments.iter().rposition(|row| row.p_type(Le) == PT_LOAD && row.p_offset(Le) <= unused.start)?;
    let whole = segments[at];
    let (start, len) = whole.file_range(Le);
    let parts = [start..unused.start, unused.end..start + len].map(|kept| {
        let mut part = whole;
        part.p_offset.set(Le, kept.start);
        part.p_vaddr.set(Le, whole.p_vaddr(Le) + kept.start - start);
        part.p_filesz.set(Le, kept.end - kept.start);
        SegmentHeader { p_paddr: part.p_vaddr, p_memsz: part.p_filesz, ..part }
    });
    segments.splice(at..=at, parts);
    Some(())
}
