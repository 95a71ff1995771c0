//! Other launchers' options: what `foreign.txt` says to do with each.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The options whose value is a list, each item of which counts by itself.
pub const LISTS: [&str; 2] = ["output", "display"];

/// A value of Open MPI's, without the qualifiers at its end that change nothing here.
pub fn unqualified(value: &OsStr) -> &OsStr {
    let patterns = ["*:oversubscribe", "*:raw", "*:copy", "*:nocopy"];
    let shorter = patterns.iter().find_map(|pattern| captured(pattern, value.as_bytes()));
    shorter.map_or(value, |rest| unqualified(OsStr::from_bytes(rest)))
}

/// A row of the table.
#[derive(Clone, Copy, PartialEq)]
pub struct Row {
    flags: &'static str,
    patterns: &'static str,
    pub treatment: &'static str,
    pub text: &'static str,
}

pub fn rows() -> impl Iterator<Item = Row> {
    let lines = include_str!("foreign.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        let mut columns = line.split('|').map(str::trim);
        let [flags, patterns, treatment, text] = std::array::from_fn(|_| columns.next().unwrap_or_default());
        Row { flags, patterns, treatment, text }
    })
}

impl Row {
    /// Its flags, without dashes.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.flags.split(' ')
    }

    /// Its values, if the words that follow its flag fit.
    pub fn values<'a>(&self, mut words: impl Iterator<Item = &'a OsStr>) -> Option<Vec<&'a [u8]>> {
        let value = |alternatives: &str| {
            let word = words.next()?.as_bytes();
            alternatives.split(',').find_map(|it| captured(&it.replace("ARCH", std::env::consts::ARCH), word))
        };
        self.patterns.split_whitespace().map(value).collect()
    }

    /// Values that fit it.
    #[cfg(test)]
    pub fn example(&self) -> Vec<String> {
        let first = |alternatives: &str| alternatives.split(',').next().unwrap().replace('*', "1");
        self.patterns.split_whitespace().map(first).collect()
    }

    /// The words of its text, with the values in their places.
    pub fn words(&self, values: &[&[u8]]) -> Vec<OsString> {
        // `$;` repeats the text for each item of the last value, and `$:` is its first alternative.
        let last = values.last().copied().unwrap_or_default();
        if self.text.contains("$;") {
            let items = last.split(|&byte| byte == b';').filter(|item| !item.is_empty());
            return items.flat_map(|item| self.filled(&[item])).collect();
        }
        if self.text.contains("$:") {
            return self.filled(&[last.split(|&byte| byte == b':').next().unwrap_or(last).trim_ascii()]);
        }
        self.filled(values)
    }

    fn filled(&self, values: &[&[u8]]) -> Vec<OsString> {
        let filled = |word: String| {
            let Some((before, rest)) = word.split_once('$') else { return word.into() };
            let value = values[usize::from(rest.starts_with('2'))];
            OsString::from_vec([before.as_bytes(), value, &rest.as_bytes()[1..]].concat())
        };
        shlex::split(self.text).expect("the table leaves no quote open").into_iter().map(filled).collect()
    }
}

/// What a pattern's `*` stands for, or else the whole word, if that fits in any case.
fn captured<'a>(pattern: &str, word: &'a [u8]) -> Option<&'a [u8]> {
    let is = |part: &[u8], text: &str| part.eq_ignore_ascii_case(text.as_bytes());
    let Some((start, end)) = pattern.split_once('*') else {
        return (is(word, pattern) || pattern == "#" && word.first()?.is_ascii_digit()).then_some(word);
    };
    let (first, rest) = word.split_at_checked(start.len())?;
    let (middle, last) = rest.split_at(rest.len().checked_sub(end.len())?);
    (is(first, start) && is(last, end)).then_some(middle)
}

/// The name that a mistyped one is likely to mean.
pub fn nearest<'a>(given: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances =
        names.map(|name| (strsim::osa_distance(given, name), name.get(..1) != given.get(..1), name));
    distances.filter(|&(distance, _, name)| distance <= name.len().max(given.len()) / 3).min().map(|it| it.2)
}

/// The table, for the user.
pub fn help_on_launchers() -> String {
    let describe = |row: Row| {
        let flags = Vec::from_iter(row.flags().map(|flag| format!("-{flag}"))).join(", ");
        let treatment = match row.treatment {
            "means" => format!("is {}", row.text),
            "for all" => format!("is {}, for all programs", row.text),
            "adds" => format!(
                "appends {:?} to {}",
                row.words(&[b"$1", b"$2"])[2],
                row.words(&[b"", b""])[0].display()
            ),
            "quiet" => "hides the notices of ignored options".into(),
            "accepted" => "is accepted, and changes nothing".into(),
            treatment => format!("is {treatment}: {}", row.text),
        };
        format!("  {}\n      {treatment}\n", format!("{flags} {}", row.patterns).trim_end())
    };
    "Options of Open MPI's, MPICH's and Intel MPI's launchers, besides those that rmpirun shares with them.\n\
     The first line that fits counts. * is any value, # a number, and $1 and $2 stand for the values.\n\
     $; is each item of a list with semicolons, and $: the first of one with colons.\n\n"
        .to_owned()
        + &String::from_iter(rows().map(describe))
}
