//! The one table of settings. A row gives a setting's field, flag, variable, help and line in the docs.
//!
//! A flag wins over its variable. The launcher hands its settings to every rank, so a job has one set.

mod values;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::values::*;
pub(crate) use self::values::{bytes, largest_in};
use super::{Result, error, lock};

/// The most ranks that a job can have.
pub const MAX_RANKS: usize = 16_384;

/// Without `--grace`, how long the ranks have once a signal has to end their job.
pub const GRACE: Duration = Duration::from_secs(3);

macro_rules! settings {
    (assign $field:expr, $value:ident) => { $field = $value.into() };
    (assign $field:expr, $value:ident, $add:ident) => { $field.$add($value) };
    ($(
        #[doc = $help:literal]
        $scope:ident $field:ident: $type:ty = $default:expr, [$($flag:literal),+] $value:literal $parse:expr $(=> $add:ident)?;
    )*) => {
        /// How a job is started and run.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct Settings {
            $(#[doc = $help] pub $field: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        /// Every setting, in the order of the help.
        pub static TABLE: &[Setting] = &[$(Setting {
            flags: &[$($flag),+],
            value: $value,
            help: $help.trim_ascii(),
            scope: SettingScope::$scope,
            assign: |settings, text| $parse(text).map(|value| settings!(assign settings.$field, value $(, $add)?)),
            read: |settings| settings.$field.show(),
        },)*];
    };
}

// The first flag names the variable. A setting with no name for its value is a switch.
settings! {
    /// Ranks to start (default: one for each core)
    Program ranks: Option<usize> = None, ["np", "n"] "N" |text| number(text, 1, MAX_RANKS);
    /// Run the ranks in this folder
    Program wdir: Option<OsString> = None, ["wdir", "wd"] "DIR" path;
    /// Look for the program in these folders first
    Program search_path: Option<OsString> = None, ["search-path", "path"] "DIR:..." path;
    /// The numbers of ranks that will do: 2,8:32:8
    Program soft: Option<String> = None, ["soft"] "SET" text;
    /// Set a variable for the ranks
    Program export: Vec<(OsString, Option<OsString>)> = Vec::new(), ["export", "x"] "NAME=VALUE" variable => push;
    /// Machines and their numbers of ranks: a:4,b:4
    Program host: Option<String> = None, ["host", "hosts", "H"] "NAME:N,..." text;
    /// Read the machines from a file, one a line
    Program hostfile: Option<OsString> = None, ["hostfile", "f", "machinefile"] "FILE" path;
    /// Ranks for each machine
    Program ppn: Option<usize> = None, ["ppn", "N", "npernode", "perhost"] "N" |text| number(text, 1, MAX_RANKS);
    /// Read each rank's machine and cores from a file
    Launcher rankfile: Option<OsString> = None, ["rankfile", "rf"] "FILE" path;
    /// Start no rank on this machine
    Launcher nolocal: bool = false, ["nolocal", "skip-launch-node"] "" switch;
    /// Reach other machines with this (default: ssh)
    Launcher remote_shell: Option<String> = None, ["remote-shell"] "COMMAND" text;
    /// Send this executable to the other machines
    Launcher send_self: bool = false, ["send-self"] "" switch;
    /// Read the programs from a file, one a line
    Launcher configfile: Option<OsString> = None, ["configfile", "app"] "FILE" path;
    /// Start each line of output with `[rank]`
    Launcher label: bool = false, ["label", "l", "prepend-rank"] "" switch;
    /// Start each line with `[1,rank]<stream>:`
    Launcher tag_output: bool = false, ["tag-output"] "" switch;
    /// Start each line with this: "%h %r: "
    Launcher prepend_pattern: Option<OsString> = None, ["prepend-pattern"] "PATTERN" pattern;
    /// Start each line with the time
    Launcher timestamp_output: bool = false, ["timestamp-output", "prepend-timestamp"] "" switch;
    /// Send each rank's stderr where its stdout goes
    Launcher merge_stderr: bool = false, ["merge-stderr-to-stdout"] "" switch;
    /// Who reads stdin: a rank, all or none (default: 0)
    Launcher stdin: Readers = Readers::Rank(0), ["stdin"] "RANK" readers;
    /// Write each rank's stdout to a file: out.%r
    Launcher stdout: Option<OsString> = None, ["stdout", "outfile-pattern"] "PATTERN" pattern;
    /// Write each rank's stderr to a file: err.%r
    Launcher stderr: Option<OsString> = None, ["stderr", "errfile-pattern"] "PATTERN" pattern;
    /// Write both to files in DIR/1/rank.N
    Launcher output_filename: Option<OsString> = None, ["output-filename"] "DIR" path;
    /// Run this rank under gdb
    Launcher debug: Option<usize> = None, ["debug"] "RANK" |text| number(text, 0, MAX_RANKS - 1);
    /// Write a page that shows where the time went
    Launcher profile: Option<OsString> = None, ["profile"] "FILE.html" path;
    /// Write a timeline of the calls, for Perfetto
    Launcher trace: Option<OsString> = None, ["trace"] "FILE.json" path;
    /// Calls that each rank keeps for the timeline
    Launcher trace_limit: Option<usize> = None, ["trace-limit"] "N" |text| number(text, 2, 100_000_000);
    /// Kill ranks this long after a signal, even if they handle it
    Launcher grace: Option<Duration> = None, ["grace"] "SECONDS" seconds;
    /// End the job after this long: 90, 10m, 2h
    Launcher timeout: Option<Duration> = None, ["timeout"] "TIME" time;
    /// Bind each rank to a core, l3, numa, package or none
    Job bind_to: Option<String> = None, ["bind-to"] "LEVEL" text;
    /// Deal ranks out by a level: numa, ppr:2:socket
    Job map_by: Option<String> = None, ["map-by"] "LEVEL" text;
    /// CPUs for each rank's threads
    Job cpus_per_rank: Option<usize> = None, ["cpus-per-rank", "cpus-per-proc"] "N" |text| number(text, 1, 1 << 14);
    /// A list of CPUs for each rank: "0;1;4-7"
    Job rank_cpus: Option<String> = None, ["rank-cpus"] "LISTS" text;
    /// Use only these cores of each machine: 0-3,8
    Job cpu_set: Option<String> = None, ["cpu-set", "cpu-list"] "CORES" text;
    /// Print each rank's CPUs before the job starts
    Job report_bindings: bool = false, ["report-bindings"] "" switch;
    /// Pretend to be this machine: "pack:2 core:4 pu:2"
    Job topology: Option<String> = None, ["topology"] "SHAPE" text;
    /// Rules for collectives, as from `rmpirun tune`
    Job tuning: Option<OsString> = None, ["tuning"] "FILE" path;
    /// MPI_UNIVERSE_SIZE (default: the CPUs or ranks)
    Job universe_size: Option<usize> = None, ["universe-size", "usize"] "N" |text| number(text, 1, 1 << 20);
    /// The first error handler, such as mpi_errors_return
    Job initial_errhandler: String = ERRHANDLERS[0].into(), ["initial-errhandler"] "NAME" errhandler;
    /// Unreceived messages a rank holds (default: 16M)
    Job buffer_budget: Buffering = Buffering { bytes: 16 << 20, grows: true }, ["buffer-budget"] "BYTES" budget;
    /// Shared boards for collectives (default: 256)
    Job banks: usize = 256, ["banks"] "N" |text| number(text, 0, 1 << 20);
    /// Let MPI_Gatherv and its kin send less than expected
    Job short_blocks: bool = false, ["short-blocks"] "" switch;
    /// Grant memory that the control group cannot hold
    Job overcommit: bool = false, ["overcommit"] "" switch;
    /// Never read or write another rank's private memory
    Job no_kernel_copy: bool = false, ["no-kernel-copy"] "" switch;
    /// Most that a rank maps for its peers; 0 is off
    Job hot_buffers: Option<usize> = None, ["hot-buffers"] "BYTES" bytes;
    /// Map a long buffer at its Nth use (default: 12)
    Job hot_after: usize = 12, ["hot-after"] "N" |text| number(text, 1, 1 << 16);
    /// Even out waiting ranks over the CPUs (default: on)
    Job balance: bool = true, ["balance"] "on/off" switch;
    /// End a deadlocked job with a report (default: on)
    Job deadlock: bool = true, ["deadlock"] "on/off" switch;
    /// Report a likely deadlock after (default: 60)
    Job stall_warning: Duration = Duration::from_secs(60), ["stall-warning"] "SECONDS" seconds;
    /// Split this machine into K nodes with a network
    Job virtual_nodes: Option<usize> = None, ["virtual-nodes"] "K" |text| number(text, 1, 1024);
    /// The libfabric to load (default: libfabric.so.1)
    Job libfabric: Option<OsString> = None, ["libfabric"] "FILE" path;
    /// Give up on a silent node after (default: 30)
    Job link_timeout: Duration = Duration::from_secs(30), ["link-timeout"] "SECONDS" seconds;
    /// Find errors that happen to work
    Job check: bool = false, ["check"] "" switch;
    /// Print which paths each rank took, as it leaves
    Job counters: bool = false, ["counters"] "" switch;
}

/// How much of the messages that it has not received yet a rank holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffering {
    /// The budget.
    pub bytes: usize,
    /// Whether it grows where nothing else lets the job go on. One that the user has set does not.
    pub grows: bool,
}

