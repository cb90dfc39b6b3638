//! The source keeps to `docs/architecture.md`.

use std::fs;
use std::path::Path;

use regex::Regex;

const GUIDE: &str = include_str!("../../docs/architecture.md");

#[test]
fn each_module_imports_only_those_that_the_guide_lists_after_it() {
    let first_cells = GUIDE.lines().filter(|line| line.starts_with("| `")).filter_map(|row| row.split('|').nth(1));
    let order: Vec<&str> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let import = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    // In `crate::{a, b::{c, d}}`, only `a` and `b` are modules.
    let below_module = Regex::new(r"::(\{[^}]*\}|\w+)").unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in ignore::Walk::new(&source).map(|entry| entry.unwrap().into_path()) {
        if path.extension().is_none_or(|end| end != "rs") || path.ends_with("lib.rs") || path.ends_with("main.rs") {
            continue;
        }
        let module = path.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap();
        let rank = order.iter().position(|name| *name == module.trim_end_matches(".rs"));
        let allowed = &order[rank.unwrap_or_else(|| panic!("the guide does not list {module}"))..];
        for found in import.captures_iter(&fs::read_to_string(&path).unwrap()) {
            for name in below_module.replace_all(&found[1], "").split(['{', '}', ',']).map(str::trim) {
                assert!(name.is_empty() || allowed.contains(&name), "{} imports {name}", path.display());
            }
        }
    }
}
