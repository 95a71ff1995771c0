//! Programs that start their own ranks.
//!
//! The caller is the launcher. It names a [`function`] in a [`job_file`] and executes its own file once for each rank,
//! where [`rank`] takes over before `main`. Nothing is forked, so other threads do not matter.

mod function;
mod job_file;
mod rank;

use std::fs::File;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Serialize, de::DeserializeOwned};

use self::function::RankFunction;
use self::job_file::{JobFile, Report};
use super::communicator::Participation;
use super::values::{decode_or_error, encode};
use super::{Communicator, PANICKED, note};
use crate::base::settings::MAX_RANKS;
use crate::base::{Error, Result, Settings, ensure, error};
use crate::coll::Group;
use crate::comm::Comm;
use crate::launch::{Failure, Job, Program, SignalPolicy};
use crate::runtime::block_on;
use crate::{job, runtime};

/// Runs `function` on `ranks` new processes of this program, and returns what each returned, by rank.
///
/// ```
/// assert_eq!(rmpi::launch(3, |world| world.rank())?, [0, 1, 2]);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// A rank is a fresh execution that runs `function` in place of `main`. It has the caller's arguments,
/// environment, folder, stdout and stderr, and rank 0 has its stdin; statics have their initial values.
/// Any thread may call this, any number of times, and so may a `#[test]`.
///
/// To use `?` in the function, let it return a `Result`:
///
/// ```
/// let totals = rmpi::launch(4, |world| -> rmpi::Result<usize> {
///     let mut total = [world.rank()];
///     world.all_reduce_in_place(&mut total, rmpi::op::Sum)?;
///     Ok(total[0])
/// })?;
/// for total in totals {
///     assert_eq!(total?, 6);
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// The function cannot capture anything. [`launch_with`] passes it a value.
///
/// ```compile_fail,E0308
/// let base = 10;
/// rmpi::launch(2, |world| base + world.rank());
/// ```
///
/// # Under `rmpirun`
/// A process that `rmpirun` started, and that holds no communicator, starts nothing. It runs `function`
/// itself, on all the ranks of that job however many they are, and each gets all the results. There a
/// panic ends the job.
///
/// # Errors
/// A rank panics, aborts or dies: the others are stopped, and the error has [its rank](Error::rank) and
/// the cause. Or the ranks cannot be started, as when this code is in a shared library.
///
/// ```
/// let error = rmpi::launch(3, |world| assert!(world.rank() != 1, "no luck")).unwrap_err();
/// assert_eq!(error.rank(), Some(1));
/// assert!(error.to_string().ends_with("no luck"));
/// ```
pub fn launch<R>(ranks: usize, function: fn(&Communicator) -> R) -> Result<Vec<R>>
where
    R: Serialize + DeserializeOwned,
{
    start(ranks, &[], RankFunction::new(function))
}

/// Like [`launch`], and each rank's `function` gets a copy of `argument`.
///
/// Under `rmpirun` that is rank 0's argument.
///
/// ```
/// let words = vec!["one".to_owned(), "three".to_owned()];
/// let lengths = rmpi::launch_with(2, words, |world, words| words[world.rank()].len())?;
/// assert_eq!(lengths, [3, 5]);
/// # Ok::<(), rmpi::Error>(())
/// ```
pub fn launch_with<A, R>(ranks: usize, argument: A, function: fn(&Communicator, A) -> R) -> Result<Vec<R>>
where
    A: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
{
    start(ranks, &encode(&argument)?, RankFunction::with_argument(function))
}

fn start<R: Serialize + DeserializeOwned>(
    ranks: usize,
    argument: &[u8],
    function: RankFunction,
) -> Result<Vec<R>> {
    ensure!((1..=MAX_RANKS).contains(&ranks), Arg, "ranks is {ranks}, but a job has from 1 to {MAX_RANKS}");
    let results = match join()? {
        Some(world) => run_here(&world, argument, function)?,
        None => run_job(ranks, argument, function, show::<R>)?,
    };
    let decode =
        |rank: usize| decode_or_error(&results[rank], rank).map_err(|error| error.caused_by(Some(rank)));
    (0..results.len()).map(decode).collect()
}

/// A new communicator of the job that this process was started for, if it is free to run in that.
fn join() -> Result<Option<Communicator>> {
    if !job::is_offered_a_rank() {
        // Each of another launcher's processes would start the whole job.
        return job::bootstrap::refuse_other_launchers(false).map(|()| None);
    }
    // A program that a rank runs has that rank's ticket too, but does not become that rank.
    let Some(participation) = Participation::begin()?.filter(|_| job::is_linked()) else {
        return Ok(None);
    };
    let _call = note!(participation, MPI_Comm_create_from_group);
    let all = Group::range(runtime::engine().job().size);
    let comm = block_on(Comm::from_group(&all, b"rmpi::launch", None))?;
    Ok(comm.map(|comm| Communicator::new(comm, participation)))
}

