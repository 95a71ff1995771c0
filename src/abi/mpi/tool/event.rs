//! Events: the counters that have fields. Each field is an `MPI_COUNT`, and the one source is `MPI_Wtime`'s clock.
//!
//! A callback runs as its event happens, in the middle of an MPI call, so it must at least be "restricted".

use std::cell::Cell;
use std::ptr;

use nix::sys::time::TimeValLike;
use nix::time::ClockId;

use super::common::{
    ToolHandles, ToolId, ToolText, at, events, index_of, locked, number_of, put, ready, tool_error,
};
use super::enumeration;
use crate::abi::mpi::prelude::*;
use crate::base::counters::{self, Counter, CountingGuard};
use crate::base::lock::threaded;

/// The levels of safety, which are the numbers from zero up.
const LEVELS: usize = MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE as usize + 1;

/// Translates a level of safety for the program's binary interface.
pub type SafetyTranslator = fn(MPI_T_cb_safety) -> MPI_T_cb_safety;

/// Whoever gives up the last reference ends it with [`release`].
pub(super) struct EventHandle {
    id: ToolId,
    counter: Counter,
    translate: SafetyTranslator,
    callbacks: Mutex<EventCallbacks>,
    _watch: CountingGuard,
}

pub(super) static REGISTRATIONS: Mutex<ToolHandles<Arc<EventHandle>>> = Mutex::new(ToolHandles::NONE);

#[derive(Default)]
struct EventCallbacks {
    by_level: [Option<(MPI_T_event_cb_function, UserPointer)>; LEVELS],
    on_drops: Option<MPI_T_event_dropped_cb_function>,
    /// The events that found no callback safe enough, and have not been reported.
    dropped: MPI_Count,
    on_free: Option<(MPI_T_event_free_cb_function, UserPointer)>,
}

struct Instance<'a> {
    values: &'a [i64],
    time: MPI_Count,
}

thread_local! {
    /// The event whose callbacks this thread is running: the address of an `Instance`, or null.
    /// It has no destructor, which would run before a program's exit handlers make their last calls.
    static CURRENT: Cell<MPI_T_event_instance> = const { Cell::new(ptr::null_mut()) };
}

fn nanoseconds() -> MPI_Count {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock").num_nanoseconds()
}

fn raise(counter: Counter, values: &[i64]) {
    let registrations: Vec<_> =
        lock(&REGISTRATIONS).0.values().filter(|known| known.counter == counter).cloned().collect();
    if registrations.is_empty() {
        return;
    }
    let safety = if threaded() { MPI_T_CB_REQUIRE_THREAD_SAFE } else { MPI_T_CB_REQUIRE_MPI_RESTRICTED };
    let instance = Instance { values, time: nanoseconds() };
    let handle = ptr::from_ref(&instance).cast_mut().cast();
    let outer = CURRENT.replace(handle);
    for registration in registrations {
        registration.deliver(handle, safety);
        release(registration, safety);
    }
    CURRENT.set(outer);
}

impl EventHandle {
    fn handle(&self) -> MPI_T_event_registration {
        ptr::without_provenance_mut(self.id.0)
    }

    /// The least restricted callback that is safe enough.
    fn callback(&self, safety: MPI_T_cb_safety) -> Option<(MPI_T_event_cb_function, UserPointer)> {
        lock(&self.callbacks).by_level[safety as usize..].iter().find_map(|&callback| callback)
    }

    fn deliver(&self, instance: MPI_T_event_instance, safety: MPI_T_cb_safety) {
        let Some((callback, data)) = self.callback(safety) else {
            lock(&self.callbacks).dropped += 1;
            return;
        };
        self.report_drops(safety, data);
        // SAFETY: the program gave this function for these arguments.
        unsafe { callback(instance, self.handle(), (self.translate)(safety), data.0) };
    }

    fn report_drops(&self, safety: MPI_T_cb_safety, data: UserPointer) {
        let mut callbacks = lock(&self.callbacks);
        let (dropped, handler) = (std::mem::take(&mut callbacks.dropped), callbacks.on_drops);
        drop(callbacks);
        if let Some(handler) = handler.filter(|_| dropped > 0) {
            // SAFETY: the program gave this function for these arguments.
            unsafe { handler(dropped, self.handle(), 0, (self.translate)(safety), data.0) };
        }
    }
}

/// Gives up a reference. After the last no callback runs any more, which the program may have asked to hear.
fn release(registration: Arc<EventHandle>, safety: MPI_T_cb_safety) {
    let Some(registration) = Arc::into_inner(registration) else { return };
    let data =
        registration.callback(MPI_T_CB_REQUIRE_NONE).map_or(UserPointer(ptr::null_mut()), |(_, data)| data);
    registration.report_drops(safety, data);
    let on_free = lock(&registration.callbacks).on_free;
    if let Some((callback, data)) = on_free {
        // SAFETY: the program gave this function for these arguments.
        unsafe { callback(registration.handle(), (registration.translate)(safety), data.0) };
    }
}

fn with_callbacks<T>(
    handle: MPI_T_event_registration,
    act: impl FnOnce(&mut EventCallbacks) -> Result<T>,
) -> Result<T> {
    act(&mut lock(&locked(&REGISTRATIONS)?.get(handle, MPI_T_ERR_INVALID_HANDLE)?.callbacks))
}

fn with_instance<T>(handle: MPI_T_event_instance, act: impl FnOnce(&Instance) -> Result<T>) -> Result<T> {
    ready()?;
    // SAFETY: an instance is current only while `raise` holds it, further up this thread's stack.
    let instance = unsafe { CURRENT.get().cast::<Instance>().as_ref() };
    act(instance.filter(|_| handle == CURRENT.get()).ok_or_else(|| tool_error(MPI_T_ERR_INVALID_HANDLE))?)
}

