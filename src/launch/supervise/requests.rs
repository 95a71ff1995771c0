//! Serves the processes that come to the launcher's sockets.

use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;

use super::starting::credentials;
use super::supervisor::Supervisor;
use crate::job::control::{packet, socket};
use crate::job::{CallerIntent, LauncherReply, LauncherRequest, Requester, SpawnRequest};
use crate::launch::server::spawned;
use crate::launch::{READABLE, Source, SpawnHandshake, ancestors, within};

impl Supervisor<'_> {
    /// Handles an event of [`Source::Listener`].
    pub(super) fn accept(&mut self) -> nix::Result<()> {
        let events = &self.front.events;
        match self.listener.accept(|socket, caller| events.watch(socket, READABLE, Source::Caller, caller)) {
            // With no room left, the connection that has been silent longest has to go.
            Err(Errno::EMFILE) if self.listener.callers.pop_first().is_some() => Ok(()),
            outcome => outcome,
        }
    }

    /// Handles an event of [`Source::Tickets`]: tells processes without their environment which rank they descend from.
    pub(super) fn return_tickets(&self) {
        let callers = self.recovery.iter().flat_map(|listener| socket::accept_some(listener.as_fd()));
        for caller in callers.map_while(Result::ok) {
            let ticket =
                ancestors(caller.pid).find_map(|pid| self.running().find_map(|job| job.ticket_of(pid)));
            ticket.map(|ticket| packet::send_bytes(&caller.socket, ticket.to_string().as_bytes(), None));
        }
    }

    /// Handles an event of [`Source::Caller`].
    pub(super) fn serve_caller(&mut self, caller: usize) -> io::Result<()> {
        let Ok(Some((number, incoming))) = self.listener.read_hello(caller) else { return Ok(()) };
        let (job, events) = (self.jobs.get_mut(&number).expect("the listener knows it"), &self.front.events);
        let (requester, request) = match incoming {
            CallerIntent::Join(request) => return job.admit(request, events),
            CallerIntent::Request(requester, request) => (requester, request),
        };
        // Each name and each connected job takes descriptors, and nobody knows how many will come.
        self.limit.make_room(self.limit.hard)?;
        let table = &mut job.table;
        let done = match request {
            LauncherRequest::Attach => {
                return Ok(table.connected.attach(requester, &table.memory, events)?);
            }
            LauncherRequest::Spawn(request) => return Ok(self.spawn(number, request, requester)?),
            LauncherRequest::Publish(name, port) => self.names.publish(number, name, port, events),
            LauncherRequest::Unpublish(name, port) => self.names.unpublish(&name, &port),
            LauncherRequest::Lookup(name) => Ok(self.names.lookup(&name)),
        };
        requester.answer(&done.unwrap_or_else(LauncherReply::Refused));
        Ok(())
    }

    fn spawn(&mut self, parent: usize, request: SpawnRequest, requester: Requester) -> nix::Result<()> {
        let number = self.spawned + 1;
        let plan = match self.front.interruption.has_deadline() {
            true => Err("the launcher has been told to end".into()),
            false => spawned::plan(&request, &self.jobs[&parent].plan, self.loader).map_err(|it| it.message),
        };
        self.front.events.watch(&requester.0, READABLE, Source::Parent, within(number, 0))?;
        match plan.map_err(io::Error::other).and_then(|plan| self.add(number, plan, None, credentials()?)) {
            Ok(job) => {
                requester.answer(&LauncherReply::Job(job.table.address));
                job.pending_spawn = Some(SpawnHandshake::new(requester, request.parents, &job.plan.settings));
                self.spawned = number;
            }
            Err(cause) => requester.refuse(&cause.to_string()),
        }
        Ok(())
    }
}
