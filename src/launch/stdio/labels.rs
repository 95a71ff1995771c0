//! What the lines of the ranks' output start with.

use std::ffi::{CStr, OsString};

use nix::time::ClockId;

use super::merger::Origin;
use super::redirect::Redirection;
use crate::base::Settings;

pub struct Labels {
    names_rank: bool,
    pub names_stream: bool,
    pattern: Option<OsString>,
    pub has_time: bool,
}

impl Labels {
    pub fn new(settings: &Settings) -> Self {
        let (pattern, has_time) = (settings.prepend_pattern.clone(), settings.timestamp_output);
        Self { names_rank: settings.label, names_stream: settings.tag_output, pattern, has_time }
    }

    /// The label for one of a rank's streams. It follows the [`time`], if there is one, and is then never empty.
    pub fn of_rank(&self, job: usize, rank: usize, stream: &str, names: &Redirection) -> String {
        let label = match &self.pattern {
            Some(pattern) => names.expand(pattern, job, rank).display().to_string(),
            None if self.names_stream => format!("[{},{rank}]<{stream}>:", job + 1),
            None if self.names_rank && job > 0 => format!("[{job}.{rank}] "),
            None if self.names_rank => format!("[{rank}] "),
            None => String::new(),
        };
        if self.has_time { format!(" {label}") } else { label }
    }

    /// What another node's lines are, which come with their labels. Only a plain label's end can be told.
    pub fn of_node(&self) -> Origin {
        let is_plain = self.pattern.is_none() && !self.has_time;
        match (self.names_stream, self.names_rank) {
            (true, _) if is_plain => Origin::Merged { label_end: b':' },
            (_, true) if is_plain => Origin::Merged { label_end: b' ' },
            _ => Origin::Labeled(String::new()),
        }
    }
}

/// The local time, as in `2031-12-24 18:30:00.250`.
pub fn time() -> String {
    let (now, mut text) = (ClockId::CLOCK_REALTIME.now().expect("Linux has this clock"), [0; 32]);
    // SAFETY: zeroes are a valid `tm`, and the calls write only that and the text, within its length.
    unsafe {
        let mut parts: libc::tm = std::mem::zeroed();
        libc::localtime_r(&now.tv_sec(), &mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%F %T".as_ptr(), &parts);
    }
    let seconds = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    format!("{seconds}.{:03}", now.tv_nsec() / 1_000_000)
}
