//! What a program's environment asks of its OpenMP runtime: how many threads, and whether and where to bind them.

use super::{CpuSet, MAX_CPUS};

/// The words of `KMP_AFFINITY` that make Intel's and LLVM's runtime bind.
const KMP_TYPES: [&str; 6] = ["compact", "scatter", "balanced", "explicit", "logical", "physical"];

/// One program's variables. What is malformed counts as unset, since the runtime will complain of it.
#[derive(Clone, Debug, Default)]
pub struct OpenMp {
    /// The threads of each rank, over all levels of nesting.
    pub threads: Option<usize>,
    /// Whether the runtime binds its threads, starting at the first CPU that its process may use.
    pub binds: bool,
    /// The CPUs that the variables name by number. The runtime uses no others.
    pub cpus: Option<CpuSet>,
}

impl OpenMp {
    /// That of this process.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let get =
            |name| lookup(name).map(|text| text.trim().to_ascii_lowercase()).filter(|text| !text.is_empty());
        let product = |list: String| {
            list.split(',')
                .filter_map(|count| count.trim().parse().ok())
                .fold(1, usize::saturating_mul)
                .max(1)
        };
        let kmp =
            get("KMP_AFFINITY").filter(|text| text.split(',').any(|word| KMP_TYPES.contains(&word.trim())));
        let (places, gomp) = (get("OMP_PLACES"), get("GOMP_CPU_AFFINITY"));
        let binds = kmp.is_some()
            || get("OMP_PROC_BIND").map_or(places.is_some() || gomp.is_some(), |policy| policy != "false");
        let cpus = match (kmp, places, gomp) {
            (Some(kmp), ..) => {
                kmp.split_once("proclist=[").and_then(|(_, rest)| ranges(rest.split(']').next()?))
            }
            (_, Some(places), _) => place_list(&places),
            (.., gomp) => gomp.and_then(|list| ranges(&list)),
        };
        Self { threads: get("OMP_NUM_THREADS").map(product), binds, cpus: cpus.filter(|_| binds) }
    }
}

fn cpu(text: &str) -> Option<usize> {
    text.parse().ok().filter(|&cpu| cpu < MAX_CPUS)
}

/// A list such as `0 3,8-14:2`. Braces only group.
fn ranges(list: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::default();
    for item in list.split([' ', ',', '{', '}']).filter(|item| !item.is_empty()) {
        let (range, stride) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((cpu(first)?..=cpu(last)?).step_by(cpu(stride).filter(|&stride| stride > 0)?));
    }
    Some(cpus)
}

/// The CPUs of a list such as `{0,1},{4:2}:3:4`. An abstract name, such as `cores`, has none.
fn place_list(list: &str) -> Option<CpuSet> {
    let place = |text: &str| match text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
        Some(inside) => intervals(inside.split(','), single),
        None => single(text),
    };
    let (list, mut is_inside) = (list.replace(char::is_whitespace, ""), false);
    let ends_item = |c| {
        is_inside = c == '{' || is_inside && c != '}';
        c == ',' && !is_inside
    };
    intervals(list.split(ends_item), place)
}

fn single(text: &str) -> Option<CpuSet> {
    Some(CpuSet::from_iter([cpu(text)?]))
}

/// The union of items of the form `BASE[:COUNT[:STRIDE]]`, less those of the form `!BASE`.
fn intervals<'a>(
    items: impl Iterator<Item = &'a str>,
    base: impl Fn(&str) -> Option<CpuSet>,
) -> Option<CpuSet> {
    let mut cpus = CpuSet::default();
    for item in items {
        if let Some(excluded) = item.strip_prefix('!') {
            cpus = cpus.without(&base(excluded)?);
            continue;
        }
        let end = item.find('}').map(|at| at + 1).or(item.find(':')).unwrap_or(item.len());
        let (first, mut numbers) = (base(&item[..end])?, item[end..].split(':').skip(1));
        let count = numbers.next().map_or(Some(1), cpu).filter(|count| count * first.len() <= MAX_CPUS)?;
        let stride: i16 = numbers.next().map_or(Ok(1), str::parse).ok()?;
        for shift in (0..count as isize).map(|step| step * isize::from(stride)) {
            cpus.extend(
                first.iter().filter_map(|cpu| cpu.checked_add_signed(shift)).filter(|&cpu| cpu < MAX_CPUS),
            );
        }
    }
    Some(cpus)
}
