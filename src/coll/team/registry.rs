//! The teams of this process, for reports and for the last comparison of their calls.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::state::COLLECTIVES;
use super::trim;
use crate::base::lock::{Guard, Lock};
use crate::base::{Error, Result};
use crate::coll::audit::{Audit, Entry};
use crate::coll::{Group, Team, account, hearsay};
use crate::job::CALL_LOG_LEN;
use crate::p2p::inquiry::{self, Operation};
use crate::runtime::Context;
use crate::{diag, runtime};

#[derive(Default)]
struct Census {
    /// By address, since the teams of one construction may share a context.
    teams: FxHashMap<usize, Weak<Team>>,
    /// The latest to have been dropped after a call that may have waited for nobody.
    retired: VecDeque<(Context, Group)>,
}

fn census() -> Guard<'static, Census> {
    static CENSUS: LazyLock<Lock<Census>> = LazyLock::new(|| {
        diag::narrate_with(account::narrate);
        runtime::engine().set_chore(|| {
            trim::trim_idle();
            answer_inquiries();
        });
        hearsay::listen();
        // SAFETY: the engine is entered by two threads only once they are allowed.
        unsafe { Lock::new(Census::default()) }
    });
    CENSUS.lock()
}

/// Readies this process to say what it waits for. A process may wait before it has any team.
pub fn prepare() {
    drop(census());
}

pub fn enter(team: &Arc<Team>) {
    census().teams.insert(Arc::as_ptr(team).addr(), Arc::downgrade(team));
}

pub fn retire(team: &Team, was_used: bool) {
    let mut census = census();
    census.teams.remove(&std::ptr::from_ref(team).addr());
    // The journals of other jobs do not stay mapped.
    if was_used && team.size() > 1 && team.foreign_members().next().is_none() {
        census.retired.truncate(CALL_LOG_LEN);
        census.retired.push_front((team.context(), team.group().clone()));
    }
}

pub fn teams() -> Vec<Arc<Team>> {
    census().teams.values().filter_map(Weak::upgrade).collect()
}

/// Tells those who still wait for this rank in an operation that has ended well here. Says whether it sent anything.
pub fn answer_inquiries() -> bool {
    let askers = inquiry::askers();
    if askers.is_empty() {
        return false;
    }
    // With this rank's journal they can say how the calls differ.
    let has_written = hearsay::write(askers.into_iter().filter(|&peer| runtime::engine().is_remote(peer)));
    let ended = |current: Operation| Some(Operation { number: current.number.checked_sub(1)?, ..current });
    let mut left = Vec::from_iter(teams().iter().filter_map(|team| ended(team.operation())));
    let all_of =
        |(context, _): &(Context, _)| Operation { context: context.part(COLLECTIVES), number: u64::MAX };
    left.extend(census().retired.iter().map(all_of));
    left.into_iter().fold(has_written, |any, operation| inquiry::answer(operation) | any)
}

/// The full story behind an error that a collective has met in a context, if the journals have it.
#[cold]
pub fn explain(context: Context, error: Error) -> Error {
    let teams = teams();
    let team = teams.iter().find(|team| team.context() == context.part(0) && team.under_way().is_some());
    let story = |team: &Arc<Team>| {
        let (audit, place) = (team.under_way()?, team.describe());
        audit.discord(&place).or_else(|| audit.other_function(&place))
    };
    team.and_then(story).unwrap_or(error)
}

/// Compares this rank's last call on each team with the next member's. Those that differ without
/// blocking anybody show here, so it is due once all ranks have made their last calls.
pub fn compare_last_calls() -> Result<()> {
    let engine = runtime::engine();
    let retired = std::mem::take(&mut census().retired);
    let retired = retired.into_iter().map(|(context, group)| (context, group, None));
    let live = teams().into_iter().map(|team| (team.context(), team.group().clone(), Some(team)));
    let mut asked = FxHashSet::default();
    for (context, group, team) in live.chain(retired) {
        let Some(own) = Entry::all(engine, engine.me(), context).next() else { continue };
        let me = group.rank_of(engine.me()).expect("a process is in the group of its team");
        let place = team.map_or("a communicator that has been freed".into(), |team| team.describe());
        let next = group.after(me, &engine.job().locality);
        // The world's calls are known to agree, or its last barrier's messages would not have matched.
        if engine.is_remote(group.peer(next)) && context != Context::WORLD && asked.insert(group.peer(next)) {
            hearsay::fetch(group.peer(next));
        }
        let audit = Audit { engine, context, group: &group, number: own.number };
        // A wrong size has shown already, to whoever got the data.
        if !audit.agrees_but_for_size(own, next) {
            audit.discord_with(own, next, &place).map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}
