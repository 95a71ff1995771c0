//! Data representations, and a program's data in the form that it has in the file.

use std::sync::{Arc, Mutex, PoisonError};

use super::Direction;
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::datatype::{Buffer, Datatype, Named};

/// A representation that the program defines.
pub trait Converter: Send + Sync {
    fn name(&self) -> &str;

    /// The bytes of a basic element in the file.
    fn width(&self, element: Named) -> Result<usize>;

    /// Whether data is converted on this way, and not moved as it is.
    fn converts(&self, direction: Direction) -> bool;

    /// Converts the first `elements` basic elements of `data`. In `bytes`, each item takes `item` bytes.
    fn convert(
        &self,
        direction: Direction,
        data: (&Buffer<'_>, &Datatype),
        elements: usize,
        bytes: (&mut [u8], usize),
    ) -> Result<()>;
}

/// How elements are stored in a file.
#[derive(Clone)]
pub enum Representation {
    /// As in memory, under this name.
    Native(&'static str),
    External32,
    Defined(Arc<dyn Converter>),
}

static DEFINED: Mutex<Vec<Representation>> = Mutex::new(Vec::new());

impl Representation {
    pub const NATIVE: Self = Self::Native("native");

    pub fn name(&self) -> &str {
        match self {
            Self::Native(name) => name,
            Self::External32 => "external32",
            Self::Defined(converter) => converter.name(),
        }
    }

    fn find(name: &str, defined: &[Self]) -> Option<Self> {
        // Fortran programs spell these in capitals.
        let mut standard = [Self::NATIVE, Self::Native("internal"), Self::External32].into_iter();
        let standard = standard.find(|known| known.name().eq_ignore_ascii_case(name));
        standard.or_else(|| defined.iter().find(|known| known.name() == name).cloned())
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::find(name, &DEFINED.lock().unwrap_or_else(PoisonError::into_inner)).ok_or_else(|| {
            error!(UnsupportedDatarep, "datarep is {name:?}: not native, internal, external32 or registered")
        })
    }

    /// Adds one, for the life of the process.
    pub fn register(converter: Arc<dyn Converter>) -> Result<()> {
        let (name, mut defined) = (converter.name(), DEFINED.lock().unwrap_or_else(PoisonError::into_inner));
        ensure!(Self::find(name, &defined).is_none(), DupDatarep, "datarep {name:?} is defined already");
        defined.push(Self::Defined(converter));
        Ok(())
    }

    fn width(&self, element: Named) -> Result<usize> {
        match self {
            Self::Native(_) => Ok(element.size()),
            Self::External32 => Ok(element.datatype().external_size()),
            Self::Defined(converter) => converter.width(element),
        }
    }

    /// A type with the layout that another has in the file.
    pub fn in_file(&self, ty: &Datatype) -> Result<Datatype> {
        match self {
            Self::Native(_) => Ok(ty.clone()),
            _ => ty.with_widths(&|element| self.width(element)),
        }
    }
}

/// The data of one read or write, as the bytes that it is in the file.
pub struct FileData {
    /// The program's own buffer, or the copy in `conversion`.
    bytes: Buffer<'static>,
    conversion: Option<Conversion>,
}

struct Conversion {
    representation: Representation,
    data: Buffer<'static>,
    datatype: Datatype,
    direction: Direction,
    /// The bytes of one item in the file.
    item: usize,
    copy: Vec<u8>,
}

impl FileData {
    /// Converts what is to be written, or makes room for what is to be read.
    pub fn new(
        to: &Representation,
        direction: Direction,
        data: Buffer<'static>,
        datatype: &Datatype,
    ) -> Result<Self> {
        let item = match to {
            Representation::External32 if !data.is_empty() => datatype.external_size(),
            Representation::Defined(converter) if !data.is_empty() && converter.converts(direction) => {
                to.in_file(datatype)?.size()
            }
            _ => return Ok(Self { bytes: data, conversion: None }),
        };
        let (items, mut copy) = (data.len() / datatype.size(), Vec::new());
        let len = items.saturating_mul(item);
        copy.try_reserve_exact(len)
            .map_err(|_| error!(NoMem, "cannot allocate {len} bytes to convert in"))?;
        copy.resize(len, 0);
        let (representation, datatype) = (to.clone(), datatype.clone());
        let mut conversion = Conversion { representation, data, datatype, direction, item, copy };
        if direction == Direction::Write {
            conversion.convert(items, 0)?;
        }
        // SAFETY: the copy stays where it is, and is not touched again, until `finish` ends the cargo.
        let bytes = unsafe { Buffer::bytes(conversion.copy.as_mut_ptr(), len) };
        Ok(Self { bytes, conversion: Some(conversion) })
    }

    /// The bytes. Slices and clones of them must not outlive the cargo.
    pub fn bytes(&self) -> &Buffer<'static> {
        &self.bytes
    }

    /// Ends a transfer of the first `moved` bytes, and returns how many of the program's those are.
    pub fn finish(self, moved: usize) -> Result<usize> {
        let Some(mut conversion) = self.conversion else { return Ok(moved) };
        if conversion.direction == Direction::Write {
            return Ok(conversion.data.len());
        }
        let Conversion { representation, datatype, item, .. } = &conversion;
        let elements = datatype.elements_within(moved % item, &|element| representation.width(element))?;
        conversion.convert(moved / item, elements)
    }
}

impl Conversion {
    /// Converts whole items and some basic elements of the next, and returns their packed bytes in memory.
    fn convert(&mut self, items: usize, elements: usize) -> Result<usize> {
        let Self { representation, data, datatype, direction, item, copy } = self;
        let (whole, rest) = (items * datatype.size(), datatype.bytes_of_elements(elements).unwrap_or(0));
        match (representation, *direction) {
            (Representation::Defined(converter), direction) => {
                let elements = datatype.elements_in(whole).unwrap_or(0) + elements;
                converter.convert(direction, (data, datatype), elements, (copy, *item))?;
            }
            (_, Direction::Write) => datatype.pack_external(data, copy)?,
            (_, Direction::Read) => {
                datatype.unpack_external(&data.slice(0, whole), copy);
                if rest > 0 {
                    let mut last = vec![0_u8; datatype.size()];
                    let last = Buffer::of_mut(&mut last[..]);
                    datatype.unpack_external(&last, &copy[items * *item..]);
                    data.slice(whole, rest).copy_from(&last);
                }
            }
        }
        Ok(whole + rest)
    }
}
