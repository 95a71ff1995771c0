//! Reads lists of hosts, as in `--hosts` or the `host` key of `MPI_Comm_spawn`.

use super::host_name::{self, HostName, MAX_NAMES};
use crate::base::error::{Result, ensure, error};
use crate::base::settings::MAX_RANKS;
use crate::launch::this_host;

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
    for item in host_name::items(list.trim_end().trim_end_matches(',')) {
        let (names, count) = split(item)?;
        let slots = count.map(|count| number(count, 1, item)).transpose()?;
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
    if host_name::is_ipv6(host) {
        return Ok((vec![item.into()], None));
    }
    if let Some((address, rest)) = host.strip_prefix('[').and_then(|host| host.split_once(']'))
        && host_name::is_ipv6(address)
        && (rest.is_empty() || rest.starts_with(':'))
    {
        return Ok((vec![format!("{user}{address}")], rest.strip_prefix(':')));
    }
    let (pattern, count) = item.split_once(':').map_or((item, None), |(name, count)| (name, Some(count)));
    Ok((host_name::expand(pattern.trim_end())?, count))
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
    use super::*;

    #[test]
    fn the_end_of_an_address_is_no_count() {
        let read = parse("fd00::1:4,me@[fd00::1]:4,[fe80::1%eth0],").unwrap();
        let read = Vec::from_iter(read.iter().map(|entry| format!("{} {:?}", entry.name, entry.slots)));
        assert_eq!(read, ["fd00::1:4 None", "me@fd00::1 Some(4)", "fe80::1%eth0 None"]);
    }
}
