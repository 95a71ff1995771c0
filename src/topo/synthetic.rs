//! Pretended machines, written in hwloc's synthetic form: `pack:2 numa:1 l3:2 core:4 pu:2`.

use std::str::FromStr;

use super::policy::positive;
use super::{Level, MAX_CPUS, Machine};
use crate::base::{Error, Result, ensure, error};

/// hwloc's objects that rmpi does not tell apart. They still multiply what is below them.
const UNNAMED: [&str; 12] =
    ["die", "group", "l1", "l1d", "l1i", "l1cache", "l1dcache", "l1icache", "l4", "l4cache", "l5", "l5cache"];

/// The description of a machine in which all objects of a level are alike.
#[derive(Clone, Debug)]
pub struct Synthetic {
    /// How many objects of each level the whole machine has, from the top.
    totals: Vec<(Level, usize)>,
    cpus: usize,
}

impl Synthetic {
    /// The machine described, with its CPUs numbered depth first.
    pub fn machine(&self) -> Machine {
        let labels = |total: usize| (0..self.cpus).map(|cpu| cpu / (self.cpus / total)).collect();
        let described = self.totals.iter().map(|&(level, total)| (level, labels(total))).collect();
        Machine { synthetic: true, ..Machine::assemble(&(0..self.cpus).collect(), described) }
    }

    /// Puts the objects that one word describes under each of the deepest so far.
    fn descend(&mut self, word: &str) -> Result<()> {
        // `[numa]` attaches one memory node to each object of the level before it.
        let attached = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'));
        let parts = attached.map(|name| (name, "1")).or(word.split_once(':'));
        let (name, count) = parts.ok_or_else(|| error!(Arg, "expected a level and a count, as in core:4"))?;
        let name = name.to_ascii_lowercase();
        let level = match name.as_str() {
            name if UNNAMED.contains(&name) => None,
            // hwloc's old name for a NUMA node.
            "node" => Some(Level::Numa),
            name => Some(name.parse()?),
        };
        self.cpus = self.cpus.saturating_mul(positive(count)?);
        ensure!(self.cpus <= MAX_CPUS, Arg, "the machine would have more than {MAX_CPUS} CPUs");
        for &(above, _) in &self.totals {
            ensure!(level != Some(above), Arg, "the level {above} is given twice");
            let fits = match (level, above) {
                (Some(Level::Pu), _) => true,
                (_, Level::Pu | Level::Core) => false,
                (None | Some(Level::Numa), _) | (_, Level::Numa) => true,
                (Some(level), _) => level < above,
            };
            ensure!(fits, Arg, "{above} cannot contain {name}; write the largest objects first");
        }
        match level {
            Some(Level::Node) => ensure!(self.cpus == 1, Arg, "a topology describes one machine"),
            Some(level) => self.totals.push((level, self.cpus)),
            None => {}
        }
        Ok(())
    }
}

/// Drops attributes such as `(size=32MB)`, which `lstopo --of synthetic` prints.
fn without_attributes(text: &str) -> Result<String> {
    let mut pieces = text.split('(');
    let mut bare = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        bare += piece.split_once(')').ok_or_else(|| error!(Arg, "nothing closes \"({piece}\""))?.1;
    }
    Ok(bare)
}

impl FromStr for Synthetic {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = without_attributes(text)?;
        let is_empty = bare.trim().is_empty();
        ensure!(!is_empty, Arg, "the topology is empty; write one such as \"pack:2 core:4 pu:2\"");
        let mut shape = Self { totals: Vec::new(), cpus: 1 };
        for (index, word) in bare.split_whitespace().enumerate() {
            shape.descend(word).map_err(|cause| error!(Arg, "word {} ({word}): {cause}", index + 1))?;
        }
        Ok(shape)
    }
}
