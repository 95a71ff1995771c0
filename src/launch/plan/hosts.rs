//! Names of hosts, and lists of them as in `--hosts` or the `host` key of `MPI_Comm_spawn`.
//!
//! A name that has been read is safe as a command's argument: it is no option, and no shell changes it.

use std::fmt;
use std::hash::Hash;
use std::net::Ipv6Addr;

use crate::base::settings::MAX_RANKS;
use crate::base::{Result, ensure, error};
use crate::launch::this_host;

/// The most names in a list, which bounds what a few ranges can ask for.
pub const MAX_NAMES: usize = 1 << 18;

/// A host, and whom to log in as.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName {
    pub user: Option<String>,
    pub host: String,
}

impl HostName {
    /// Reads `host` or `user@host`. The host may be an address.
    pub fn parse(text: &str) -> Result<Self> {
        let (user, host) = text.rsplit_once('@').map_or((None, text), |(user, host)| (Some(user), host));
        ensure!(is_word(host) || is_ipv6(host), Arg, "{host:?} is not a host's name or address");
        let name = Self { user: None, host: host.into() };
        user.map_or(Ok(name.clone()), |user| name.with_user(user))
    }

    pub fn with_user(self, user: &str) -> Result<Self> {
        ensure!(user.split('@').all(is_word), Arg, "{user:?} is not a user's name");
        Ok(Self { user: Some(user.into()), ..self })
    }

    /// Equal for two spellings of a name.
    pub fn key(&self) -> Self {
        Self { user: self.user.clone(), host: self.host.to_ascii_lowercase() }
    }

    /// Whether it is a name that every machine has for itself, or `this` with or without its domain.
    pub fn is_of(&self, this: &str) -> bool {
        let own = ["localhost", "127.0.0.1", "::1", this, without_domain(this)];
        self.user.is_none() && own.iter().any(|own| own.eq_ignore_ascii_case(&self.host))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "{user}@{}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

pub fn without_domain(host: &str) -> &str {
    host.split('.').next().unwrap_or_default()
}

fn is_word(text: &str) -> bool {
    let is_inner = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    (1..=255).contains(&text.len()) && !text.starts_with(['-', '.']) && text.chars().all(is_inner)
}

/// With or without an interface: `fe80::1%eth0`.
fn is_ipv6(text: &str) -> bool {
    let (address, interface) = text.split_once('%').unwrap_or((text, "any"));
    address.parse::<Ipv6Addr>().is_ok() && is_word(interface)
}

/// Cuts a list at the commas outside brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let cuts = move |letter| {
        inside = letter == '[' || inside && letter != ']';
        letter == ',' && !inside
    };
    list.split(cuts).map(str::trim)
}

/// The names that Slurm abbreviates as `rack[1-2]n[08-10,15]`.
fn expand(pattern: &str) -> Result<Vec<String>> {
    ensure!(pattern.len() <= 1 << 20, Arg, "a name is longer than any host's");
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) =
            after.split_once(']').ok_or_else(|| error!(Arg, "{pattern:?} leaves a bracket open"))?;
        ensure!(names[0].len() + before.len() <= 255, Arg, "a name is longer than any host's");
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let number = |text: &str| text.parse::<u32>().ok().filter(|_| text.len() <= 10);
            let (from, to) = (number(first).zip(number(last)).filter(|(from, to)| from <= to))
                .ok_or_else(|| error!(Arg, "{range:?} in {pattern:?} is not a range such as 1-4"))?;
            let count = (numbers.len() + (to - from) as usize + 1) * names.len();
            ensure!(count <= MAX_NAMES, Arg, "{pattern:?} stands for more than {MAX_NAMES} hosts");
            numbers.extend((from..=to).map(|number| format!("{before}{number:00$}", first.len())));
        }
        names =
            names.iter().flat_map(|name| numbers.iter().map(move |more| format!("{name}{more}"))).collect();
        rest = after;
    }
    ensure!(rest.len() <= 255, Arg, "a name is longer than any host's");
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// One mention of a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostEntry {
    pub name: HostName,
    /// The ranks that it takes in one turn, if the list says.
    pub slots: Option<usize>,
    /// The ranks that it takes at most.
    pub most: Option<usize>,
}