/// Runs the function on the job that this process is in, and gathers the results.
fn run_here(world: &Communicator, argument: &[u8], function: RankFunction) -> Result<Vec<Vec<u8>>> {
    let mine = [runtime::engine().job().app, function.offsets(rank::anchor())[1]];
    let mut all = vec![mine; world.size()];
    world.all_gather(&[mine], &mut all)?;
    // Offsets can be compared within one program, whose ranks are neighbors.
    if let Some(rank) = all.windows(2).position(|pair| pair[0][0] == pair[1][0] && pair[0] != pair[1]) {
        let (next, advice) = (rank + 1, "under rmpirun, run tests with --test-threads=1");
        return Err(error!(NotSame, "ranks {rank} and {next} launch different functions; {advice}"));
    }
    let argument = world.broadcast_bytes(argument.to_vec(), 0)?;
    // Its own, so that a collective which it leaves out does not meet the gathering of the results.
    let own = world.duplicate()?;
    let result = catch_unwind(AssertUnwindSafe(|| function.call(&own, &argument)));
    let result = result.unwrap_or_else(|panic| {
        world.abort(PANICKED.into(), &format!("it panicked: {}", rank::message(&*panic)))
    });
    Ok(world.all_gather_bytes(&result)?.iter().map(<[u8]>::to_vec).collect())
}

/// Runs the function on a job of new processes, and collects the results.
fn run_job(ranks: usize, argument: &[u8], function: RankFunction, show: Show) -> Result<Vec<Vec<u8>>> {
    let problem = "code in a shared library cannot start its own ranks";
    ensure!(rank::is_in_executable(function), Spawn, "{problem}; start the program with rmpirun");
    let failed = |cause: io::Error| error!(Spawn, "cannot start the ranks: {cause}");
    // Not by its name, which may be another build's by now.
    let executable = File::open(rank::EXECUTABLE).map_err(failed)?;
    let job_file = JobFile::create(function.offsets(rank::anchor()), argument).map_err(failed)?;
    let variable = rank::variable_value(&job_file).map_err(failed)?;
    let mut argv = Vec::from_iter(std::env::args_os());
    argv.resize(argv.len().max(1), rank::EXECUTABLE.into());
    let program = Program {
        argv,
        file: Some(job_file::path(std::process::id(), &executable)),
        ranks: Some(ranks),
        export: vec![(rank::VARIABLE.into(), Some(variable.into()))],
        ..Program::default()
    };
    // The ranks' lines follow the caller's. Whoever writes next learns of a failure.
    let _ = io::stdout().flush();
    let job = Job { settings: Settings::from_env()?, programs: vec![program], nodes: None };
    let outcome = job.run_here(SignalPolicy::Leave, None);

    let reports =
        job_file.reports(ranks).map_err(|cause| error!(Other, "cannot read the results: {cause}"))?;
    outcome.map_err(|failure| explain(&failure, &reports, show))?;
    let result = |(rank, report)| match report {
        Some(Report::Returned(bytes)) => Ok(bytes),
        _ => Err(error!(ProcAborted, "rank {rank} ended without a result").caused_by(Some(rank))),
    };
    reports.into_iter().enumerate().map(result).collect()
}

/// Adds to the launcher's report what only the ranks know.
fn explain(failure: &Failure, reports: &[Option<Report>], show: Show) -> Error {
    /// That of a panic that does not unwind.
    const ABORTED: u8 = 128 + libc::SIGABRT as u8;
    /// The most ranks whose result or panic is shown.
    const MOST_SHOWN: usize = 4;
    let Failure { status, message, rank, .. } = failure;
    let error = match rank.map(|rank| (rank, reports.get(rank).and_then(Option::as_ref))) {
        Some((rank, Some(Report::Panicked(text)))) if [PANICKED, ABORTED].contains(status) => {
            error!(ProcAborted, "rank {rank} {text}")
        }
        Some((rank, _)) if message.is_empty() => {
            error!(ProcAborted, "rank {rank} ended with status {status}")
        }
        Some(_) => error!(ProcAborted, "{message}"),
        // Ranks most often wait in vain because another has returned early, with an error.
        None => {
            let lines = reports.iter().enumerate().filter_map(|(rank, report)| match report.as_ref()? {
                Report::Returned(bytes) => Some(format!("\nrank {rank} had returned {}", show(bytes, rank)?)),
                Report::Panicked(text) => Some(format!("\nrank {rank} had {text}")),
            });
            error!(Other, "{message}{}", String::from_iter(lines.take(MOST_SHOWN)))
        }
    };
    error.caused_by(*rank)
}

/// A [`show`] for one type of result.
type Show = fn(&[u8], usize) -> Option<String>;

/// The start of a rank's result, as JSON.
fn show<R: Serialize + DeserializeOwned>(bytes: &[u8], rank: usize) -> Option<String> {
    let mut text = io::Cursor::new([0; 300]);
    let is_whole = serde_json::to_writer(&mut text, &decode_or_error::<R>(bytes, rank).ok()?).is_ok();
    let start = String::from_utf8_lossy(&text.get_ref()[..text.position() as usize]);
    Some(format!("{start}{}", if is_whole { "" } else { "..." }))
}
