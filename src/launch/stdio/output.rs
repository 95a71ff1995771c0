//! Carries the ranks' output from their pipes to the launcher's stdout and stderr.
//!
//! While a sink takes no more its pipes are not read, so a slow reader slows the ranks and costs no memory.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{pipe2, read};

use super::labels::{self, Labels};
use super::merger::{Merger, Origin};
use super::redirect::Redirection;
use super::sink::Sink;
use crate::base::Settings;
use crate::job::retry;
use crate::launch::{ARRIVAL, Events, Source, WRITABLE_ONCE, unblock};

/// All that a pipe holds, unless it was enlarged.
const CHUNK: usize = 64 << 10;
/// The most targets.
const MAX_TARGETS: usize = 4;
const CUT: &str = "rmpirun: warning: a process outlives the ranks, and its further output cannot reach the file that \
                   the nodes share; put %r or %h into the file's name\n";

struct OutputPipe {
    pipe: Option<OwnedFd>,
    is_ready: bool,
    /// After the last call, how much more is read.
    allowance: Option<usize>,
}

/// A sink, and the streams that lead to it. A stream has the same number in the merger.
struct OutputFile {
    sink: Sink,
    merger: Merger,
    streams: Vec<OutputPipe>,
    open_streams: usize,
    /// The streams that may have something to read, in turn.
    ready: VecDeque<usize>,
    /// How much of the merger's output the sink has taken.
    written: usize,
    /// Whether the sink has to make room first.
    stalled: bool,
    /// Whether the last call has closed a pipe that a process still held.
    was_cut: bool,
    error: Option<Errno>,
}

pub struct JobOutput {
    /// For stdout and for stderr, or one for both if they are the same file. Then those of [`add_file`](Self::add_file).
    targets: Vec<OutputFile>,
    /// The target of the launcher's own stderr.
    stderr: usize,
    /// For the ranks' stdout and stderr, the target of a file that takes it instead.
    files: [Option<usize>; 2],
    pub redirection: Redirection,
    labels: Labels,
    merges_stderr: bool,
    /// Whether it has said [`CUT`].
    has_warned: bool,
    buffer: Vec<u8>,
}

