//! The bytes of serde values: each item is a tag, and then what the tag calls for.
//!
//! A program may send any serde type, and the usual formats each lose some. Those that do not describe
//! themselves cannot read `untagged`, `tag` or `flatten`; JSON, CBOR and MessagePack turn `Some(None)`
//! into `None`. This one has JSON's shapes, so that serde's attributes work, and keeps options, the widths
//! of numbers and keys of any type. Nothing stores it, and both ends are of one release.

mod read;
mod write;

pub use read::decode;
pub use write::encode;

type Error = serde::de::value::Error;
type Result<T = ()> = std::result::Result<T, Error>;

/// Calls a macro with each type of number: its tag, and serde's methods for it. Its bytes follow the tag.
macro_rules! numbers {
    ($then:ident) => {
        $then! {
            u8 0xe0 serialize_u8 visit_u8, i8 0xe1 serialize_i8 visit_i8,
            u16 0xe2 serialize_u16 visit_u16, i16 0xe3 serialize_i16 visit_i16,
            u32 0xe4 serialize_u32 visit_u32, i32 0xe5 serialize_i32 visit_i32,
            u64 0xe6 serialize_u64 visit_u64, i64 0xe7 serialize_i64 visit_i64,
            u128 0xe8 serialize_u128 visit_u128, i128 0xe9 serialize_i128 visit_i128,
            f32 0xea serialize_f32 visit_f32, f64 0xeb serialize_f64 visit_f64
        }
    };
}
use numbers;

const UNIT: u8 = 0xd0;
const FALSE: u8 = 0xd1;
const TRUE: u8 = 0xd2;
const NONE: u8 = 0xd3;
/// An item follows.
const SOME: u8 = 0xd4;
/// Four bytes follow.
const CHAR: u8 = 0xd5;
/// A length follows, in groups of seven bits from the lowest, and so many bytes. A unit variant is its name.
const TEXT: u8 = 0xd6;
/// As for [`TEXT`].
const BYTES: u8 = 0xd7;
/// Items follow, up to an [`END`].
const SEQUENCE: u8 = 0xd8;
/// Keys and values follow in turn, up to an [`END`]. A struct maps its fields' names, and a variant its own.
const MAP: u8 = 0xd9;
const END: u8 = 0xda;

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::net::Ipv4Addr;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde::de::IgnoredAny;
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Tree {
        Leaf,
        Options(Option<Option<()>>),
        Numbers(i8, u16, i64, u128, f32, f64),
        Words { letter: char, text: String, bytes: std::ffi::CString },
        Keys(BTreeMap<(bool, i32), Tree>),
        Items(Vec<Tree>),
    }

    fn trees() -> impl Strategy<Value = Tree> {
        let leaves = prop_oneof![
            Just(Tree::Leaf),
            any::<Option<Option<()>>>().prop_map(Tree::Options),
            any::<(i8, u16, i64, u128, f32, f64)>()
                .prop_map(|(a, b, c, d, e, f)| Tree::Numbers(a, b, c, d, e, f)),
            (any::<char>(), ".{0,200}", any::<std::ffi::CString>())
                .prop_map(|(letter, text, bytes)| Tree::Words { letter, text, bytes }),
        ];
        leaves.prop_recursive(3, 12, 3, |tree| {
            prop_oneof![
                btree_map(any::<(bool, i32)>(), tree.clone(), 0..3).prop_map(Tree::Keys),
                vec(tree, 0..3).prop_map(Tree::Items),
            ]
        })
    }

    fn bytes_of(value: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(value, &mut bytes).unwrap();
        bytes
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_value_reads_back_and_a_damaged_one_does_no_harm(tree in trees(), at: prop::sample::Index, byte: u8) {
            let mut bytes = bytes_of(&tree);
            prop_assert_eq!(decode::<Tree>(&bytes).unwrap(), tree);
            prop_assert!(decode::<IgnoredAny>(&bytes).is_ok());
            let at = at.index(bytes.len());
            prop_assert!(decode::<Tree>(&bytes[..at]).is_err());
            prop_assert!(decode::<Tree>(&[&bytes[..], &[byte]].concat()).is_err());
            bytes[at] = byte;
            let _ = decode::<Tree>(&bytes);
        }
    }

    #[test]
    fn serdes_attributes_work() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Meters(u8);
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(untagged)]
        enum Either {
            Host(Ipv4Addr),
            Trees(Vec<Tree>),
        }
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind")]
        enum Shape {
            Ball { radius: Meters, of: [Either; 2] },
        }
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Config {
            #[serde(skip_serializing_if = "Option::is_none")]
            note: Option<String>,
            #[serde(flatten)]
            shape: Shape,
            rest: serde_json::Value,
        }
        let of =
            [Either::Host(Ipv4Addr::LOCALHOST), Either::Trees(vec![Tree::Leaf, Tree::Options(Some(None))])];
        let rest = serde_json::json!({"a": [1, -2, 0.5, null]});
        let config = Config { note: None, shape: Shape::Ball { radius: Meters(2), of }, rest };
        assert_eq!(decode::<Config>(&bytes_of(&config)).unwrap(), config);
    }

    #[test]
    fn another_type_is_named() {
        let error = decode::<u32>(&bytes_of(&"ten")).unwrap_err();
        assert_eq!(error.to_string(), "invalid type: string \"ten\", expected u32");
        assert!(decode::<(u8, u8)>(&bytes_of(&(1, 2, 3))).is_err());
        assert!(decode::<String>(&[&[TEXT][..], &[0xff; 20]].concat()).is_err());
    }
}