/// The ranks that read the launcher's stdin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readers {
    /// All get an empty one.
    None,
    /// Only this one.
    Rank(usize),
    /// Each gets a copy.
    All,
}

impl Readers {
    /// Whether a rank is one.
    pub fn includes(self, rank: usize) -> bool {
        self == Self::All || self == Self::Rank(rank)
    }
}

/// What a setting applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingScope {
    /// The program that it stands before.
    Program,
    /// The launcher's own work.
    Launcher,
    /// Where and how the ranks run. Subcommands that start or describe a job take these too.
    Job,
}

/// A row of the [`TABLE`].
pub struct Setting {
    /// Its flag without dashes, then the other spellings.
    pub flags: &'static [&'static str],
    /// What the help calls its value. Empty for a switch.
    pub value: &'static str,
    /// What it does.
    pub help: &'static str,
    /// What it applies to.
    pub scope: SettingScope,
    assign: fn(&mut Settings, &OsStr) -> Parsed<()>,
    /// Its value among some settings.
    pub read: fn(&Settings) -> Value,
}

/// The changes that this process has made to its job's settings.
static ADJUSTED: Mutex<Vec<(&Setting, OsString)>> = Mutex::new(Vec::new());

impl Setting {
    /// The setting with this flag, written without dashes.
    pub fn find(flag: &str) -> Option<&'static Self> {
        TABLE.iter().find(|setting| setting.flags.contains(&flag))
    }

    /// Its environment variable.
    pub fn variable(&self) -> String {
        format!("RMPI_{}", self.flags[0].to_uppercase().replace('-', "_"))
    }

    /// Whether its flag stands without a value.
    pub fn is_switch(&self) -> bool {
        self.value.is_empty()
    }

    /// Sets it from `text`. An error starts with `source`: the flag or variable as the user wrote it.
    pub fn set(&self, settings: &mut Settings, text: &OsStr, source: &str) -> Result<()> {
        (self.assign)(settings, text)
            .map_err(|wanted| error!(Arg, "{source} is {text:?}, but must be {wanted}"))
    }

    /// Whether a running rank may change it. The users of such a setting go through [`Settings::current`].
    pub fn is_adjustable(&self) -> bool {
        matches!(self.flags[0], "banks" | "buffer-budget")
    }

    /// Changes it for this process, from its next use on.
    pub fn adjust(&'static self, text: &OsStr) -> Result<()> {
        self.set(&mut Settings::default(), text, &self.variable())?;
        let mut adjusted = lock(&ADJUSTED);
        adjusted.retain(|(setting, _)| setting.flags != self.flags);
        adjusted.push((self, text.to_owned()));
        Ok(())
    }

    /// Whether this process has changed it.
    pub fn is_adjusted(&self) -> bool {
        lock(&ADJUSTED).iter().any(|(setting, _)| setting.flags == self.flags)
    }
}

