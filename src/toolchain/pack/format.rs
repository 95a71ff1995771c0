//! The packed format: a launcher, then members, then a trailer. `docs/packing.md` defines it.
//!
//! A version that has been released never changes, and stays readable.

use std::fmt;
use std::io::{self, Write};

const MAGIC: [u8; 8] = *b"rmpipack";
const VERSION: u32 = 1;

const PASSTHROUGH: u32 = 1;

/// A member's two lengths.
const HEADER_BYTES: usize = 16;
const TRAILER_BYTES: usize = 32;

/// What a packed file holds behind its launcher.
#[derive(Debug, PartialEq)]
pub struct Payload<'a> {
    /// The program, under the name that its file had.
    pub program: PackedFile<'a>,
    /// The bundled libraries, under the names that they are asked for by.
    pub libraries: Vec<PackedFile<'a>>,
    /// The default number of ranks, or 0 for none.
    pub ranks: u32,
    /// Whether every argument is the program's.
    pub passthrough: bool,
}

#[derive(Debug, PartialEq)]
pub struct PackedFile<'a> {
    /// From 1 to 255 bytes, with no `/` and no NUL.
    pub name: &'a [u8],
    pub bytes: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub enum FormatError {
    NoTrailer,
    Version(u32),
    Checksum,
    /// The checksum fits, but they break the format.
    Malformed,
}

impl fmt::Display for FormatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoTrailer => write!(f, "its trailer is missing"),
            Self::Version(version) => write!(f, "its format has version {version}, not {VERSION}"),
            Self::Checksum => write!(f, "its checksum does not match"),
            Self::Malformed => write!(f, "its contents are malformed"),
        }
    }
}

impl<'a> Payload<'a> {
    /// Checks a whole packed file, and finds its parts. It is safe on any bytes, and takes linear time.
    pub fn read(file: &'a [u8]) -> Result<Self, FormatError> {
        let mut rest = file;
        if take_last(&mut rest)? != MAGIC {
            return Err(FormatError::NoTrailer);
        }
        match u32::from_le_bytes(take_last(&mut rest)?) {
            VERSION => {}
            other => return Err(FormatError::Version(other)),
        }
        if u32::from_le_bytes(take_last(&mut rest)?) != crc32fast::hash(rest) {
            return Err(FormatError::Checksum);
        }
        let flags = u32::from_le_bytes(take_last(&mut rest)?);
        let ranks = u32::from_le_bytes(take_last(&mut rest)?);
        let launcher = take_last(&mut rest)?;

        let mut parts = || {
            take(&mut rest, launcher)?;
            let program = PackedFile::read(&mut rest)?;
            let mut libraries = Vec::new();
            while !rest.is_empty() {
                libraries.push(PackedFile::read(&mut rest)?);
            }
            Some(Self { program, libraries, ranks, passthrough: flags == PASSTHROUGH })
        };
        parts().filter(|_| flags & !PASSTHROUGH == 0).ok_or(FormatError::Malformed)
    }

    /// How many bytes [`write`](Self::write) adds to the launcher's.
    pub fn size(&self) -> usize {
        let size = |member: &PackedFile<'_>| HEADER_BYTES + member.name.len() + member.bytes.len();
        self.members().map(size).sum::<usize>() + TRAILER_BYTES
    }

    pub fn write(&self, launcher: &[u8], file: &mut impl Write) -> io::Result<()> {
        let mut checksum = crc32fast::Hasher::new();
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            file.write_all(bytes)
        };
        let length = |bytes: &[u8]| (bytes.len() as u64).to_le_bytes();
        put(launcher)?;
        for PackedFile { name, bytes } in self.members() {
            put(&[&length(name), &length(bytes), *name].concat())?;
            put(bytes)?;
        }
        put(&length(launcher))?;
        put(&self.ranks.to_le_bytes())?;
        put(&if self.passthrough { PASSTHROUGH } else { 0 }.to_le_bytes())?;
        file.write_all(&[&checksum.finalize().to_le_bytes(), &VERSION.to_le_bytes(), &MAGIC[..]].concat())
    }

    /// Any bytes, with the end of a trailer that vouches for them.
    #[cfg(any(fuzzing, clippy))]
    pub(crate) fn sealed(bytes: &[u8]) -> Vec<u8> {
        [bytes, &crc32fast::hash(bytes).to_le_bytes(), &VERSION.to_le_bytes(), &MAGIC[..]].concat()
    }

    fn members(&self) -> impl Iterator<Item = &PackedFile<'a>> {
        [&self.program].into_iter().chain(&self.libraries)
    }
}

