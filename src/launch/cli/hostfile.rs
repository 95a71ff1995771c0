//! Reads host files as Open MPI, Hydra and PBS have them.

use std::path::Path;

use super::configfile;
use crate::base::{Result, ensure, error};
use crate::launch::HostEntry;
use crate::launch::plan::hosts;
use crate::launch::plan::hosts::MAX_NAMES;

pub fn read(path: &Path) -> Result<Vec<HostEntry>> {
    lines(&configfile::text(path, "host file")?, &path.display().to_string().replace(char::is_control, "?"))
}

fn lines(text: &str, file: &str) -> Result<Vec<HostEntry>> {
    let mut entries = Vec::new();
    for (number, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        entries.extend(line(text).map_err(|cause| error!(Arg, "{file}:{number}: {cause}"))?);
        ensure!(entries.len() <= MAX_NAMES, Arg, "{file}:{number}: there are more than {MAX_NAMES} hosts");
    }
    entries.retain(|entry| entry.slots != Some(0));
    ensure!(!entries.is_empty(), Arg, "{file} names no host that has a slot");
    Ok(entries)
}

fn line(text: &str) -> Result<Vec<HostEntry>> {
    // Files that were joined have a byte-order mark in the middle.
    let mut text = text.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default().to_owned();
    let is_text = !text.contains(['\0', char::REPLACEMENT_CHARACTER]);
    ensure!(is_text, Arg, "this is not text in UTF-8; save the file as UTF-8");
    for sign in ["=", ","] {
        text = text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
    }
    let mut words = text.split_whitespace();
    let Some(first) = words.next() else { return Ok(Vec::new()) };
    let mut entries = hosts::parse(first)?;
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or(("", word));
        let unknown = || error!(Arg, "{word:?} cannot follow a host; slots=N, max_slots=N or user=NAME can");
        for entry in &mut entries {
            let (field, least) = match key.to_ascii_lowercase().replace('-', "_").as_str() {
                "slots" | "cpu" | "count" => (&mut entry.slots, 0),
                "max_slots" | "slots_max" => (&mut entry.most, 1),
                "user" | "username" => {
                    entry.name = entry.name.clone().with_user(value)?;
                    continue;
                }
                _ => return Err(unknown()),
            };
            let before = field.replace(hosts::number(value, least, word)?);
            ensure!(before.is_none(), Arg, "{word:?} is the second such count for {}", entry.name);
        }
    }
    for entry in &mut entries {
        entry.slots = entry.slots.or(entry.most);
        let fits = entry.most.is_none() || entry.slots <= entry.most;
        ensure!(fits, Arg, "{} has more slots than its max_slots", entry.name);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn hosts_read_back_in_every_form_whatever_ends_the_lines(
            hosts in prop::collection::vec(
                (
                    "(me@)?([a-zA-Z][a-z0-9.-]{0,6}|10\\.0\\.0\\.[0-9])",
                    1usize..200,
                    "(:|[ \t]{1,2}(slots|SLOTS|cpu|max[-_]slots) ?= ?)",
                    "( |\t|# a:1| # slots=2|)(\n|\r\n|\r){1,2}( |\u{feff}|)",
                ),
                1..6,
            )
        ) {
            let text: String = hosts.iter().map(|(name, slots, form, end)| format!("{name}{form}{slots}{end}")).collect();
            let read = lines(&text, "f").unwrap();
            prop_assert_eq!(read.len(), hosts.len());
            for (entry, (name, slots, form, _)) in read.iter().zip(&hosts) {
                prop_assert_eq!(&entry.name.to_string(), name);
                prop_assert_eq!((entry.slots, entry.most), (Some(*slots), form.contains("max").then_some(*slots)));
            }
        }

        #[test]
        fn any_line_gives_hosts_or_one_line_with_its_number(
            text in "(a|1|-|:|::|,|@|\\[|\\]|%| |=|slots|max_slots|user|é|\0|\u{b}|99999999999){0,9}"
        ) {
            match lines(&format!("first\r\n\n{text}"), "f") {
                Ok(entries) => prop_assert!(entries.iter().all(|entry| entry.slots != Some(0))),
                Err(error) => {
                    let error = error.to_string();
                    prop_assert!(error.starts_with("f:3: ") && !error.contains(char::is_control), "{error}");
                }
            }
        }
    }
}
