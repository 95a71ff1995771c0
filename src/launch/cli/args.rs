//! Reads a job's command line: `OPTIONS PROGRAM ARGS [: OPTIONS PROGRAM ARGS]...`.
//!
//! The grammar is that of other MPI launchers, which clap cannot express: a flag has one dash or two,
//! some take two values, and options start again after each colon.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::foreign::{self, Row};
use super::{allocation, configfile, nodes, rankfile};
use crate::base::settings::{Setting, SettingScope, TABLE, Value, largest_in};
use crate::base::{Result, Settings, ensure, error};
use crate::launch::{Job, NodeList, Program};

/// What a command line asks for.
#[derive(Debug)]
pub enum Invocation {
    /// The help.
    Help,
    /// The version.
    Version,
    /// A job, and a notice to show first if some flags were ignored.
    Run(Box<Job>, Option<String>),
}

/// A flag with its value.
#[derive(Clone)]
struct Given {
    setting: &'static Setting,
    value: OsString,
    /// The flag as it was written, and where.
    source: String,
}

impl Given {
    fn is(&self, flag: &str) -> bool {
        self.setting.flags[0] == flag
    }
}

/// One program, and the options for it alone.
#[derive(Default)]
struct Section {
    options: Vec<Given>,
    argv: Vec<OsString>,
}

#[derive(Default)]
struct Parser {
    /// The options for all programs.
    common: Vec<Given>,
    sections: Vec<Section>,
    /// The section being read.
    current: Section,
    /// Other launchers' options that get a notice, each with its first values.
    ignored: Vec<(String, Row, Vec<String>)>,
    is_quiet: bool,
    /// What to append to a setting once all options are known, after the value that it gets if it has none.
    suffixes: Vec<(OsString, Given)>,
    question: Option<Invocation>,
}

/// Reads the text after the launcher's name. `variable` looks into the launcher's environment.
pub fn parse(words: &[OsString], variable: impl Fn(&str) -> Option<OsString>) -> Result<Invocation> {
    let is_inherited = |name: &str| nodes::VARIABLES.contains(&name) && allocation::is_task(&variable);
    let variable = |name: &str| variable(name).filter(|_| !is_inherited(name));
    let mut parser = Parser::default();
    parser.line(words, "")?;
    if let Some(question) = parser.question {
        return Ok(question);
    }
    let flagged = parser.common.iter().any(|given| given.is("configfile"));
    if parser.sections.iter().all(|section| section.argv.is_empty()) {
        let file = parser.settings(variable)?.configfile;
        let file =
            file.ok_or_else(|| error!(Arg, "no program to run; try `rmpirun -n 4 ./app`, or --help"))?;
        parser.file(file.as_ref())?;
    } else {
        ensure!(!flagged, Arg, "give the programs either with -configfile or on the command line, not both");
    }
    let is_complete = parser.sections.iter().all(|section| !section.argv.is_empty());
    ensure!(is_complete, Arg, "a `:` needs a program on each side");

    let (mut settings, notice) = (parser.settings(variable)?, parser.notice());
    let common = applied(Settings::from_variables(variable)?, &parser.common)?;
    let own = parser.sections.iter().map(|section| applied(common.clone(), &section.options));
    let mut own = own.collect::<Result<Vec<_>>>()?;
    for own in &mut own {
        if let Some(set) = own.soft.take() {
            let most = own.ranks.ok_or_else(|| error!(Arg, "-soft needs -n, the most ranks to start"))?;
            own.ranks = Some(largest_in(&set, most).map_err(|cause| error!(Arg, "-{cause}"))?);
        }
    }
    rankfile::apply(&mut settings, &mut own, &variable)?;
    let nodes = NodeList::map_ranks(&settings, &mut own, &variable)?;
    let programs = parser.sections.into_iter().zip(own).map(|(Section { argv, .. }, own)| Program {
        argv,
        ranks: own.ranks,
        wdir: own.wdir,
        search_path: own.search_path,
        export: own.export,
        file: None,
    });
    let job = Job { settings, programs: programs.collect(), nodes };
    Ok(Invocation::Run(Box::new(job), notice))
}

fn applied(mut settings: Settings, options: &[Given]) -> Result<Settings> {
    for given in options {
        given.setting.set(&mut settings, &given.value, &given.source)?;
    }
    Ok(settings)
}

