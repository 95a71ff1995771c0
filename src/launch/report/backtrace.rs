//! Symbolizes the frames that a crashed rank has left.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::symbolizer::Symbolizer;
use crate::job::memory::backtrace::{BacktraceFrame, FRAMES};

/// A line for each frame up to `main`, each after a newline.
pub fn describe(frames: &[BacktraceFrame]) -> String {
    let (mut symbolizer, mut text) = (Symbolizer::default(), String::new());
    for (number, BacktraceFrame { address, repeats, file }) in frames.iter().enumerate() {
        let path = Path::new(OsStr::from_bytes(file.split(|&byte| byte == 0).next().unwrap_or_default()));
        let location = symbolizer.find(path, *address);
        let function = location.function.as_deref();
        let mut line = format!("#{number:<2} {}", function.unwrap_or("?"));
        let _ = match (&location.line, short_name(path)) {
            (Some((source, row)), _) => write!(line, " at {source}:{row}"),
            (None, Some(name)) => write!(line, " in {name}+{address:#x}"),
            (None, None) => write!(line, " at {address:#x}, in no file"),
        };
        if *repeats > 1 {
            let _ = write!(line, " ({repeats} times)");
        }
        let _ = write!(text, "\n  {}", line.replace(char::is_control, "?"));
        if function == Some("main") {
            return text;
        }
    }
    if frames.len() == FRAMES { text + "\n  ..." } else { text }
}

/// The launcher's own libraries are loaded by way of a descriptor, and have their names behind that.
fn short_name(path: &Path) -> Option<String> {
    let behind = path.read_link().ok().filter(|_| path.starts_with("/proc"));
    let name = behind.as_deref().unwrap_or(path).file_name()?.to_string_lossy();
    Some(name.trim_start_matches("memfd:").trim_end_matches(" (deleted)").to_owned())
}
