//! Memory that has the same layout in every process of a node, as OpenSHMEM needs it.

mod areas;
mod image;

pub use areas::{Areas, is_free};
pub use image::Image;
