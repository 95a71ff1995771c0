//! Reads Open MPI's rank files, whose lines are `rank 0=HOST slot=CORES`.

use std::collections::BTreeMap;
use std::path::Path;

use super::allocation::Getenv;
use super::{configfile, nodes};
use crate::base::{Result, Settings, ensure, error};
use crate::launch::plan::hosts::HostName;
use crate::topo::RankCpus;

/// Turns a job's rank file, if it has one, into its first program's hosts and its lists of CPUs. It overrides any
/// other mapping.
pub fn apply(job: &mut Settings, programs: &mut [Settings], env: Getenv<'_>) -> Result<()> {
    let Some(path) = job.rankfile.as_ref().map(Path::new) else { return Ok(()) };
    job.map_by = None;
    programs.iter_mut().for_each(|own| own.ppn = None);
    let (first, others) = programs.split_first_mut().expect("a job has a program");
    let (text, file) =
        (configfile::text(path, "rank file")?, path.display().to_string().replace(char::is_control, "?"));
    let (hosts, cpus): (Vec<_>, Vec<_>) =
        ranks(&text, &file, &nodes::distinct_hosts(first, env)?)?.into_iter().unzip();
    let size = first.ranks.unwrap_or(0);
    ensure!(
        size <= hosts.len(),
        Arg,
        "{file} has no line for rank {}, and the job has {size} ranks",
        hosts.len()
    );
    // As without a file, each of several programs has one rank unless it says otherwise.
    first.ranks = first.ranks.or((!others.is_empty()).then_some(1));
    for own in others {
        (own.host, own.hostfile, own.ranks) = (None, None, own.ranks.or(Some(1)));
    }
    (first.host, first.hostfile, job.rank_cpus) = (Some(hosts.join(",")), None, Some(cpus.join(";")));
    Ok(())
}

/// Each rank's entry for `--hosts`, and its list for `--rank-cpus`. `+n0` is the first of the `known` hosts.
fn ranks(text: &str, file: &str, known: &[HostName]) -> Result<Vec<(String, String)>> {
    let mut ranks = BTreeMap::new();
    for (number, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let Some((rank, place)) =
            line(text, known).map_err(|cause| error!(Arg, "{file}:{number}: {cause}"))?
        else {
            continue;
        };
        ensure!(
            ranks.insert(rank, place).is_none(),
            Arg,
            "{file}:{number}: this is the second line for rank {rank}"
        );
    }
    let missing = (0..).find(|rank| !ranks.contains_key(rank)).filter(|&rank| rank < ranks.len().max(1));
    missing.map_or(Ok(ranks.into_values().collect()), |rank| {
        Err(error!(Arg, "{file} has no line for rank {rank}"))
    })
}

fn line(text: &str, known: &[HostName]) -> Result<Option<(usize, (String, String))>> {
    let text = text.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default();
    ensure!(
        !text.contains(['\0', char::REPLACEMENT_CHARACTER]),
        Arg,
        "this is not text in UTF-8; save the file as UTF-8"
    );
    let words =
        Vec::from_iter(text.split(|it: char| it.is_whitespace() || it == '=').filter(|it| !it.is_empty()));
    let is = |word: &str, key: &str| word.eq_ignore_ascii_case(key);
    let (rank, host, cores) = match words[..] {
        [] => return Ok(None),
        [key, rank, host, slot, ref cores @ ..]
            if is(key, "rank") && (is(slot, "slot") || is(slot, "slots")) =>
        {
            (rank, host, format!("core:{}", cores.join(" ").replace(';', ",")))
        }
        _ => return Err(error!(Arg, "a line must be like `rank 0=HOST slot=0-3`")),
    };
    let rank = rank.parse().map_err(|_| error!(Arg, "{rank:?} is not a rank's number"))?;
    let name = match host.strip_prefix("+n") {
        Some(index) => (index.parse().ok().and_then(|index: usize| known.get(index)).cloned())
            .ok_or_else(|| error!(Arg, "{host:?} is none of the job's {} hosts", known.len()))?,
        None => HostName::parse(host)?,
    };
    RankCpus::check(&cores)?;
    // Without a count a name would get all its slots, and an address takes one only behind brackets.
    let user = name.user.map_or(String::new(), |user| user + "@");
    let entry = if name.host.contains(':') {
        format!("{user}[{}]:1", name.host)
    } else {
        format!("{user}{}:1", name.host)
    };
    Ok(Some((rank, (entry, cores))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn ranks_read_back_in_any_order_whatever_ends_the_lines(
            places in prop::collection::vec(("[a-z]{1,4}", "([0-9]:)?[0-9](-9)?", " ?= ?", "( |\t| # a|)(\n|\r\n|\r){1,2}"), 1..6)
        ) {
            let line = |(rank, (host, cores, is, end)): (usize, &(_, _, _, _))| format!("rank {rank}{is}{host} slot{is}{cores}{end}");
            let text: String = places.iter().enumerate().rev().map(line).collect();
            let expected = Vec::from_iter(places.iter().map(|(host, cores, ..)| (format!("{host}:1"), format!("core:{cores}"))));
            prop_assert_eq!(ranks(&text, "f", &[]).unwrap(), expected);
        }

        #[test]
        fn any_text_gives_ranks_or_one_line_with_the_files_name(text in "(rank |slot|=|0|1|a| |\\+n|:|\\*|-|\n|é|\0){0,12}") {
            if let Err(error) = ranks(&text, "f", &[]) {
                prop_assert!(error.to_string().starts_with('f') && !error.to_string().contains(char::is_control));
            }
        }
    }
}
