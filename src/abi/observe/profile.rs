//! Tells the meter of each call, and of the data that it moves other than by the program's messages.
//!
//! The engine counts those itself. What else a function moves follows from the names of its parameters.

use super::call::{Call, SIGNATURES, Signature};
use crate::abi::c::{MPI_Datatype, MPI_IN_PLACE, MPI_SUCCESS};
use crate::abi::{comm, datatype, window};
use crate::base::Rank;
use crate::diag::profile::{self, Span};
use crate::job::memory::profile_log::FlowKind;

/// The positions of a buffer, of its count and of its type.
#[derive(Clone, Copy)]
struct Data([usize; 3]);

/// What a function moves.
enum Cargo {
    Nothing,
    Messages,
    /// One block for each rank, or a file's data: the first of these that is not `MPI_IN_PLACE`.
    Block([Option<Data>; 2]),
    AllToAll,
    /// With the positions of the count, the type, the target and the window.
    OneSided(FlowKind, Option<usize>, [usize; 3]),
}

pub struct Profiler(Vec<Cargo>);

impl Cargo {
    fn of(signature: &Signature) -> Self {
        let (name, at) = (signature.name, |name: &str| signature.position(name));
        let data = |names: [&str; 3]| Some(Data([at(names[0])?, at(names[1])?, at(names[2])?]));
        let send = data(["sendbuf", "sendcount", "sendtype"]);
        let receive = data(["recvbuf", "recvcount", "recvtype"]);
        if name.ends_with("_init") {
            Self::Nothing
        } else if at("dest").is_some() || name.starts_with("MPI_Start") || name.starts_with("MPI_Pready") {
            Self::Messages
        } else if let (Some(ty), Some(target), Some(win)) =
            (at("target_datatype").or(at("datatype")), at("target_rank"), at("win"))
        {
            let way = if matches!(name, "MPI_Get" | "MPI_Rget") { FlowKind::Get } else { FlowKind::Put };
            Self::OneSided(way, at("target_count"), [ty, target, win])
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

fn is_in_place(word: i64) -> bool {
    word == MPI_IN_PLACE.addr() as i64
}

impl Profiler {
    pub fn start() -> Self {
        Self(SIGNATURES.iter().map(Cargo::of).collect())
    }

    fn cargo(&self, call: &Call) -> &Cargo {
        &self.0[call.number as usize - 1]
    }

    pub fn begin(&self, call: &Call) -> Option<Span> {
        profile::begin(call.number, matches!(self.cargo(call), Cargo::Messages))
    }

    pub fn end(&self, call: &Call, span: Span, code: i32) {
        if code == MPI_SUCCESS {
            self.weigh(call);
        }
        drop(span);
    }

    /// Counts what a call that has succeeded has moved.
    fn weigh(&self, call: &Call) -> Option<()> {
        let words = &call.words;
        match *self.cargo(call) {
            Cargo::Nothing | Cargo::Messages => {}
            Cargo::Block(choices) => {
                let Data([_, count, ty]) = choices
                    .into_iter()
                    .find(|data| !data.is_some_and(|data| is_in_place(words[data.0[0]])))??;
                // In the root's group of an intercommunicator these arguments may mean nothing.
                if call.int("root").is_none_or(|root| root >= 0) {
                    profile::moved(bytes(words[count], words[ty] as MPI_Datatype)?, None);
                }
            }
            Cargo::AllToAll => return weigh_all_to_all(call),
            Cargo::OneSided(way, count, [ty, target, win]) => {
                let group = window::lookup(words[win] as i32, "win").ok()?.window.group();
                let peer = *group.peers().get(usize::try_from(words[target]).ok()?)?;
                let count = count.map_or(1, |count| words[count]);
                profile::moved(bytes(count, words[ty] as MPI_Datatype)?, Some((way, peer)));
            }
        }
        Some(())
    }
}

fn weigh_all_to_all(call: &Call) -> Option<()> {
    let [count, counts, ty, types] = match is_in_place(call.word("sendbuf")?) {
        false => ["sendcount", "sendcounts", "sendtype", "sendtypes"],
        true => ["recvcount", "recvcounts", "recvtype", "recvtypes"],
    };
    let targets = comm::find(call.int("comm")?)?.targets();
    let (count, ty, types) = (call.word(count), call.int(ty), call.pointer::<MPI_Datatype>(types));
    // SAFETY: the call has succeeded, so the array has an element for each target.
    let counts =
        count.is_none().then(|| unsafe { call.wide(counts).read(targets.size()) }).transpose().ok()?;
    for target in 0..targets.size() {
        let count = count.or_else(|| Some(counts.as_ref()?[target]))?;
        // SAFETY: as above, where there is such an array.
        let ty = ty.or_else(|| (!types.is_null()).then(|| unsafe { types.add(target).read() }))?;
        if let bytes @ 1.. = bytes(count, ty)? {
            profile::moved(bytes, Some((FlowKind::AllToAll, targets.peer(Rank::at(target)))));
        }
    }
    Some(())
}
