use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::base::seeded;

pub const EXAMPLE: &str = r#"version = 1

[[rule]]  # every collective
radix = 4

[[rule]]
collective = "allreduce"
min_bytes = "64K"
max_ranks = 16
hierarchy = "no-sockets"
radix = 2
fragment = 8_192
"#;

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let saved = format!("\u{feff}{}", EXAMPLE.trim_end().replace('\n', "\r\n"));
    assert_eq!(Tuning::parse(&saved).unwrap(), Tuning::parse(EXAMPLE).unwrap());
}

#[test]
fn a_fault_is_reported_with_its_line_and_cause() {
    for (from, to, report) in [
        ("version = 1", "", "line 1: the file must start with `version = 1`"),
        (
            "version = 1",
            "version = 2\nnew = 1",
            "line 1: version is 2, but this rmpi reads only `version = 1`",
        ),
        ("radix = 4", "radix = 3", "line 4: radix is 3, but must be a power of two from 2 to 64"),
        ("radix = 4", "radix = -4", "line 4: radix is -4, but must be a whole number"),
        ("radix = 4", "radics = 4", "line 4: unknown key `radics`, expected one of `collective`,"),
        ("radix = 4", "", "line 3: the rule sets none of"),
        ("radix = 4", "radix = 4\nradix = 4", "line 5: duplicate key"),
        ("\"allreduce\"", "\"sum\"", "line 7: unknown name `sum`, expected one of `barrier`,"),
        ("\"allreduce\"", "allreduce", "line 7: string values must be quoted"),
        ("\"64K\"", "\"64 furlongs\"", "line 8: min_bytes is \"64 furlongs\", but must be a size such as"),
        ("max_ranks", "max_bytes", "line 9: max_bytes is 16, which is below min_bytes, 65536"),
        ("8_192", "\"1M\"", "line 12: fragment is 1048576, but must be a power of two from 64 to 65536"),
        (EXAMPLE, "version = 1\n[rule]\nradix = 2", "line 2: a rule starts with [[rule]]"),
    ] {
        let error = Tuning::parse(&EXAMPLE.replace(from, to)).unwrap_err().to_string();
        assert!(error.starts_with(report), "{error}");
    }
}

#[test]
fn files_past_the_limits_are_refused() {
    let many = format!("version = 1\n{}", "[[rule]]\nradix = 2\n".repeat(1025));
    assert_eq!(
        Tuning::parse(&many).unwrap_err().to_string(),
        "line 2050: a file may have at most 1024 rules"
    );
    assert!(Tuning::read("/dev/zero".as_ref()).unwrap_err().to_string().contains("limit of 1 MiB"));
}

#[test]
fn the_manuals_example_is_a_valid_file() {
    let example =
        include_str!("../../../docs/tuning.md").split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_ne!(Tuning::parse(example).unwrap(), Tuning::default());
}

#[test]
fn a_file_that_tune_wrote_in_format_1_loads_whole() {
    let text = include_str!("../../../tests/programs/tuning_format_1.toml");
    assert_eq!(Tuning::parse(text).unwrap().to_toml(), text.split_once("\n\n").unwrap().1);
}

fn rules() -> impl Strategy<Value = Rule> {
    let range = || {
        (0..3usize, proptest::option::of(2..1usize << 40))
            .prop_map(|(min, max)| min..=max.unwrap_or(usize::MAX))
    };
    let shape = proptest::option::of(select(Shape::ALL));
    let algorithm = proptest::option::of(select(Algorithm::ALL));
    (range(), range(), shape, algorithm, 1..=6, proptest::option::of(6..=16)).prop_map(
        |(bytes, ranks, shape, algorithm, radix, fragment)| Rule {
            bytes,
            ranks,
            shape,
            algorithm,
            radix: Some(1usize << radix),
            fragment: fragment.map(|bits| 1usize << bits),
        },
    )
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn written_rules_read_back(rules in proptest::collection::vec((select(Collective::ALL), rules()), 0..6)) {
        let mut tuning = Tuning::default();
        for (collective, rule) in rules {
            tuning.add(collective, rule);
        }
        prop_assert_eq!(Tuning::parse(&tuning.to_toml()).unwrap(), tuning);
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_in_one_line(at in 0..EXAMPLE.len(), junk in "[\\[\\]\"=.\n a-z0-9é-]{0,4}") {
        if let Err(error) = Tuning::parse(&format!("{}{junk}{}", &EXAMPLE[..at], &EXAMPLE[at + 1..])) {
            let error = error.to_string();
            prop_assert!(error.starts_with("line ") && !error.contains('\n'), "{error}");
        }
    }
}
