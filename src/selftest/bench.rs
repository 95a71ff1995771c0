//! `rmpirun bench`: times the main operations in one job, with no compiler.

use std::io::{self, Write};

use serde_json::json;

use super::rank::{CASES, Case, TIME};
use super::runner::JobRunner;
use super::{print, progress_bar};
use crate::launch::{Embedded, Failure, JobOptions};

/// The arguments of `rmpirun bench`.
#[derive(clap::Args)]
#[command(after_help = after_help())]
pub struct Bench {
    /// Cases, or kinds such as pingpong (default: all)
    #[arg(value_name = "CASE", value_parser = known)]
    cases: Vec<String>,
    /// Print JSON, with times in seconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: JobOptions<true>,
}

/// A case's name without its size.
fn kind(case: &Case) -> &'static str {
    let sized =
        case.name.rsplit_once('-').filter(|(_, size)| size.starts_with(|first: char| first.is_ascii_digit()));
    sized.map_or(case.name, |(kind, _)| kind)
}

fn is_called(case: &Case, name: &str) -> bool {
    name == case.name || name == kind(case)
}

fn known(name: &str) -> Result<String, &'static str> {
    let is_known = CASES.iter().any(|case| is_called(case, name));
    is_known.then(|| name.to_owned()).ok_or("there is no such case; `rmpirun help bench` lists them")
}

fn after_help() -> String {
    let names: Vec<_> = CASES.iter().map(|case| case.name).collect();
    let lines: String = names.chunks(6).map(|line| format!("  {}\n", line.join(" "))).collect();
    format!("Cases:\n{lines}\nExample: rmpirun bench --hosts a:1,b:1 pingpong allreduce-8")
}

impl Bench {
    /// Prints the table once all cases have run.
    pub fn run(&self, embedded: &Embedded) -> Result<(), Failure> {
        let mut runner = JobRunner::new(&self.options.0, embedded)?;
        if runner.ranks < 2 {
            return Err(Failure::usage("a job of one rank has nothing to time; give -n 2 or more"));
        }
        let is_wanted =
            |case: &&Case| self.cases.is_empty() || self.cases.iter().any(|name| is_called(case, name));
        let cases: Vec<_> = CASES.iter().filter(is_wanted).collect();
        let args =
            runner.rank_args(&Vec::from_iter([TIME].into_iter().chain(cases.iter().map(|case| case.name))));

        let bar = progress_bar(cases.len()).with_message(cases[0].name);
        let mut times = Vec::new();
        let ended = runner.run_with_reports(&args, |seconds: f64| {
            times.push(seconds);
            bar.set_message(cases.get(times.len()).map_or("", |next| next.name));
            bar.inc(1);
        });
        bar.finish_and_clear();
        ended?;
        let (given, wanted) = (times.len(), cases.len());
        if given != wanted {
            return Err(Failure::new(1, format!("the ranks gave {given} times for {wanted} cases")));
        }
        let rows: Vec<_> = cases.into_iter().zip(times).collect();
        print(|out| if self.json { json(out, &runner, &rows) } else { table(out, &runner, &rows) })
    }
}

fn json(out: &mut dyn Write, runner: &JobRunner<'_>, rows: &[(&Case, f64)]) -> io::Result<()> {
    let row =
        |(case, seconds): &(&Case, f64)| json!({"name": case.name, "bytes": case.bytes, "seconds": seconds});
    let cases = Vec::from_iter(rows.iter().map(row));
    writeln!(out, "{:#}", json!({"ranks": runner.ranks, "nodes": runner.nodes, "cases": cases}))
}

fn table(out: &mut dyn Write, runner: &JobRunner<'_>, rows: &[(&Case, f64)]) -> io::Result<()> {
    writeln!(out, "With {runner}:")?;
    writeln!(out, "{:14} {:>12} {:>10}", "case", "time µs", "MB/s")?;
    for (case, seconds) in rows {
        write!(out, "{:14} {:12.3}", case.name, seconds * 1e6)?;
        // For a word or two, only the time says anything.
        if case.bytes >= 1 << 10 {
            write!(out, " {:10.0}", case.bytes as f64 / seconds / 1e6)?;
        }
        writeln!(out)?;
    }
    Ok(())
}
