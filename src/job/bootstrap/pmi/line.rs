//! The text of PMI: lines of `key=value` words, and bytes as values.

use std::fmt::{self, Write};
use std::str::FromStr;

/// An answer from the server. Its words may come in any order, and unknown ones do no harm.
#[derive(Debug)]
pub struct PmiLine(String);

impl PmiLine {
    pub fn new(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn word(&self, key: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.word(key)?.parse().ok()
    }

    /// Success may go without saying.
    pub fn is_success(&self) -> bool {
        self.word("rc").is_none() || self.number("rc") == Some(0)
    }
}

impl fmt::Display for PmiLine {
    /// Its start, in quotes and on one line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self.0[..self.0.floor_char_boundary(120)])
    }
}

/// As much of a text as fits in `room` bytes, as one word that no server reads anything into.
pub fn as_word(text: &str, room: usize) -> String {
    let plain = |c: char| if c.is_ascii_graphic() && !"=;\\".contains(c) { c } else { '_' };
    text.chars().map(plain).take(room).collect()
}

pub fn to_hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(2 * bytes.len());
    bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    text
}

pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    text.as_bytes().chunks(2).map(|pair| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn each_word_is_found_under_its_own_key(words in btree_map("[a-c_]{1,3}", "[!-~]{0,8}", 0..8), gap in "[ \t]{1,3}") {
            let text: String = words.iter().map(|(key, value)| format!("{key}={value}{gap}")).collect();
            let line = PmiLine::new(text.as_bytes());
            for (key, value) in &words {
                prop_assert_eq!(line.word(key), Some(value.as_str()));
            }
            prop_assert_eq!(line.word("abca"), None);
        }

        #[test]
        fn any_bytes_are_shown_on_one_short_line(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
            let shown = PmiLine::new(&bytes).to_string();
            prop_assert!(!shown.contains(char::is_control) && shown.len() < 1000);
        }

        #[test]
        fn any_text_travels_as_one_word(text: String, room in 0usize..40) {
            let word = as_word(&text, room);
            prop_assert_eq!(word.len(), text.chars().count().min(room));
            let line = PmiLine::new(format!("message={word} rc=0").as_bytes());
            prop_assert_eq!(line.word("message"), Some(word.as_str()));
        }

        #[test]
        fn bytes_read_back_from_hex(bytes: Vec<u8>, stray in "[0-9g-z+é]") {
            let text = to_hex(&bytes);
            prop_assert_eq!(from_hex(&text), Some(bytes));
            prop_assert_eq!(from_hex(&(text + &stray)), None);
        }
    }
}
