//! The settings table as users see it: in the help, on subcommands, and in the docs.

use std::ffi::OsString;
use std::fmt::Write;

use clap::{Arg, ArgMatches, Command};

use crate::base::settings::{Setting, SettingScope, TABLE};
use crate::base::{Error, Settings};

/// The settings that are left out of the help, so that it fits a screen.
const RARE: &str = "hostfile ppn remote-shell send-self tag-output stderr output-filename trace-limit grace rank-cpus \
                    topology universe-size banks no-kernel-copy hot-buffers hot-after short-blocks overcommit balance \
                    stall-warning counters search-path soft rankfile nolocal prepend-pattern timestamp-output \
                    merge-stderr-to-stdout cpu-set initial-errhandler link-timeout";

fn line(setting: &Setting) -> String {
    let letter = letter(setting).map_or("   ".into(), |letter| format!("-{letter},"));
    format!("  {:26} {}\n", format!("{letter} --{} {}", setting.flags[0], setting.value), setting.help)
}

/// A line for every setting.
pub fn help_on_options() -> String {
    String::from_iter(TABLE.iter().map(line))
        + "\nAlso understood: -env, -genv, --version, and those in `rmpirun help launchers`.\n"
}

/// The launcher's help, given its subcommands.
pub fn help(subcommands: &Command) -> String {
    let mut text = String::from(
        "Usage: rmpirun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...\n\
         Example: rmpirun cc heat.c -o heat && rmpirun -n 4 ./heat\n\n",
    );
    let is_common = |setting: &&Setting| !RARE.split(' ').any(|rare| rare == setting.flags[0]);
    text.extend(TABLE.iter().filter(is_common).map(line));
    let names: Vec<_> = subcommands.get_subcommands().map(Command::get_name).collect();
    text += "\nA flag takes one dash or two, and has a variable: --bind-to is RMPI_BIND_TO.\n";
    let [first, second] = <[_; 2]>::from(names.split_at(names.len().div_ceil(2))).map(|half| half.join(", "));
    text += &format!("Commands: {first},\n          {second}\n");
    text + "More: rmpirun help COMMAND, rmpirun help options, rmpirun help launchers\n"
}

/// Makes a subcommand's help fit a screen: of its [`JobOptions`] but `-n`, that gives only the names.
pub fn abridged(mut subcommand: Command) -> Command {
    const WIDTH: usize = 80;
    let mut names = String::new();
    for setting in for_subcommands(true).filter(|setting| letter(setting) != Some('n')) {
        let name = setting.flags[0];
        if subcommand.get_arguments().any(|arg| arg.get_id() == name && !arg.is_hide_set()) {
            subcommand = subcommand.mut_arg(name, |arg| arg.hide(true));
            let is_full = names.lines().last().is_none_or(|line| line.len() + 3 + name.len() > WIDTH);
            let _ = write!(names, "{} --{name}", if is_full { "\n " } else { "" });
        }
    }
    match subcommand.get_after_help().filter(|_| !names.is_empty()).map(ToString::to_string) {
        Some(rest) => subcommand.after_help(format!("As in `rmpirun help options`:{names}\n\n{rest}")),
        None => subcommand,
    }
}

/// Adds a job's options and its program to the subcommands. The result only describes: it parses nothing.
pub fn with_job_options(subcommands: Command) -> Command {
    let program = Arg::new("PROGRAM").help("The program and its arguments").num_args(1..);
    let program = program.trailing_var_arg(true).value_hint(clap::ValueHint::CommandWithArguments);
    subcommands.args(TABLE.iter().map(arg)).arg(program)
}

fn letter(setting: &Setting) -> Option<char> {
    setting.flags.iter().find(|flag| flag.len() == 1)?.chars().next()
}

/// Rewrites `-np` as `--np`, and so for every setting, since clap reads one dash as a run of letters.
pub fn with_two_dashes(word: &OsString) -> OsString {
    let flag = word.to_str().and_then(|word| word.strip_prefix('-')?.split('=').next());
    match flag.filter(|flag| flag.len() > 1).and_then(Setting::find) {
        Some(_) => ["-".as_ref(), word.as_os_str()].into_iter().collect(),
        None => word.clone(),
    }
}

/// With `#[command(flatten)]`, gives a subcommand `-n` and the settings for where and how ranks run. With
/// `HOSTS`, also those that name and reach other machines.
pub struct JobOptions<const HOSTS: bool = false>(pub Settings);

const FOR_HOSTS: [&str; 5] = ["host", "hostfile", "ppn", "remote-shell", "send-self"];

/// Keeps an option for several machines out of the help of a subcommand that takes it only to refuse it.
pub fn on_one_machine(arg: Arg) -> Arg {
    let name = arg.get_id().as_str();
    if FOR_HOSTS.contains(&name) || name == "virtual-nodes" { arg.hide(true) } else { arg }
}

fn for_subcommands(hosts: bool) -> impl Iterator<Item = &'static Setting> {
    let is_for_hosts = move |setting: &Setting| hosts && FOR_HOSTS.contains(&setting.flags[0]);
    TABLE
        .iter()
        .filter(move |it| it.scope == SettingScope::Job || letter(it) == Some('n') || is_for_hosts(it))
}

fn arg(setting: &'static Setting) -> Arg {
    let arg = Arg::new(setting.flags[0])
        .long(setting.flags[0])
        .short(letter(setting))
        .aliases(setting.flags[1..].iter().filter(|flag| flag.len() > 1))
        .help(setting.help)
        .value_parser(clap::value_parser!(OsString));
    if setting.is_switch() {
        arg.num_args(0).default_missing_value("1")
    } else {
        arg.value_name(setting.value).allow_negative_numbers(true)
    }
}

impl<const HOSTS: bool> clap::Args for JobOptions<HOSTS> {
    fn augment_args(command: Command) -> Command {
        command.args(for_subcommands(HOSTS).map(arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const HOSTS: bool> clap::FromArgMatches for JobOptions<HOSTS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut options = Self(Settings::from_env().map_err(usage)?);
        options.update_from_arg_matches(matches)?;
        Ok(options)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in for_subcommands(HOSTS) {
            if let Some(text) = matches.get_one::<OsString>(setting.flags[0]) {
                setting.set(&mut self.0, text, &format!("--{}", setting.flags[0])).map_err(usage)?;
            }
        }
        Ok(())
    }
}

fn usage(error: Error) -> clap::Error {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting_as_the_table_has_it() {
        let mut table = String::from("| flag | also | variable | meaning |\n|---|---|---|---|\n");
        for setting in TABLE {
            let flag = format!("--{} {}", setting.flags[0], setting.value);
            let others: Vec<_> = setting.flags[1..].iter().map(|flag| format!("`-{flag}`")).collect();
            let (flag, others, variable) = (flag.trim(), others.join(", "), setting.variable());
            let help = setting.help;
            writeln!(table, "| `{flag}` | {others} | `{variable}` | {help} |").unwrap();
        }
        let manual = include_str!("../../../docs/running.md");
        assert!(manual.contains(&(table.clone() + "\n")), "docs/running.md needs this table:\n{table}");
    }
}
