//! The standard's portable representation: big-endian, IEEE, with a fixed size for each type.

use super::buffer::STAGE_BYTES;
use super::named::{ElementClass, Format};
use super::{Buffer, Datatype, Named};
use crate::base::{Result, ensure};

impl Named {
    pub(super) fn external_size(self) -> usize {
        match self {
            Self::Long | Self::UnsignedLong => 4,
            Self::Wchar => 2,
            _ => self.size(),
        }
    }

    /// The format of the numbers in a basic element, and how many there are.
    fn numbers(self) -> (Format, usize) {
        match self.kind() {
            ElementClass::Integer(of)
            | ElementClass::Real(of)
            | ElementClass::Logical(of)
            | ElementClass::Opaque(of) => (of, 1),
            ElementClass::Complex(format) => (format, 2),
            ElementClass::Bits | ElementClass::Pair(..) | ElementClass::Marker => (Format::U8, self.size()),
        }
    }
}

/// Numbers of one format that lie together in both representations, and fit the stage.
struct NumberRun {
    format: Format,
    /// Where they start in the native packed bytes, and how many of those they take.
    native: (usize, usize),
    external: std::ops::Range<usize>,
    /// The external size of one.
    width: usize,
}

impl Datatype {
    pub fn external_size(&self) -> usize {
        self.map().external_size
    }

    fn for_each_number_run(&self, data: &Buffer<'_>, mut visit: impl FnMut(NumberRun)) {
        let (mut native, mut external) = (0, 0);
        self.for_each_basic(data.len().checked_div(self.size).unwrap_or(0), &mut |named, elements| {
            let (format, each) = named.numbers();
            let (width, mut left) = (named.external_size() / each, elements * each);
            while left > 0 {
                let count = left.min(STAGE_BYTES / format.size());
                let (len, end) = (count * format.size(), external + count * width);
                visit(NumberRun { format, native: (native, len), external: external..end, width });
                (native, external, left) = (native + len, end, left - count);
            }
        });
    }

    /// Writes the items of this type in `data` to the start of `out`, which must have room. An integer that does not
    /// fit its external size is an error, and its low bytes are written.
    pub fn pack_external(&self, data: &Buffer<'_>, out: &mut [u8]) -> Result<()> {
        let (mut stage, mut all_fit) = ([0; STAGE_BYTES], true);
        self.for_each_number_run(data, |NumberRun { format, native: (at, len), external, width }| {
            // SAFETY: a run is within the buffer and fits the stage.
            unsafe { data.pack(at, stage.as_mut_ptr(), len) };
            for (to, from) in out[external].chunks_exact_mut(width).zip(stage.chunks_exact(format.size())) {
                encode(format, from, to);
                all_fit &= width == from.len() || round_trips(format, from, to);
            }
        });
        let limits = "where a long has 4 bytes and a wchar_t 2; use a type such as MPI_INT64_T";
        ensure!(all_fit, Conversion, "a value does not fit external32, {limits}");
        Ok(())
    }

    /// Fills the items of this type in `data` from the start of `input`, which must hold enough.
    pub fn unpack_external(&self, data: &Buffer<'_>, input: &[u8]) {
        let mut stage = [0; STAGE_BYTES];
        self.for_each_number_run(data, |NumberRun { format, native: (at, len), external, width }| {
            for (from, to) in input[external].chunks_exact(width).zip(stage.chunks_exact_mut(format.size())) {
                decode(format, from, to);
            }
            // SAFETY: a run is within the buffer and fits the stage.
            unsafe { data.unpack(at, stage.as_ptr(), len) };
        });
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "the conversions below reverse bytes");

fn reverse(from: &[u8], to: &mut [u8]) {
    to.iter_mut().zip(from.iter().rev()).for_each(|(to, from)| *to = *from);
}

/// An integer that is narrower outside keeps its low bytes.
fn encode(format: Format, native: &[u8], external: &mut [u8]) {
    match format {
        #[cfg(target_arch = "x86_64")]
        Format::F80 => {
            let extended = super::float::F80(bytemuck::pod_read_unaligned(native));
            external.copy_from_slice(&extended.to_f128().0.to_be_bytes());
        }
        _ => reverse(&native[..external.len()], external),
    }
}

/// Whether an integer of up to 8 bytes is decoded to what it was.
fn round_trips(format: Format, native: &[u8], external: &[u8]) -> bool {
    let decoded = &mut [0; 8][..native.len()];
    decode(format, external, decoded);
    decoded == native
}

fn decode(format: Format, external: &[u8], native: &mut [u8]) {
    native.fill(if format == Format::I64 && external[0] >= 0x80 { 0xff } else { 0 });
    reverse(external, native);
    #[cfg(target_arch = "x86_64")]
    if format == Format::F80 {
        let wide = super::float::F128(bytemuck::pod_read_unaligned(native));
        native.copy_from_slice(&super::float::F80::from_f128(wide).0.to_ne_bytes());
    }
}
