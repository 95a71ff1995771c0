//! The file that a caller shares with the ranks it launches: the function and its argument, and then their reports.
//!
//! It is a memfd, which a rank opens through `/proc`. Both sides are one executable, so it has no version.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::function::Offsets;

/// What became of a rank's function.
pub enum Report {
    /// The encoded result.
    Returned(Vec<u8>),
    /// The words after "rank N". The function may yet catch the panic.
    Panicked(String),
}

/// Records, each a fixed head, a length, and so many bytes. A report's head is its rank, and whether that panicked.
pub struct JobFile(File);

/// How other processes open a file that a process holds.
pub fn path(process: u32, file: &impl AsRawFd) -> PathBuf {
    format!("/proc/{process}/fd/{}", file.as_raw_fd()).into()
}

impl JobFile {
    pub fn create(offsets: Offsets, argument: &[u8]) -> io::Result<Self> {
        let file = File::from(memfd_create(c"rmpi-launch", MFdFlags::MFD_CLOEXEC)?);
        write(&file, offsets, argument)?;
        Ok(Self(file))
    }

    /// Where the ranks find it.
    pub fn path(&self) -> PathBuf {
        path(std::process::id(), &self.0)
    }

    /// Each rank's result, or else its last panic: a thread that the function has left behind may panic later.
    /// Reading ends at a report that its rank's death has cut short.
    pub fn reports(mut self, ranks: usize) -> io::Result<Vec<Option<Report>>> {
        self.0.rewind()?;
        let (mut file, mut reports) = (BufReader::new(self.0), Vec::from_iter((0..ranks).map(|_| None)));
        read::<Offsets>(&mut file)?;
        while let Ok(([rank, panicked], bytes)) = read::<[u32; 2]>(&mut file)
            && let Some(report) = reports.get_mut(rank as usize)
        {
            if panicked == 0 {
                *report = Some(Report::Returned(bytes));
            } else if !matches!(report, Some(Report::Returned(_))) {
                *report = Some(Report::Panicked(String::from_utf8_lossy(&bytes).into_owned()));
            }
        }
        Ok(reports)
    }
}

/// The function's offsets, and its argument.
pub fn read_call(path: &Path) -> io::Result<(Offsets, Vec<u8>)> {
    read(File::open(path)?)
}

/// Adds a rank's report. Any thread of any rank may do so at any time.
pub fn report(path: &Path, rank: usize, report: &Report) -> io::Result<()> {
    let (panicked, bytes) = match report {
        Report::Returned(bytes) => (0, &bytes[..]),
        Report::Panicked(text) => (1, text.as_bytes()),
    };
    let file = File::options().append(true).open(path)?;
    while let Err(error) = file.lock() {
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    write(&file, [rank as u32, panicked], bytes)?;
    // Closing would not do, if another thread has forked meanwhile.
    file.unlock()
}

fn write(mut file: &File, head: impl Pod, bytes: &[u8]) -> io::Result<()> {
    file.write_all(&[bytemuck::bytes_of(&head), &(bytes.len() as u64).to_ne_bytes()].concat())?;
    file.write_all(bytes)
}

fn read<H: Pod>(mut file: impl Read) -> io::Result<(H, Vec<u8>)> {
    let (mut head, mut len, mut bytes) = (H::zeroed(), 0_u64, Vec::new());
    file.read_exact(bytemuck::bytes_of_mut(&mut head))?;
    file.read_exact(bytemuck::bytes_of_mut(&mut len))?;
    let is_whole = file.take(len).read_to_end(&mut bytes)? as u64 == len;
    if is_whole { Ok((head, bytes)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_whole_report_of_each_rank_counts() {
        let job_file = JobFile::create([1, 2], b"argument").unwrap();
        let path = job_file.path();
        report(&path, 1, &Report::Panicked("caught".into())).unwrap();
        report(&path, 0, &Report::Panicked("fatal".into())).unwrap();
        report(&path, 1, &Report::Returned(vec![7])).unwrap();
        report(&path, 2, &Report::Returned(vec![8; 100])).unwrap();
        job_file.0.set_len(job_file.0.metadata().unwrap().len() - 1).unwrap();

        let (offsets, argument) = read_call(&path).unwrap();
        assert_eq!((offsets, &argument[..]), ([1, 2], &b"argument"[..]));
        let reports = job_file.reports(3).unwrap();
        assert!(matches!(&reports[..], [Some(Report::Panicked(text)), Some(Report::Returned(bytes)), None]
            if text == "fatal" && bytes == &[7]));
    }
}
