//! Cuts a config file into lines of words, with a shell's quotes and comments but no expansion.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::{Result, ensure, error};

const MAX_BYTES: usize = 16 << 20;

/// The number and the words of each line that has any.
pub fn read(path: &Path) -> Result<Vec<(usize, Vec<OsString>)>> {
    split(&text(path, "config file")?, &path.display().to_string())
}

/// The text of a small file of some `kind`. It is in UTF-8, unless it starts with the mark of UTF-16.
pub fn text(path: &Path, kind: &str) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| error!(Arg, "cannot read the {kind} {path:?}: {cause}"))?;
    ensure!(bytes.len() <= MAX_BYTES, Arg, "{path:?} is longer than a {kind} may be (16 MiB)");
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn split(text: &str, name: &str) -> Result<Vec<(usize, Vec<OsString>)>> {
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    let mut found = Vec::new();
    while let Some((number, line)) = lines.next() {
        let mut line = line.trim_end().to_owned();
        while shlex::split(&line).is_none()
            && line.ends_with('\\')
            && let Some((_, more)) = lines.next()
        {
            line.pop();
            line.push_str(more.trim_end());
        }
        let words = shlex::split(&line)
            .ok_or_else(|| error!(Arg, "{name}:{number}: a quote or a backslash is left open"))?;
        let readable = !words.iter().any(|word| word.contains(['\0', char::REPLACEMENT_CHARACTER]));
        ensure!(readable, Arg, "{name}:{number}: this is not text in UTF-8; save the file as UTF-8");
        if !words.is_empty() {
            found.push((number, words.into_iter().map(OsString::from).collect()));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_backslash_continues_a_line_but_not_a_comment() {
        let lines = split("# one \\\n-n 2 \\ \r\n  ./a\n./b", "f").unwrap();
        assert_eq!(lines, [(2, vec!["-n".into(), "2".into(), "./a".into()]), (4, vec!["./b".into()])]);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn quoted_words_read_back_whatever_ends_the_lines(
            lines in prop::collection::vec(prop::collection::vec("[a é#$'\"\\\\:-]{0,6}", 1..4), 0..4),
            end in "( |\t| # it's a comment|)(\n|\r\n|\r){1,2}",
        ) {
            let quoted = |words: &Vec<String>| shlex::try_join(words.iter().map(String::as_str)).unwrap() + &end;
            let read = split(&lines.iter().map(quoted).collect::<String>(), "f").unwrap();
            prop_assert_eq!(read.len(), lines.len());
            for ((_, read), written) in read.iter().zip(&lines) {
                prop_assert_eq!(read, &written.iter().map(OsString::from).collect::<Vec<_>>());
            }
        }
    }
}
