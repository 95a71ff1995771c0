//! Warns of the objects that the program still has when MPI ends.

use std::collections::BTreeMap;

use super::State;
use super::report::Actor;
use crate::job::control::finding::FindingKind;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Object {
    Request,
    PersistentRequest,
    Datatype,
    Communicator,
}

impl State {
    pub fn report_leaks(&mut self) {
        let objects = std::mem::take(&mut self.objects).into_iter().map(|((object, _), site)| (object, site));
        let mut counts = BTreeMap::<_, usize>::new();
        objects.chain(self.leaked_requests()).for_each(|leak| *counts.entry(leak).or_default() += 1);
        for ((object, site), count) in counts {
            let (noun, verb) = match object {
                Object::Request => ("request", "completed"),
                Object::PersistentRequest => ("persistent request", "freed"),
                Object::Datatype => ("datatype", "freed"),
                Object::Communicator => ("communicator", "freed"),
            };
            let words = match count {
                1 => format!("made a {noun} that was never {verb}"),
                _ => format!("made {count} {noun}s that were never {verb}"),
            };
            self.reporter.report(FindingKind::Leak, [Actor::here(site)], || (String::new(), [words]));
        }
    }
}
