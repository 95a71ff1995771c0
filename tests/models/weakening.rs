//! The models notice when an ordering is lost.
//!
//! Each fence in `src/`, and each access there that is not relaxed, is weakened in turn. The models that reach it run
//! again in a process of their own, and one of them must fail.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex};
use std::{env, fs, thread};

/// The `file:line` to weaken. If it is empty, each is printed with the models that reach it.
const VARIABLE: &str = "MODELS_WEAKEN";

/// The lines whose ordering no model can need, by the end of their path and a part of their text.
const NOT_NEEDED: &[(&str, &str)] = &[
    // They keep the receiver's load of `next` from reading a later store, and loom has no such executions.
    ("doorbell.rs", "has_rung.swap("),
    ("doorbell.rs", "has_rung.store("),
    // A sleeper's short first sleep makes up for these, so they only spare it that.
    ("wakeup.rs", "SeqCst"),
    (".rs", "SHARED }, SeqCst"),
    // It continues the release sequence of the post.
    (".rs", "POSTED, claim.0 + PHASES"),
    // Nobody relies on what came before this flag.
    ("dekker.rs", "store(1,"),
];

/// Whether the fence or access at a place is to order nothing.
pub fn is_weakened(place: &Location<'_>) -> bool {
    static WEAKENED: LazyLock<Option<String>> = LazyLock::new(|| env::var(VARIABLE).ok());
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let Some((weakened, (_, file))) = WEAKENED.as_ref().zip(place.file().split_once("../../")) else {
        return false;
    };
    let place = format!("{file}:{}", place.line());
    if weakened.is_empty() {
        let line = format!("reached {place} {}", thread::current().name().expect("a test's name"));
        if PRINTED.lock().unwrap().insert(line.clone()) {
            eprintln!("{line}");
        }
    }
    place == *weakened
}

fn run(weakened: &str, arguments: [&str; 2]) -> Output {
    let mut models = Command::new("timeout");
    models
        .arg("600")
        .arg(env::current_exe().unwrap())
        .args(["--nocapture", "--test-threads=2"])
        .args(arguments);
    models
        .env(VARIABLE, weakened)
        .env("LOOM_MAX_PREEMPTIONS", "2")
        .env_remove("RUST_BACKTRACE")
        .output()
        .unwrap()
}

#[test]
fn a_model_fails_for_each_ordering_that_is_weakened() {
    let listing = run("", ["--skip", "weakening"]);
    assert!(listing.status.success(), "the models fail as they are");
    let (listing, mut models) = (String::from_utf8(listing.stderr).unwrap(), BTreeMap::<_, Vec<_>>::new());
    for (place, model) in listing.lines().filter_map(|line| line.strip_prefix("reached ")?.split_once(' ')) {
        models.entry(place).or_default().push(model);
    }
    assert!(models.keys().any(|place| place.starts_with("src/shm/ring.rs")), "{listing}");
    let mut unnoticed = Vec::new();
    for (place, models) in models {
        let (file, line) = place.split_once(':').unwrap();
        let source = fs::read_to_string(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let text = source.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap().trim();
        let is_excused = NOT_NEEDED.iter().any(|(end, part)| file.ends_with(end) && text.contains(part));
        // Loom reports with a panic, and aborts if a second follows it.
        let fails =
            |model| String::from_utf8_lossy(&run(place, ["--exact", model]).stderr).contains("panicked");
        if !is_excused && !models.into_iter().any(fails) {
            unnoticed.push(format!("{place}: {text}"));
        }
    }
    assert!(unnoticed.is_empty(), "no model needs the orderings of:\n{}", unnoticed.join("\n"));
}