/// Reads `a:4,user@b,[::1]:2,n[1-3]:8`.
pub fn parse(list: &str) -> Result<Vec<HostEntry>> {
    let mut entries = Vec::new();
    // Scripts that join names leave a comma at the end.
    for item in items(list.trim_end().trim_end_matches(',')) {
        let (names, count) = split(item)?;
        let slots = count.map(|count| number(count, 0, item)).transpose()?;
        for name in names {
            entries.push(HostEntry { name: HostName::parse(&name)?, slots, most: None });
        }
        ensure!(entries.len() <= MAX_NAMES, Arg, "there are more than {MAX_NAMES} hosts");
    }
    Ok(entries)
}

/// Parts an item into its names and its count. An IPv6 address has a count only behind brackets.
fn split(item: &str) -> Result<(Vec<String>, Option<&str>)> {
    let (user, host) = item.split_at(item.rfind('@').map_or(0, |at| at + 1));
    if is_ipv6(host) {
        return Ok((vec![item.into()], None));
    }
    if let Some((address, rest)) = host.strip_prefix('[').and_then(|host| host.split_once(']'))
        && is_ipv6(address)
        && (rest.is_empty() || rest.starts_with(':'))
    {
        return Ok((vec![format!("{user}{address}")], rest.strip_prefix(':')));
    }
    let (pattern, count) = item.split_once(':').map_or((item, None), |(name, count)| (name, Some(count)));
    Ok((expand(pattern.trim_end())?, count))
}

pub fn number(text: &str, least: usize, within: &str) -> Result<usize> {
    let number = text.trim().parse().ok().filter(|number| (least..=MAX_RANKS).contains(number));
    number.ok_or_else(|| {
        error!(Arg, "the count in {within:?} must be a whole number from {least} to {MAX_RANKS}")
    })
}

/// Fails unless a list such as `localhost:4` names only this machine.
pub fn require_this(hosts: &str) -> Result<()> {
    let this = this_host();
    let entries = parse(hosts).map_err(|cause| error!(Arg, "host {hosts:?}: {cause}"))?;
    let Some(name) = entries.iter().map(|entry| &entry.name).find(|name| !name.is_of(&this)) else {
        return Ok(());
    };
    Err(error!(Arg, "host names \"{name}\", but jobs are spawned only on this machine (localhost)"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_end_of_an_address_is_no_count() {
        let read = parse("fd00::1:4,me@[fd00::1]:4,[fe80::1%eth0],").unwrap();
        let read = Vec::from_iter(read.iter().map(|entry| format!("{} {:?}", entry.name, entry.slots)));
        assert_eq!(read, ["fd00::1:4 None", "me@fd00::1 Some(4)", "fe80::1%eth0 None"]);
    }

    #[test]
    fn several_ranges_multiply_and_the_last_runs_fastest() {
        assert_eq!(expand("r[1-2]n[09-10]x").unwrap(), ["r1n09x", "r1n10x", "r2n09x", "r2n10x"]);
        assert!(expand("n[0-999][0-999]").unwrap_err().to_string().contains("more than"));
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn ranges_keep_their_order_and_their_zeros(
            ranges in prop::collection::vec((0u32..120, 0u32..4), 1..4), width in 1usize..5,
        ) {
            let text = |&(from, more): &(u32, u32)| match more {
                0 => format!("{from:0width$}"),
                _ => format!("{from:0width$}-{:0width$}", from + more),
            };
            let list = format!("a,n[{}],b", ranges.iter().map(text).collect::<Vec<_>>().join(","));
            let numbers = ranges.iter().flat_map(|&(from, more)| from..=from + more);
            let mut expected = vec!["a".to_owned()];
            expected.extend(numbers.map(|number| format!("n{number:0width$}")).chain(["b".into()]));
            prop_assert_eq!(items(&list).flat_map(|item| expand(item).unwrap()).collect::<Vec<_>>(), expected);
        }

        #[test]
        fn no_name_is_an_option_or_means_anything_to_a_shell(text in "[-a1.@:%]{0,4}[-a1 ;$`'\n*é]{0,2}") {
            if let Ok(name) = HostName::parse(&text) {
                prop_assert_eq!(name.to_string(), text.clone());
                prop_assert!(!text.starts_with('-') && !name.host.starts_with('-'));
                prop_assert!(text.bytes().all(|byte| b"-a1.@:%".contains(&byte)));
            }
        }
    }
}