impl Settings {
    /// These, with the changes that this process has made.
    pub(crate) fn current(&self) -> Cow<'_, Self> {
        let mut settings = Cow::Borrowed(self);
        for (setting, text) in lock(&ADJUSTED).iter() {
            (setting.assign)(settings.to_mut(), text).expect("`adjust` has tried it");
        }
        settings
    }

    /// How long the ranks have once a signal has to end their job.
    pub fn time_to_end(&self) -> Duration {
        self.grace.unwrap_or(GRACE)
    }

    /// The settings that the `RMPI_*` variables give.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// The same for another environment. An empty variable counts as unset.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let mut settings = Self::default();
        // Other launchers' variable comes first, so that rmpi's own wins.
        let foreign = ("MPIEXEC_TIMEOUT".to_owned(), Setting::find("timeout").expect("a flag"));
        for (name, setting) in [foreign].into_iter().chain(TABLE.iter().map(|row| (row.variable(), row))) {
            if let Some(text) = lookup(&name).filter(|text| !text.is_empty()) {
                setting.set(&mut settings, &text, &name)?;
            }
        }
        Ok(settings)
    }
}

/// A setting's value, as a tool reads it. One that is not set is zero or empty.
pub enum Value {
    Switch(bool),
    Number(u64),
    Seconds(f64),
    Text(Vec<u8>),
}

