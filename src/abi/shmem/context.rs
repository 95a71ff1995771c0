//! Contexts, sessions, fence and quiet.

use std::ptr;

use super::team::TeamHandle;
use super::{constants, store};
use crate::shmem::{Call, Context, ContextRef, require, runtime};

/// `shmem_ctx_t`: one of two constants, or the address of a context. Only C and [`create`] make one.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Ctx(*const Context);

impl Ctx {
    const INVALID: Self = Self(ptr::null());
    const DEFAULT: Self = Self(ptr::without_provenance(1));

    /// The context, unless this is `SHMEM_CTX_INVALID`. A destroyed one ends the job.
    fn find(self, call: Call) -> Option<&'static Context> {
        (self != Self::INVALID).then(|| {
            call.check(runtime::running());
            require!(call, self.context().is_live(), "the context has been destroyed");
            self.context()
        })
    }
}

impl ContextRef for Ctx {
    #[inline(always)]
    fn context(self) -> &'static Context {
        static WITHOUT_PES: Context = Context::new();
        match self.0.addr() {
            // SAFETY: the handle came from `create`, and contexts are never freed.
            2.. => unsafe { &*self.0 },
            1 => Context::main(),
            0 => &WITHOUT_PES,
        }
    }
}

#[inline(never)]
pub unsafe fn create(team: TeamHandle, options: i64, ctx: *mut Ctx, call: Call) -> i32 {
    let is_private = options & constants::SHMEM_CTX_PRIVATE != 0;
    let made = team.find(call).map(|found| Context::create(found.members, team.0, is_private));
    // SAFETY: the caller's promise.
    unsafe { store(made.map_or(Ctx::INVALID, |made| Ctx(made)), ctx, "ctx", call) };
    if made.is_some() { 0 } else { -1 }
}

pub fn destroy(ctx: Ctx, call: Call) {
    require!(call, ctx != Ctx::DEFAULT, "the default context cannot be destroyed");
    ctx.find(call).inspect(|context| context.destroy(call));
}

pub unsafe fn get_team(ctx: Ctx, team: *mut TeamHandle, call: Call) -> i32 {
    let found =
        ctx.find(call).map(|it| if ctx == Ctx::DEFAULT { TeamHandle::WORLD } else { TeamHandle(it.team()) });
    // SAFETY: the caller's promise.
    unsafe { store(found.unwrap_or(TeamHandle::INVALID), team, "team", call) };
    if found.is_some() { 0 } else { -1 }
}

/// A chain has a fixed length, so `total_ops` changes nothing.
pub fn session_start(ctx: Ctx, options: i64, call: Call) {
    if let Some(context) = ctx.find(call).filter(|_| options & constants::SHMEM_CTX_SESSION_BATCH != 0) {
        context.start_session();
    }
}

pub fn session_stop(ctx: Ctx, call: Call) {
    ctx.find(call).inspect(|context| context.stop_session());
}

#[inline(always)]
pub fn fence(ctx: impl ContextRef, _call: Call) {
    ctx.context().fence();
}

#[inline(always)]
pub fn quiet(ctx: impl ContextRef, call: Call) {
    ctx.context().quiet(call);
}

pub unsafe fn pe_quiet(ctx: impl ContextRef, pes: *const i32, count: usize, call: Call) {
    let context = ctx.context();
    if count > 0 && context.is_live() {
        require!(call, !pes.is_null(), "target_pes is a null pointer");
        // SAFETY: the caller's promise.
        for &pe in unsafe { std::slice::from_raw_parts(pes, count) } {
            call.check(context.check_pe(pe, ptr::null()));
        }
        context.quiet(call);
    }
}
