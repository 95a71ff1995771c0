//! Puts what a rank waits for into words, for reports of deadlocks.

use std::sync::Arc;

use super::team::registry;
use super::{Team, hearsay};
use crate::base::{Peer, Rank, calls};
use crate::diag::{Awaited, ThreadWait, WaitMode};
use crate::job::memory::deadlock_probe::{Liveness, WaitState};
use crate::job::wait_graph::rank_list;
use crate::p2p::Mode;
use crate::p2p::pending::{self, Pending, PendingSend};
use crate::runtime::{Context, Pattern, Status, engine};
use crate::transport::ofi;

/// The most things of a kind that one rank names.
const FEW: usize = 4;
/// The most members of a team that a rank names as missing.
const MISSING: usize = 64;

struct Narration {
    teams: Vec<Arc<Team>>,
    account: WaitState,
}

/// A rank's account. A collective that can never end is made to fail meanwhile.
pub(super) fn narrate(testimonies: &[ThreadWait], stance: Liveness) -> WaitState {
    let teams = registry::teams();
    let strangers = teams.iter().flat_map(|team| team.foreign_members());
    let running = strangers.filter(|&peer| !engine().memory_of(peer).is_over());
    let mut jobs: Vec<_> = running.map(|peer| who(peer).0).collect();
    jobs.sort_unstable();
    jobs.dedup();
    let awaited = testimonies.iter().flat_map(|testimony| &testimony.awaited);
    let held = awaited
        .clone()
        .filter_map(|it| if let Awaited::Held(held, ..) = it { Some(*held) } else { None })
        .min();
    let account = WaitState {
        liveness: stance,
        waits: Vec::new(),
        awaited: Vec::new(),
        remarks: Vec::new(),
        jobs,
        held,
        lacks_budget: false,
    };
    let mut narration = Narration { teams, account };
    let transfers = awaited
        .filter_map(|it| if let Awaited::Request(request) = it { Pending::of(*request) } else { None });
    let mut collectives = narration.collectives(&transfers.collect::<Vec<_>>());
    for testimony in testimonies.iter().take(4 * FEW) {
        let words = narration.thread(testimony, &mut collectives);
        narration.account.waits.push(words);
    }
    let rest = collectives.into_iter().take(FEW);
    narration
        .account
        .remarks
        .extend(rest.map(|(call, words)| format!("has not finished {}{words}", name(call))));
    narration.account
}

fn who(peer: Peer) -> (u64, u32) {
    let name = engine().name_of(peer);
    (name.job, name.rank)
}

fn name(call: u32) -> &'static str {
    calls::name(call).unwrap_or("a call")
}

fn tag(tag: Option<i32>) -> String {
    tag.map_or("any tag".into(), |tag| format!("tag {tag}"))
}

fn private_context(awaited: &Awaited) -> Option<Context> {
    if let Awaited::Private(context, ..) = awaited { Some(*context) } else { None }
}

impl Narration {
    /// The call of each collective under way, and the words after it. This rank waits for the `transfers`.
    fn collectives(&mut self, transfers: &[Pending]) -> Vec<(u32, String)> {
        let (mut found, mut partners) = (Vec::new(), Vec::new());
        if registry::answer_inquiries() {
            self.account.liveness = Liveness::Live;
        }
        for team in &self.teams {
            let Some((audit, own)) = team.under_way().and_then(|audit| Some((audit, audit.own()?))) else {
                continue;
            };
            let place = team.describe();
            let missing: Vec<_> = audit.laggards().take(MISSING + 1).collect();
            let partner = transfers.iter().find_map(|&transfer| team.far_partner(transfer));
            partners.extend(partner);
            if let Some(error) = audit.discord(&place) {
                self.account.remarks.push(error.to_string());
                // A latecomer may be asking for a board, and all must learn of that to go on after a wrong size.
                let must_wait = !missing.is_empty() && audit.differs_only_in_size();
                if !must_wait && team.doom(audit.number, error) {
                    self.account.liveness = Liveness::Live;
                }
            }
            self.account.awaited.extend(missing.iter().take(FEW).map(|&rank| who(team.group().peer(rank))));
            let missing = match &missing[..] {
                [] => String::new(),
                many if many.len() > MISSING => format!(", without rank {} and many more", many[0]),
                few => format!(", without {}", rank_list(&few.iter().map(|rank| rank.0).collect::<Vec<_>>())),
            };
            let far = partner.filter(|_| missing.is_empty()).map_or(String::new(), |peer| {
                let locality = &engine().job().locality;
                format!(", for rank {} of the job on {}", peer.0, locality.host(locality.node(peer)))
            });
            found.push((own.call(), format!("{} on {place}{missing}{far}", own.details())));
        }
        self.account.awaited.extend(partners.iter().take(FEW).map(|&peer| who(peer)));
        if hearsay::write(partners.into_iter()) {
            self.account.liveness = Liveness::Live;
        }
        found.sort();
        found
    }

    /// The words for one thread. It takes from `collectives` those that it speaks of.
    fn thread(&mut self, testimony: &ThreadWait, collectives: &mut Vec<(u32, String)>) -> String {
        let call = format!(
            "{}{}",
            if testimony.mode == WaitMode::Polls { "polling with " } else { "" },
            name(testimony.call)
        );
        let own = collectives.iter().position(|(call, _)| *call == testimony.call);
        let call = call + &own.map(|at| collectives.remove(at).1).unwrap_or_default();
        let private = Vec::from_iter(testimony.awaited.iter().filter_map(private_context));
        let told = testimony.awaited.iter().filter(|it| own.is_none() || private_context(it).is_some());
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
                self.account.awaited.extend(peer.map(who));
                Some(words.clone())
            }
        }
    }

    /// The team whose own messages have this context.
    fn team(&self, context: Context) -> Option<&Team> {
        self.teams.iter().find(|team| team.context() == context).map(|team| &**team)
    }

    fn place(&self, context: Context) -> String {
        self.team(context).map_or("a communicator that has been freed".into(), Team::describe)
    }

    /// A source or destination in words, and its process.
    fn partner(&self, context: Context, rank: Rank) -> (String, Option<Peer>) {
        let peer = self.team(context).and_then(|team| team.targets().peers().get(rank.index()).copied());
        let words = match peer.map(who) {
            Some((job, _)) if job != engine().job().seed => format!("rank {rank} (of another job)"),
            Some((_, world)) if world != rank.0 => format!("rank {rank} (rank {world} of the job)"),
            _ => format!("rank {rank}"),
        };
        (words, peer)
    }

    /// The words for a transfer, unless it is part of something larger.
    fn transfer(&mut self, pending: Pending) -> Option<String> {
        let context = Some(pending.context()).filter(|&context| context == context.part(0))?;
        let (words, partner, with) = match pending {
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
        Some(self.message(&words, partner, with, context))
    }

    fn message(&mut self, words: &str, partner: Option<Rank>, with: Option<i32>, context: Context) -> String {
        let (partner, peer) = partner.map_or(("any rank".into(), None), |rank| self.partner(context, rank));
        self.account.awaited.extend(peer.map(who));
        format!("{words} {partner} with {} on {}", tag(with), self.place(context))
    }

    fn remark(&mut self, remark: String) {
        if self.account.remarks.len() < FEW && !self.account.remarks.contains(&remark) {
            self.account.remarks.push(remark);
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
                ofi::share_of_budget()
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
            let (source, place) = (self.partner(context, source).0, self.place(context));
            self.remark(format!(
                "holds an unreceived message of {sent} bytes from {source} with tag {tag} on {place}; only the \
                 {what} differs"
            ));
        }
    }
}
