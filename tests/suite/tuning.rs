//! Tuning files, and `rmpirun tune`.

use std::fs;
use std::path::Path;

use crate::support::{Outcome, Run, program, rmpirun, scratch};

const FOUR_ON_TWO_SOCKETS: [&str; 4] = ["--topology", "pack:2 core:2", "--bind-to", "core"];
const FLAT: &str = "version = 1\n[[rule]]\nhierarchy = \"flat\"\n";

fn show(file: &Path) -> Outcome {
    rmpirun().args(["tune", "--show"]).args(FOUR_ON_TWO_SOCKETS).arg("--tuning").arg(file).run()
}

#[test]
fn all_ranks_follow_the_launchers_file_whatever_their_own_variables_say() {
    let folder = scratch();
    let file = folder.path().join("rules.toml");
    for (shape, unused) in [("flat", " hierarchical=0"), ("full", " flat=0")] {
        fs::write(&file, FLAT.replace("flat", shape)).unwrap();
        let mut job = rmpirun();
        job.env("RMPI_TUNING", &file)
            .args(FOUR_ON_TWO_SOCKETS)
            .args(["--counters", "-n", "3"])
            .arg(program("one_sum"));
        job.args([":", "-n", "1", "env", "RMPI_TUNING=missing", "RMPI_TOPOLOGY=core:9", "RMPI_BANKS=0"]);
        let outcome = job.arg(program("one_sum")).run();
        assert_eq!(outcome.succeeds().stderr.matches(unused).count(), 4, "{}", outcome.stderr);
    }
}

#[test]
fn a_file_in_utf_16_reads_like_a_clean_one() {
    let folder = scratch();
    let file = folder.path().join("rules.toml");
    let text = format!("\u{feff}{FLAT}min_bytes = 100\nradix = 2\n").replace('\n', "\r\n");
    fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    show(&file).succeeds().prints("bcast                  100  flat        direct          2");
}

#[test]
fn a_bad_file_is_refused_before_any_rank_starts() {
    let folder = scratch();
    let file = folder.path().join("rules.toml");
    let launch = || rmpirun().arg("--tuning").arg(&file).args(["echo", "started"]).run();
    assert_eq!(launch().exits_with(2).says("rules.toml: No such file").stdout, "");
    fs::write(&file, format!("{FLAT}radix = 3")).unwrap();
    assert_eq!(
        launch().exits_with(2).says("rules.toml, line 4: radix is 3, but must be a power of two").stdout,
        ""
    );
}

#[test]
fn tune_writes_a_file_that_gives_jobs_the_choices_it_printed() {
    let folder = scratch();
    let file = folder.path().join("new rules.toml");
    let mut tune = rmpirun();
    tune.env("RMPI_TUNING", &file)
        .arg("tune")
        .args(FOUR_ON_TWO_SOCKETS)
        .args(["--max-bytes", "8", "-o"])
        .arg(&file);
    let (measured, shown) = (tune.run(), show(&file));
    let choices = |outcome: &Outcome, headings: usize| -> Vec<String> {
        let rows = outcome.succeeds().stdout.lines().skip(headings).take_while(|row| !row.is_empty());
        rows.map(|row| row.split_whitespace().collect::<Vec<_>>())
            .map(|row| format!("{} {:?}", row[0], &row[2..6]))
            .collect()
    };
    assert_eq!(choices(&measured, 1).len(), 9);
    assert_eq!(choices(&measured, 1), choices(&shown, 2));
    rmpirun().args(FOUR_ON_TWO_SOCKETS).arg("--tuning").arg(&file).arg(program("one_sum")).run().succeeds();
}

#[test]
fn tune_refuses_what_it_cannot_do_and_leaves_no_file() {
    let folder = scratch();
    let tune = |args: &[&str]| rmpirun().current_dir(&folder).arg("tune").args(args).run();
    tune(&["-n", "1"]).fails().says("nothing to tune");
    tune(&["-n", "2", "-o", "missing/rules.toml"]).fails().says("cannot write missing/rules.toml");
    tune(&["--collective", "sum"]).fails().says("must be one of barrier, bcast");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
