//! Turns values into bytes.

use serde::ser::{self, Serialize};

use super::*;

/// Appends the bytes of a value. It fails only if the value's own `Serialize` does.
pub fn encode(value: &(impl Serialize + ?Sized), bytes: &mut Vec<u8>) -> Result {
    value.serialize(Writer { bytes, open: 0 })
}

/// Writes one item.
struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    /// The sequences and maps that it has begun.
    open: usize,
}

impl Writer<'_> {
    #[inline]
    fn put(self, tag: u8, content: &[u8]) -> Result {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(content);
        Ok(())
    }

    #[inline]
    fn put_counted(&mut self, tag: u8, content: &[u8]) -> Result {
        self.bytes.push(tag);
        let mut len = content.len();
        while len >= 0x80 {
            self.bytes.push(len as u8 | 0x80);
            len >>= 7;
        }
        self.bytes.push(len as u8);
        self.bytes.extend_from_slice(content);
        Ok(())
    }

    #[inline]
    fn begin(self, tag: u8) -> Result<Self> {
        self.bytes.push(tag);
        Ok(Self { open: self.open + 1, ..self })
    }

    #[inline]
    fn begin_variant(self, name: &str) -> Result<Self> {
        let mut map = self.begin(MAP)?;
        map.put_counted(TEXT, name.as_bytes()).map(|()| map)
    }

    #[inline]
    fn finish(self) -> Result {
        self.bytes.extend(std::iter::repeat_n(END, self.open));
        Ok(())
    }
}

macro_rules! write_numbers {
    ($($type:ident $tag:literal $serialize:ident $visit:ident),*) => {$(
        #[inline]
        fn $serialize(self, number: $type) -> Result {
            self.put($tag, &number.to_le_bytes())
        }
    )*};
}

/// The methods that only write a tag, and ignore their arguments.
macro_rules! begins {
    ($($method:ident($($ignored:ty),*) $tag:ident),*) => {
        $(fn $method(self, $(_: $ignored),*) -> Result<Self> { self.begin($tag) })*
    };
}

impl ser::Serializer for Writer<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers!(write_numbers);

    begins! {
        serialize_seq(Option<usize>) SEQUENCE, serialize_tuple(usize) SEQUENCE,
        serialize_tuple_struct(&str, usize) SEQUENCE, serialize_map(Option<usize>) MAP, serialize_struct(&str, usize) MAP
    }

    fn serialize_bool(self, value: bool) -> Result {
        self.put(if value { TRUE } else { FALSE }, &[])
    }

    fn serialize_char(self, value: char) -> Result {
        self.put(CHAR, &u32::from(value).to_le_bytes())
    }

    fn serialize_str(mut self, text: &str) -> Result {
        self.put_counted(TEXT, text.as_bytes())
    }

    fn serialize_bytes(mut self, bytes: &[u8]) -> Result {
        self.put_counted(BYTES, bytes)
    }

    fn serialize_none(self) -> Result {
        self.put(NONE, &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.bytes.push(SOME);
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result {
        self.put(UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Result {
        self.serialize_str(name)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, name: &str, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        let map = self.begin_variant(name)?;
        encode(value, map.bytes).and_then(|()| map.finish())
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, name: &str, _: usize) -> Result<Self> {
        self.begin_variant(name)?.begin(SEQUENCE)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, name: &str, _: usize) -> Result<Self> {
        self.begin_variant(name)?.begin(MAP)
    }
}

/// Implements serde's traits for the inside of a sequence or a map. Some methods take a field's name.
macro_rules! compounds {
    ($($trait:ident: $($method:ident($($name:ident)?)),+;)*) => {$(
        impl ser::$trait for Writer<'_> {
            type Ok = ();
            type Error = Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result {
                $(self.put_counted(TEXT, $name.as_bytes())?;)?
                encode(value, self.bytes)
            })+

            #[inline]
            fn end(self) -> Result {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
