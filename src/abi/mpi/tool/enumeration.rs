//! Enumerations: the two values of a switch, and the fields of each event.

use super::common::{self, ToolId, ToolText, ready, tool_error};
use crate::abi::mpi::prelude::*;

pub(super) const NONE: ToolId = ToolId(0);
pub(super) const SWITCH: ToolId = ToolId(1);

/// The enumeration of the fields of the event at an index.
pub(super) fn fields(event: usize) -> ToolId {
    ToolId(SWITCH.0 + 1 + event)
}

/// An enumeration's name, and those of its values from zero up.
fn lookup(handle: MPI_T_enum) -> Result<(&'static str, &'static [&'static str])> {
    ready()?;
    let switch = ("switch", ["off", "on"].as_slice());
    let mut all = [switch].into_iter().chain(common::events().map(|row| (row.name, row.fields)));
    let found = handle.addr().checked_sub(SWITCH.0).and_then(|index| all.nth(index));
    found.ok_or_else(|| tool_error(MPI_T_ERR_INVALID_HANDLE))
}

pub fn t_enum_get_info(handle: MPI_T_enum, name: ToolText) -> Result<usize> {
    let (title, items) = lookup(handle)?;
    name.write(title);
    Ok(items.len())
}

pub fn t_enum_get_item(handle: MPI_T_enum, index: i32, name: ToolText) -> Result<i32> {
    name.write(common::at(lookup(handle)?.1.iter(), index)?);
    Ok(index)
}
