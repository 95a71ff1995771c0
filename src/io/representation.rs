//! Data representations, and a program's data in the form that it has in the file.

use std::sync::{Arc, Mutex};

use super::Direction;
use crate::base::{Result, ensure, error, lock};
use crate::datatype::{Buffer, Datatype, Named, OwnedBuffer};

/// A representation that the program defines.
pub trait Converter: Send + Sync {
    fn name(&self) -> &str;

    /// The bytes of a basic element in the file.
    fn width(&self, element: Named) -> Result<usize>;

    /// Whether data is converted in this direction, and not moved as it is.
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
        let known = "native, internal, external32 or registered";
        let unknown = || error!(UnsupportedDatarep, "datarep is {name:?}: not {known}");
        Self::find(name, &lock(&DEFINED)).ok_or_else(unknown)
    }

    /// Adds one, for the life of the process.
    pub fn register(converter: Arc<dyn Converter>) -> Result<()> {
        let (name, mut defined) = (converter.name(), lock(&DEFINED));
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

pub struct Access<'a> {
    pub direction: Direction,
    pub data: OwnedBuffer,
    pub datatype: &'a Datatype,
}

/// The data of an access as the bytes that it is in the file.
pub struct FileData {
    /// The program's own buffer, or a copy if it is `converted`.
    pub bytes: OwnedBuffer,
    converted: Option<Converted>,
}

struct Converted {
    representation: Representation,
    data: OwnedBuffer,
    datatype: Datatype,
    direction: Direction,
    /// The bytes of one item in the file.
    item: usize,
}

impl FileData {
    /// Converts what is to be written, or makes room for what is to be read.
    pub fn new(to: &Representation, Access { direction, data, datatype }: Access<'_>) -> Result<Self> {
        let packed = data.buffer().len();
        let item = match to {
            Representation::External32 if packed > 0 => datatype.external_size(),
            Representation::Defined(by) if packed > 0 && by.converts(direction) => {
                to.in_file(datatype)?.size()
            }
            _ => return Ok(Self { bytes: data, converted: None }),
        };
        let (items, mut copy) = (packed / datatype.size(), Vec::new());
        let len = items.saturating_mul(item);
        ensure!(copy.try_reserve_exact(len).is_ok(), NoMem, "cannot allocate {len} bytes to convert in");
        copy.resize(len, 0);
        let (representation, datatype) = (to.clone(), datatype.clone());
        let converted = Converted { representation, data, datatype, direction, item };
        if direction == Direction::Write {
            converted.convert(&mut copy, items, 0)?;
        }
        Ok(Self { bytes: copy.into(), converted: Some(converted) })
    }

    /// Ends a transfer of the first `moved` bytes, and returns how many of the program's those are.
    pub fn finish(mut self, moved: usize) -> Result<usize> {
        let Some(converted) = self.converted else { return Ok(moved) };
        let Converted { representation, data, datatype, direction, item } = &converted;
        if *direction == Direction::Write {
            return Ok(data.buffer().len());
        }
        let elements = datatype.elements_within(moved % item, &|element| representation.width(element))?;
        converted.convert(self.bytes.as_mut_slice(), moved / item, elements)
    }
}

impl Converted {
    /// Converts whole items and some basic elements of the next, and returns their packed bytes in memory.
    fn convert(&self, copy: &mut [u8], items: usize, elements: usize) -> Result<usize> {
        let (data, datatype) = (self.data.buffer(), &self.datatype);
        let (whole, rest) = (items * datatype.size(), datatype.bytes_of_elements(elements).unwrap_or(0));
        match (&self.representation, self.direction) {
            (Representation::Defined(converter), direction) => {
                let elements = datatype.elements_in(whole).unwrap_or(0) + elements;
                converter.convert(direction, (data, datatype), elements, (copy, self.item))?;
            }
            (_, Direction::Write) => datatype.pack_external(data, copy)?,
            (_, Direction::Read) => {
                datatype.unpack_external(&data.slice(0, whole), copy);
                if rest > 0 {
                    let mut last = vec![0_u8; datatype.size()];
                    let last = Buffer::of_mut(&mut last[..]);
                    datatype.unpack_external(&last, &copy[items * self.item..]);
                    data.slice(whole, rest).copy_from(&last);
                }
            }
        }
        Ok(whole + rest)
    }
}