impl JobOutput {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Self::to([io::stdout().as_fd(), io::stderr().as_fd()], settings)
    }

    /// With these files for stdout and stderr, or one for both.
    pub fn to<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, settings: &Settings) -> io::Result<Self> {
        let mut sinks = files.into_iter().map(Sink::new).collect::<io::Result<Vec<_>>>()?;
        sinks.dedup_by_key(|sink| sink.identity);
        let targets: Vec<_> = sinks.into_iter().map(OutputFile::new).collect();
        let (stderr, redirection) = (targets.len() - 1, Redirection::new(settings));
        let (labels, merges_stderr, buffer) = (Labels::new(settings), settings.merge_stderr, vec![0; CHUNK]);
        Ok(Self {
            targets,
            stderr,
            files: [None; 2],
            redirection,
            labels,
            merges_stderr,
            has_warned: false,
            buffer,
        })
    }

    /// Whether stdout and stderr are one file.
    pub fn is_joined(&self) -> bool {
        self.stderr == 0
    }

    /// Has the ranks' stdout (0), stderr (1) or both go to a file, byte for byte. Gives the file's number.
    pub fn add_file(&mut self, file: BorrowedFd<'_>, streams: &[usize]) -> io::Result<usize> {
        let number = self.targets.len();
        self.targets.push(OutputFile::new(Sink::new(file)?));
        self.targets[number].merger.is_verbatim = true;
        streams.iter().for_each(|&stream| self.files[stream] = Some(number));
        Ok(number)
    }

    /// Where stdout and stderr end up together, one pipe keeps a rank's lines in their order.
    pub fn pipes_per_rank(&self) -> usize {
        let is_shared = self.files[0] == self.files[1]
            && (self.files[0].is_some() || self.is_joined() && !self.labels.names_stream);
        if is_shared || self.merges_stderr { 1 } else { 2 }
    }

    pub fn connect(
        &mut self,
        job: usize,
        rank: usize,
        size: usize,
        events: &Events,
    ) -> io::Result<[OwnedFd; 2]> {
        let files = self.redirection.open(job, rank, size)?;
        let mut pipes = self.make_pipes(job, rank, events)?;
        let last = pipes.pop().expect("there is a pipe");
        let first = pipes.pop().map_or_else(|| last.try_clone(), Ok)?;
        let [stdout, stderr] = files;
        let stdout = stdout.unwrap_or(first);
        let stderr = if self.merges_stderr { stdout.try_clone()? } else { stderr.unwrap_or(last) };
        Ok([stdout, stderr])
    }

    /// Makes a rank's pipes, and returns the ends to write to: the first for stdout, the last for stderr.
    fn make_pipes(&mut self, job: usize, rank: usize, events: &Events) -> nix::Result<Vec<OwnedFd>> {
        let pipes = self.pipes_per_rank();
        let connect = |(number, name): (usize, &str)| {
            let is_labeled = self.files[number].is_none();
            let label = if is_labeled {
                self.labels.of_rank(job, rank, name, &self.redirection)
            } else {
                String::new()
            };
            let (ours, theirs) = pipe2(OFlag::O_CLOEXEC)?;
            let target = self.files[number].unwrap_or(number.min(self.stderr));
            self.add_stream(target, ours, Origin::Labeled(label), events)?;
            Ok(theirs)
        };
        ["stdout", "stderr"].into_iter().enumerate().take(pipes).map(connect).collect()
    }

    /// Carries what the ranks of another node write to stdout (0) or stderr (1). It comes merged and labeled.
    pub fn add_node(&mut self, number: usize, pipe: OwnedFd, events: &Events) -> nix::Result<()> {
        self.add_stream(number.min(self.stderr), pipe, self.labels.of_node(), events)
    }

    /// The same for what they write to a file of [`add_file`](Self::add_file).
    pub fn add_node_to_file(&mut self, file: usize, pipe: OwnedFd, events: &Events) -> nix::Result<()> {
        self.add_stream(file, pipe, Origin::Labeled(String::new()), events)
    }

    fn add_stream(&mut self, number: usize, pipe: OwnedFd, from: Origin, events: &Events) -> nix::Result<()> {
        unblock(&pipe)?;
        let target = &mut self.targets[number];
        if target.error.is_none() {
            events.watch(&pipe, ARRIVAL, Source::Stream, target.streams.len() * MAX_TARGETS + number)?;
            target.merger.add(from);
            target.streams.push(OutputPipe { pipe: Some(pipe), is_ready: false, allowance: None });
            target.open_streams += 1;
        }
        Ok(())
    }

    /// Puts a line of the launcher's own among the ranks' lines on stderr.
    pub fn say(&mut self, line: &str, events: &Events, now: Instant) {
        if let Some(stderr) = self.targets.get_mut(self.stderr).filter(|target| target.error.is_none()) {
            let source = stderr.merger.add(Origin::Labeled(String::new()));
            stderr.streams.push(OutputPipe { pipe: None, is_ready: false, allowance: None });
            stderr.merger.feed(source, line.as_bytes(), now);
            self.pump(events, now);
        }
    }

    /// Handles an event of [`Source::Stream`].
    pub fn arrived(&mut self, index: usize) {
        self.targets[index % MAX_TARGETS].mark_ready(index / MAX_TARGETS);
    }

    /// Handles an event of [`Source::Sink`].
    pub fn has_room(&mut self, index: usize, now: Instant) {
        self.targets[index].stalled = false;
        self.targets[index].merger.renew(now);
    }

    /// Moves what can be moved now, at most a chunk for each stream.
    pub fn pump(&mut self, events: &Events, now: Instant) {
        for (index, target) in self.targets.iter_mut().enumerate().filter(|(_, target)| !target.stalled) {
            if self.labels.has_time {
                target.merger.before_labels = labels::time();
            }
            let mut outcome = target.pump(&mut self.buffer, now);
            if outcome.is_ok() && target.stalled {
                outcome = events.watch(&target.sink.file, WRITABLE_ONCE, Source::Sink, index);
            }
            outcome.unwrap_or_else(|error| target.break_off(error));
        }
        let is_file_cut = self.targets[self.stderr + 1..].iter().any(|target| target.was_cut);
        if is_file_cut && !std::mem::replace(&mut self.has_warned, true) {
            self.say(CUT, events, now);
        }
    }

    /// When [`pump`](Self::pump) has work that no event will announce.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let has_work = |target: &OutputFile| target.ready.iter().any(|&stream| target.merger.accepts(stream));
        let deadline =
            |target: &OutputFile| if has_work(target) { Some(now) } else { target.merger.deadline() };
        self.targets.iter().filter(|target| !target.stalled).filter_map(deadline).min()
    }

    /// Stops waiting for the pipes to close. What is in them now is still delivered.
    pub fn final_read(&mut self) {
        for target in &mut self.targets {
            for number in 0..target.streams.len() {
                let stream = &mut target.streams[number];
                let capacity = stream.pipe.as_ref().and_then(|pipe| fcntl(pipe, FcntlArg::F_GETPIPE_SZ).ok());
                stream.allowance = Some(capacity.map_or(CHUNK, |bytes| bytes as usize));
                target.mark_ready(number);
            }
        }
    }

    /// Whether every pipe has closed and all its bytes are written.
    pub fn is_done(&self) -> bool {
        self.targets.iter().all(|target| target.open_streams == 0 && target.merger.output.is_empty())
    }

    pub fn reader_left(&self) -> bool {
        self.targets.iter().any(|target| target.error == Some(Errno::EPIPE))
    }

    /// The message for a sink that has failed in another way.
    pub fn loss(&self) -> Option<String> {
        let error =
            self.targets.iter().filter_map(|target| target.error).find(|&error| error != Errno::EPIPE)?;
        Some(format!("cannot write the job's output: {}", error.desc()))
    }

    /// Brings stderr to the start of a line, for a message. False if its reader takes nothing more.
    pub fn make_way(&mut self) -> bool {
        let stderr = &mut self.targets[self.stderr];
        stderr.merger.close_line();
        stderr.flush().is_ok() && !stderr.stalled
    }
}

