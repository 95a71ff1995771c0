//! Teams by handle, and the teams that stand for active sets.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use super::{constants, store};
use crate::base::error::error;
use crate::base::lock::lock;
use crate::shmem::{Call, Context, Members, Team, require, runtime};

/// `shmem_team_t`: a number that is never used twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct TeamHandle(pub(super) usize);

/// `shmem_team_config_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TeamConfig {
    /// Contexts need no reserving, so it is only kept.
    num_contexts: i32,
}

struct TeamRegistry {
    live: BTreeMap<TeamHandle, (Arc<Team>, TeamConfig)>,
    last: TeamHandle,
    /// By their members and a salt. They stay for good, since no call ends one.
    active_sets: Option<rustc_hash::FxHashMap<(Members, u64), &'static Team>>,
}

fn teams() -> MutexGuard<'static, TeamRegistry> {
    static TEAMS: Mutex<TeamRegistry> =
        Mutex::new(TeamRegistry { live: BTreeMap::new(), last: TeamHandle::SHARED, active_sets: None });
    lock(&TEAMS)
}

/// A team, for the length of a call.
pub enum TeamRef {
    Lasting(&'static Team),
    Split(Arc<Team>),
}

impl Deref for TeamRef {
    type Target = Team;

    #[inline(always)]
    fn deref(&self) -> &Team {
        match self {
            Self::Lasting(team) => team,
            Self::Split(team) => team,
        }
    }
}

impl TeamHandle {
    pub const INVALID: Self = Self(0);
    pub const WORLD: Self = Self(1);
    const SHARED: Self = Self(2);

    /// The team, unless this is `SHMEM_TEAM_INVALID`. Any other handle without a team ends the job.
    #[inline]
    pub(super) fn find(self, call: Call) -> Option<TeamRef> {
        let world = call.check(runtime::running());
        Some(match self {
            Self::INVALID => return None,
            Self::WORLD => TeamRef::Lasting(&world.team),
            Self::SHARED => TeamRef::Lasting(&world.shared),
            _ => {
                let team = teams().live.get(&self).map(|(team, _)| Arc::clone(team));
                let unknown = || error!(Arg, "the team has been destroyed, or was never made");
                TeamRef::Split(call.check(team.ok_or_else(unknown)))
            }
        })
    }
}

/// The team of an active set that this PE must be in.
pub(super) fn active_set([start, log_stride, size]: [i32; 3], work: *const u8, call: Call) -> TeamRef {
    let world = call.check(runtime::running());
    let stride = if size == 1 { Some(1) } else { (0..31).contains(&log_stride).then(|| 1 << log_stride) };
    let members = stride.and_then(|stride| world.team.members.subset(start, stride, size));
    let set = format_args!("the active set (PE_start {start}, logPE_stride {log_stride}, PE_size {size})");
    let Some(members) = members else {
        call.fail(error!(Arg, "{set} is not within the PEs 0 to {}", world.team.members.size - 1))
    };
    require!(call, members.number_of(world.me()).is_some(), "PE {} is not in {set}", world.me());
    // Threads may run collectives on one set at once, if each has a work array of its own.
    let salt =
        if world.has_threads() { crate::shmem::address::own_offset(work, 1, 1, call) as u64 } else { 0 };
    let make = || &*Box::leak(Box::new(world.team.active_set(members, salt)));
    TeamRef::Lasting(teams().active_sets.get_or_insert_default().entry((members, salt)).or_insert_with(make))
}

pub fn my_pe(team: TeamHandle, call: Call) -> i32 {
    team.find(call).map_or(-1, |team| team.me())
}

pub fn n_pes(team: TeamHandle, call: Call) -> i32 {
    team.find(call).map_or(-1, |team| team.members.size as i32)
}

pub fn translate_pe(from: TeamHandle, pe: i32, to: TeamHandle, call: Call) -> i32 {
    let both = from.find(call).zip(to.find(call));
    both.and_then(|(from, to)| to.members.number_of(from.members.get(pe)?)).unwrap_or(-1)
}

pub unsafe fn get_config(team: TeamHandle, mask: i64, config: *mut TeamConfig, call: Call) -> i32 {
    if team.find(call).is_none() {
        return -1;
    }
    if mask & constants::SHMEM_TEAM_NUM_CONTEXTS != 0 {
        let kept = teams().live.get(&team).map(|&(_, config)| config);
        // SAFETY: the caller's promise.
        unsafe { store(kept.unwrap_or_default(), config, "config", call) };
    }
    0
}

/// A new team's configuration, the mask for that, and the variable for its handle.
pub struct NewTeam(pub *const TeamConfig, pub i64, pub *mut TeamHandle);

impl NewTeam {
    unsafe fn receive(self, team: Option<Team>, call: Call) {
        let Self(config, mask, variable) = self;
        let handle = team.map_or(TeamHandle::INVALID, |team| {
            let is_given = mask & constants::SHMEM_TEAM_NUM_CONTEXTS != 0;
            require!(call, !is_given || !config.is_null(), "config is a null pointer, but its mask is not 0");
            // SAFETY: the caller's promise.
            let config = if is_given { unsafe { *config } } else { TeamConfig::default() };
            let TeamRegistry { live, last, .. } = &mut *teams();
            last.0 += 1;
            live.insert(*last, (Arc::new(team), config));
            *last
        });
        // SAFETY: the caller's promise.
        unsafe { store(handle, variable, "the new team", call) }
    }
}

/// Gives each child the team of the members that `choose` names, if it names any.
unsafe fn split<const N: usize>(
    parent: TeamHandle,
    children: [NewTeam; N],
    call: Call,
    choose: impl FnOnce(&Team) -> Option<[Members; N]>,
) -> i32 {
    let parent = parent.find(call);
    let chosen = parent.as_deref().and_then(|parent| {
        let _note = call.note();
        call.check(parent.sync());
        Some((parent, choose(parent)?))
    });
    for (index, child) in children.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { child.receive(chosen.and_then(|(parent, members)| parent.split(members[index])), call) };
    }
    if chosen.is_some() { 0 } else { -1 }
}

pub unsafe fn split_strided(
    parent: TeamHandle,
    [start, stride, size]: [i32; 3],
    child: NewTeam,
    call: Call,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { split(parent, [child], call, |parent| Some([parent.members.subset(start, stride, size)?])) }
}

pub unsafe fn split_2d(parent: TeamHandle, xrange: i32, row: NewTeam, column: NewTeam, call: Call) -> i32 {
    let choose = |parent: &Team| {
        let (me, all, size) = (parent.me(), parent.members, parent.members.size as i32);
        let width = Some(xrange.min(size)).filter(|&width| width > 0)?;
        let (x, first) = (me % width, me / width * width);
        Some([
            all.subset(first, 1, width.min(size - first))?,
            all.subset(x, width, (size - x - 1) / width + 1)?,
        ])
    };
    // SAFETY: the caller's promise.
    unsafe { split(parent, [row, column], call, choose) }
}

pub fn destroy(team: TeamHandle, call: Call) {
    if let Some(found) = team.find(call) {
        require!(call, matches!(found, TeamRef::Split(_)), "a predefined team cannot be destroyed");
        Context::all().filter(|context| context.team() == team.0).for_each(|context| context.destroy(call));
        teams().live.remove(&team);
    }
}

pub(super) fn destroy_all() {
    teams().live.clear();
}
