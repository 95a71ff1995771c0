//! The hints that files take. A value that makes no sense is ignored, and sizes are kept within limits.

use super::Direction;
use crate::base::Info;

const MIB: usize = 1 << 20;
/// Offsets within a buffer fit 32 bits.
const LARGEST_BUFFER: usize = 1 << 30;
/// Writers of one file queue in the kernel, so more than a few gain nothing, unless each has its own node.
const AGGREGATORS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    Automatic,
    Enable,
    Disable,
}

const SWITCHES: [(Switch, &str); 3] =
    [(Switch::Automatic, "automatic"), (Switch::Enable, "enable"), (Switch::Disable, "disable")];

#[derive(Clone, Copy, Debug)]
pub struct DirectionHints {
    /// Whether ranks hand their pieces to aggregators.
    pub two_phase: Switch,
    /// Whether one request may span the gaps between pieces.
    pub sieve: Switch,
    /// The most bytes that a rank stages at a time.
    pub buffer: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct FileHints {
    /// For reading, and for writing.
    directions: [DirectionHints; 2],
    /// The most bytes of the file that an aggregator serves at a time.
    pub domain: usize,
    pub aggregators: usize,
    ranks: usize,
}

/// The keys of each [`DirectionHints`], as ROMIO spells them.
const KEYS: [[&str; 3]; 2] = [
    ["romio_cb_read", "romio_ds_read", "ind_rd_buffer_size"],
    ["romio_cb_write", "romio_ds_write", "ind_wr_buffer_size"],
];

impl FileHints {
    /// The defaults for a file of so many ranks on so many nodes.
    pub fn new(ranks: usize, nodes: usize) -> Self {
        let hints =
            DirectionHints { two_phase: Switch::Automatic, sieve: Switch::Automatic, buffer: 4 * MIB };
        Self {
            directions: [hints; 2],
            domain: 4 * MIB,
            aggregators: ranks.min(AGGREGATORS).max(nodes),
            ranks,
        }
    }

    pub fn for_direction(&self, direction: Direction) -> DirectionHints {
        self.directions[direction as usize]
    }

    /// Takes up those hints that it knows. The others keep their values.
    pub fn update(&mut self, info: &Info) {
        let word = |key| info.get(key).map(str::trim);
        let number = |key| word(key)?.parse::<usize>().ok().filter(|&number| number > 0);
        let size = |key| Some(number(key)?.clamp(1 << 10, LARGEST_BUFFER));
        let switch = |key| {
            let word = word(key)?;
            Some(SWITCHES.iter().find(|(_, name)| name.eq_ignore_ascii_case(word))?.0)
        };
        let buffering = word("collective_buffering").and_then(|word| word.parse().ok());
        let buffering = buffering.map(|on| if on { Switch::Automatic } else { Switch::Disable });
        for (hints, [exchange, sieve, buffer]) in self.directions.iter_mut().zip(KEYS) {
            hints.two_phase = switch(exchange).or(buffering).unwrap_or(hints.two_phase);
            hints.sieve = switch(sieve).unwrap_or(hints.sieve);
            hints.buffer = size(buffer).unwrap_or(hints.buffer);
        }
        self.domain = size("cb_buffer_size").unwrap_or(self.domain);
        self.aggregators = number("cb_nodes").unwrap_or(self.aggregators).min(self.ranks);
    }

    pub fn report(&self) -> Info {
        let mut info = Info::default();
        let buffering = self.directions.iter().any(|hints| hints.two_phase != Switch::Disable);
        info.set("collective_buffering", &buffering.to_string());
        info.set("cb_buffer_size", &self.domain.to_string());
        info.set("cb_nodes", &self.aggregators.to_string());
        for (hints, [exchange, sieve, buffer]) in self.directions.iter().zip(KEYS) {
            info.set(exchange, SWITCHES[hints.two_phase as usize].1);
            info.set(sieve, SWITCHES[hints.sieve as usize].1);
            info.set(buffer, &hints.buffer.to_string());
        }
        info
    }
}

/// The permissions of a new file, before the umask.
pub fn permissions(info: &Info) -> u32 {
    let given = info.get("file_perm").and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok());
    given.filter(|&bits| bits <= 0o777).unwrap_or(0o666)
}
