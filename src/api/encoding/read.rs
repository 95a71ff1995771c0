//! Turns bytes into values. It allocates for no length that the bytes do not bear out.

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Visitor};

use super::*;

/// The value that these bytes hold, with none left over.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut reader = Reader(bytes);
    let value = T::deserialize(&mut reader)?;
    if reader.0.is_empty() { Ok(value) } else { Err(malformed()) }
}

#[cold]
fn malformed() -> Error {
    Error::custom("the bytes are not those of a value")
}

/// The bytes that have not been read.
struct Reader<'de>(&'de [u8]);

impl<'de> Reader<'de> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (start, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*start)
    }

    /// Takes the next tag if it is this one.
    #[inline]
    fn skip(&mut self, tag: u8) -> bool {
        self.0.strip_prefix(&[tag]).inspect(|rest| self.0 = rest).is_some()
    }

    #[inline]
    fn counted(&mut self) -> Result<&'de [u8]> {
        let mut len = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let [group] = self.array()?;
            len |= usize::from(group & 0x7f) << shift;
            if group < 0x80 {
                return self.0.split_off(..len).ok_or_else(malformed);
            }
        }
        Err(malformed())
    }

    #[inline]
    fn text(&mut self) -> Result<&'de str> {
        str::from_utf8(self.counted()?).map_err(|_| malformed())
    }

    /// Lets `visit` read the items of a sequence or a map, which must be all of them.
    #[inline]
    fn items<T>(&mut self, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = visit(self)?;
        if self.skip(END) { Ok(value) } else { Err(Error::custom("it has more items than that type")) }
    }
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        macro_rules! read_item {
            ($($type:ident $tag:literal $serialize:ident $visit:ident),*) => {
                match self.array()? {
                    $([$tag] => visitor.$visit($type::from_le_bytes(self.array()?)),)*
                    [UNIT] => visitor.visit_unit(),
                    [FALSE] => visitor.visit_bool(false),
                    [TRUE] => visitor.visit_bool(true),
                    [NONE] => visitor.visit_none(),
                    [SOME] => visitor.visit_some(self),
                    [CHAR] => {
                        visitor.visit_char(char::from_u32(u32::from_le_bytes(self.array()?)).ok_or_else(malformed)?)
                    }
                    [TEXT] => visitor.visit_borrowed_str(self.text()?),
                    [BYTES] => visitor.visit_borrowed_bytes(self.counted()?),
                    [SEQUENCE] => self.items(|items| visitor.visit_seq(items)),
                    [MAP] => self.items(|items| visitor.visit_map(items)),
                    _ => Err(malformed()),
                }
            };
        }
        numbers!(read_item)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.skip(NONE) {
            return visitor.visit_none();
        }
        // A field that is skipped when it is `None` is often written bare.
        self.skip(SOME);
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        if self.skip(TEXT) {
            visitor.visit_enum(BorrowedStrDeserializer::new(self.text()?))
        } else if self.skip(MAP) {
            self.items(|items| visitor.visit_enum(MapAccessDeserializer::new(items)))
        } else {
            self.deserialize_any(visitor)
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for Reader<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        (self.0.first() != Some(&END)).then(|| seed.deserialize(self)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Reader<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }
}
