//! Merges many streams into one so that their lines never mix. It does no I/O and reads no clock.
//!
//! Whole lines pass at once. An unfinished one is shown when it has waited or grown long, and its source
//! then holds the output until the newline. The only bytes added are labels, and a newline where one
//! source follows another's unfinished line, unless the merger is verbatim.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

/// How long an unfinished line waits for its end before it is shown.
const SHOW_AFTER: Duration = Duration::from_millis(100);
/// How long its source may then hold the output.
const HOLD: Duration = Duration::from_secs(2);
/// An unfinished line this long is shown without waiting, and each such length of it renews the hold.
const LONG: usize = 64 << 10;
/// What the other sources may have waiting during a hold, all together.
const BACKLOG: usize = 32 << 20;

/// Where a source's lines get their labels.
pub enum Origin {
    /// Each is to start with this.
    Labeled(String),
    /// They come with their own, which end in this byte. Only the rest of a broken line needs one.
    Merged { label_end: u8 },
}

#[derive(Default)]
struct LineSource {
    /// For a merged source, that of its unfinished line.
    label: Vec<u8>,
    label_end: Option<u8>,
    pending: Vec<u8>,
    /// When the unfinished line at the end of `pending` is to be shown.
    due: Option<Instant>,
    ended: bool,
    in_queue: bool,
    has_timer: bool,
}

struct LineHold {
    source: usize,
    until: Instant,
    /// Shown since `until` was set.
    bytes: usize,
}

#[derive(Default)]
pub struct Merger {
    /// The merged bytes, for the caller to take.
    pub output: Vec<u8>,
    /// Whether it adds no newline.
    pub is_verbatim: bool,
    /// What it puts before each label that is not empty.
    pub before_labels: String,
    sources: Vec<LineSource>,
    /// The source whose line the output stands in the middle of.
    open: Option<usize>,
    hold: Option<LineHold>,
    /// Sources that may have something to show. Empty unless there is a hold.
    queue: VecDeque<usize>,
    timers: BinaryHeap<Reverse<(Instant, usize)>>,
    /// The length of all `pending`.
    backlog: usize,
}

impl Merger {
    /// Adds a source, and returns its number.
    pub fn add(&mut self, origin: Origin) -> usize {
        self.sources.push(match origin {
            Origin::Labeled(label) => LineSource { label: label.into(), ..LineSource::default() },
            Origin::Merged { label_end } => {
                LineSource { label_end: Some(label_end), ..LineSource::default() }
            }
        });
        self.sources.len() - 1
    }

    /// Whether there is room for more of a source. A caller that heeds this keeps memory bounded.
    pub fn accepts(&self, source: usize) -> bool {
        self.backlog < BACKLOG || self.hold.as_ref().is_none_or(|hold| hold.source == source)
    }

    pub fn feed(&mut self, source: usize, bytes: &[u8], now: Instant) {
        let entry = &mut self.sources[source];
        entry.pending.extend_from_slice(bytes);
        self.backlog += bytes.len();
        if entry.due.is_none() || bytes.contains(&b'\n') {
            entry.due = Some(now + SHOW_AFTER);
        }
        self.serve(source, now);
    }

    pub fn end(&mut self, source: usize, now: Instant) {
        self.sources[source].ended = true;
        self.serve(source, now);
    }

