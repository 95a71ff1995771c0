//! Reads the values of settings from their text.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::{Buffering, MAX_RANKS, Readers};
use crate::base::{ensure, error};

/// A value, or the words that end "but must be".
pub type Parsed<T> = Result<T, String>;

pub fn text(text: &OsStr) -> Parsed<String> {
    Ok(text.to_str().ok_or("text in UTF-8")?.trim().to_owned())
}

pub fn path(text: &OsStr) -> Parsed<OsString> {
    if text.is_empty() { Err("a path".into()) } else { Ok(text.to_owned()) }
}

/// A file's name, with the same placeholders as Hydra's.
pub fn pattern(text: &OsStr) -> Parsed<OsString> {
    let mut bytes = text.as_bytes().iter();
    while let Some(byte) = bytes.next() {
        if *byte == b'%' && !bytes.next().is_some_and(|letter| b"rghp%".contains(letter)) {
            return Err("a text in which each % starts %r, %g, %h, %p or %%".into());
        }
    }
    path(text)
}

pub fn readers(word: &OsStr) -> Parsed<Readers> {
    match word.to_str() {
        Some("none") => Ok(Readers::None),
        Some("all") => Ok(Readers::All),
        _ => number(word, 0, MAX_RANKS - 1).map(Readers::Rank).map_err(|_| "a rank, all or none".into()),
    }
}

/// The standard's names for the predefined error handlers, the default first.
pub const ERRHANDLERS: [&str; 3] = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"];

pub fn errhandler(word: &OsStr) -> Parsed<String> {
    let name = Some(text(word)?.to_lowercase()).filter(|name| ERRHANDLERS.contains(&name.as_str()));
    name.ok_or_else(|| format!("one of {}", ERRHANDLERS.join(", ")))
}

pub fn number(word: &OsStr, least: usize, most: usize) -> Parsed<usize> {
    let number = text(word)?.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("a whole number from {least} to {most}"))
}

pub fn switch(word: &OsStr) -> Parsed<bool> {
    match text(word)?.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("1 or 0".into()),
    }
}

pub fn seconds(word: &OsStr) -> Parsed<Duration> {
    const DAY: f64 = 86_400.0;
    let seconds =
        text(word)?.trim_end_matches('s').parse().ok().filter(|seconds| (0.0..=DAY).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("a number of seconds from 0 to {DAY}"))
}

/// Zero and -1 are no limit, as for other launchers.
pub fn time(word: &OsStr) -> Parsed<Duration> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let word = text(word)?.to_lowercase();
    let (number, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    let unit = match unit {
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => f64::NAN,
    };
    let seconds =
        if word == "-1" { Ok(0.0) } else { number.trim().parse::<f64>().map(|number| number * unit) };
    let seconds = seconds.ok().filter(|seconds| (0.0..=YEAR).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "a time such as 90, 10m or 2h, at most 365d".into())
}

pub fn bytes(word: &OsStr) -> Parsed<usize> {
    const MOST: usize = 1 << 40;
    let word = text(word)?.to_lowercase();
    let (digits, unit) = word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap_or(word.len()));
    let unit: Option<usize> = match unit.trim_start() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = unit.and_then(|unit| unit.checked_mul(digits.parse().ok()?));
    let wanted = "a size such as 65536, 64K or 16M, at most 1024G";
    Ok(bytes.filter(|&bytes| bytes <= MOST).ok_or(wanted)?)
}

pub fn budget(word: &OsStr) -> Parsed<Buffering> {
    bytes(word).map(|bytes| Buffering { bytes, grows: false })
}

/// `NAME=VALUE`, or `NAME` alone for the launcher's own value.
pub fn variable(word: &OsStr) -> Parsed<(OsString, Option<OsString>)> {
    let mut parts =
        word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("NAME or NAME=VALUE")?;
    Ok((name, parts.next()))
}

/// The largest number up to `most` in a set such as `1,4:16:4`.
pub fn largest_in(set: &str, most: usize) -> crate::base::Result<usize> {
    let bad = || error!(InfoValue, "soft is {set:?}, but must be a list of N, FIRST:LAST or FIRST:LAST:STEP");
    let mut best = -1;
    for triplet in set.split(',') {
        let numbers = triplet.split(':').map(|number| number.trim().parse::<i32>().map(i64::from));
        let (first, last, step) = match numbers.collect::<Result<Vec<_>, _>>().map_err(|_| bad())?[..] {
            [only] => (only, only, 1),
            [first, last] => (first, last, 1),
            [first, last, step] => (first, last, step),
            _ => return Err(bad()),
        };
        if step == 0 || (last - first).signum() == -step.signum() {
            return Err(bad());
        }
        let end = first + (last - first) / step * step;
        let (low, high) = (first.min(end), first.max(end).min(most as i64));
        if low <= high {
            best = best.max(high - (high - low) % step.abs());
        }
    }
    ensure!(best >= 0, Spawn, "soft is {set:?}, which allows no number of processes up to maxprocs, {most}");
    Ok(best as usize)
}
