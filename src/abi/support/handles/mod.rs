//! The objects that the program names by handles.
//!
//! The file for each kind has its `table`, a `lookup` converter, and an `Output` that gives a new object its handle.
//!
//! A lookup gives a `'static` reference, which is good until the program frees the handle. So a body keeps none beyond its
//! call: an operation that outlasts it holds a clone.

pub mod comm;
pub mod datatype;
pub mod errhandler;
pub mod file;
pub mod group;
pub mod info;
pub mod op;
pub mod references;
pub mod request;
pub mod session;
pub mod table;
pub mod window;