impl Parser {
    /// The job's settings. An `RMPI_*` variable that is set for the ranks counts like one of the launcher's.
    fn settings(&self, variable: impl Fn(&str) -> Option<OsString>) -> Result<Settings> {
        let all = self.common.iter().chain(self.sections.iter().flat_map(|section| &section.options));
        let exported = |name: &str| {
            let mut exports = all.clone().filter(|given| given.is("export")).rev();
            exports.find_map(|given| given.value.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        };
        let lookup = |name: &str| {
            exported(name).map(|value| OsStr::from_bytes(value).into()).or_else(|| variable(name))
        };
        let mut settings = applied(Settings::from_variables(lookup)?, &self.common)?;
        for (default, Given { setting, value, source }) in &self.suffixes {
            let mut whole = match (setting.read)(&settings) {
                Value::Text(text) if !text.is_empty() => OsStr::from_bytes(&text).to_owned(),
                _ => default.clone(),
            };
            whole.push(value);
            setting.set(&mut settings, &whole, source)?;
        }
        Ok(settings)
    }

    fn notice(&self) -> Option<String> {
        let part = |(name, row, values): &(String, Row, Vec<String>)| {
            let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) };
            format!("ignoring --{name}{values}: {}", row.text)
        };
        Some(Vec::from_iter(self.ignored.iter().map(part)).join("; "))
            .filter(|it| !it.is_empty() && !self.is_quiet)
    }

    /// Takes the programs from a file. Options on the command line apply to all of them.
    fn file(&mut self, path: &Path) -> Result<()> {
        self.common.extend(self.sections.drain(..).flat_map(|section| section.options));
        self.common.retain(|given| !given.is("configfile"));
        for (number, words) in configfile::read(path)? {
            let place = format!("{}:{number}: ", path.display());
            self.line(&words, &place)?;
            let is_misplaced =
                self.question.is_some() || self.common.iter().any(|given| given.is("configfile"));
            ensure!(!is_misplaced, Arg, "{place}this flag has no place in a config file");
            // A line may hold only options for the whole job, or end in the colon of a command line.
            self.sections.pop_if(|section| section.argv.is_empty() && section.options.is_empty());
            let complete = self.sections.last().is_none_or(|section| !section.argv.is_empty());
            ensure!(complete, Arg, "{place}there is no program after the options");
        }
        ensure!(!self.sections.is_empty(), Arg, "{} names no program", path.display());
        Ok(())
    }

    fn line(&mut self, words: &[OsString], place: &str) -> Result<()> {
        let mut words = words.iter();
        while let Some(word) = words.next().filter(|_| self.question.is_none()) {
            let section = &mut self.current;
            if word == ":" {
                ensure!(!section.argv.is_empty(), Arg, "{place}a `:` needs a program on each side");
                self.sections.push(std::mem::take(section));
            } else if !section.argv.is_empty() || !word.as_bytes().starts_with(b"-") {
                section.argv.push(word.clone());
            } else if word == "--" {
                section.argv.extend(words.by_ref().cloned());
            } else {
                self.flag(word, &mut words, place)?;
            }
        }
        self.sections.push(std::mem::take(&mut self.current));
        Ok(())
    }

    fn flag(&mut self, word: &OsStr, words: &mut std::slice::Iter<'_, OsString>, place: &str) -> Result<()> {
        let (written, mut attached) = split_flag(word);
        let name = written.strip_prefix("--").unwrap_or(&written[1..]);
        let source = format!("{place}{written}");
        let has_attached = attached.is_some();
        if self.foreign_flag(name, &source, attached, words)? {
            return Ok(());
        }
        let mut next = |what: &str| {
            let value = attached.take().or_else(|| words.next().map(OsString::as_os_str));
            value.map(OsStr::to_owned).ok_or_else(|| error!(Arg, "{source} needs {what}"))
        };
        match name {
            "h" | "help" => self.question = Some(Invocation::Help),
            "V" | "version" => self.question = Some(Invocation::Version),
            "env" | "genv" => {
                let mut value = next("a name and a value")?;
                if !value.as_bytes().contains(&b'=') {
                    value.extend([OsString::from("="), next("a name and a value")?]);
                }
                let setting = Setting::find("export").expect("the table has it");
                let list = if name == "env" { &mut self.current.options } else { &mut self.common };
                list.push(Given { setting, value, source });
            }
            _ => {
                let unknown = || {
                    let names = TABLE.iter().flat_map(|setting| setting.flags.iter().copied());
                    let near =
                        foreign::nearest(name, names.chain(foreign::rows().flat_map(|row| row.flags())));
                    let advice =
                        near.map_or("see `rmpirun --help`".into(), |it| format!("did you mean --{it}?"));
                    error!(Arg, "{place}unknown flag {}; {advice}", written.escape_debug())
                };
                let setting = Setting::find(name).ok_or_else(unknown)?;
                let value = match setting.is_switch() && !has_attached {
                    true => "1".into(),
                    false => next(&format!("a value ({})", setting.value))?,
                };
                let list = if setting.scope == SettingScope::Program {
                    &mut self.current.options
                } else {
                    &mut self.common
                };
                list.push(Given { setting, value, source });
            }
        }
        Ok(())
    }

    /// Takes a flag and its values if a row of the table of other launchers' options fits them.
    fn foreign_flag(
        &mut self,
        name: &str,
        source: &str,
        attached: Option<&OsStr>,
        words: &mut std::slice::Iter<'_, OsString>,
    ) -> Result<bool> {
        let rows = Vec::from_iter(foreign::rows().filter(|row| row.flags().any(|flag| flag == name)));
        let following =
            Vec::from_iter(attached.into_iter().chain(words.clone().take(2).map(OsString::as_os_str)));
        let items = match following.first() {
            Some(list) if foreign::LISTS.contains(&name) => list
                .as_bytes()
                .split(|&byte| byte == b',')
                .map(|item| vec![OsStr::from_bytes(item)])
                .collect(),
            _ => vec![following],
        };
        let mut taken = 0;
        for mut item in items {
            if let ("output" | "map-by", Some(value)) = (name, item.first_mut()) {
                *value = foreign::unqualified(value);
            }
            let Some((row, values)) =
                rows.iter().find_map(|row| Some((*row, row.values(item.iter().copied())?)))
            else {
                let needs = if name.ends_with("mca") { "a name and a value" } else { "a value" };
                ensure!(rows.is_empty() || Setting::find(name).is_some(), Arg, "{source} needs {needs}");
                return Ok(false);
            };
            self.treat(name, row, &values, source)?;
            taken = values.len();
        }
        words.take(taken.saturating_sub(attached.iter().len())).for_each(drop);
        Ok(true)
    }

    fn treat(&mut self, name: &str, row: Row, values: &[&[u8]], source: &str) -> Result<()> {
        match row.treatment {
            "means" | "for all" => {
                let (own, first) = (row.words(values), self.current.options.len());
                let mut own = own.iter();
                while let Some(word) = own.next() {
                    self.flag(word, &mut own, &format!("{source}: "))?;
                }
                if row.treatment == "for all" {
                    self.common.extend(self.current.options.drain(first..));
                }
            }
            "adds" => {
                let [flag, default, value] = row.words(values).try_into().expect("the table gives these");
                let setting = Setting::find(&flag.to_string_lossy()[2..]).expect("the table has it");
                self.suffixes.push((default, Given { setting, value, source: source.into() }));
            }
            "ignored" => {
                let at = self.ignored.iter().position(|(_, known, _)| *known == row).unwrap_or_else(|| {
                    self.ignored.push((name.into(), row, Vec::new()));
                    self.ignored.len() - 1
                });
                self.ignored[at]
                    .2
                    .extend(values.first().map(|it| String::from_utf8_lossy(it).escape_debug().to_string()));
            }
            "quiet" => self.is_quiet = true,
            "accepted" => {}
            _ => return Err(error!(Arg, "{source} is not supported: {}", row.text)),
        }
        Ok(())
    }
}

