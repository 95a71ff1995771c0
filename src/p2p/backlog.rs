//! Grows this rank's buffering budget, when its unexpected messages hold back a sender that the job waits for.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lanes::{lanes, unreceived};
use crate::base::Peer;
use crate::base::lock::lock;
use crate::job;
use crate::job::wait_graph::{GROWTH, GROWTH_PATIENCE};
use crate::transport::{Token, Transport, credit_cost};

/// A backlog that stands still for so long gets a larger budget, whatever the launcher can see.
const MOST_PATIENCE: Duration = Duration::from_secs(60);

/// Whether [`grow_budget`] would let a sender go on.
pub fn lacks_budget() -> bool {
    let Transport { engine, reserve, .. } = lanes().transport;
    let shortest =
        lanes().each().filter_map(|lane| lane.unexpected.lacking_credit().map(|it| it.1.rts.len).min());
    shortest.min().is_some_and(|len| reserve.could_spare(engine.job(), credit_cost(len)))
}

/// Pulls the messages that lacked credit, and for that makes the reserve larger if it must and may. Says whether it is the
/// first on its node to do so.
pub fn grow_budget() -> bool {
    let pull = || lanes().each().map(|mut lane| lane.pull_all()).sum::<usize>();
    if pull() > 0 || !lacks_budget() {
        return false;
    }
    let is_first = lanes().transport.reserve.enlarge(lanes().engine.job());
    pull();
    is_first
}

/// [`grow_budget`] where no launcher tells the user.
pub fn grow_and_report() {
    if grow_budget() {
        eprintln!("rmpi: {GROWTH}");
    }
}

/// The number of a rank's unexpected messages, and the oldest that lacked credit.
type Backlog = (usize, Option<(Peer, Token)>);

/// Acts if this rank, which is idle, has long held a sender back and received nothing. It asks the launcher to look
/// whether the two wait for each other, and grows its budget unasked if no launcher can tell.
pub(super) fn check() {
    /// The backlog as last seen, and since when it has been so.
    static LAST: Mutex<Option<(Backlog, Instant)>> = Mutex::new(None);
    if unreceived() == 0 {
        return;
    }
    let oldest = lanes().each().find_map(|lane| {
        lane.unexpected.lacking_credit().next().map(|(_, it)| (lane.channels.peer(it.rx), it.rts.token))
    });
    let (backlog, mut last) = ((unreceived(), oldest), lock(&LAST));
    last.take_if(|last| last.0 != backlog);
    let (engine, waited) =
        (lanes().engine, last.get_or_insert_with(|| (backlog, Instant::now())).1.elapsed());
    let Some((sender, _)) = oldest.filter(|_| waited >= GROWTH_PATIENCE) else { return };
    if !job::has_launcher() || !engine.peers.is_own(sender) || waited >= MOST_PATIENCE {
        grow_and_report();
    } else {
        engine.control.probe.request_question();
    }
}
