//! Tells the checker of each call, in the values that it takes. What a function does follows from its name.

use super::arguments::{Arguments, PROTOTYPES, Passing, Prototype};
use crate::abi::support::envelope;
use crate::abi::support::handles::datatype::{self, DatatypeArgument};
use crate::abi::support::handles::request::{self, Execution, Operation, RequestStatus};
use crate::abi::support::handles::{comm, op, window};
use crate::abi::support::prelude::*;
use crate::diag::check::{
    AccessKind, BegunOperation, BegunSync, CallForm, CallSite, Checker, CollectiveArguments, CollectiveKind,
    ObjectId, ObjectKind, OutgoingMessage, RequestProgress, RmaCall, Side, WatchedRequest, WindowSync,
};
use crate::osc::Window;
use crate::runtime::Context;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Other,
    /// A send, a receive or both. A standard send is one that MPI is free to buffer.
    Message {
        is_standard: bool,
    },
    Collective(CollectiveKind),
    Partitioned,
    Ready,
    Start,
    /// It waits for all its requests.
    WaitAll,
    /// It completes those that happen to be complete.
    Test,
    /// It only tells of them.
    GetStatus,
    Cancel,
    FreeRequest,
    Free(ObjectKind),
    MakeWindow,
    /// The kind counts unless the call has an operation.
    Access(AccessKind),
    Sync(WindowSync),
    Finalize,
}

impl Effect {
    /// That of a blocking function, by its name in lower case and without `MPI_`.
    fn of(name: &str) -> Self {
        match name {
            "send" | "sendrecv" | "sendrecv_replace" => Self::Message { is_standard: true },
            "bsend" | "ssend" | "rsend" | "recv" | "mrecv" => Self::Message { is_standard: false },
            "psend" | "precv" => Self::Partitioned,
            "pready" | "pready_range" | "pready_list" => Self::Ready,
            "start" | "startall" => Self::Start,
            "wait" | "waitall" => Self::WaitAll,
            "waitany" | "waitsome" | "test" | "testall" | "testany" | "testsome" => Self::Test,
            _ if name.starts_with("request_get_status") => Self::GetStatus,
            "cancel" => Self::Cancel,
            "request_free" => Self::FreeRequest,
            "type_free" => Self::Free(ObjectKind::Datatype),
            "comm_free" | "comm_disconnect" => Self::Free(ObjectKind::Communicator),
            "win_create" | "win_create_dynamic" | "win_allocate" | "win_allocate_shared" => Self::MakeWindow,
            "put" | "rput" | "accumulate" | "raccumulate" => Self::Access(AccessKind::Put),
            "get" | "rget" | "get_accumulate" | "rget_accumulate" | "fetch_and_op" => {
                Self::Access(AccessKind::Get)
            }
            "compare_and_swap" => Self::Access(AccessKind::CompareAndSwap),
            "win_fence" => Self::Sync(WindowSync::Fence),
            "win_start" => Self::Sync(WindowSync::Start),
            "win_complete" => Self::Sync(WindowSync::Complete),
            "win_wait" | "win_test" => Self::Sync(WindowSync::EndExposure),
            "win_lock" | "win_lock_all" => Self::Sync(WindowSync::Lock),
            "win_unlock" | "win_unlock_all" => Self::Sync(WindowSync::Unlock),
            "win_flush" | "win_flush_all" => Self::Sync(WindowSync::Flush),
            "win_flush_local" | "win_flush_local_all" => Self::Sync(WindowSync::FlushLocal),
            "win_free" => Self::Sync(WindowSync::Free),
            "finalize" => Self::Finalize,
            _ => Self::Collective(match name.trim_end_matches(['v', 'w']) {
                "barrier" => CollectiveKind::Barrier,
                "bcast" => CollectiveKind::Bcast,
                "gather" => CollectiveKind::Gather,
                "scatter" => CollectiveKind::Scatter,
                "allgather" => CollectiveKind::Allgather,
                "alltoall" => CollectiveKind::Alltoall,
                "neighbor_allgather" => CollectiveKind::NeighborAllgather,
                "neighbor_alltoall" => CollectiveKind::NeighborAlltoall,
                "reduce" => CollectiveKind::Reduce,
                "allreduce" => CollectiveKind::Allreduce,
                "reduce_scatter" | "reduce_scatter_block" => CollectiveKind::ReduceScatter,
                "scan" => CollectiveKind::Scan,
                "exscan" => CollectiveKind::Exscan,
                _ => return Self::Other,
            }),
        }
    }
}