    /// When [`tick`](Self::tick) has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.hold.as_ref().map(|hold| hold.until).or(self.timers.peek().map(|timer| timer.0.0))
    }

    pub fn tick(&mut self, now: Instant) {
        if self.hold.take_if(|hold| hold.until <= now).is_some() {
            self.serve_queue(now);
        }
        while let Some(&Reverse((_, source))) = self.timers.peek().filter(|timer| timer.0.0 <= now) {
            self.timers.pop();
            self.sources[source].has_timer = false;
            self.serve(source, now);
        }
    }

    /// Starts a hold anew, after a time in which its source was not read.
    pub fn renew(&mut self, now: Instant) {
        if let Some(hold) = &mut self.hold {
            hold.until = now + HOLD;
        }
    }

    /// Ends an unfinished line, so that something else can follow.
    pub fn close_line(&mut self) {
        if self.open.take().is_some() && !self.is_verbatim {
            self.output.push(b'\n');
        }
    }

    fn serve(&mut self, source: usize, now: Instant) {
        if let Some(mut hold) = self.hold.take_if(|hold| hold.source == source) {
            let LineSource { pending, ended, .. } = &self.sources[source];
            let newline = pending.iter().position(|&byte| byte == b'\n');
            let (len, ended) = (newline.map_or(pending.len(), |at| at + 1), *ended);
            self.show(source, len);
            if newline.is_none() && !ended {
                hold.bytes += len;
                if hold.bytes >= LONG {
                    (hold.bytes, hold.until) = (0, now + HOLD);
                }
                self.hold = Some(hold);
                return;
            }
        }
        if !std::mem::replace(&mut self.sources[source].in_queue, true) {
            self.queue.push_back(source);
        }
        self.serve_queue(now);
    }

    fn serve_queue(&mut self, now: Instant) {
        if self.hold.is_some() {
            return;
        }
        // All whole lines go first: none should wait through a second hold.
        for at in 0..self.queue.len() {
            let source = self.queue[at];
            let LineSource { pending, ended, .. } = &self.sources[source];
            let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            self.show(source, if *ended { pending.len() } else { whole });
        }
        while let Some(source) = self.queue.pop_front() {
            let entry = &mut self.sources[source];
            entry.in_queue = false;
            let Some(due) = entry.due else { continue };
            let len = entry.pending.len();
            if due <= now || len >= LONG {
                self.show(source, len);
                self.hold = Some(LineHold { source, until: now + HOLD, bytes: 0 });
                return;
            }
            if !std::mem::replace(&mut entry.has_timer, true) {
                self.timers.push(Reverse((due, source)));
            }
        }
    }

    /// Moves the first `len` pending bytes of a source to the output.
    fn show(&mut self, source: usize, len: usize) {
        if len > 0 && self.open != Some(source) {
            self.close_line();
        }
        let LineSource { label, label_end, pending, due, .. } = &mut self.sources[source];
        let (shown, rest) = pending.split_at(len);
        if let Some(end) = label_end.filter(|_| len > 0) {
            if self.open.is_none() {
                self.output.extend_from_slice(label);
            }
            self.output.extend_from_slice(shown);
            let start = shown.iter().rposition(|&byte| byte == b'\n').map(|at| at + 1);
            if let Some(line) = start.or(label.is_empty().then_some(0)).map(|start| &shown[start..]) {
                *label = line[..line.iter().position(|&byte| byte == end).map_or(0, |at| at + 1)].to_vec();
            }
        } else if label.is_empty() {
            self.output.extend_from_slice(shown);
        } else {
            for (number, line) in shown.split_inclusive(|&byte| byte == b'\n').enumerate() {
                if number > 0 || self.open.is_none() {
                    self.output.extend_from_slice(self.before_labels.as_bytes());
                    self.output.extend_from_slice(label);
                }
                self.output.extend_from_slice(line);
            }
        }
        if let Some(&last) = shown.last() {
            self.open = (last != b'\n').then_some(source);
            // A copy, so that each of thousands of sources does not keep its largest buffer.
            *pending = rest.to_vec();
            self.backlog -= len;
        }
        if pending.is_empty() {
            *due = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn merger(labels: &[&str]) -> (Merger, Instant) {
        let mut merger = Merger::default();
        for label in labels {
            merger.add(Origin::Labeled(label.to_string()));
        }
        (merger, Instant::now())
    }

    #[test]
    fn an_unfinished_line_is_shown_after_a_wait_and_holds_the_output_until_its_end() {
        let (mut merger, start) = merger(&["", ""]);
        merger.feed(0, b"name? ", start);
        assert_eq!((&merger.output[..], merger.deadline()), (&b""[..], Some(start + SHOW_AFTER)));
        merger.tick(start + SHOW_AFTER);
        merger.feed(1, b"other\n", start + HOLD);
        assert_eq!(merger.output, b"name? ");
        merger.feed(0, b"me\nnext\n", start + HOLD);
        assert_eq!(merger.output, b"name? me\nother\nnext\n");
    }

    #[test]
    fn a_hold_ends_after_two_seconds_even_if_dots_keep_coming() {
        let (mut merger, start) = merger(&["[0] ", "[1] "]);
        merger.feed(0, b".", start);
        merger.tick(start + SHOW_AFTER);
        merger.feed(1, b"other\n", start + SHOW_AFTER);
        merger.feed(0, b".", start + HOLD);
        merger.tick(start + SHOW_AFTER + HOLD);
        merger.feed(0, b"done\n", start + 2 * HOLD);
        assert_eq!(merger.output, b"[0] ..\n[1] other\n[0] done\n");
    }

    #[test]
    fn the_rest_of_a_broken_line_from_another_node_gets_its_label_again() {
        let (mut merger, start) = merger(&[]);
        (0..2).for_each(|_| _ = merger.add(Origin::Merged { label_end: b' ' }));
        merger.feed(0, b"[1] whole\n[0] a b", start);
        merger.tick(start + SHOW_AFTER);
        merger.feed(1, b"[2] other\n", start + SHOW_AFTER);
        merger.tick(start + SHOW_AFTER + HOLD);
        merger.feed(0, b"c d\n[1] next\n", start + 2 * HOLD);
        assert_eq!(merger.output, b"[1] whole\n[0] a b\n[2] other\n[0] c d\n[1] next\n");
    }

    #[test]
    fn a_long_line_keeps_the_output_while_it_flows_and_the_others_wait_within_a_bound() {
        let (mut merger, start) = merger(&["", ""]);
        merger.feed(0, &[b'a'; LONG], start);
        while merger.accepts(1) {
            merger.feed(1, &[b'\n'; LONG], start);
        }
        for second in 1..10 {
            merger.tick(start + Duration::from_secs(second));
            assert!(merger.accepts(0));
            merger.feed(0, &[b'a'; LONG], start + Duration::from_secs(second));
        }
        assert!(merger.output == [b'a'; 10 * LONG]);
        assert_eq!(merger.backlog, BACKLOG);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        /// The steps take less than a hold in all, so no line is ever broken.
        #[test]
        fn lines_come_out_whole_and_in_order_however_they_are_cut(
            steps in prop::collection::vec((0usize..3, "[ab\n]{0,6}", 0u64..60), 0..30)
        ) {
            let labels = ["0", "1", "2"];
            let (mut merger, mut now) = merger(&labels);
            let mut written = [const { String::new() }; 3];
            for (source, text, millis) in steps {
                now += Duration::from_millis(millis);
                merger.tick(now);
                merger.feed(source, text.as_bytes(), now);
                written[source] += &text;
            }
            (0..3).for_each(|source| merger.end(source, now));
            let output = String::from_utf8(merger.output).unwrap();
            for (label, written) in labels.iter().zip(&written) {
                let shown: Vec<_> = output.lines().filter_map(|line| line.strip_prefix(label)).collect();
                prop_assert_eq!(shown, written.lines().collect::<Vec<_>>());
            }
            prop_assert_eq!(merger.backlog, 0);
        }

        #[test]
        fn one_source_passes_unchanged(steps in prop::collection::vec(("[a\r\n\\x00]{0,6}", 0u64..3000), 0..30)) {
            let (mut merger, mut now) = merger(&[""]);
            for (text, millis) in &steps {
                now += Duration::from_millis(*millis);
                merger.tick(now);
                merger.feed(0, text.as_bytes(), now);
            }
            merger.end(0, now);
            prop_assert_eq!(merger.output, steps.into_iter().flat_map(|step| step.0.into_bytes()).collect::<Vec<_>>());
        }
    }
}