/// How a field gives its value.
trait Show {
    fn show(&self) -> Value;
}

macro_rules! shown {
    ($($type:ty => $show:expr;)*) => {$(
        impl Show for $type {
            fn show(&self) -> Value {
                let show: fn(&Self) -> Value = $show;
                show(self)
            }
        }
    )*};
}

shown! {
    bool => |&on| Value::Switch(on);
    usize => |&number| Value::Number(number as u64);
    Buffering => |budget| budget.bytes.show();
    Readers => |readers| if let Readers::Rank(rank) = readers { rank.show() } else { 0.show() };
    Duration => |time| Value::Seconds(time.as_secs_f64());
    String => |text| Value::Text(text.as_bytes().to_vec());
    OsString => |text| Value::Text(text.as_bytes().to_vec());
    Vec<(OsString, Option<OsString>)> => |variables| {
        Value::Text(variables.iter().map(|(name, _)| name.as_bytes()).collect::<Vec<_>>().join(&b' '))
    };
}

impl<T: Show + Default> Show for Option<T> {
    fn show(&self) -> Value {
        self.as_ref().map_or_else(|| T::default().show(), T::show)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_two_settings_share_a_flag() {
        let mut flags: Vec<_> = TABLE.iter().flat_map(|setting| setting.flags).collect();
        flags.sort();
        assert!(flags.windows(2).all(|pair| pair[0] != pair[1]), "{flags:?}");
    }

    #[test]
    fn a_bad_variable_is_named_with_its_value() {
        let error =
            Settings::from_variables(|name| (name == "RMPI_BANKS").then(|| "many".into())).unwrap_err();
        let expected = r#"RMPI_BANKS is "many", but must be a whole number from 0 to 1048576"#;
        assert_eq!(error.to_string(), expected);
    }

    #[test]
    fn empty_variables_leave_the_defaults() {
        assert_eq!(Settings::from_variables(|_| Some("".into())).unwrap(), Settings::default());
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn sizes_read_in_each_unit(count in 0usize..1024, power in 0usize..4, suffix in "(iB|B)?") {
            let unit = ["", "K", "m", " G"][power];
            let word = format!("{count}{unit}{}", if power > 0 { &suffix } else { "" });
            prop_assert_eq!(bytes(word.as_ref()), Ok(count << (10 * power)));
        }

        #[test]
        fn any_text_is_taken_or_refused_in_one_line(word in "[-+0-9.eEkKnaif=\n é]{0,24}") {
            for setting in TABLE {
                if let Err(error) = setting.set(&mut Settings::default(), word.as_ref(), "it") {
                    prop_assert_eq!(error.to_string().lines().count(), 1);
                }
            }
        }
    }
}
