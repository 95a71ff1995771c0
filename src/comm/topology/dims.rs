//! Choosing the extents of a grid: factors of its size that are as near each other as can be.
//!
//! The best factors have the least gap between largest and smallest. Of those, the best have the
//! largest smallest factor, then the largest next one, and so on.

use crate::base::{Result, ensure};

/// Replaces the zeros among `extents`, largest first, so that the grid has `size` points.
pub fn fill_extents(size: i32, extents: &mut [i32]) -> Result<()> {
    ensure!(size > 0, Arg, "nnodes is {size}, but a grid has at least 1");
    let mut rest = size;
    for (at, &extent) in extents.iter().enumerate().filter(|&(_, &extent)| extent != 0) {
        ensure!(extent > 0, Dims, "dims[{at}] is {extent}, which is negative");
        ensure!(rest % extent == 0, Dims, "the product of the given dimensions does not divide {size}");
        rest /= extent;
    }
    let free = extents.iter().filter(|&&extent| extent == 0).count();
    ensure!(free > 0 || rest == 1, Dims, "the dimensions make a grid of {}, not {size}", size / rest);
    let mut factors = balanced(rest as u32, free);
    for extent in extents.iter_mut().filter(|extent| **extent == 0) {
        *extent = factors.pop().unwrap_or(1) as i32;
    }
    Ok(())
}

/// The best `count` factors, ascending. Ones at the front may be left out.
fn balanced(product: u32, count: usize) -> Vec<u32> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, product / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();

    let (mut primes, mut rest) = (Vec::new(), product);
    for &divisor in &divisors[1..] {
        while rest.is_multiple_of(divisor) {
            primes.push(divisor);
            rest /= divisor;
        }
    }
    if primes.len() <= count {
        return primes;
    }
    let largest_prime = primes[primes.len() - 1];
    let mut search = Search { divisors, largest_prime, chosen: Vec::new(), best: Vec::new(), gap: u32::MAX };
    search.extend(product, count as u32);
    search.best
}

/// Tries ascending factors, larger ones first, so that of equal gaps the first found is the best.
struct Search {
    divisors: Vec<u32>,
    largest_prime: u32,
    chosen: Vec<u32>,
    best: Vec<u32>,
    gap: u32,
}

impl Search {
    /// Splits `rest` into `count` more factors, none below those chosen.
    fn extend(&mut self, rest: u32, count: u32) {
        if count == 1 {
            let gap = rest - self.chosen.first().unwrap_or(&rest);
            if gap < self.gap {
                (self.gap, self.best) = (gap, [&self.chosen[..], &[rest]].concat());
            }
            return;
        }
        let floor = self.chosen.last().copied().unwrap_or(1);
        let fitting = self.divisors.partition_point(|divisor| divisor.saturating_pow(count) <= rest);
        for at in (0..fitting).rev() {
            let factor = self.divisors[at];
            // To do better, every factor must be at most this. Smaller choices only make that harder.
            let ceiling = self.gap.saturating_add(self.chosen.first().unwrap_or(&factor) - 1);
            let fails = ceiling < self.largest_prime || ceiling.saturating_pow(count - 1) < rest / factor;
            if factor < floor || fails {
                return;
            }
            if rest.is_multiple_of(factor) {
                self.chosen.push(factor);
                self.extend(rest / factor, count - 1);
                self.chosen.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    fn filled(size: i32, extents: &[i32]) -> Option<Vec<i32>> {
        let mut extents = extents.to_vec();
        fill_extents(size, &mut extents).ok().map(|()| extents)
    }

    /// Every ascending list of `count` factors from `floor` up.
    fn factorings(product: i32, count: usize, floor: i32) -> Vec<Vec<i32>> {
        if count == 0 {
            return Vec::from_iter((product == 1).then(Vec::new));
        }
        let firsts = (floor..=product).filter(|first| product % first == 0);
        let rests = |first| factorings(product / first, count - 1, first).into_iter();
        firsts.flat_map(|first| rests(first).map(move |rest| [vec![first], rest].concat())).collect()
    }

    #[test]
    fn the_search_finds_what_trying_everything_finds() {
        for size in (1..400).chain([10_800, 14_400, 19_152]) {
            for count in 1..7 {
                let all = factorings(size, count, 1).into_iter();
                let mut best =
                    all.min_by_key(|list| (list[count - 1] - list[0], Reverse(list.clone()))).unwrap();
                best.reverse();
                assert_eq!(filled(size, &vec![0; count]), Some(best));
            }
        }
    }

    #[test]
    fn the_largest_sizes_are_factored_into_any_number_of_extents() {
        for size in [i32::MAX, 1 << 30, 2_095_133_040, 1_816_214_400, 1_715_313_600] {
            for count in (1..33).chain([10_000]) {
                let extents = filled(size, &vec![0; count]).unwrap();
                assert_eq!(extents.iter().product::<i32>(), size);
                assert!(extents.is_sorted_by(|a, b| a >= b));
            }
        }
    }

    #[test]
    fn given_extents_stay_and_must_fit() {
        assert_eq!(filled(60, &[0, 5, 0]), Some(vec![4, 5, 3]));
        assert_eq!(filled(1, &[]), Some(vec![]));
        for (size, extents) in [(7, &[0, 3][..]), (8, &[2, 2]), (2, &[]), (4, &[-2, 0]), (0, &[0])] {
            assert_eq!(filled(size, extents), None);
        }
    }
}