fn level(safety: MPI_T_cb_safety) -> Result<usize> {
    usize::try_from(safety).ok().filter(|&level| level < LEVELS).ok_or_else(|| tool_error(MPI_T_ERR_INVALID))
}

pub fn t_event_get_num() -> Result<usize> {
    number_of(events())
}

pub fn t_event_get_index(name: String) -> Result<usize> {
    index_of(events(), |row| row.name == name)
}

pub unsafe fn t_event_get_info(
    index: i32,
    name: ToolText,
    datatypes: Array<MPI_Datatype>,
    displacements: Array<MPI_Aint>,
    elements: *mut i32,
    description: ToolText,
) -> Result<(i32, ToolId, Info, i32)> {
    let row = at(events(), index)?;
    name.write(row.name);
    description.write(row.about);
    // SAFETY: each of the three is null, or has the room that `elements` states.
    unsafe {
        if let Some(elements) = elements.as_mut() {
            let len = usize::try_from(*elements).unwrap_or(0).min(row.fields.len());
            datatypes.write(len).unwrap_or_default().fill(MPI_COUNT);
            let offsets = (0..).step_by(size_of::<MPI_Count>());
            displacements
                .write(len)
                .unwrap_or_default()
                .iter_mut()
                .zip(offsets)
                .for_each(|(to, at)| *to = at);
            *elements = row.fields.len() as i32;
        }
    }
    Ok((
        MPI_T_VERBOSITY_TUNER_BASIC,
        enumeration::fields(index as usize),
        Info::default(),
        MPI_T_BIND_NO_OBJECT,
    ))
}

pub fn t_event_handle_alloc(index: i32, translate: SafetyTranslator) -> Result<ToolId> {
    let counter = at(events(), index)?.counter;
    counters::listen(raise);
    let make = |id| EventHandle {
        id,
        counter,
        translate,
        callbacks: Mutex::default(),
        _watch: CountingGuard::start(),
    };
    Ok(locked(&REGISTRATIONS)?.insert(|id| Arc::new(make(id))))
}

/// # Safety
/// For all that take a callback here: it can be called as the standard describes.
pub unsafe fn t_event_handle_free(
    mut handle: MPI_T_event_registration,
    data: *mut c_void,
    callback: Option<MPI_T_event_free_cb_function>,
) -> Result<()> {
    let registration = locked(&REGISTRATIONS)?.remove(&mut handle, MPI_T_ERR_INVALID_HANDLE)?;
    lock(&registration.callbacks).on_free = callback.map(|callback| (callback, UserPointer(data)));
    release(registration, MPI_T_CB_REQUIRE_NONE);
    Ok(())
}

pub unsafe fn t_event_register_callback(
    handle: MPI_T_event_registration,
    safety: MPI_T_cb_safety,
    _hints: Arc<Info>,
    data: *mut c_void,
    callback: Option<MPI_T_event_cb_function>,
) -> Result<()> {
    with_callbacks(handle, |callbacks| {
        callbacks.by_level[level(safety)?] = callback.map(|callback| (callback, UserPointer(data)));
        Ok(())
    })
}

pub unsafe fn t_event_set_dropped_handler(
    handle: MPI_T_event_registration,
    handler: Option<MPI_T_event_dropped_cb_function>,
) -> Result<()> {
    with_callbacks(handle, |callbacks| {
        callbacks.on_drops = handler;
        Ok(())
    })
}

/// No hint changes an event, so none is ever in use.
pub fn t_event_handle_get_info(handle: MPI_T_event_registration) -> Result<Info> {
    with_callbacks(handle, |_| Ok(Info::default()))
}

pub fn t_event_callback_get_info(handle: MPI_T_event_registration, safety: MPI_T_cb_safety) -> Result<Info> {
    with_callbacks(handle, |_| level(safety).map(|_| Info::default()))
}

pub unsafe fn t_event_read(instance: MPI_T_event_instance, element: i32, buffer: *mut c_void) -> Result<()> {
    // SAFETY: the standard asks for room for the element.
    with_instance(instance, |event| unsafe { put(buffer, &at(event.values.iter(), element)?.to_ne_bytes()) })
}

pub unsafe fn t_event_copy(instance: MPI_T_event_instance, buffer: *mut c_void) -> Result<()> {
    // SAFETY: the standard asks for room for all elements.
    with_instance(instance, |event| unsafe { put(buffer, bytemuck::cast_slice(event.values)) })
}

pub fn t_event_get_timestamp(instance: MPI_T_event_instance) -> Result<MPI_Count> {
    with_instance(instance, |event| Ok(event.time))
}

pub fn t_event_get_source(instance: MPI_T_event_instance) -> Result<i32> {
    with_instance(instance, |_| Ok(0))
}

const SOURCES: [(&str, &str); 1] =
    [("monotonic", "The clock of MPI_Wtime, which the ranks of a machine share")];

pub fn t_source_get_num() -> Result<usize> {
    number_of(SOURCES.iter())
}

pub fn t_source_get_info(
    index: i32,
    name: ToolText,
    description: ToolText,
) -> Result<(i32, MPI_Count, MPI_Count, Info)> {
    let (title, about) = at(SOURCES.into_iter(), index)?;
    name.write(title);
    description.write(about);
    // Two threads may run their callbacks in another order than they read the clock.
    Ok((MPI_T_SOURCE_UNORDERED, 1_000_000_000, MPI_Count::MAX, Info::default()))
}

pub fn t_source_get_timestamp(index: i32) -> Result<MPI_Count> {
    at(SOURCES.iter(), index).map(|_| nanoseconds())
}
