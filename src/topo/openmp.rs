//! What a program's environment asks of its OpenMP runtime: how many threads, and whether and where to bind them.

use super::{CpuSet, MAX_CPUS};

const OMP_PLACES: &str = "OMP_PLACES";
const GOMP_CPU_AFFINITY: &str = "GOMP_CPU_AFFINITY";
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
    /// The variable that the runtime takes those from, unless that is `KMP_AFFINITY`.
    pub places: Option<OmpPlaces>,
}

/// A variable that lists places by the numbers of their CPUs.
#[derive(Clone, Debug)]
pub struct OmpPlaces {
    pub name: &'static str,
    /// Its value as the user gave it.
    pub text: String,
    list: Vec<CpuSet>,
}

impl OmpPlaces {
    /// Its value for a process that is bound to `cpus`, since a runtime warns of places that it cannot use.
    /// It stays as it is where all places would be left, or none.
    pub fn within(&self, cpus: &CpuSet) -> String {
        let kept = self.list.iter().map(|place| place.intersection(cpus));
        let kept = Vec::from_iter(kept.filter(|place| !place.is_empty()));
        if kept.is_empty() || kept == self.list {
            return self.text.clone();
        }
        let words = |place: &CpuSet| {
            let numbers = Vec::from_iter(place.iter().map(|cpu| cpu.to_string())).join(",");
            if self.name == OMP_PLACES { format!("{{{numbers}}}") } else { numbers }
        };
        Vec::from_iter(kept.iter().map(words)).join(",")
    }
}

impl OpenMp {
    /// That of this process.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let get =
            |name| lookup(name).map(|text| text.trim().to_ascii_lowercase()).filter(|text| !text.is_empty());
        let count = |text: &str| text.trim().parse().ok();
        let product = |list: String| list.split(',').filter_map(count).fold(1, usize::saturating_mul).max(1);
        let kmp =
            get("KMP_AFFINITY").filter(|text| text.split(',').any(|word| KMP_TYPES.contains(&word.trim())));
        let (places, gomp) = (get(OMP_PLACES), get(GOMP_CPU_AFFINITY));
        let binds = kmp.is_some()
            || get("OMP_PROC_BIND").map_or(places.is_some() || gomp.is_some(), |policy| policy != "false");
        let listed = match places {
            Some(places) => place_list(&places).map(|list| (OMP_PLACES, list)),
            None => gomp.and_then(|list| Some((GOMP_CPU_AFFINITY, ranges(&list)?))),
        };
        let listed = listed.filter(|_| binds && kmp.is_none());
        let places = listed.and_then(|(name, list)| Some(OmpPlaces { name, text: lookup(name)?, list }));
        let by_kmp = kmp.and_then(|kmp| ranges(kmp.split_once("proclist=[")?.1.split(']').next()?));
        let cpus = by_kmp.as_deref().or(places.as_ref().map(|places| &places.list[..])).map(union);
        Self { threads: get("OMP_NUM_THREADS").map(product), binds, cpus, places }
    }
}

fn union(places: &[CpuSet]) -> CpuSet {
    places.iter().flat_map(CpuSet::iter).collect()
}

fn cpu(text: &str) -> Option<usize> {
    text.parse().ok().filter(|&cpu| cpu < MAX_CPUS)
}

/// A place for each CPU of a list such as `0 3,8-14:2`. Braces only group.
fn ranges(list: &str) -> Option<Vec<CpuSet>> {
    let mut places = Vec::new();
    for item in list.split([' ', ',', '{', '}']).filter(|item| !item.is_empty()) {
        let (range, stride) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let cpus = (cpu(first)?..=cpu(last)?).step_by(cpu(stride).filter(|&stride| stride > 0)?);
        places.extend(cpus.map(|cpu| CpuSet::from_iter([cpu])));
        if places.len() > MAX_CPUS {
            return None;
        }
    }
    Some(places)
}

/// The places of a list such as `{0,1},{4:2}:3:4`. An abstract name, such as `cores`, has none.
fn place_list(list: &str) -> Option<Vec<CpuSet>> {
    let place = |text: &str| match text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
        Some(inside) => intervals(inside.split(','), single).as_deref().map(union),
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

/// The places of items of the form `BASE[:COUNT[:STRIDE]]`, less those of the form `!BASE`.
fn intervals<'a>(
    items: impl Iterator<Item = &'a str>,
    base: impl Fn(&str) -> Option<CpuSet>,
) -> Option<Vec<CpuSet>> {
    let mut places = Vec::new();
    for item in items {
        if let Some(excluded) = item.strip_prefix('!') {
            let excluded = base(excluded)?;
            places.retain(|place| *place != excluded);
            continue;
        }
        let end = item.find('}').map(|at| at + 1).or(item.find(':')).unwrap_or(item.len());
        let (first, mut numbers) = (base(&item[..end])?, item[end..].split(':').skip(1));
        let fits = |count: &usize| places.len() + count * first.len().max(1) <= MAX_CPUS;
        let count = numbers.next().map_or(Some(1), cpu).filter(fits)?;
        let stride: i16 = numbers.next().map_or(Ok(1), str::parse).ok()?;
        for shift in (0..count as isize).map(|step| step * isize::from(stride)) {
            let cpus = first.iter().filter_map(|cpu| cpu.checked_add_signed(shift));
            places.push(cpus.filter(|&cpu| cpu < MAX_CPUS).collect());
        }
    }
    Some(places)
}
