//! `rmpirun topo`: shows the machine, a job's ranks on it and their hierarchy, and starts nothing.

use std::collections::HashMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::base::{Peer, Rank};
use crate::coll::hierarchy::Hierarchy;
use crate::launch::{Failure, JobOptions, preview};
use crate::topo::{CpuSet, Level, Locality};

/// The arguments of `rmpirun topo`.
#[derive(clap::Args)]
pub struct Topo {
    /// Print JSON, with the locality of every pair of ranks
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: JobOptions,
}

impl Topo {
    /// Prints on stdout.
    pub fn run(&self) -> Result<(), Failure> {
        let (locality, _) = preview(&self.options.0)?;
        let hierarchy = Hierarchy::new(&locality, &locality.peers().collect::<Vec<_>>());
        let write = if self.json { json } else { picture };
        super::print(|out| write(out, &locality, &hierarchy))
    }
}

fn numbers(ranks: &[Rank]) -> Vec<u32> {
    ranks.iter().map(|rank| rank.0).collect()
}

fn json(out: &mut dyn Write, locality: &Locality, hierarchy: &Hierarchy) -> io::Result<()> {
    #[derive(Serialize)]
    struct Report<'a> {
        machine: serde_json::Value,
        nodes: Vec<usize>,
        bindings: Vec<String>,
        #[serde(serialize_with = "matrix")]
        locality: &'a Locality,
        levels: Vec<Vec<Vec<u32>>>,
        level_names: Vec<Level>,
        leaf_order: Vec<u32>,
    }

    /// A row at a time, since the whole may have millions of entries.
    fn matrix<S: Serializer>(locality: &Locality, serializer: S) -> Result<S::Ok, S::Error> {
        let row = |a| locality.peers().map(|b| locality.between(a, b)).collect::<Vec<_>>();
        serializer.collect_seq(locality.peers().map(row))
    }

    let machine = locality.machine();
    let layers = machine.levels().map(|level| {
        let objects: Vec<_> = machine.cpus_of(level).iter().map(CpuSet::to_string).collect();
        serde_json::json!({ "name": level, "objects": objects })
    });
    let numbered = |groups: Vec<Vec<Rank>>| groups.iter().map(|group| numbers(group)).collect();
    let (level_names, levels) = hierarchy.levels().map(|(level, all)| (level, numbered(all))).unzip();
    let report = Report {
        machine: serde_json::json!({
            "cpus": machine.cpus().to_string(),
            "synthetic": machine.is_synthetic(),
            "levels": layers.collect::<Vec<_>>(),
        }),
        nodes: locality.peers().map(|peer| locality.node(peer)).collect(),
        bindings: locality.peers().map(|peer| locality.binding(peer).to_string()).collect(),
        locality,
        levels,
        level_names,
        leaf_order: numbers(hierarchy.leaf_order()),
    };
    serde_json::to_writer(&mut *out, &report)?;
    writeln!(out)
}

fn picture(out: &mut dyn Write, locality: &Locality, hierarchy: &Hierarchy) -> io::Result<()> {
    let machine = locality.machine();
    writeln!(out, "{}", if machine.is_synthetic() { "Machine (pretended)" } else { "Machine" })?;
    let mut tree = MachineDrawing::new(locality);
    tree.draw(0, "", "");
    let width = |column: usize| tree.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = (width(0), width(1));
    for [names, cpus, ranks] in &tree.rows {
        writeln!(out, "  {}", format!("{names:0$}  {cpus:1$}  {ranks}", widths.0, widths.1).trim_end())?;
    }

    writeln!(out, "\nHierarchy (lowest level first, each group's leader first)")?;
    for (level, groups) in hierarchy.levels() {
        let group = |group: &Vec<Rank>| {
            format!("[{}]", group.iter().map(Rank::to_string).collect::<Vec<_>>().join(" "))
        };
        writeln!(out, "  {level:8} {}", groups.iter().map(group).collect::<Vec<_>>().join(" "))?;
    }
    Ok(())
}

/// Draws the machine depth first. Nested objects with the same CPUs share a row.
struct MachineDrawing<'a> {
    locality: &'a Locality,
    /// From the node down: each level, its objects, and how many of them have been passed.
    layers: Vec<(Level, Vec<CpuSet>, usize)>,
    /// The ranks by the deepest object that includes their binding.
    ranks_by_object: HashMap<(Level, usize), Vec<Peer>>,
    /// Names, CPUs and ranks.
    rows: Vec<[String; 3]>,
}

impl<'a> MachineDrawing<'a> {
    fn new(locality: &'a Locality) -> Self {
        let machine = locality.machine();
        let mut ranks_by_object = HashMap::<_, Vec<_>>::new();
        for peer in locality.peers() {
            // Hardware threads get no rows: a rank on one is shown at its core.
            let object =
                machine.levels().skip(1).find_map(|level| Some((level, locality.domain(peer, level)?)));
            // Virtual nodes share the machine.
            let object = object.filter(|&(level, _)| level != Level::Node);
            ranks_by_object.entry(object.unwrap_or((Level::Node, 0))).or_default().push(peer);
        }
        let layers = machine.levels().rev().filter(|&level| level != Level::Pu);
        let layers = layers.map(|level| (level, machine.cpus_of(level), 0)).collect();
        Self { locality, layers, ranks_by_object, rows: Vec::new() }
    }

    /// The CPUs of the next object at a depth.
    fn next(&self, depth: usize) -> Option<&CpuSet> {
        self.layers.get(depth).and_then(|(_, objects, passed)| objects.get(*passed))
    }

    /// Draws the next object at a depth and all below it, given what starts its first row and the others.
    fn draw(&mut self, mut depth: usize, branch: &str, trunk: &str) {
        let Some(cpus) = self.next(depth).cloned() else { return };
        let (mut names, mut peers) = (Vec::new(), Vec::<Peer>::new());
        while self.next(depth) == Some(&cpus) {
            let (level, _, passed) = &mut self.layers[depth];
            names.push(if *level == Level::Node { level.to_string() } else { format!("{level} {passed}") });
            peers.extend(self.ranks_by_object.remove(&(*level, *passed)).unwrap_or_default());
            *passed += 1;
            depth += 1;
        }
        let (names, ranks) = (format!("{branch}{}", names.join(", ")), self.ranks(&peers, &cpus));
        self.rows.push([names, listed("CPU", &cpus), ranks]);

        let mut left = cpus.len();
        while let Some(child) = self.next(depth).filter(|_| left > 0) {
            left -= child.len();
            let (branch, stem) = if left > 0 { ("├─ ", "│  ") } else { ("└─ ", "   ") };
            self.draw(depth, &format!("{trunk}{branch}"), &format!("{trunk}{stem}"));
        }
    }

    /// Names the ranks of an object, with the CPUs of any that has only part of it.
    fn ranks(&self, peers: &[Peer], cpus: &CpuSet) -> String {
        let (whole, part): (Vec<Peer>, _) =
            peers.iter().partition(|&&peer| self.locality.binding(peer) == cpus);
        let whole =
            (!whole.is_empty()).then(|| listed("rank", &whole.iter().map(|peer| peer.index()).collect()));
        let part = part.iter().map(|&peer| format!("rank {} on {}", peer.0, self.locality.binding(peer)));
        whole.into_iter().chain(part).collect::<Vec<_>>().join("; ")
    }
}

/// `CPU 3`, or `ranks 0-3,8`.
fn listed(noun: &str, numbers: &CpuSet) -> String {
    format!("{noun}{} {numbers}", if numbers.len() == 1 { "" } else { "s" })
}
