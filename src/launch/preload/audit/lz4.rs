//! The form in which a packed file holds rmpi's shared libraries, so that only a job which loads one expands it.
//!
//! After [`MAGIC`] come blocks of [`BLOCK_BYTES`], the last one shorter. Each is in LZ4's block format, behind its
//! length as four little-endian bytes. The decoder is written out here because the auditor can link no crate.

/// What a compressed library starts with. Any other starts as an ELF file does.
pub const MAGIC: [u8; 4] = *b"\x7fLZ4";

const BLOCK_BYTES: usize = 64 << 10;

#[cfg(feature = "cli")]
pub fn compress(library: &[u8]) -> Vec<u8> {
    let mut compressed = MAGIC.to_vec();
    for block in library.chunks(BLOCK_BYTES).map(lz4_flex::block::compress) {
        compressed.extend((block.len() as u32).to_le_bytes());
        compressed.extend(block);
    }
    compressed
}

/// Copies move this many bytes at a time, and so may write past their end.
#[cfg(any(rmpi_audit, test))]
const STRIDE: usize = 16;

#[cfg(any(rmpi_audit, test))]
pub type BlockBuffer = [u8; BLOCK_BYTES + STRIDE];

/// Expands one block, or gives `None` if it is malformed.
#[cfg(any(rmpi_audit, test))]
pub fn expand<'a>(mut block: &[u8], buffer: &'a mut BlockBuffer) -> Option<&'a [u8]> {
    /// A field of four bits goes on in further bytes if it is full.
    #[inline(always)]
    fn length(field: u8, block: &mut &[u8]) -> Option<usize> {
        let (mut sum, mut is_full) = (usize::from(field), field == 15);
        while is_full {
            let &more = block.split_off_first()?;
            (sum, is_full) = (sum + usize::from(more), more == 255);
        }
        Some(sum)
    }
    let mut end = 0;
    loop {
        let &token = block.split_off_first()?;
        let literals = length(token >> 4, &mut block)?;
        let to = buffer.get_mut(end..)?;
        match (block.first_chunk::<STRIDE>(), to.first_chunk_mut()) {
            (Some(from), Some(to)) if literals <= STRIDE => *to = *from,
            _ => to.get_mut(..literals)?.iter_mut().zip(block).for_each(|(to, from)| *to = *from),
        }
        (block, end) = (block.get(literals..)?, end + literals);

        // The last sequence has no match.
        let Some((distance, rest)) = block.split_first_chunk() else { return buffer.get(..end) };
        block = rest;
        let distance = usize::from(u16::from_le_bytes(*distance));
        let (mut from, mut to) = (end.checked_sub(distance)?, end);
        end += length(token & 15, &mut block)? + 4;
        while to < end {
            let step = if distance >= STRIDE {
                *buffer.get_mut(to..)?.first_chunk_mut()? = *buffer.get(from..)?.first_chunk::<STRIDE>()?;
                STRIDE
            } else {
                *buffer.get_mut(to)? = *buffer.get(from)?;
                1
            };
            (from, to) = (from + step, to + step);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(64))]

        #[test]
        fn what_is_compressed_is_expanded(
            runs in prop::collection::vec((prop::collection::vec(any::<u8>(), 1..300), 1usize..60), 0..24),
            period in 1usize..300,
        ) {
            let repeated = |(bytes, times): &(Vec<u8>, usize)| bytes[..bytes.len().min(period)].repeat(*times);
            let library = Vec::from_iter(runs.iter().flat_map(repeated));
            let (compressed, mut expanded) = (compress(&library), Vec::<u8>::new());
            let mut rest = compressed.strip_prefix(&MAGIC).unwrap();
            while let Some((len, after)) = rest.split_first_chunk() {
                let block;
                (block, rest) = after.split_at(u32::from_le_bytes(*len) as usize);
                expanded.extend(expand(block, &mut [0; _]).unwrap());
            }
            prop_assert!(expanded == library);
        }
    }

    #[test]
    fn a_malformed_block_is_refused() {
        let too_long = [&[0x1f, b'a', 1, 0][..], &[255; 300], &[0, 0]].concat();
        for block in [&[][..], &[0x20, b'a'], &[0xf0], &[0x10, b'a', 2, 0, 0], &too_long] {
            assert_eq!(expand(block, &mut [0; _]), None);
        }
    }
}
