//! `rmpirun tune`: measures the collectives' choices on this machine, and writes the best as a tuning file.
//!
//! This is the launcher's side. The ranks run [`search`], which compares choices with [`timing`].

mod search;
mod timing;

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use indicatif::BinaryBytes;

use self::search::BestChoice;
use self::timing::TuningPoint;
use super::runner::JobRunner;
use super::{print, progress_bar};
use crate::base::{Settings, settings};
use crate::job::tuning::{Choice, Collective, Rule, Tuning};
use crate::launch::{Failure, JobOptions, on_one_machine, preview};

/// Sizes are measured this factor apart.
const STEP: usize = 8;

/// No buffer of all ranks together is larger.
const MEMORY: usize = 1 << 30;

/// The arguments of `rmpirun tune`.
#[derive(clap::Args)]
#[command(mut_args(on_one_machine))]
pub struct Tune {
    /// The tuning file to write
    #[arg(short, long, value_name = "FILE", default_value = "rmpi-tuning.toml")]
    output: PathBuf,
    /// Measure only this collective; may be repeated
    #[arg(long, value_name = "NAME", value_parser = collective)]
    collective: Vec<Collective>,
    /// The largest size to measure
    #[arg(long, value_name = "BYTES", default_value = "2M", value_parser = size)]
    max_bytes: usize,
    /// Measure nothing, and print the choices in force
    #[arg(long)]
    show: bool,
    #[arg(long, hide = true)]
    as_rank: bool,
    #[command(flatten)]
    // With the hosts, so as to say why it does not take them.
    options: JobOptions<true>,
}

fn collective(name: &str) -> Result<Collective, String> {
    let names: Vec<_> = Collective::ALL.iter().map(Collective::to_string).collect();
    let index = names.iter().position(|known| known.eq_ignore_ascii_case(name));
    index.map(|index| Collective::ALL[index]).ok_or_else(|| format!("must be one of {}", names.join(", ")))
}

fn size(text: &str) -> Result<usize, String> {
    settings::bytes(text.as_ref()).map_err(|wanted| format!("must be {wanted}"))
}

impl Tune {
    /// Does what the arguments say. On a rank, that is to take part in the measuring.
    pub fn run(&self) -> Result<(), Failure> {
        if self.as_rank {
            return search::run(|ranks| self.points(ranks)).map_err(|cause| Failure::new(1, cause));
        }
        let Settings { host, hostfile, virtual_nodes, .. } = &self.options.0;
        if host.is_some() || hostfile.is_some() || virtual_nodes.is_some_and(|nodes| nodes > 1) {
            return Err(Failure::usage(
                "tune measures one machine; run it on a node of the cluster with -n, and without --hosts, \
                 --hostfile, --virtual-nodes or their variables",
            ));
        }
        if self.show { self.show() } else { self.measure() }
    }

    fn collectives(&self) -> impl Iterator<Item = Collective> {
        let is_wanted = |one: &Collective| self.collective.is_empty() || self.collective.contains(one);
        Collective::ALL.iter().copied().filter(is_wanted)
    }

    /// Each collective's sizes in turn, ascending.
    fn points(&self, ranks: usize) -> Vec<TuningPoint> {
        let sizes = |collective| {
            let first =
                TuningPoint { collective, bytes: if collective == Collective::Barrier { 0 } else { 8 } };
            std::iter::successors(Some(first), move |point| {
                let next = TuningPoint { collective, bytes: point.bytes * STEP };
                ((1..=self.max_bytes).contains(&next.bytes) && next.buffer_bytes(ranks) <= MEMORY / ranks)
                    .then_some(next)
            })
        };
        self.collectives().flat_map(sizes).collect()
    }

    fn show(&self) -> Result<(), Failure> {
        let (locality, tuning) = preview(&self.options.0)?;
        let ranks = locality.peers().len();
        let mut text = format!("For {ranks} ranks:\ncollective      from bytes  {CHOICE_COLUMNS}\n");
        for collective in self.collectives() {
            for (bytes, choice) in tuning.table(&locality, collective, ranks) {
                let _ = writeln!(text, "{collective:15} {bytes:10}  {}", columns(choice));
            }
        }
        print(|out| out.write_all(text.as_bytes()))
    }

