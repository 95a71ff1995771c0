//! The names that this launcher's jobs have published. `job::control::name_service` says how they are found.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;

use crate::job::LauncherReply;
use crate::job::control::{name_service, packet, socket};
use crate::launch::{ARRIVAL, Events, FileLimit, SPARE_FILES, Source};

/// An error is the reason for a refusal.
type Answer = Result<LauncherReply, String>;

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
    /// Publishes a service's port, or says why not.
    pub fn publish(&mut self, job: usize, name: String, port: String, events: &Events) -> Answer {
        if self.entries.contains_key(&name) {
            return Err(format!("{:?} is published already", shown(&name)));
        }
        self.published += 1;
        let failed = |cause: Errno| format!("the launcher cannot publish it: {}", cause.desc());
        let is_taken = |tried: &nix::Result<_>| matches!(tried, Err(Errno::EADDRINUSE));
        let listener = name_service::sockets(&name).map(|it| socket::listen(&it)).find(|it| !is_taken(it));
        let all_taken = || format!("{} other launchers have published that name", name_service::SLOTS);
        let (listener, names) = (listener.ok_or_else(all_taken)?.map_err(failed)?, self.entries.len());
        events.watch(&listener, ARRIVAL, Source::Name, self.published).map_err(failed)?;
        // The last descriptors are kept for the launcher's work.
        let room = FileLimit::current().map_err(failed)?.hard.saturating_sub(SPARE_FILES as u64);
        if listener.as_raw_fd() as u64 >= room {
            return Err(format!("the launcher keeps {names} names, and `ulimit -Hn` allows no more"));
        }
        self.entries.insert(name, PublishedName { port, job, number: self.published, listener });
        Ok(LauncherReply::Done)
    }

    pub fn unpublish(&mut self, service: &str, port: &str) -> Answer {
        let shown = shown(service);
        let entry = self
            .entries
            .get(service)
            .ok_or(format!("{shown:?} is not published by a job of this launcher"))?;
        if entry.port != port {
            return Err(format!("{shown:?} is published with another port, {:?}", entry.port));
        }
        self.entries.remove(service);
        Ok(LauncherReply::Done)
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
