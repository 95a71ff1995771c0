//! Finds members of a team that made different collective calls.
//!
//! Each rank logs its calls in its control block. After a mismatch the members either meet an error, which
//! [`explain`] puts into words, or wait, and the deadlock probe compares their logs. What blocks nobody shows in
//! [`compare_last_calls`].

pub(super) mod compare;
pub(super) mod remote_log;

use compare::{LogComparison, logged_calls};
use rustc_hash::FxHashSet;

use crate::base::{Error, Result};
use crate::coll::{self, Team};
use crate::p2p::inquiry;
use crate::runtime::{Context, Event, Hook, Point, engine};

/// What a message calls a team that is gone.
pub(super) const FREED: &str = "a communicator that has been freed";

/// Starts to answer other ranks, and to explain this one's errors.
pub(super) fn install() {
    static ANSWER: Hook = Hook::new(Point::Housekeeping, |_| answer_inquiries());
    static EXPLAIN: Hook = Hook::new(Point::Mismatch, |event| {
        if let Event::Mismatch(context) = event {
            explain(context).into_iter().for_each(coll::explain_mismatch);
        }
        false
    });
    ANSWER.enable();
    EXPLAIN.enable();
    remote_log::listen();
}

/// Tells those who still wait for this rank in an operation that has ended well here. Says whether it sent anything.
pub(super) fn answer_inquiries() -> bool {
    let askers = inquiry::askers();
    if askers.is_empty() {
        return false;
    }
    // With this rank's call log they can say how the calls differ.
    let has_sent = remote_log::send(askers.into_iter().filter(|&peer| engine().is_remote(peer)));
    let teams = coll::teams();
    let live =
        teams.iter().filter_map(|team| Some((team.context(), team.operation().number.checked_sub(1)?)));
    let freed = coll::freed_teams().into_iter().map(|(context, _)| (context, u64::MAX));
    live.chain(freed)
        .fold(has_sent, |any, (context, ended)| inquiry::answer(Team::operation_in(context, ended)) | any)
}

/// The cause of an error that a collective has met in a context, if the call logs show it.
fn explain(context: Context) -> Option<Error> {
    let teams = coll::teams();
    let team = teams.iter().find(|team| team.context() == context.part(0) && team.under_way().is_some())?;
    let (comparison, name) = (LogComparison::under_way(team)?, team.describe());
    comparison.mismatch(&name).or_else(|| comparison.other_function(&name))
}

/// Compares this rank's last call on each team with the next member's. It is due once all ranks have made their last calls.
pub fn compare_last_calls() -> Result<()> {
    let engine = engine();
    let freed = coll::take_freed_teams().into_iter().map(|(context, group)| (context, group, None));
    let live = coll::teams().into_iter().map(|team| (team.context(), team.group().clone(), Some(team)));
    let mut fetched = FxHashSet::default();
    for (context, group, team) in live.chain(freed) {
        let Some(own) = logged_calls(engine.me(), context).next() else { continue };
        let comparison = LogComparison::new(&group, own);
        let next = group.after(comparison.me, &engine.job().locality);
        let peer = group.peer(next);
        // The world's calls are known to agree, or its last barrier's messages would not have matched.
        if engine.is_remote(peer) && context != Context::WORLD && fetched.insert(peer) {
            remote_log::fetch(peer);
        }
        // A wrong size has shown already, to whoever got the data.
        if !comparison.agrees_but_for_size(next) {
            let name = team.map_or(FREED.into(), |team| team.describe());
            comparison.mismatch_with(next, &name).map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}
