//! An operation from its start to its completion, as far as this rank's own memory and messages go.

use super::State;
use super::holds::Ticket;
use super::memory::{Items, Key, Seal, Use};
use super::messages::{Expectation, Outgoing};
use super::report::Actor;
use super::site::Site;
use crate::abi::observe::Call;
use crate::base::calls;
use crate::datatype::Buffer;
use crate::job::control::finding::FindingKind;

/// What an operation does each time that it runs.
#[derive(Default)]
pub struct Plan {
    pub site: Site,
    pub uses: Vec<Use>,
    pub send: Option<Outgoing>,
    pub receive: Option<Items>,
}

/// One run of a plan.
#[derive(Default)]
pub struct Activity {
    site: Site,
    claims: Vec<Key>,
    expectation: Option<Expectation>,
    /// What it reads, until that is sealed.
    read: Vec<Buffer<'static>>,
    seals: Vec<Seal>,
    pub ticket: Option<Ticket>,
}

impl Activity {
    /// Notes how the data that it reads is now. The call must have succeeded.
    pub fn seal(&mut self) {
        self.seals.extend(self.read.drain(..).map(Seal::new));
    }

    pub fn add_seal(&mut self, seal: Seal) {
        self.seals.push(seal);
    }
}

impl State {
    pub fn activate(&mut self, plan: &Plan) -> Activity {
        let site = plan.site;
        let uses = || plan.uses.iter().filter(|it| !it.items.buffer.is_empty());
        Activity {
            site,
            claims: uses().map(|it| self.claims.add(it.clone(), site, &mut self.reporter)).collect(),
            expectation: plan.receive.as_ref().map(|items| self.messages.expect(items, site)),
            read: uses().filter(|it| !it.writes).map(|it| it.items.buffer.clone()).collect(),
            seals: Vec::new(),
            ticket: plan.send.as_ref().and_then(|send| self.messages.prepare(send, site, &mut self.holds)),
        }
    }

    /// Ends an activity whose data may be gone, or may rightly have changed.
    pub fn abandon(&mut self, activity: Activity) {
        activity.claims.into_iter().for_each(|key| self.claims.remove(key));
        activity.expectation.into_iter().for_each(|expectation| self.messages.forget(expectation));
        activity.ticket.into_iter().for_each(|ticket| self.holds.discard(ticket));
    }

    /// Ends an activity that a call completes.
    pub fn complete(&mut self, activity: Activity, by: &Call) {
        if activity.seals.iter().any(Seal::is_broken) {
            self.reporter.report(FindingKind::Changed, [Actor::here(activity.site)], || {
                let by = calls::name(by.number).unwrap_or_default();
                (String::new(), [format!("was given data that changed before {by} completed it")])
            });
        }
        self.abandon(activity);
    }
}
