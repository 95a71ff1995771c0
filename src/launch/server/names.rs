//! The names that this launcher's jobs have published. `job::control::name_service` says how they are found.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;

use crate::job::control::request::LauncherReply;
use crate::job::control::{name_service, packet, socket};
use crate::launch::events::{ARRIVAL, Events, Source};

struct PublishedName {
    port: String,
    /// The job that published it.
    job: usize,
    number: usize,
    listener: OwnedFd,
}

#[derive(Default)]
pub struct NameServer {
    entries: BTreeMap<String, PublishedName>,
    published: usize,
}

impl NameServer {
    /// A name gets only a descriptor below `room`. The others are kept for the launcher's work.
    pub fn publish(
        &mut self,
        job: usize,
        service: String,
        port: String,
        room: u64,
        events: &Events,
    ) -> LauncherReply {
        if self.entries.contains_key(&service) {
            return LauncherReply::Refused(format!("{:?} is published already", shown(&service)));
        }
        self.published += 1;
        let mut listeners = name_service::sockets(&service).map(|name| socket::listen(&name));
        let listener = listeners.find(|tried| !matches!(tried, Err(Errno::EADDRINUSE))).map(|listener| {
            let listener = listener?;
            events.watch(&listener, ARRIVAL, Source::Name, self.published).map(|()| listener)
        });
        drop(listeners);
        match listener {
            Some(Ok(listener)) if listener.as_raw_fd() as u64 >= room => LauncherReply::Refused(format!(
                "the launcher keeps {} names, and `ulimit -Hn` allows no more",
                self.entries.len()
            )),
            Some(Ok(listener)) => {
                self.entries.insert(service, PublishedName { port, job, number: self.published, listener });
                LauncherReply::Done
            }
            Some(Err(cause)) => {
                LauncherReply::Refused(format!("the launcher cannot publish it: {}", cause.desc()))
            }
            None => LauncherReply::Refused(format!(
                "{} other launchers have published that name",
                name_service::SLOTS
            )),
        }
    }

    pub fn unpublish(&mut self, service: &str, port: &str) -> LauncherReply {
        let shown = shown(service);
        match self.entries.get(service) {
            None => LauncherReply::Refused(format!("{shown:?} is not published by a job of this launcher")),
            Some(entry) if entry.port != port => {
                LauncherReply::Refused(format!("{shown:?} is published with another port, {:?}", entry.port))
            }
            Some(_) => {
                self.entries.remove(service);
                LauncherReply::Done
            }
        }
    }

    pub fn lookup(&self, service: &str) -> LauncherReply {
        self.entries.get(service).map_or(LauncherReply::Done, |entry| LauncherReply::Port(entry.port.clone()))
    }

    /// Withdraws the names of a job that has ended.
    pub fn forget(&mut self, job: usize) {
        self.entries.retain(|_, entry| entry.job != job);
    }

    /// Handles an event of [`Source::Name`].
    pub fn tell(&self, number: usize, events: &Events) {
        let Some((service, entry)) = self.entries.iter().find(|(_, entry)| entry.number == number) else {
            return;
        };
        for caller in socket::accept_some(entry.listener.as_fd()) {
            let Ok(caller) = caller else { return };
            let _ = packet::send(&caller.socket, &(service, &entry.port), None);
        }
        // Watching it anew announces those that still wait.
        let _ = events.watch(&entry.listener, ARRIVAL, Source::Name, number);
    }
}

/// As much of a name as a message needs.
fn shown(service: &str) -> &str {
    &service[..service.floor_char_boundary(200)]
}
