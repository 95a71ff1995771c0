//! The planning of transfers, against naive models.

use std::path::Path;

use nix::errno::Errno;
use proptest::collection::vec;
use proptest::prelude::*;

use super::domains::{AccessSummary, FileDomains};
use super::layout::Layout;
use super::posix::{failure, path_of};
use super::runs::{Coverage, Run, StridedRuns, groups};
use crate::base::ErrorClass;
use crate::datatype::tests::{Model, datatypes, seeded};
use crate::datatype::{Datatype, Monotonicity, TypeContents, Unit};

fn offsets(ty: &Datatype) -> Vec<isize> {
    Model::of(ty).offsets()
}

/// Types that may be filetypes of a read-only file, with some data.
fn tiles() -> impl Strategy<Value = Datatype> {
    datatypes().prop_filter_map("it is empty, or goes backwards", |old| {
        let displacements = vec![-old.true_lower_bound()];
        let shifted = TypeContents::IndexedBlock { len: 1, displacements, unit: Unit::Bytes, old };
        let tile = Datatype::new(shifted).ok()?;
        (tile.size() > 0 && tile.monotonicity() != Monotonicity::Backward).then_some(tile)
    })
}

/// Ascending ranges, often at even distances.
fn ranges() -> impl Strategy<Value = Vec<std::ops::Range<usize>>> {
    let step = (prop_oneof![0..3_usize, 0..200_usize], prop_oneof![1..3_usize, 1..200_usize]);
    let place = |end: &mut usize, (gap, len)| {
        *end += gap + len;
        Some(*end - len..*end)
    };
    vec(step, 0..30).prop_map(move |steps| steps.into_iter().scan(0, place).collect())
}

