//! Joins the job for the first user of this process, and leaves it after the last.

use std::sync::Mutex;

use super::lanes::{Lanes, lanes};
use super::{backlog, helper, inquiry};
use crate::base::lock::lock;
use crate::base::{Result, counters};
use crate::job;
use crate::runtime::{Engine, Event, Hook, Point, engine, joined, run_hooks, wait};
use crate::shm::{Backoff, hot};
use crate::transport::{Am, Fabric, Handler, ReplyTo, Transport, abort_for_malformed, ofi, register};

/// How many have acquired the engine and not released it.
static USERS: Mutex<usize> = Mutex::new(0);

/// Starts to use the engine. The first call joins the job, and runs `prepare` before anything can wait or arrive.
pub fn acquire(prepare: fn(&'static Engine)) -> Result<&'static Engine> {
    let mut users = lock(&USERS);
    match joined() {
        Some(job) if *users == 0 => {
            job.rejoin()?;
            if job.spans_nodes() {
                ofi::resume();
            }
        }
        Some(_) => {}
        None => join(prepare)?,
    }
    *users += 1;
    let engine = engine();
    counters::enable(engine.job().settings.counters);
    engine.control.set_left(false);
    engine.balance.arrive();
    Ok(engine)
}

fn join(prepare: fn(&'static Engine)) -> Result<()> {
    static HOUSEKEEPING: Hook = Hook::new(Point::Housekeeping, |_| {
        lanes().trim_idle();
        engine().job().heap().trim_idle();
        hot::confirm_all();
        backlog::check();
        false
    });
    static NETWORK: Hook = Hook::new(Point::Poll, |event| {
        let is_spinning = matches!(event, Event::Poll { is_spinning: true });
        ofi::progress(is_spinning, &|lane, packet| lanes().deliver(lane, packet))
    });
    fn serve(from: ReplyTo, request: &[u8]) {
        let reply = lanes().transport.network().serve(from.peer, request);
        let malformed = || abort_for_malformed(engine(), from.peer, "a request has the wrong length");
        from.reply(&[reply.unwrap_or_else(malformed).into()]);
    }

    let job = &*Box::leak(Box::new(job::join()?));
    Backoff::set_ranks_per_cpu(job.locality.ranks_per_cpu());
    let engine = Engine::new(job).install();
    prepare(engine);
    job::memory::forking::install(job);
    // The other ranks wait for this one, so no error handler could let it go on.
    let network = job.spans_nodes().then(|| engine.or_abort(ofi::open(engine)));
    let transport = Transport::new(engine, network.map(|network| network as &dyn Fabric));
    Lanes::install(Box::leak(Box::new(transport)));
    inquiry::register_handlers();
    HOUSEKEEPING.enable();
    if let Some(network) = network {
        register(Am::Rendezvous, Handler::Request(serve));
        NETWORK.enable();
        engine.or_abort(network.start());
    }
    engine.connect_to_parents()
}

/// Undoes one [`acquire`]. The last finishes the sends that are still under way, and leaves the job.
pub fn release() {
    let mut users = lock(&USERS);
    *users -= 1;
    if *users == 0 {
        let engine = engine();
        // From here on it posts no receive, so two ranks with unmatched sends do not wait for each other.
        engine.control.set_left(true);
        lanes().each().for_each(|lane| lane.channels.local.channels.iter().for_each(|rx| rx.wake_sender()));
        wait(|| lanes().each().all(|lane| !lane.owes_a_peer()));
        helper::stop();
        if engine.spans_nodes() {
            ofi::leave();
        }
        engine.balance.leave();
        counters::report(engine.job().rank);
        run_hooks(Event::Leaving);
        engine.job().leave();
        crate::transport::rma::stop_threads();
    }
}