/// A flag with its dashes, and the value in `--flag=value` or `-n4`.
fn split_flag(word: &OsStr) -> (String, Option<&OsStr>) {
    let bytes = word.as_bytes();
    let (flag, value) = match (bytes, bytes.iter().position(|&byte| byte == b'=')) {
        ([b'-', b'n', b'0'..=b'9', ..], _) => (&bytes[..2], Some(&bytes[2..])),
        (_, Some(at)) => (&bytes[..at], Some(&bytes[at + 1..])),
        (_, None) => (bytes, None),
    };
    (String::from_utf8_lossy(flag).into_owned(), value.map(OsStr::from_bytes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn job(words: &[impl AsRef<OsStr>]) -> Result<Job> {
        let words: Vec<_> = words.iter().map(|word| word.as_ref().to_owned()).collect();
        match parse(&words, |_| None)? {
            Invocation::Run(job, _) => Ok(*job),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_variable_set_for_the_ranks_is_a_setting_and_a_flag_beats_it() {
        let settings =
            job(&["-genv", "RMPI_BANKS", "1", "-x", "RMPI_GRACE=9", "--grace=1", "a"]).unwrap().settings;
        assert_eq!((settings.banks, settings.grace.unwrap().as_secs()), (1, 1));
    }

    #[test]
    fn each_of_other_launchers_options_is_taken_or_refused_as_its_row_says() {
        for row in foreign::rows() {
            let (values, known) =
                (row.example(), ["means", "for all", "adds", "quiet", "accepted", "ignored", "refused"]);
            assert!(known.contains(&row.treatment), "{}", row.treatment);
            for flag in row.flags() {
                let mut parser = Parser::default();
                let words = [format!("-{flag}")].into_iter().chain(values.clone()).chain(["app".into()]);
                match parser.line(&Vec::from_iter(words.map(OsString::from)), "") {
                    Ok(()) => {
                        assert!(parser.question.is_some() || parser.sections[0].argv == ["app"], "{flag}")
                    }
                    Err(error) => {
                        assert_eq!(error.to_string(), format!("-{flag} is not supported: {}", row.text))
                    }
                }
            }
        }
    }

    #[test]
    fn a_qualifier_joins_the_mapping_wherever_it_stands() {
        let map_by = |words: &[&str]| job(words).unwrap().settings.map_by.unwrap();
        assert_eq!(map_by(&["--use-hwthread-cpus", "--map-by", "numa", "a"]), "numa:hwtcpus");
        assert_eq!(map_by(&["--rank-by=core", "a"]), "slot:fill");
    }

    #[test]
    fn after_two_dashes_a_colon_is_an_argument() {
        assert_eq!(job(&["--", "-a", ":", "b"]).unwrap().programs[0].argv, ["-a", ":", "b"]);
    }

    #[test]
    fn hosts_add_up_and_a_count_of_ranks_beats_them() {
        assert_eq!(job(&["-H", "localhost:2,LOCALHOST", "a"]).unwrap().programs[0].ranks, Some(3));
        assert_eq!(job(&["-host", "localhost", "a"]).unwrap().programs[0].ranks, None);
        assert_eq!(job(&["-n5", "-host", "localhost:2", "a"]).unwrap().programs[0].ranks, Some(5));
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn each_program_keeps_its_count_and_its_words(
            sections in prop::collection::vec(
                ("--?np?", any::<bool>(), 1usize..99, "[a-z/]{1,4}", prop::collection::vec("-{0,2}(n|help|x=:|é |)", 0..4)),
                1..4,
            )
        ) {
            let mut words = Vec::new();
            for (flag, attached, ranks, name, args) in &sections {
                words.extend(if *attached { vec![format!("{flag}={ranks}")] } else { vec![flag.clone(), ranks.to_string()] });
                words.extend([name].into_iter().chain(args).cloned().chain([":".into()]));
            }
            words.pop();
            let programs = job(&words).unwrap().programs;
            prop_assert_eq!(programs.len(), sections.len());
            for (program, (_, _, ranks, name, args)) in programs.iter().zip(&sections) {
                prop_assert_eq!(program.ranks, Some(*ranks));
                prop_assert_eq!(&program.argv, &[name].into_iter().chain(args).map(OsString::from).collect::<Vec<_>>());
            }
        }

        #[test]
        fn any_words_give_a_job_or_one_line(words in prop::collection::vec("-{0,3}(n|x|genv|mca|l|host|:|3|a|é|\n|)(=|=1|)", 0..7)) {
            match job(&words) {
                Ok(job) => prop_assert!(job.programs.iter().all(|program| !program.argv.is_empty())),
                Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
            }
        }
    }
}