impl<'a> PackedFile<'a> {
    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let (name, after) = rest.split_first_chunk()?;
        let (bytes, after) = after.split_first_chunk()?;
        *rest = after;
        let (name, bytes) = (take(rest, *name)?, take(rest, *bytes)?);
        let is_name = (1..=255).contains(&name.len()) && !name.contains(&b'/') && !name.contains(&0);
        is_name.then_some(Self { name, bytes })
    }
}

fn take<'a>(rest: &mut &'a [u8], length: [u8; 8]) -> Option<&'a [u8]> {
    rest.split_off(..usize::try_from(u64::from_le_bytes(length)).ok()?)
}

fn take_last<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], FormatError> {
    let (before, last) = rest.split_last_chunk().ok_or(FormatError::NoTrailer)?;
    *rest = before;
    Ok(*last)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Never to be changed. A new version gets a sample of its own.
    const STORED_IN_VERSION_1: &[u8] = b"launcher\
        \x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0appcode\
        \x09\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0libz.so.1zz\
        \x08\0\0\0\0\0\0\0\x04\0\0\0\x01\0\0\0\xe1\x34\x00\x49\x01\0\0\0rmpipack";

    fn sample() -> Payload<'static> {
        let libraries = vec![PackedFile { name: b"libz.so.1", bytes: b"zz" }];
        let program = PackedFile { name: b"app", bytes: b"code" };
        Payload { program, libraries, ranks: 4, passthrough: true }
    }

    fn written(payload: &Payload<'_>, launcher: &[u8]) -> Vec<u8> {
        let mut file = Vec::new();
        payload.write(launcher, &mut file).unwrap();
        file
    }

    #[test]
    fn a_file_stored_in_version_1_is_read() {
        assert_eq!(Payload::read(STORED_IN_VERSION_1), Ok(sample()));
    }

    #[test]
    fn version_1_is_written() {
        assert_eq!(written(&sample(), b"launcher"), STORED_IN_VERSION_1);
    }

    #[test]
    fn every_cut_and_every_changed_bit_is_noticed() {
        let file = STORED_IN_VERSION_1;
        for at in 0..file.len() {
            assert_eq!(Payload::read(&file[..at]), Err(FormatError::NoTrailer));
            for bit in 0..8 {
                let mut changed = file.to_vec();
                changed[at] ^= 1 << bit;
                let error = Payload::read(&changed).unwrap_err();
                match file.len() - at {
                    ..=8 => assert_eq!(error, FormatError::NoTrailer),
                    9..=12 => assert!(matches!(error, FormatError::Version(_))),
                    _ => assert_eq!(error, FormatError::Checksum),
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn what_is_written_is_read(
            launcher: Vec<u8>, ranks: u32, passthrough: bool,
            files in prop::collection::vec(("[^/\0]{1,9}", any::<Vec<u8>>()), 1..4),
        ) {
            let mut members = files.iter().map(|(name, bytes)| PackedFile { name: name.as_bytes(), bytes });
            let payload = Payload { program: members.next().unwrap(), libraries: members.collect(), ranks, passthrough };
            let file = written(&payload, &launcher);
            prop_assert_eq!(file.len(), launcher.len() + payload.size());
            prop_assert_eq!(Payload::read(&file), Ok(payload));
        }

        #[test]
        fn with_a_fitting_checksum_only_what_could_be_written_is_read(
            changes in prop::collection::vec((0..STORED_IN_VERSION_1.len() - 16, prop_oneof![0u8..30, any::<u8>()]), 1..4),
        ) {
            let mut file = STORED_IN_VERSION_1.to_vec();
            changes.into_iter().for_each(|(at, byte)| file[at] = byte);
            let (checked, tail) = file.split_at_mut(STORED_IN_VERSION_1.len() - 16);
            tail[..4].copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
            match Payload::read(&file) {
                Ok(payload) => prop_assert_eq!(&written(&payload, &file[..file.len() - payload.size()]), &file),
                Err(error) => prop_assert_eq!(error, FormatError::Malformed),
            }
        }
    }
}