    fn measure(&self) -> Result<(), Failure> {
        // `RMPI_TUNING` may well name the file that is yet to be written.
        let mut runner = JobRunner::local(&Settings { tuning: None, ..self.options.0.clone() })?;
        let ranks = runner.ranks;
        if ranks < 2 {
            return Err(Failure::usage("a job of one rank has nothing to tune; give -n 2 or more"));
        }
        let unwritable = |cause| Failure::new(1, format!("cannot write {}: {cause}", self.output.display()));
        check_writable(&self.output).map_err(unwritable)?;

        let mut args =
            vec!["tune".to_owned(), "--as-rank".to_owned(), format!("--max-bytes={}", self.max_bytes)];
        args.extend(self.collective.iter().map(|collective| format!("--collective={collective}")));
        let bar = progress_bar(self.points(ranks).len()).with_message("measuring");
        bar.tick();
        let mut results = Vec::new();
        let ended = runner.run_with_reports(&args, |best: BestChoice| {
            bar.set_message(format!("{} {}", best.point.collective, BinaryBytes(best.point.bytes as u64)));
            bar.inc(1);
            results.push(best);
        });
        bar.finish_and_clear();
        ended?;

        let table = summary(&results);
        let comments: String = table.lines().map(|line| format!("# {line}\n")).collect();
        let rules = rules(&results, ranks).to_toml();
        let text = format!("# Measured by `rmpirun tune` on {ranks} ranks.\n#\n{comments}\n{rules}");
        fs::write(&self.output, text).map_err(unwritable)?;
        let path = self.output.display();
        print(|out| writeln!(out, "{table}\nWrote {path}. Give it to jobs with --tuning or RMPI_TUNING."))
    }
}

/// Fails now, not after the measuring, and changes nothing.
fn check_writable(path: &Path) -> io::Result<()> {
    match File::options().write(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            File::create_new(path).and_then(|_| fs::remove_file(path))
        }
        opened => opened.map(drop),
    }
}

const CHOICE_COLUMNS: &str = "hierarchy   algorithm   radix  fragment";

fn columns(Choice { shape, algorithm, radix, fragment }: Choice) -> String {
    format!("{shape:11} {algorithm:11} {radix:5} {fragment:9}")
}

fn summary(results: &[BestChoice]) -> String {
    let mut text = format!("collective           bytes  {CHOICE_COLUMNS}    time µs  built-in µs\n");
    for BestChoice { point: TuningPoint { collective, bytes }, choice, seconds } in results {
        let [best, builtin] = seconds.map(|seconds| seconds * 1e6);
        let _ = writeln!(text, "{collective:15} {bytes:10}  {} {best:10.2} {builtin:12.2}", columns(*choice));
    }
    text
}

/// One rule for each run of sizes with the same choice, for teams within a factor of two of `ranks`.
fn rules(results: &[BestChoice], ranks: usize) -> Tuning {
    let mut tuning = Tuning::default();
    for sizes in results.chunk_by(|a, b| a.point.collective == b.point.collective) {
        let (mut runs, mut from) = (sizes.chunk_by(|a, b| a.choice == b.choice).peekable(), 0);
        while let Some([.., BestChoice { point, choice, .. }]) = runs.next() {
            // About half way to the next size measured, on a logarithmic scale.
            let to = if runs.peek().is_some() { point.bytes * STEP.isqrt() } else { usize::MAX };
            let rule = Rule {
                bytes: from..=to,
                ranks: ranks / 2 + 1..=ranks * 2 - 1,
                shape: Some(choice.shape),
                algorithm: Some(choice.algorithm),
                radix: Some(choice.radix),
                fragment: Some(choice.fragment),
            };
            tuning.add(point.collective, rule);
            from = to.saturating_add(1);
        }
    }
    tuning
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::tuning::{Algorithm, Shape};
    use crate::topo::testing::placed;

    #[test]
    fn best_choices_become_rules_that_meet_between_the_sizes_measured() {
        let choice =
            |radix| Choice { shape: Shape::NoSockets, algorithm: Algorithm::Messages, radix, fragment: 64 };
        let results = [(8, 2), (64, 2), (512, 4), (4096, 2)].map(|(bytes, radix)| BestChoice {
            point: TuningPoint { collective: Collective::Bcast, bytes },
            choice: choice(radix),
            seconds: [1.0; 2],
        });
        let (tuning, locality) = (rules(&results, 8), placed("core:16", "", 16));
        let table = |tuning: &Tuning, ranks| tuning.table(&locality, Collective::Bcast, ranks);
        assert_eq!(table(&tuning, 8), [(0, choice(2)), (129, choice(4)), (1025, choice(2))]);
        for far in [4, 16] {
            assert_eq!(table(&tuning, far), table(&Tuning::default(), far));
        }
    }
}
