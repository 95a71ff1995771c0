//! Sets of CPUs, by the numbers that the kernel gives them, and their list form (`0-3,8`).

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::{Error, Result, ensure, error};

/// CPU numbers stay below this. Linux itself stops at 8,192.
pub const MAX_CPUS: usize = 16_384;

/// A set of hardware threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CpuSet {
    /// One bit for each CPU. The last word is never zero, so equal sets compare equal.
    words: Vec<u64>,
}

impl CpuSet {
    /// The set whose CPU `n` is bit `n % 64` of word `n / 64`, as in the kernel's masks.
    pub(super) fn from_words(mut words: Vec<u64>) -> Self {
        words.truncate(words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1));
        Self { words }
    }

    /// Reads a file that holds a CPU list. An empty list is `None`.
    pub(super) fn read(path: &Path) -> Option<Self> {
        // Through `take`, which spares the two system calls that ask a file for its size.
        let mut text = String::with_capacity(256);
        File::open(path).ok()?.take(1 << 20).read_to_string(&mut text).ok()?;
        text.parse().ok()
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Its CPUs, ascending.
    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.words.iter().enumerate().flat_map(|(index, &word)| {
            let nonzero = |rest: u64| (rest != 0).then_some(rest);
            std::iter::successors(nonzero(word), move |rest| nonzero(rest & (rest - 1)))
                .map(move |rest| index * 64 + rest.trailing_zeros() as usize)
        })
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.words.iter().enumerate().all(|(index, word)| word & !self.word(index) == 0)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a | b)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & b)
    }

    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & !b)
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, op: fn(u64, u64) -> u64) -> Self {
        let len = self.words.len().max(other.words.len());
        Self::from_words((0..len).map(|index| op(self.word(index), other.word(index))).collect())
    }
}

impl Extend<usize> for CpuSet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, cpus: I) {
        for cpu in cpus {
            if self.words.len() <= cpu / 64 {
                self.words.resize(cpu / 64 + 1, 0);
            }
            self.words[cpu / 64] |= 1 << (cpu % 64);
        }
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::default();
        set.extend(cpus);
        set
    }
}

/// Reads a list as `taskset -c` takes it: numbers, ranges, and ranges with a stride (`0-14:2`).
impl FromStr for CpuSet {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        ensure!(!list.trim().is_empty(), Arg, "the CPU list is empty");
        let mut set = Self::default();
        for item in list.split(',').map(str::trim) {
            ensure!(!item.is_empty(), Arg, "a comma in {list:?} has no CPU beside it");
            let number = |text: &str| {
                let text = text.trim();
                let digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
                ensure!(digits, Arg, "{item:?} is not a CPU number or a range such as 4-7");
                let number = text.parse().ok().filter(|&number: &usize| number < MAX_CPUS);
                number.ok_or_else(|| error!(Arg, "{text} is past the highest CPU number, {}", MAX_CPUS - 1))
            };
            let (first, rest) = item.split_once('-').unwrap_or((item, item));
            let (last, stride) = rest.split_once(':').unwrap_or((rest, "1"));
            let (first, last, stride) = (number(first)?, number(last)?, number(stride)?);
            ensure!(first <= last, Arg, "the range {item} runs backwards");
            ensure!(stride > 0, Arg, "the range {item} has a stride of zero");
            set.extend((first..=last).step_by(stride));
        }
        Ok(set)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}