/// The summaries of ranks that write `runs` runs of `len` bytes each, with rank `r` from `r * shift` on.
fn writers(ranks: u64, runs: u64, len: u64, shift: u64) -> Vec<AccessSummary> {
    let summary = |rank| {
        let (start, span) = (rank * shift, (runs - 1) * len * ranks + len);
        let (end, bytes, flags) = (start + span, runs * len, AccessSummary::WRITES);
        AccessSummary { start, end, bytes, runs, domain: 4 << 20, aggregators: 2, flags }
    };
    (0..ranks).map(summary).collect()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_type_ascends_just_if_its_bytes_do(ty in datatypes()) {
        prop_assert_eq!(ty.monotonicity() == Monotonicity::Ascending, offsets(&ty).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn other_widths_keep_the_signature(ty in datatypes()) {
        let external = ty.with_widths(&|element| Ok(element.datatype().external_size())).unwrap();
        prop_assert_eq!(external.size(), ty.external_size());
        for bytes in (0..ty.size()).step_by(1 + ty.size() / 20) {
            let whole = (0..=bytes).rev().find_map(|bytes| ty.elements_in(bytes));
            prop_assert_eq!(ty.elements_within(bytes, &|element| Ok(element.size())).ok(), whole);
        }
    }

    #[test]
    fn a_layout_is_its_tile_repeated(tile in tiles(), cuts in any::<[prop::sample::Index; 3]>()) {
        const DISPLACEMENT: isize = 1 << 40;
        let (one, extent) = (offsets(&tile), tile.extent());
        let copy = |copy| one.iter().map(move |offset| (DISPLACEMENT + copy * extent + offset) as u64);
        let all: Vec<u64> = (0..3).flat_map(copy).collect();
        let layout = Layout::new(DISPLACEMENT as u64, tile.clone(), false).unwrap();
        let [a, b, c] = cuts.map(|cut| cut.index(all.len()));
        let (positions, probe) = (a.min(b)..a.max(b) + 1, all[c]);
        let (expected, footprint) = (&all[positions.clone()], layout.footprint(positions.clone()).unwrap());

        let mut found = Vec::new();
        layout.for_each_run(positions.clone(), |run| found.extend(run.offset..run.end()));
        prop_assert_eq!(&found, expected);
        prop_assert!(found.iter().all(|offset| footprint.offsets.contains(offset)));
        prop_assert!((1..=found.len()).contains(&footprint.runs));
        if footprint.ascending {
            prop_assert!(found.is_sorted_by(|a, b| a < b));
            let before = found.partition_point(|&offset| offset < probe);
            prop_assert_eq!(layout.first_from(probe, positions.clone()), positions.start + before);
        }
        if tile.monotonicity() == Monotonicity::Ascending && extent > 0 {
            prop_assert_eq!(layout.end_of_file(probe).ok(), all.iter().position(|&offset| offset >= probe));
        }
    }

    #[test]
    fn strided_runs_give_back_their_runs(ranges in ranges()) {
        let (mut list, mut found, mut packed) = (Vec::new(), Vec::new(), 0);
        ranges.iter().for_each(|range| StridedRuns::push(&mut list, range.start as u32 + 9, range.len() as u32));
        StridedRuns::for_each(&list, 9, |run, part| {
            assert_eq!(part, packed..packed + run.len());
            packed = part.end;
            found.push(run);
        });
        prop_assert_eq!(found, ranges);
    }

    #[test]
    fn coverage_is_the_union_in_longest_ranges(first in ranges(), second in ranges()) {
        let given = || first.iter().chain(&second).cloned();
        let (len, mut coverage) = (given().map(|range| range.end).max().unwrap_or(0), Coverage::default());
        coverage.reset(len);
        given().for_each(|range| coverage.add(range));
        let found: Vec<_> = coverage.ranges().collect();
        prop_assert!(found.is_sorted_by(|a, b| a.end < b.start));
        let union: std::collections::BTreeSet<usize> = given().flatten().collect();
        prop_assert!(found.into_iter().flatten().eq(union));
    }

    #[test]
    fn groups_keep_every_run_and_their_limits(
        lists in [ranges(), ranges()], pitch in 0..300_usize, span in 1..2000_usize,
    ) {
        let runs: Vec<_> = lists.concat().iter().map(|r| Run { offset: r.start as u64, len: r.len() }).collect();
        let groups: Vec<_> = groups(&runs, pitch, span).collect();
        prop_assert_eq!(&groups.concat(), &runs);
        for group in groups.into_iter().filter(|group| group.len() > 1) {
            prop_assert!(group.is_sorted_by(|a, b| a.end() <= b.offset && b.end() - a.end() <= pitch as u64));
            prop_assert!(group[group.len() - 1].end() - group[0].offset <= span as u64);
        }
    }

    #[test]
    fn a_round_gives_consecutive_windows_to_distinct_ranks(
        ranks in 2..3000_u64, aggregators in 1..3000_u32, window in 1024..1_u64 << 30, next in 0..1_u64 << 63,
    ) {
        let mut summaries = writers(ranks, 1000, 8, 8);
        (summaries[0].aggregators, summaries[0].domain) = (aggregators.min(ranks as u32), window);
        let round: Vec<_> = FileDomains::of(&summaries).unwrap().round(next).collect();
        prop_assert!(round[0].1.contains(&next));
        prop_assert!(round.is_sorted_by(|a, b| a.0 < b.0 && a.1.end == b.1.start));
        prop_assert!(round.iter().all(|(position, at)| (*position as u64) < ranks && at.end - at.start <= window));
    }
}

#[test]
fn even_runs_make_one_entry() {
    let mut list = Vec::new();
    (0..1000).for_each(|run| StridedRuns::push(&mut list, 24 * run, 8));
    assert_eq!(list.len(), 1);
}

#[test]
fn only_small_pieces_are_exchanged() {
    let exchanged = |summaries: &[AccessSummary]| FileDomains::of(summaries).is_some();
    assert!(exchanged(&writers(4, 100, 8, 8)));
    assert!(exchanged(&writers(64, 1, 100, 100)));
    assert!(!exchanged(&writers(4, 100, 1 << 20, 1 << 20)));
    assert!(!exchanged(&writers(4, 100, 8, 1 << 20)));
    assert!(!exchanged(&writers(4, 1, 0, 0)));
    let mut summaries = writers(4, 100, 8, 8);
    summaries[3].flags |= AccessSummary::REFUSES;
    assert!(!exchanged(&summaries));
}

#[test]
fn a_spent_quota_and_a_read_only_file_system_have_their_classes() {
    for (cause, class) in [(Errno::EDQUOT, ErrorClass::Quota), (Errno::EROFS, ErrorClass::ReadOnly)] {
        assert_eq!(failure("write", path_of(b"nfs:x"), cause).class(), class);
    }
}

#[test]
fn only_one_known_prefix_is_dropped() {
    for (name, path) in [("pvfs2:a", "a"), ("ufs:nfs:a", "nfs:a"), ("ufs", "ufs"), ("./ufs:a", "./ufs:a")] {
        assert_eq!(path_of(name.as_bytes()), Path::new(path));
    }
}