impl OutputFile {
    fn new(sink: Sink) -> Self {
        let (merger, streams, open_streams, ready, written, stalled, was_cut, error) = Default::default();
        Self { sink, merger, streams, open_streams, ready, written, stalled, was_cut, error }
    }

    fn mark_ready(&mut self, number: usize) {
        if let Some(stream) = self.streams.get_mut(number)
            && !std::mem::replace(&mut stream.is_ready, true)
        {
            self.ready.push_back(number);
        }
    }

    fn pump(&mut self, buffer: &mut [u8], now: Instant) -> nix::Result<()> {
        for _ in 0..self.ready.len() {
            if self.merger.output.len() >= CHUNK {
                self.flush()?;
                if self.stalled {
                    return Ok(());
                }
            }
            let Some(number) = self.ready.pop_front() else { break };
            if !self.merger.accepts(number) || self.read(number, buffer, now) {
                self.ready.push_back(number);
            } else {
                self.streams[number].is_ready = false;
            }
        }
        self.merger.tick(now);
        self.flush()
    }

    /// Reads once from a stream. False if it has nothing more for now.
    fn read(&mut self, number: usize, buffer: &mut [u8], now: Instant) -> bool {
        let stream = &mut self.streams[number];
        let Some(pipe) = &stream.pipe else { return false };
        let room = stream.allowance.unwrap_or(CHUNK).min(CHUNK);
        match retry(|| read(pipe, &mut buffer[..room])) {
            Ok(len @ 1..) => {
                stream.allowance = stream.allowance.map(|left| left - len);
                self.merger.feed(number, &buffer[..len], now);
                return true;
            }
            Err(Errno::EAGAIN) if stream.allowance.is_none() => {}
            _ => {
                self.was_cut |= stream.allowance.is_some() && retry(|| read(pipe, &mut buffer[..1])) != Ok(0);
                stream.pipe = None;
                self.open_streams -= 1;
                self.merger.end(number, now);
            }
        }
        false
    }

    fn flush(&mut self) -> nix::Result<()> {
        while self.written < self.merger.output.len() {
            match retry(|| self.sink.write(&self.merger.output[self.written..])) {
                Ok(len) => self.written += len,
                Err(Errno::EAGAIN) => {
                    self.stalled = true;
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        self.merger.output.clear();
        (self.written, self.stalled) = (0, false);
        Ok(())
    }

    /// Closes the pipes, so that a rank that writes on gets SIGPIPE as it would without a launcher.
    fn break_off(&mut self, error: Errno) {
        (self.merger, self.streams, self.ready) = Default::default();
        (self.open_streams, self.written, self.stalled, self.error) = (0, 0, false, Some(error));
    }
}
