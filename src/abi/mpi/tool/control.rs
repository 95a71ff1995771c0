//! Control variables: the settings that a whole job shares, under the names of their `RMPI_*` variables.

use super::common::{
    ToolHandles, ToolId, ToolText, at, index_of, locked, number_in, number_of, put, tool_error,
};
use super::enumeration;
use crate::abi::mpi::prelude::*;
use crate::base::Settings;
use crate::base::settings::{Setting, SettingScope, TABLE, Value};
use crate::job::is_offered_a_rank;

/// The room that a tool is told to have for a text that is not known yet. It holds any path.
const UNKNOWN_TEXT: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct CvarHandle {
    setting: &'static Setting,
    /// The number of elements that the program was told of.
    count: usize,
}

pub(super) static HANDLES: Mutex<ToolHandles<CvarHandle>> = Mutex::new(ToolHandles::NONE);

pub(super) fn all() -> impl Iterator<Item = &'static Setting> {
    TABLE.iter().filter(|setting| setting.scope != SettingScope::Program)
}

/// A rank learns its launcher's flags when it joins the job. Before that it could only guess.
fn value(setting: &Setting) -> Result<Value> {
    let settings = match runtime::joined() {
        Some(job) => Some(job.settings.clone()),
        None if setting.is_adjusted() => Some(Settings::default()),
        None => Settings::from_env().ok().filter(|_| !is_offered_a_rank()),
    };
    let settings = settings.ok_or_else(|| tool_error(MPI_T_ERR_NOT_ACCESSIBLE))?;
    Ok((setting.read)(&settings.current()))
}

fn lookup(handle: MPI_T_cvar_handle) -> Result<CvarHandle> {
    locked(&HANDLES)?.get(handle, MPI_T_ERR_INVALID_HANDLE).copied()
}

pub fn t_cvar_get_num() -> Result<usize> {
    number_of(all())
}

pub fn t_cvar_get_index(name: String) -> Result<usize> {
    index_of(all(), |setting| setting.variable() == name)
}

pub fn t_cvar_get_info(
    index: i32,
    name: ToolText,
    description: ToolText,
) -> Result<(i32, MPI_Datatype, ToolId, i32, i32)> {
    let setting = at(all(), index)?;
    name.write(&setting.variable());
    description.write(setting.help);
    let (datatype, values) = match (setting.read)(&Settings::default()) {
        Value::Switch(_) => (MPI_INT, enumeration::SWITCH),
        Value::Number(_) => (MPI_UNSIGNED_LONG_LONG, enumeration::NONE),
        Value::Seconds(_) => (MPI_DOUBLE, enumeration::NONE),
        Value::Text(_) => (MPI_CHAR, enumeration::NONE),
    };
    let (verbosity, scope) = match setting.is_adjustable() {
        true => (MPI_T_VERBOSITY_TUNER_BASIC, MPI_T_SCOPE_ALL_EQ),
        false => (MPI_T_VERBOSITY_USER_BASIC, MPI_T_SCOPE_READONLY),
    };
    Ok((verbosity, datatype, values, MPI_T_BIND_NO_OBJECT, scope))
}

pub fn t_cvar_handle_alloc(index: i32, _object: *mut c_void) -> Result<(ToolId, usize)> {
    let setting = at(all(), index)?;
    let count = match ((setting.read)(&Settings::default()), value(setting)) {
        (_, Ok(Value::Text(text))) => text.len() + 1,
        (Value::Text(_), _) => UNKNOWN_TEXT,
        _ => 1,
    };
    Ok((locked(&HANDLES)?.insert(|_| CvarHandle { setting, count }), count))
}

pub fn t_cvar_handle_free(handle: &mut MPI_T_cvar_handle) -> Result<()> {
    locked(&HANDLES)?.remove(handle, MPI_T_ERR_INVALID_HANDLE).map(drop)
}

pub unsafe fn t_cvar_read(handle: MPI_T_cvar_handle, buffer: *mut c_void) -> Result<()> {
    let CvarHandle { setting, count } = lookup(handle)?;
    let bytes = match value(setting)? {
        Value::Switch(on) => i32::from(on).to_ne_bytes().to_vec(),
        Value::Number(number) => number.to_ne_bytes().to_vec(),
        Value::Seconds(seconds) => seconds.to_ne_bytes().to_vec(),
        Value::Text(text) => text.into_iter().take(count - 1).chain([0]).collect(),
    };
    // SAFETY: the standard asks for room for `count` elements of the variable's type.
    unsafe { put(buffer, &bytes) }
}

pub unsafe fn t_cvar_write(handle: MPI_T_cvar_handle, buffer: *mut c_void) -> Result<()> {
    let setting = lookup(handle)?.setting;
    if !setting.is_adjustable() {
        return Err(tool_error(MPI_T_ERR_CVAR_SET_NEVER));
    }
    // SAFETY: the standard asks for a value of the variable's type, and all that can be set are numbers.
    setting.adjust(unsafe { number_in(buffer) }?.to_string().as_ref())
}
