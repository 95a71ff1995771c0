//! Puts what a rank waits for into words, for reports of deadlocks.

use std::sync::Arc;

use crate::base::{Peer, Rank, calls};
use crate::coll::{self, Team};
use crate::diag::mismatch::compare::{LogComparison, details};
use crate::diag::mismatch::{self, FREED, remote_log};
use crate::job::memory::deadlock_probe::{Liveness, WaitState};
use crate::job::wait_graph::rank_list;
use crate::p2p::pending::{self, Pending, PendingSend};
use crate::p2p::{Mode, Status};
use crate::runtime::{Awaited, Context, Pattern, engine};
use crate::transport::ofi;

/// The most things of a kind that one rank names.
const FEW: usize = 4;
/// The most members of a team that a rank names as missing.
const MISSING: usize = 64;

/// How a thread waits.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitMode {
    /// As in [`Event::Sleep`](crate::runtime::Event::Sleep).
    Sleeps { number: u32, on_memory: bool },
    /// It tests again and again.
    Polls,
}

/// What one thread waits for.
#[derive(Clone)]
pub struct ThreadWait {
    pub call: u32,
    pub mode: WaitMode,
    pub awaited: Vec<Awaited>,
}

impl ThreadWait {
    pub fn is_on_memory(&self) -> bool {
        matches!(self.mode, WaitMode::Sleeps { on_memory: true, .. })
    }
}

struct Description {
    teams: Vec<Arc<Team>>,
    state: WaitState,
}

/// A rank's wait state. A collective that can never end is made to fail meanwhile.
pub(super) fn wait_state(threads: &[ThreadWait], liveness: Liveness) -> WaitState {
    let teams = coll::teams();
    let foreign = teams.iter().flat_map(|team| team.foreign_members());
    let running = foreign.filter(|&peer| !engine().memory_of(peer).is_over());
    let mut jobs: Vec<_> = running.map(|peer| global_rank(peer).0).collect();
    jobs.sort_unstable();
    jobs.dedup();
    let (mut held, mut transfers) = (Vec::new(), Vec::new());
    for awaited in threads.iter().flat_map(|thread| &thread.awaited) {
        match awaited {
            Awaited::Held(call, ..) => held.push(*call),
            Awaited::Request(request) => transfers.extend(Pending::of(*request)),
            _ => {}
        }
    }
    let ((waits, awaited, remarks), held) = (Default::default(), held.into_iter().min());
    let state = WaitState { liveness, waits, awaited, remarks, jobs, held, lacks_budget: false };
    let mut description = Description { teams, state };
    let mut collectives = description.collectives(&transfers);
    for thread in threads.iter().take(4 * FEW) {
        let words = description.thread(thread, &mut collectives);
        description.state.waits.push(words);
    }
    for (call, words) in collectives.into_iter().take(FEW) {
        description.state.remarks.push(format!("has not finished {}{words}", name(call)));
    }
    description.state
}

fn global_rank(peer: Peer) -> (u64, u32) {
    let name = engine().name_of(peer);
    (name.job, name.rank)
}

fn name(call: u32) -> &'static str {
    calls::name(call).unwrap_or("a call")
}

fn private_context(awaited: &Awaited) -> Option<Context> {
    if let Awaited::Private(context, ..) = awaited { Some(*context) } else { None }
}

