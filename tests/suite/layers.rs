//! The source keeps to the layers that the manual draws.

use crate::support::project_file;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Each folder of `src` with its row in the manual's table, from the top.
fn rows() -> BTreeMap<String, usize> {
    let manual = fs::read_to_string(project_file("docs/architecture.md")).unwrap();
    let table = manual.lines().skip_while(|line| !line.starts_with("| layer |"));
    let mut rows = BTreeMap::new();
    for (row, line) in table.take_while(|line| line.starts_with('|')).enumerate() {
        let folders = line.split('|').nth(2).unwrap().split('`').filter_map(|word| word.strip_prefix("src/"));
        rows.extend(folders.map(|folder| (folder.to_owned(), row)));
    }
    rows
}

/// The first word of each path that starts at `crate::`, also of those in braces.
fn imported(source: &str) -> Vec<String> {
    let code: String = source.lines().map(|line| line.split("//").next().unwrap()).collect();
    let mut words = Vec::new();
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut start) = (0, 0);
        let first_word = |at: usize| {
            path[at..].trim_start().split(|c: char| !c.is_alphanumeric()).next().unwrap().to_owned()
        };
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            } else if depth == 1 && matches!(c, '{' | ',') {
                start = at + 1;
                words.push(first_word(start));
            }
        }
        if start == 0 {
            words.push(first_word(0));
        }
    }
    words
}

fn check(path: &Path, own: &str, rows: &BTreeMap<String, usize>, faults: &mut Vec<String>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| check(&entry.unwrap().path(), own, rows, faults));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        for folder in imported(&fs::read_to_string(path).unwrap()) {
            if folder != own && rows.get(&folder).is_some_and(|&row| row <= rows[own]) {
                faults.push(format!("{} imports {folder}", path.display()));
            }
        }
    }
}

#[test]
fn paths_are_found_in_braces_and_not_in_comments() {
    let source = "use crate::{shm::{a, b},\n p2p};\n// crate::coll\nfn f() { crate::job::g(x, y) }";
    assert_eq!(imported(source), ["shm", "p2p", "job"]);
}

#[test]
fn a_module_imports_only_from_rows_below_its_own() {
    let (rows, mut faults) = (rows(), Vec::new());
    for entry in fs::read_dir(project_file("src")).unwrap().map(Result::unwrap) {
        let folder = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            assert!(rows.contains_key(&folder), "the manual has no row for src/{folder}");
            check(&entry.path(), &folder, &rows, &mut faults);
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
