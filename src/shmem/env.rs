//! The specification's environment variables, and the lines that are printed for the user.

use std::io::Write;

use crate::base::Result;
use crate::base::error::error;

pub const LARGEST_HEAP: usize = 1 << 46;

/// Each has the prefix `SHMEM_`, or the deprecated `SMA_`.
pub const HELP: &str = "\
SHMEM_SYMMETRIC_SIZE  bytes in each PE's symmetric heap, such as 512M or 1.5G (default: the machine's memory)
SHMEM_VERSION         if set, PE 0 prints the library's version at the start
SHMEM_INFO            if set, PE 0 prints this text at the start
SHMEM_DEBUG           if set, each PE prints where its symmetric memory lies";

/// A variable's full name and its value.
fn variable(name: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{name}");
        std::env::var_os(&name).map(|value| (name, value.to_string_lossy().into_owned()))
    })
}

/// Prints a line, in one write.
pub fn say(text: &str) {
    let _ = std::io::stderr().write_all(format!("rmpi: {text}\n").as_bytes());
}

pub fn is_set(name: &str) -> bool {
    variable(name).is_some()
}

/// The heap's size, if the user chose one.
pub fn symmetric_size() -> Result<Option<usize>> {
    let parse = |(name, text): (String, String)| {
        bytes(&text).ok_or_else(|| {
            error!(Arg, "{name} is {text:?}, which is no size such as 4096, 20m or 1.5G, up to 64T")
        })
    };
    variable("SYMMETRIC_SIZE").map(parse).transpose()
}

/// Reads a number and a multiplier. As the specification asks, it ignores what follows the multiplier.
fn bytes(text: &str) -> Option<usize> {
    let text = text.trim();
    let (number, rest) = text.split_at(text.find(|c| "kmgtKMGT".contains(c)).unwrap_or(text.len()));
    let power = rest.chars().next().and_then(|c| "kmgt".find(c.to_ascii_lowercase())).map_or(0, |at| at + 1);
    let size = (number.trim_end().parse::<f64>().ok()? * (1_u64 << (10 * power)) as f64).ceil();
    (0.0..=LARGEST_HEAP as f64).contains(&size).then_some(size as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::bytes;

    #[test]
    fn sizes_mean_what_the_specification_says() {
        let good = [("0", 0), ("20m", 20 << 20), ("3.1M", 3_250_586), ("20kk", 20 << 10), (".5m", 1 << 19)];
        for (text, size) in good.into_iter().chain([("2 GiB", 2 << 30), ("1t", 1 << 40), ("1e3", 1000)]) {
            assert_eq!(bytes(text), Some(size), "{text}");
        }
        for text in ["", "m", "-1", "12x", "nan", "inf", "1,5g", "65t", "é"] {
            assert_eq!(bytes(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn whole_sizes_are_exact(number in 0_usize..1 << 16, power in 1_usize..4, rest in "\\PC{0,4}") {
            let text = format!("{number}{}{rest}", ["k", "M", "g"][power - 1]);
            prop_assert_eq!(bytes(&text), Some(number << (10 * power)));
        }
    }
}