impl Description {
    /// The call of each collective under way, and the words after it. This rank waits for the `transfers`.
    fn collectives(&mut self, transfers: &[Pending]) -> Vec<(u32, String)> {
        let (mut found, mut partners) = (Vec::new(), Vec::new());
        if mismatch::answer_inquiries() {
            self.state.liveness = Liveness::Live;
        }
        for team in &self.teams {
            let Some(comparison) = LogComparison::under_way(team) else { continue };
            let (own, comm_name) = (comparison.own, team.describe());
            let missing: Vec<_> = comparison.missing().take(MISSING + 1).collect();
            let partner =
                transfers.iter().filter_map(|&it| team.partner_in(it)).find(|&peer| engine().is_remote(peer));
            partners.extend(partner);
            if let Some(error) = comparison.mismatch(&comm_name) {
                self.state.remarks.push(error.to_string());
                // A latecomer may be requesting a board, and all must learn of that to go on after a wrong size.
                let must_wait = !missing.is_empty() && comparison.differs_only_in_size();
                if !must_wait && team.fail(own.number, error) {
                    self.state.liveness = Liveness::Live;
                }
            }
            let named = missing.iter().take(FEW);
            self.state.awaited.extend(named.map(|&rank| global_rank(team.group().peer(rank))));
            let missing = match &missing[..] {
                [] => String::new(),
                many if many.len() > MISSING => format!(", without rank {} and many more", many[0]),
                few => format!(", without {}", rank_list(&few.iter().map(|rank| rank.0).collect::<Vec<_>>())),
            };
            let remote = partner.filter(|_| missing.is_empty()).map_or(String::new(), |peer| {
                let locality = &engine().job().locality;
                format!(", for rank {} of the job on {}", peer.0, locality.host(locality.node(peer)))
            });
            found.push((own.function, format!("{} on {comm_name}{missing}{remote}", details(own))));
        }
        self.state.awaited.extend(partners.iter().take(FEW).map(|&peer| global_rank(peer)));
        if remote_log::send(partners.into_iter()) {
            self.state.liveness = Liveness::Live;
        }
        found.sort();
        found
    }

    /// The words for one thread. It takes from `collectives` those that it speaks of.
    fn thread(&mut self, thread: &ThreadWait, collectives: &mut Vec<(u32, String)>) -> String {
        let polling = if thread.mode == WaitMode::Polls { "polling with " } else { "" };
        let own = collectives.iter().position(|(call, _)| *call == thread.call);
        let details = own.map(|at| collectives.remove(at).1).unwrap_or_default();
        let call = format!("{polling}{}{details}", name(thread.call));
        let private = Vec::from_iter(thread.awaited.iter().filter_map(private_context));
        let told = thread.awaited.iter().filter(|it| own.is_none() || private_context(it).is_some());
        let mut things: Vec<_> = told.filter_map(|awaited| self.awaited(awaited, &private)).collect();
        if own.is_none() && things.is_empty() {
            things.extend(collectives.drain(..).map(|(call, words)| format!("{}{words}", name(call))));
        }
        if own.is_none() && things.is_empty() {
            let mut sends = Vec::new();
            pending::for_each_send(|send| sends.extend((sends.len() <= FEW).then_some(send)));
            things.extend(sends.into_iter().filter_map(|send| self.transfer(send)));
        }
        if things.len() > FEW {
            things.splice(FEW.., ["more".to_owned()]);
        }
        if things.is_empty() { call } else { format!("{call}, for {}", things.join(", and for ")) }
    }

    fn awaited(&mut self, awaited: &Awaited, private: &[Context]) -> Option<String> {
        let public = |pending: Pending| (!private.contains(&pending.context())).then_some(pending);
        match awaited {
            Awaited::Request(request) => self.transfer(public(Pending::of(*request)?)?),
            Awaited::Probe(pattern) => self.transfer(public(Pending::Receive(*pattern))?),
            Awaited::Private(_, words, known) => {
                Some(self.message(words, Some(known.source), Some(known.tag), known.context))
            }
            Awaited::Other(words, peer) | Awaited::Held(_, words, peer) => {
                self.state.awaited.extend(peer.map(global_rank));
                Some(words.clone())
            }
        }
    }

    /// The team whose own messages have this context.
    fn team(&self, context: Context) -> Option<&Team> {
        self.teams.iter().find(|team| team.context() == context).map(|team| &**team)
    }

    fn comm_name(&self, context: Context) -> String {
        self.team(context).map_or(FREED.into(), Team::describe)
    }

