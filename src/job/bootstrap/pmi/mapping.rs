//! Which node each rank runs on. Nodes are numbered in the order of their first ranks.

use std::collections::HashMap;
use std::hash::Hash;

/// The key under which clients learn each rank's node.
pub const KEY: &str = "PMI_process_mapping";

/// Each rank's node, from the value of `PMI_process_mapping`. `None` if it does not tell.
///
/// That is a list of blocks, as in `(vector,(0,2,4),(2,1,8))`. Hydra also writes a lone node for one rank and
/// `[...]x3` for blocks that repeat, and leaves it to the reader to repeat a list that is too short.
pub fn parse(text: &str, size: usize) -> Option<Vec<u32>> {
    let mut rest = text.strip_prefix("(vector")?;
    let (mut nodes, mut opened) = (Vec::new(), None);
    while rest != ")" {
        rest = rest.strip_prefix(',')?;
        if let Some(inside) = rest.strip_prefix('[') {
            (rest, opened) = (inside, Some(nodes.len()));
        }
        let [first, count, ranks] = block(&mut rest).filter(|[_, count, ranks]| *count > 0 && *ranks > 0)?;
        let placed = (first..first.checked_add(count)?).flat_map(|node| (0..ranks).map(move |_| node));
        nodes.extend(placed.take(size - nodes.len()));
        if let Some(times) = rest.strip_prefix("]x") {
            rest = times;
            let (start, times) = (opened.take()?, number(&mut rest)?.checked_sub(1)?);
            repeat(&mut nodes, start, times as usize, size);
        }
    }
    // Hydra may mean only a part of such a list to repeat.
    if nodes.len() < size && (nodes.first() != Some(&0) || text.contains('[')) {
        return None;
    }
    repeat(&mut nodes, 0, size, size);
    Some(numbered(nodes))
}

/// Appends all from `start` on so many times, as far as there are ranks.
fn repeat(nodes: &mut Vec<u32>, start: usize, times: usize, size: usize) {
    let more = (nodes.len() - start).saturating_mul(times).min(size - nodes.len());
    (start..start + more).for_each(|earlier| nodes.push(nodes[earlier]));
}

/// The value for these nodes of the ranks, if there is one shorter than `limit`.
pub fn format(node_of: &[u32], limit: usize) -> Option<String> {
    let vector = |node_of: &[u32]| {
        let mut blocks = Vec::<[usize; 3]>::new();
        for (node, len) in node_of.chunk_by(u32::eq).map(|run| (run[0] as usize, run.len())) {
            match blocks.last_mut() {
                Some([first, count, ranks]) if *first + *count == node && *ranks == len => *count += 1,
                _ => blocks.push([node, 1, len]),
            }
        }
        let blocks = blocks.iter().map(|[first, count, ranks]| format!(",({first},{count},{ranks})"));
        Some(format!("(vector{})", String::from_iter(blocks))).filter(|text| text.len() < limit)
    };
    // A client repeats a list that is too short. Intel MPI does that wrongly, so it is the second choice.
    let period = || (1..node_of.len()).find(|&period| node_of.starts_with(&node_of[period..]));
    vector(node_of).or_else(|| vector(&node_of[..period()?]))
}

/// Reads a first node, a count of nodes, and the ranks in a row on each.
fn block(rest: &mut &str) -> Option<[u32; 3]> {
    let Some(inside) = rest.strip_prefix('(') else { return Some([number(rest)?, 1, 1]) };
    *rest = inside;
    let mut before = |end: char| {
        let value = number(rest)?;
        *rest = rest.strip_prefix(end)?;
        Some(value)
    };
    Some([before(',')?, before(',')?, before(')')?])
}

fn number(rest: &mut &str) -> Option<u32> {
    let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    *rest = after;
    digits.parse().ok()
}

/// Each rank's node, from anything that tells nodes apart.
pub fn numbered<T: Hash + Eq>(names: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |name| {
        let next = numbers.len() as u32;
        *numbers.entry(name).or_insert(next)
    };
    names.into_iter().map(number).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_forms_of_slurm_flux_and_hydra_are_read() {
        for (text, nodes) in [
            ("(vector,(0,2,2))", &[0, 0, 1, 1][..]),
            ("(vector,(0,2,1),(0,2,1))", &[0, 1, 0, 1]),
            ("(vector,(0,1,1),(1,1,2))", &[0, 1, 1, 0, 1]),
            ("(vector,(3,1,2),(0,4,9))", &[0, 0, 1]),
            ("(vector,[(0,2,1)]x2,2,0)", &[0, 1, 0, 1, 2, 0]),
        ] {
            assert_eq!(parse(text, nodes.len()).as_deref(), Some(nodes), "{text}");
        }
        for text in ["", "(vector)", "(vector,(0,0,1))", "(vector,(0,1,2)", "(vector,0]x4)", "(vector,[0]x2)"]
        {
            assert_eq!(parse(text, 4), None, "{text}");
        }
    }

    #[test]
    fn the_usual_mappings_are_one_block() {
        let text = |node: fn(u32) -> u32| format(&Vec::from_iter((0..4096).map(node)), 1024).unwrap();
        assert_eq!(text(|rank| rank / 8), "(vector,(0,512,8))");
        assert_eq!(text(|rank| rank % 8), "(vector,(0,8,1))");
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_mapping_reads_back(nodes in prop::collection::vec(0..3_u8, 1..12)) {
            let nodes = numbered(nodes);
            prop_assert_eq!(parse(&format(&nodes, 1024).unwrap(), nodes.len()), Some(nodes));
        }

        #[test]
        fn ranks_share_a_node_just_where_the_blocks_say(
            runs in prop::collection::vec((0..6u32, 1..4u32, 1..4u32, 1..4usize), 1..6)
        ) {
            let (mut text, mut meant) = ("(vector".to_owned(), Vec::new());
            for (first, count, ranks, times) in runs {
                let block = format!("({first},{count},{ranks})");
                text += &if times == 1 { format!(",{block}") } else { format!(",[{block}]x{times}") };
                meant.extend((0..count * ranks).map(|index| first + index / ranks).collect::<Vec<_>>().repeat(times));
            }
            let nodes = parse(&(text + ")"), meant.len()).unwrap();
            for (a, b) in (0..meant.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
                prop_assert_eq!(nodes[a] == nodes[b], meant[a] == meant[b]);
            }
        }

        #[test]
        fn any_text_gives_all_ranks_a_node_or_is_refused(
            text in r"\(vector(,\[?(\(([0-9]|4294967295),([0-9]|4000000000),[0-9]{1,10}\)|[0-9])(\]x[0-9]{1,10})?|[(),x\]é])*\)",
            size in 1usize..50
        ) {
            if let Some(nodes) = parse(&text, size) {
                prop_assert_eq!(nodes.len(), size);
                prop_assert_eq!(numbered(&nodes), nodes.clone());
            }
        }
    }
}
