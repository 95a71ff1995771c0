//! Tuning files: TOML with a `version` and a list of `[[rule]]` tables. Only the launcher reads one.

use std::fs::File;
use std::io::Read;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Algorithm, Collective, FRAGMENTS, RADIXES, Rule, Shape, Tuning};
use crate::base::error::{ensure, error};
use crate::base::{Result, settings};

/// Raised when a key or a word changes its meaning.
const VERSION: i64 = 1;

/// Every call looks through its collective's rules, and `rmpirun tune` writes a few dozen.
const MAX_RULES: usize = 1024;
const MAX_BYTES: u64 = 1 << 20;

/// The value of a key that may be left out, with its place in the text.
type KeyValue = Option<Spanned<Value>>;

/// Read first, so that a later version is refused for that, not for its new keys.
#[derive(Deserialize)]
struct Versioned {
    version: KeyValue,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TuningFile {
    #[serde(rename = "version")]
    _version: i64,
    #[serde(default)]
    rule: Vec<Spanned<RuleTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rule]] table")]
struct RuleTable {
    collective: Option<Collective>,
    min_bytes: KeyValue,
    max_bytes: KeyValue,
    min_ranks: KeyValue,
    max_ranks: KeyValue,
    hierarchy: Option<Shape>,
    algorithm: Option<Algorithm>,
    radix: KeyValue,
    fragment: KeyValue,
}

/// What is wrong, and at which bytes of the text.
struct SyntaxError(Range<usize>, String);

impl From<toml::de::Error> for SyntaxError {
    fn from(error: toml::de::Error) -> Self {
        let cause = match error.message() {
            "invalid type: map, expected a sequence" => {
                "a rule starts with [[rule]], in double brackets".to_owned()
            }
            cause => cause.replace("unknown field", "unknown key").replace("unknown variant", "unknown name"),
        };
        Self(error.span().unwrap_or_default(), cause.replace('\n', " "))
    }
}

impl Tuning {
    /// Reads a tuning file. An error names the file, the line and the cause.
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| error!(Arg, "cannot read the tuning file {name}: {cause}"))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, Arg, "the tuning file {name} is over the limit of 1 MiB");
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|cause| error!(Arg, "tuning file {name}, {cause}"))
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        rules(text).map_err(|SyntaxError(place, cause)| {
            let line = 1 + text.bytes().take(place.start).filter(|&byte| byte == b'\n').count();
            error!(Arg, "line {line}: {cause}")
        })
    }

    /// The text of a file that [`read`](Self::read) takes back as these rules.
    pub fn to_toml(&self) -> String {
        let mut text = format!("version = {VERSION}\n");
        for (collective, rules) in Collective::ALL.iter().zip(&self.rules) {
            for rule in rules {
                let bound = |value: &usize, open: usize| (*value != open).then(|| value.to_string());
                let keys = [
                    ("min_bytes", bound(rule.bytes.start(), 0)),
                    ("max_bytes", bound(rule.bytes.end(), usize::MAX)),
                    ("min_ranks", bound(rule.ranks.start(), 0)),
                    ("max_ranks", bound(rule.ranks.end(), usize::MAX)),
                    ("hierarchy", rule.shape.map(|shape| format!("\"{shape}\""))),
                    ("algorithm", rule.algorithm.map(|algorithm| format!("\"{algorithm}\""))),
                    ("radix", rule.radix.map(|radix| radix.to_string())),
                    ("fragment", rule.fragment.map(|fragment| fragment.to_string())),
                ];
                text += &format!("\n[[rule]]\ncollective = \"{collective}\"\n");
                text.extend(
                    keys.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))),
                );
            }
        }
        text
    }
}

fn rules(text: &str) -> Result<Tuning, SyntaxError> {
    let Some(version) = toml::from_str::<Versioned>(text)?.version else {
        return Err(SyntaxError(0..0, format!("the file must start with `version = {VERSION}`")));
    };
    if version.get_ref().as_integer() != Some(VERSION) {
        let cause =
            format!("version is {}, but this rmpi reads only `version = {VERSION}`", version.get_ref());
        return Err(SyntaxError(version.span(), cause));
    }
    let tables = toml::from_str::<TuningFile>(text)?.rule;
    if let Some(extra) = tables.get(MAX_RULES) {
        return Err(SyntaxError(extra.span(), format!("a file may have at most {MAX_RULES} rules")));
    }
    let mut tuning = Tuning::default();
    for table in &tables {
        let (place, table) = (table.span(), table.get_ref());
        let rule = Rule {
            bytes: range("bytes", &table.min_bytes, &table.max_bytes)?,
            ranks: range("ranks", &table.min_ranks, &table.max_ranks)?,
            shape: table.hierarchy,
            algorithm: table.algorithm,
            radix: power_of_two("radix", &table.radix, RADIXES)?,
            fragment: power_of_two("fragment", &table.fragment, FRAGMENTS)?,
        };
        if (rule.shape, rule.algorithm, rule.radix, rule.fragment) == (None, None, None, None) {
            let cause = "the rule sets none of hierarchy, algorithm, radix and fragment";
            return Err(SyntaxError(place, cause.into()));
        }
        for &collective in table.collective.as_ref().map_or(Collective::ALL, std::slice::from_ref) {
            tuning.add(collective, rule.clone());
        }
    }
    Ok(tuning)
}

/// A whole number, or text with a unit such as "32K".
fn number(key: &str, value: &Spanned<Value>) -> Result<usize, SyntaxError> {
    let number = match value.get_ref() {
        Value::String(text) => settings::bytes(text.as_ref()),
        other => other.as_integer().and_then(|n| n.try_into().ok()).ok_or("a whole number, 0 or more".into()),
    };
    number.map_err(|wanted| {
        SyntaxError(value.span(), format!("{key} is {}, but must be {wanted}", value.get_ref()))
    })
}

fn power_of_two(
    key: &str,
    value: &KeyValue,
    range: RangeInclusive<usize>,
) -> Result<Option<usize>, SyntaxError> {
    let Some(value) = value else { return Ok(None) };
    let number = number(key, value)?;
    if number.is_power_of_two() && range.contains(&number) {
        return Ok(Some(number));
    }
    let (least, most) = range.into_inner();
    let cause = format!("{key} is {number}, but must be a power of two from {least} to {most}");
    Err(SyntaxError(value.span(), cause))
}

fn range(of: &str, min: &KeyValue, max: &KeyValue) -> Result<RangeInclusive<usize>, SyntaxError> {
    let least = min.as_ref().map_or(Ok(0), |min| number(&format!("min_{of}"), min))?;
    let Some(max) = max else { return Ok(least..=usize::MAX) };
    match number(&format!("max_{of}"), max)? {
        most if most >= least => Ok(least..=most),
        most => Err(SyntaxError(max.span(), format!("max_{of} is {most}, which is below min_{of}, {least}"))),
    }
}
