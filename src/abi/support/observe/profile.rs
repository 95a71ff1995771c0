//! Tells the profile of each call, and of the data that it moves other than by the program's messages.
//!
//! The engine counts those itself. What else a function moves follows from the names of its parameters.

use super::arguments::{Arguments, PROTOTYPES, Prototype};
use crate::abi::support::c::{MPI_Datatype, MPI_IN_PLACE};
use crate::abi::support::handles::{datatype, window};
use crate::diag::check::{CollectiveArguments, Side};
use crate::diag::profile;
use crate::job::memory::profile_log::FlowKind;
use crate::runtime::activity::{self, MeasuredCall};

/// What a function moves. The numbers are positions of parameters.
enum MovedData {
    Nothing,
    Messages,
    /// One block for each rank, or a file's data: the first buffer, count and type that is not `MPI_IN_PLACE`.
    Block([Option<[usize; 3]>; 2]),
    AllToAll,
    /// With the count, and the type, the target and the window.
    OneSided(FlowKind, Option<usize>, [usize; 3]),
}

pub struct ProfileReader(Vec<MovedData>);

impl MovedData {
    fn of(prototype: &Prototype) -> Self {
        let (name, at) = (prototype.name, |name: &str| prototype.position(name));
        let data = |names: [&str; 3]| Some([at(names[0])?, at(names[1])?, at(names[2])?]);
        let send = data(["sendbuf", "sendcount", "sendtype"]);
        let receive = data(["recvbuf", "recvcount", "recvtype"]);
        if name.ends_with("_init") {
            Self::Nothing
        } else if at("dest").is_some() || name.starts_with("MPI_Start") || name.starts_with("MPI_Pready") {
            Self::Messages
        } else if let (Some(ty), Some(target), Some(win)) =
            (at("target_datatype").or(at("datatype")), at("target_rank"), at("win"))
        {
            let kind = if matches!(name, "MPI_Get" | "MPI_Rget") { FlowKind::Get } else { FlowKind::Put };
            Self::OneSided(kind, at("target_count"), [ty, target, win])
        } else if name.starts_with("MPI_Alltoall") || name.starts_with("MPI_Ialltoall") {
            Self::AllToAll
        } else if at("op").and(at("comm")).is_some() {
            let reduced =
                |buffer| data([buffer, "count", "datatype"]).or(data([buffer, "recvcount", "datatype"]));
            Self::Block(["sendbuf", "recvbuf"].map(reduced))
        } else if at("fh").is_some() {
            Self::Block([data(["buf", "count", "datatype"]), None])
        } else if name.contains("catter") {
            Self::Block([receive, send])
        } else if at("sendbuf").is_some() {
            Self::Block([send, receive])
        } else {
            Self::Block([at("root").and(data(["buffer", "count", "datatype"])), None])
        }
    }
}

fn bytes(count: i64, ty: MPI_Datatype) -> Option<usize> {
    match usize::try_from(count).ok()? {
        0 => Some(0),
        count => datatype::lookup(ty, "datatype").ok()?.size().checked_mul(count),
    }
}

impl ProfileReader {
    pub fn start() -> Self {
        Self(PROTOTYPES.iter().map(MovedData::of).collect())
    }

    pub fn begin(&self, call: Arguments) -> Option<MeasuredCall> {
        activity::begin(call.number(), matches!(self.0[call.number() as usize - 1], MovedData::Messages))
    }

    /// Counts what a call that has succeeded has moved.
    pub fn count_data(&self, call: Arguments) -> Option<()> {
        match self.0[call.number() as usize - 1] {
            MovedData::Nothing | MovedData::Messages => {}
            MovedData::Block(choices) => {
                let is_in_place = |[buffer, ..]: [usize; 3]| call.at(buffer) == MPI_IN_PLACE.addr() as i64;
                let [_, count, ty] = choices.into_iter().find(|data| !data.is_some_and(is_in_place))??;
                // In the root's group of an intercommunicator these arguments may mean nothing.
                if call.int("root").is_none_or(|root| root >= 0) {
                    profile::moved(bytes(call.at(count), call.at(ty) as MPI_Datatype)?, None);
                }
            }
            MovedData::AllToAll => {
                let side = if call.is_in_place(Side::Send) { Side::Receive } else { Side::Send };
                let peers = call.comm()?.targets().peers();
                for (&peer, (count, ty)) in peers.iter().zip(call.block_sizes(side, peers.len())?) {
                    if let bytes @ 1.. = bytes(count, ty)? {
                        profile::moved(bytes, Some((FlowKind::AllToAll, peer)));
                    }
                }
            }
            MovedData::OneSided(kind, count, [ty, target, win]) => {
                let group = window::lookup(call.at(win) as i32, "win").ok()?.window.group();
                let peer = *group.peers().get(usize::try_from(call.at(target)).ok()?)?;
                let count = count.map_or(1, |count| call.at(count));
                profile::moved(bytes(count, call.at(ty) as MPI_Datatype)?, Some((kind, peer)));
            }
        }
        Some(())
    }
}