    /// A source or destination in words, and its process.
    fn partner(&self, context: Context, rank: Rank) -> (String, Option<Peer>) {
        let peer = self.team(context).and_then(|team| team.targets().peers().get(rank.index()).copied());
        let words = match peer.map(global_rank) {
            Some((job, _)) if job != engine().job().seed => format!("rank {rank} (of another job)"),
            Some((_, world)) if world != rank.0 => format!("rank {rank} (rank {world} of the job)"),
            _ => format!("rank {rank}"),
        };
        (words, peer)
    }

    /// The words for a transfer, unless it is part of something larger.
    fn transfer(&mut self, pending: Pending) -> Option<String> {
        let context = Some(pending.context()).filter(|&context| context == context.part(0))?;
        let (words, partner, tag) = match pending {
            Pending::Receive(pattern) => {
                self.near_misses(pattern);
                ("a message from".into(), pattern.source, pattern.tag)
            }
            Pending::Rest(envelope) => {
                ("the rest of a message from".into(), Some(envelope.source), Some(envelope.tag))
            }
            Pending::Send(send) => {
                self.buffering(send);
                let to = self.team(context).and_then(|team| team.targets().rank_of(send.to));
                (format!("the receipt of {} bytes by", send.bytes), to, Some(send.envelope.tag))
            }
        };
        Some(self.message(&words, partner, tag, context))
    }

    fn message(&mut self, words: &str, partner: Option<Rank>, tag: Option<i32>, context: Context) -> String {
        let (partner, peer) = partner.map_or(("any rank".into(), None), |rank| self.partner(context, rank));
        self.state.awaited.extend(peer.map(global_rank));
        let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
        format!("{words} {partner} with {tag} on {}", self.comm_name(context))
    }

    fn remark(&mut self, remark: String) {
        if self.state.remarks.len() < FEW && !self.state.remarks.contains(&remark) {
            self.state.remarks.push(remark);
        }
    }

    fn buffering(&mut self, send: PendingSend) {
        let budget = engine().job().settings.current().buffer_budget;
        if send.over_budget && budget.grows {
            let words = "its receiver's buffers are full of unreceived messages, and grow only up to a quarter of the \
                         memory; receive sooner, or set --buffer-budget";
            self.remark(words.into());
        } else if send.over_budget && engine().is_remote(send.to) {
            self.remark(format!(
                "its receiver, on another node, holds all the unreceived messages that one sender's share of \
                 --buffer-budget allows ({} bytes); raise that, or receive sooner",
                ofi::credit_share(engine().job())
            ));
        } else if send.over_budget {
            let budget = budget.bytes;
            self.remark(format!(
                "its receiver holds all the unreceived messages that --buffer-budget allows ({budget} bytes); \
                 raise that, or receive sooner"
            ));
        } else if send.mode == Mode::Standard {
            self.remark("a send this long needs its receive first; use MPI_Sendrecv or MPI_Isend".into());
        }
    }

    /// Remarks on the unmatched messages that differ from a pattern in one thing only.
    fn near_misses(&mut self, pattern: Pattern) {
        let difference = |message: Status| {
            let differs = [
                ("communicator", message.context != pattern.context),
                ("source", pattern.source.is_some_and(|source| source != message.source)),
                ("tag", pattern.tag.is_some_and(|tag| tag != message.tag)),
            ];
            let mut differences = differs.into_iter().filter(|difference| difference.1);
            let only = differences.next().filter(|_| differences.next().is_none());
            only.filter(|_| message.context == message.context.part(0)).map(|only| only.0)
        };
        let mut misses = Vec::new();
        pending::for_each_unmatched(|message| {
            misses.extend(difference(message).filter(|_| misses.len() < FEW).map(|what| (message, what)));
        });
        for (Status { context, source, tag, sent, .. }, what) in misses {
            let (source, comm_name) = (self.partner(context, source).0, self.comm_name(context));
            self.remark(format!(
                "holds an unreceived message of {sent} bytes from {source} with tag {tag} on {comm_name}; only the \
                 {what} differs"
            ));
        }
    }
}
