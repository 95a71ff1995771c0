//! Info objects. Their calls work at any time and on any thread, whatever the thread level.

use std::ffi::CStr;

use super::environment;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::info::{CHANGING, INFOS, lookup};
use crate::abi::support::handles::table;
use crate::abi::support::text::SizedText;

fn check_key(key: &[u8]) -> Result<()> {
    let (len, most) = (key.len(), MPI_MAX_INFO_KEY as usize);
    ensure!((1..=most).contains(&len), InfoKey, "key has {len} characters, but must have 1 to {most}");
    Ok(())
}

fn value_of(info: &InfoObject, key: &[u8]) -> Result<Option<Vec<u8>>> {
    check_key(key)?;
    Ok(info.now().bytes(key).map(<[u8]>::to_vec))
}

pub unsafe fn info_create_env(argc: i32, argv: *mut *mut c_char) -> Result<Info> {
    if argc <= 0 || argv.is_null() {
        return Ok(environment::describe(environment::arguments()));
    }
    // SAFETY: the standard asks for the arguments of `main`.
    let words =
        unsafe { Array::new(argv, "argv").read(argc as usize) }?.iter().take_while(|word| !word.is_null());
    // SAFETY: as above.
    let words = words.map(|&word| unsafe { CStr::from_ptr(word) }.to_bytes().to_vec());
    Ok(environment::describe(words.collect()))
}

pub unsafe fn info_free(handle: &mut MPI_Info) -> Result<()> {
    lookup(*handle, "info")?;
    ensure!(!table::is_predefined(*handle), Info, "info is MPI_INFO_ENV, which cannot be freed");
    let _changing = lock(&CHANGING);
    // SAFETY: the standard forbids using an object while it is freed, and calls keep only their own hints.
    unsafe { INFOS.remove(*handle, "info") }?;
    *handle = MPI_INFO_NULL;
    Ok(())
}

pub fn info_set(info: &InfoObject, key: &[u8], value: &[u8]) -> Result<()> {
    check_key(key)?;
    let (len, most) = (value.len(), MPI_MAX_INFO_VAL as usize);
    ensure!(len <= most, InfoValue, "value has {len} characters, but MPI_MAX_INFO_VAL is {most}");
    Arc::make_mut(&mut lock(&info.0)).set_bytes(key, value);
    Ok(())
}

pub fn info_delete(info: &InfoObject, key: &[u8]) -> Result<()> {
    check_key(key)?;
    let removed = Arc::make_mut(&mut lock(&info.0)).remove(key);
    ensure!(removed.is_some(), InfoNokey, "info has no key {:?}", String::from_utf8_lossy(key));
    Ok(())
}

pub unsafe fn info_get(info: &InfoObject, key: &[u8], longest: usize, value: TextBuffer) -> Result<bool> {
    // SAFETY: the standard asks for room for `longest` characters and a terminator.
    Ok(value_of(info, key)?.map(|found| unsafe { value.write(found, longest + 1) }).is_some())
}

pub unsafe fn info_get_string(
    info: &InfoObject,
    key: &[u8],
    room: &mut i32,
    value: SizedText,
) -> Result<bool> {
    let Some(found) = value_of(info, key)? else { return Ok(false) };
    // SAFETY: the program states the room.
    unsafe { value.write(&found, room) }?;
    Ok(true)
}

pub fn info_get_valuelen(info: &InfoObject, key: &[u8]) -> Result<(Option<usize>, bool)> {
    let len = value_of(info, key)?.map(|value| value.len());
    Ok((len, len.is_some()))
}

pub fn info_get_nkeys(info: &InfoObject) -> Result<usize> {
    Ok(info.now().keys().len())
}

pub unsafe fn info_get_nthkey(info: &InfoObject, n: i32, key: TextBuffer) -> Result<()> {
    let info = info.now();
    let entry = usize::try_from(n).ok().and_then(|n| info.key_at(n));
    let found = entry.ok_or_else(|| error!(Arg, "n is {n}, but info has {} keys", info.keys().len()))?;
    // SAFETY: the standard asks for room for the longest key and a terminator.
    unsafe { key.write(found, MPI_MAX_INFO_KEY as usize + 1) };
    Ok(())
}
