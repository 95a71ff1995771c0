//! Selection: which hierarchy, algorithm, radix and fragment size a call uses.
//!
//! A choice depends only on the job's locality, the user's rules (`job::tuning`) and the call's arguments, so all members
//! of a team make the same one. None changes the reduction tree.
//!
//! - `params`: the arguments that count.
//! - `tuned`: the choice within a node, which the user's rules override.
//! - `fixed`: the thresholds between algorithms that no rule changes.

pub mod fixed;
pub mod params;
pub mod tuned;
