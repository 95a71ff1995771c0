//! The profile: sums over the logs, as JSON inside the page that draws them. Times are in nanoseconds.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::rank::{JobRank, RankLog, RunSummary, filled, label};
use crate::base::calls;
use crate::job::{FlowKind, SIZE_CLASSES};

const TEMPLATE: &str = include_str!("page.html");
const SCRIPT: &str = include_str!("page.js");
/// The most rows of the heat map. Beyond that, neighboring ranks share one.
const MAP_SIDE: usize = 256;
/// The length of each list of the busiest pairs.
const BUSIEST: usize = 10;

#[derive(Default)]
pub struct ProfilePage {
    /// How long each rank was in its job.
    spans: BTreeMap<JobRank, u64>,
    /// By name, so that a large-count twin joins its function.
    calls: BTreeMap<&'static str, FunctionSums>,
    /// For each kind of traffic.
    traffic: BTreeMap<&'static str, Vec<PairTraffic>>,
}

#[derive(Default)]
struct FunctionSums {
    ranks: BTreeMap<JobRank, Sums>,
    /// By class of size, over all ranks.
    sizes: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    count: u64,
    time: u64,
    waited: u64,
    longest: u64,
    bytes: u64,
}

impl Sums {
    fn add(&mut self, more: Self) {
        add(&mut self.count, more.count);
        add(&mut self.time, more.time);
        add(&mut self.waited, more.waited.min(more.time));
        add(&mut self.bytes, more.bytes);
        self.longest = self.longest.max(more.longest);
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// What has gone from one rank to another: a count, and bytes.
type PairTraffic = ([JobRank; 2], [u64; 2]);

impl ProfilePage {
    fn function(&mut self, number: u32) -> &mut FunctionSums {
        let name = calls::name(number).unwrap_or("?");
        self.calls.entry(name.strip_suffix("_c").unwrap_or(name)).or_default()
    }

    pub(super) fn add(&mut self, rank: &RankLog<'_>) {
        let (id, header) = (rank.id, rank.log.header());
        self.spans.insert(id, rank.ended.saturating_sub(header.began.get()));
        for totals in filled(rank.log.totals(), &header.totals) {
            let function = self.function(totals.call.get() as u32);
            let [count, time, waited, longest, bytes] =
                [&totals.count, &totals.time, &totals.waited, &totals.longest, &totals.bytes]
                    .map(|word| word.get());
            function.ranks.entry(id).or_default().add(Sums { count, time, waited, longest, bytes });
            function.sizes.resize(SIZE_CLASSES, 0);
            function.sizes.iter_mut().zip(&totals.sizes).for_each(|(sum, more)| add(sum, more.get()));
        }
        for call in rank.unfinished() {
            // Its bytes are in the totals already.
            let time = call.ended.saturating_sub(call.began);
            let sums = Sums { count: 1, time, waited: call.waited, longest: time, bytes: 0 };
            self.function(call.number).ranks.entry(id).or_default().add(sums);
        }
        for flow in rank.flows() {
            let (kind, ends) = match rank.kind_and_peer(flow) {
                None => continue,
                Some((FlowKind::Message, peer)) => ("messages", [id, peer]),
                Some((FlowKind::AllToAll, peer)) => ("all-to-all", [id, peer]),
                Some((FlowKind::Put, peer)) => ("one-sided", [id, peer]),
                Some((FlowKind::Get, peer)) => ("one-sided", [peer, id]),
            };
            self.traffic.entry(kind).or_default().push((ends, [flow.count.get(), flow.bytes.get()]));
        }
    }

    pub(super) fn write(self, about: &RunSummary, file: &mut impl Write) -> io::Result<()> {
        let ranks = Vec::from_iter(self.spans.keys().copied());
        let index = |id: &JobRank| ranks.binary_search(id).ok();
        let function = |(name, function): (&&str, &FunctionSums)| {
            let rows = function.ranks.iter().map(|(id, sums)| {
                json!([index(id), sums.count, sums.time, sums.waited, sums.longest, sums.bytes])
            });
            json!({ "name": name, "sizes": function.sizes, "ranks": Value::from_iter(rows) })
        };
        let bin = ranks.len().div_ceil(MAP_SIDE);
        let traffic = |(kind, transfers): (&&str, &Vec<PairTraffic>)| {
            let known =
                transfers.iter().filter_map(|([from, to], sums)| Some(([index(from)?, index(to)?], *sums)));
            let mut pairs = merged(known.collect());
            let cells = merged(pairs.iter().map(|&(ends, sums)| (ends.map(|end| end / bin), sums)).collect());
            let busiest = [0, 1].map(|measure| {
                pairs.sort_by_key(|(ends, sums)| (std::cmp::Reverse(sums[measure]), *ends));
                pairs[..pairs.len().min(BUSIEST)].to_vec()
            });
            json!({ "kind": kind, "cells": cells, "busiest": busiest })
        };
        let data = json!({
            "about": about,
            "ranks": Value::from_iter(ranks.iter().copied().map(label)),
            "spans": Value::from_iter(self.spans.values().copied()),
            "calls": Value::from_iter(self.calls.iter().map(function)),
            "bin": bin,
            "traffic": Value::from_iter(self.traffic.iter().map(traffic)),
        });
        // Only a `<` could end the element that holds it. The script sets all text as text.
        let data = data.to_string().replace('<', "\\u003c");
        let data = format!(r#"<script id="data" type="application/json">{data}</script>"#);
        write!(file, "{TEMPLATE}{data}\n<script>\n{SCRIPT}</script>\n")
    }
}

/// Adds up the entries that have the same ends.
fn merged(mut entries: Vec<([usize; 2], [u64; 2])>) -> Vec<([usize; 2], [u64; 2])> {
    entries.sort_unstable();
    entries.dedup_by(|(ends, more), (kept, sums)| {
        let is_same = ends == kept;
        if is_same {
            sums.iter_mut().zip(more).for_each(|(sum, more)| add(sum, *more));
        }
        is_same
    });
    entries
}