/// What a function does, in which form, and which parameter gets a new datatype or communicator.
type Semantics = (Effect, CallForm, Option<(ObjectKind, &'static str)>);

fn semantics(prototype: &Prototype) -> Semantics {
    let outputs = || prototype.parameters.iter().filter(|parameter| parameter.passing == Passing::Out);
    let name = prototype.name.trim_start_matches("MPI_").to_lowercase();
    let (form, blocking) =
        match (outputs().any(|output| output.name == "request"), name.strip_suffix("_init")) {
            (false, _) => (CallForm::Blocking, &*name),
            (true, Some(blocking)) => (CallForm::Persistent, blocking),
            (true, None) => (CallForm::Nonblocking, name.strip_prefix('i').unwrap_or(&name)),
        };
    let makes = outputs().filter(|_| name != "comm_get_parent").find_map(|output| match output.kind {
        "datatype" => Some((ObjectKind::Datatype, output.name)),
        "comm" => Some((ObjectKind::Communicator, output.name)),
        _ => None,
    });
    (Effect::of(blocking), form, makes)
}

/// What is kept from a call's beginning to its end.
pub enum Begun {
    Operation(BegunOperation),
    Requests(Vec<WatchedRequest>),
    /// An object, where it was made, and a communicator's context.
    Free(ObjectId, Option<CallSite>, Option<Context>),
    Sync(BegunSync),
}

pub struct CheckReader {
    pub checker: &'static Checker,
    /// By the calls' numbers, less one.
    functions: Vec<Semantics>,
}

pub fn id(handle: i32) -> ObjectId {
    ObjectId(handle.cast_unsigned().into())
}

/// A call's requests, as they are now.
fn requests(call: Arguments) -> Vec<ObjectId> {
    let Some(count) = call.int("count").or(call.int("incount")) else {
        return Vec::from_iter(call.int("request").map(id));
    };
    // SAFETY: the standard asks for so many elements.
    let handles = unsafe { call.ints("array_of_requests").read(count.try_into().unwrap_or(0)) };
    handles.unwrap_or_default().iter().copied().map(id).collect()
}

/// The request that a call has just made. Those that are complete from the start share a handle, and get their own here.
fn new_request(call: Arguments) -> Option<ObjectId> {
    // SAFETY: the call has just stored a request there.
    let handle = unsafe { call.pointer::<MPI_Request>("request").as_mut() }?;
    if *handle == request::COMPLETE {
        _ = Operation::running(Execution::Ended(RequestStatus::PROC_NULL), None).store(handle, "request");
    }
    Some(id(*handle))
}

/// The window of a call, and its rank in the parameter `name` unless that is `MPI_PROC_NULL`.
fn target(call: Arguments, name: &str) -> Option<(&'static Window, Rank)> {
    let window = &window::lookup(call.int("win")?, "").ok()?.window;
    Some((window, window.rank_at(call.int(name)? as usize)?))
}

fn rma_call(call: Arguments, kind: AccessKind) -> Option<RmaCall<'static>> {
    let ((window, rank), count) =
        (target(call, "target_rank")?, call.word("target_count").unwrap_or(1) as usize);
    let datatype = call.int("target_datatype").or(call.int("datatype"))?.of(count).ok()?;
    let buffer = |base, count, datatype| call.buffer(base, call.word(count).unwrap_or(1), datatype);
    Some(RmaCall {
        id: id(call.int("win")?),
        window,
        kind: call.int("op").and_then(op::predefined).map_or(kind, AccessKind::Accumulate),
        target: (rank, call.word("target_disp")? as usize, count, datatype),
        origin: buffer("origin_addr", "origin_count", "origin_datatype"),
        compare: buffer("compare_addr", "", ""),
        result: buffer("result_addr", "result_count", "result_datatype"),
    })
}

impl CheckReader {
    pub fn start() -> Self {
        Self {
            checker: Checker::start(comm::by_context),
            functions: PROTOTYPES.iter().map(semantics).collect(),
        }
    }

    /// Whether the checker needs to hear of a function. Loops may call the others, such as `MPI_Type_size`, very often.
    pub fn reads(&self, number: u32) -> bool {
        !matches!(self.functions[number as usize - 1], (Effect::Other, CallForm::Blocking, None))
    }

    /// `None` if there is nothing to keep, as when the arguments are bad.
    pub fn begin(&self, call: Arguments) -> Option<Begun> {
        let (checker, (kind, form, _)) = (self.checker, self.functions[call.number() as usize - 1]);
        match kind {
            Effect::Message { is_standard } => {
                return self.message(call, form, is_standard).map(Begun::Operation);
            }
            Effect::Collective(kind) => {
                return checker
                    .begin_collective(call.site(), form, call.comm()?, kind, &call)
                    .map(Begun::Operation);
            }
            Effect::Start => return Some(Begun::Requests(checker.begin_start(&requests(call)))),
            Effect::WaitAll | Effect::Test | Effect::GetStatus => {
                return Some(Begun::Requests(checker.begin_completion(&requests(call))));
            }
            Effect::Free(kind) => {
                let object = id(call.int("comm").or(call.int("datatype"))?);
                let context = call.comm().map(|comm| comm.context());
                return Some(Begun::Free(object, checker.remove_object(kind, object), context));
            }
            Effect::Sync(sync) => {
                let only = if call.has("rank") { Some(target(call, "rank")?) } else { None };
                let only = only.map(|(window, rank)| window.group().peer(rank));
                return checker.begin_sync(call.number(), id(call.int("win")?), sync, only).map(Begun::Sync);
            }
            Effect::Ready => {
                let len = call.int("length").unwrap_or(0).try_into().ok()?;
                // SAFETY: the standard asks for so many elements.
                let listed = unsafe { call.ints("array_of_partitions").read(len) }.ok()?.iter().copied();
                let range = call.int("partition_low").zip(call.int("partition_high"));
                let ranges = listed.chain(call.int("partition")).map(|only| (only, only)).chain(range);
                let ranges =
                    ranges.filter_map(|(low, high)| Some(low.try_into().ok()?..=high.try_into().ok()?));
                checker.ready(id(call.int("request")?), &Vec::from_iter(ranges));
            }
            Effect::Cancel => checker.cancel(id(call.int("request")?)),
            Effect::FreeRequest => checker.free_request(id(call.int("request")?)),
            Effect::Finalize => checker.begin_finalize(),
            Effect::Other | Effect::Partitioned | Effect::MakeWindow | Effect::Access(_) => {}
        }
        None
    }

    fn message(&self, call: Arguments, form: CallForm, is_standard: bool) -> Option<BegunOperation> {
        let receives = match call.int("source") {
            Some(source) => source != MPI_PROC_NULL,
            None => call.int("message").is_some_and(|message| message != MPI_MESSAGE_NO_PROC),
        };
        let mut send = None;
        if let Some(dest) = call.int("dest") {
            let (comm, tag) = (call.comm()?, call.int("tag").or(call.int("sendtag"))?);
            if let Some((to, envelope)) = envelope::dest(dest, tag, comm, "").ok()? {
                let (items, is_copied) = (call.block(Side::Send)?, receives && call.has("buf"));
                let of_session = comm.session().is_some();
                send = Some(OutgoingMessage { to, envelope, items, is_standard, is_copied, of_session });
            }
        }
        let receive = if receives { Some(call.block(Side::Receive)?) } else { None };
        Some(self.checker.begin_message(call.site(), form, send, receive))
    }

    fn partitioned(&self, call: Arguments, request: ObjectId) -> Option<()> {
        let (comm, partitions, tag) = (call.comm()?, call.word("partitions")?, call.int("tag")?);
        let items = call.buffer("buf", partitions.checked_mul(call.word("count")?)?, "datatype")?;
        let partner = envelope::partner(call.int("dest").or(call.int("source"))?, comm, "").ok()?;
        let sent = call.has("dest").then_some(partitions as usize);
        self.checker.add_partitioned(
            call.site(),
            request,
            partner.map(|rank| (comm, rank, tag)),
            items,
            sent,
        );
        Some(())
    }

    pub fn end(&self, call: Arguments, begun: Option<Begun>, succeeded: bool) {
        let (checker, (kind, form, makes)) = (self.checker, self.functions[call.number() as usize - 1]);
        let mut request = (succeeded && form != CallForm::Blocking).then(|| new_request(call)).flatten();
        match (begun, kind) {
            (Some(Begun::Operation(begun)), _) => checker.end_operation(begun, succeeded, request.take()),
            (Some(Begun::Requests(watched)), Effect::Start) => checker.end_start(&watched, succeeded),
            (Some(Begun::Requests(watched)), _) => {
                let now = requests(call);
                let progress = |index: usize, ObjectId(handle)| match handle as MPI_Request {
                    _ if now[index] == id(MPI_REQUEST_NULL) => RequestProgress::Freed,
                    handle if kind == Effect::GetStatus && request::is_pending(handle) => {
                        RequestProgress::Pending
                    }
                    _ if kind == Effect::GetStatus => RequestProgress::Complete,
                    handle if request::operation(handle, "").is_ok_and(|it| !it.is_active()) => {
                        RequestProgress::Complete
                    }
                    _ => RequestProgress::Pending,
                };
                checker.end_completion(
                    call.number(),
                    watched,
                    succeeded && kind == Effect::WaitAll,
                    &progress,
                );
            }
            (Some(Begun::Free(object, Some(site), _)), Effect::Free(kind)) if !succeeded => {
                checker.add_object(kind, object, site);
            }
            _ if !succeeded => {}
            (Some(Begun::Free(.., Some(context))), _) => checker.comm_freed(context),
            (Some(Begun::Sync(begun)), _) if call.int("flag") != Some(0) => checker.end_sync(begun),
            // A call that has run must count, even if its arguments could not be read.
            (_, Effect::Collective(_)) => {
                call.comm().into_iter().for_each(|comm| checker.count_collective(comm))
            }
            (_, Effect::Partitioned) => request = request.filter(|&it| self.partitioned(call, it).is_none()),
            (_, Effect::MakeWindow) => {
                call.int("win")
                    .zip(call.comm())
                    .inspect(|&(window, comm)| checker.add_window(id(window), comm));
            }
            (_, Effect::Access(kind)) => {
                rma_call(call, kind)
                    .into_iter()
                    .for_each(|rma| checker.access(call.site(), rma, request.take()));
            }
            _ => {}
        }
        request.inspect(|&request| checker.add_request(call.site(), request));
        if let Some((kind, name)) = makes.filter(|_| succeeded)
            && let Some(handle) = call.int(name).filter(|&handle| handle != MPI_COMM_NULL)
            && (kind != ObjectKind::Datatype || datatype::check_freeable(handle, name).is_ok())
        {
            checker.add_object(kind, id(handle), call.site());
        }
    }
}
