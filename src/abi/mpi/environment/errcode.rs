//! The classes and strings of error codes, and those that the program adds.

use crate::abi::mpi::prelude::*;
use crate::abi::support::errcode::codes;

fn unknown(code: i32) -> Error {
    error!(Arg, "errorcode is {code}, which is no error code")
}

pub fn error_class(code: i32) -> Result<i32> {
    codes().class_of(code).ok_or_else(|| unknown(code))
}

pub fn words(code: i32) -> Result<Vec<u8>> {
    codes().string_of(code).ok_or_else(|| unknown(code))
}

pub unsafe fn error_string(code: i32, string: TextBuffer) -> Result<usize> {
    let words = words(code)?;
    // SAFETY: the standard asks for this much room.
    Ok(unsafe { string.write(words, MPI_MAX_ERROR_STRING as usize) })
}

pub fn add_error_code(class: i32) -> Result<i32> {
    let mut codes = codes();
    let is_class = class != MPI_SUCCESS && codes.class_of(class) == Some(class);
    ensure!(is_class, Arg, "errorclass is {class}, which is no error class");
    codes.add(Some(class))
}

pub fn add_error_string(code: i32, string: &[u8]) -> Result<()> {
    let (len, most) = (string.len(), MPI_MAX_ERROR_STRING as usize);
    ensure!(len <= most, Arg, "string has {len} characters, but MPI_MAX_ERROR_STRING is {most}");
    codes().added(code)?.string = Some(string.to_vec());
    Ok(())
}

pub fn remove_error_class(class: i32) -> Result<()> {
    let mut codes = codes();
    ensure!(codes.added(class)?.class == class, Arg, "errorclass is {class}, which is a code, not a class");
    if let Some((code, _)) = codes.added.iter().find(|&(&code, added)| added.class == class && code != class)
    {
        return Err(error!(Arg, "the class {class} still has the code {code}; remove that first"));
    }
    codes.remove(class)
}

pub fn remove_error_code(code: i32) -> Result<()> {
    let mut codes = codes();
    ensure!(codes.added(code)?.class != code, Arg, "errorcode is {code}, which is a class, not a code");
    codes.remove(code)
}

pub fn remove_error_string(code: i32) -> Result<()> {
    ensure!(codes().added(code)?.string.take().is_some(), Arg, "{code} has no string");
    Ok(())
}
