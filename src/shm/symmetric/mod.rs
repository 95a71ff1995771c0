//! Memory that has the same layout in every process of a node, as OpenSHMEM needs it.
//!
//! - `areas`: the mapping of all processes' areas, and moving the program's global variables into one.
//! - `image`: where those variables are.

mod areas;
mod image;

pub use areas::{Areas, is_free};
pub use image::Image;
