//! The layers of `src`: a folder imports only from those before it in `src/lib.rs`.

use std::fs;
use std::path::{Path, PathBuf};

/// What a rule or a fact would need to reach the world other than through its `Machine`.
const WORLD: [&str; 12] = [
    "std::fs",
    "std::env",
    "std::process",
    "::process::",
    "settings::variable",
    "::scratch",
    "glob::glob",
    "which::",
    ".canonicalize(",
    ".read_dir(",
    ".exists()",
    ".is_dir()",
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn layers() -> Vec<String> {
    let list = fs::read_to_string(src().join("lib.rs")).unwrap();
    list.lines().filter_map(|line| Some(line.strip_prefix("mod ")?.strip_suffix(';')?.to_owned())).collect()
}

/// Each file of a layer, relative to `src`, with its code.
fn files(layer: &str) -> impl Iterator<Item = (PathBuf, String)> {
    let entries = walkdir::WalkDir::new(src().join(layer)).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| {
        let text = fs::read_to_string(entry.path()).unwrap();
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        (entry.path().strip_prefix(src()).unwrap().to_owned(), code.join("\n"))
    })
}

/// The paths in `code` that lead out of its layer to anything but one of `allowed`.
fn forbidden_imports(file: &Path, code: &str, allowed: &[String]) -> Vec<String> {
    let first_words = |text: &str| {
        text.chars().take_while(|&letter| letter.is_alphanumeric() || "_:".contains(letter)).collect::<String>()
    };
    let is_allowed = |path: &String| allowed.iter().any(|layer| format!("{path}::").starts_with(&format!("{layer}::")));
    let mut found: Vec<_> = code.split("crate::").skip(1).map(first_words).filter(|path| !is_allowed(path)).collect();
    // Enough `super`s leave the layer too. A file's test module needs one more.
    let depth = file.components().count() - usize::from(file.ends_with("mod.rs"));
    let (main, tests) = code.split_once("#[cfg(test)]\nmod tests {").unwrap_or((code, ""));
    let leaves = main.contains(&"super::".repeat(depth)) || tests.contains(&"super::".repeat(depth + 1));
    found.extend(leaves.then(|| "super::…".to_owned()));
    found
}

#[test]
fn no_import_points_upwards() {
    let layers = layers();
    for (index, layer) in layers.iter().enumerate() {
        // Execution does what the plan says, whichever rule said it.
        let allowed: Vec<_> =
            layers[..=index].iter().filter(|it| layer != "execute" || *it != "rules").cloned().collect();
        for (file, code) in files(layer) {
            let found = forbidden_imports(&file, &code, &allowed);
            assert!(found.is_empty(), "{} imports {found:?}", file.display());
        }
    }
}

#[test]
fn an_upward_import_is_found() {
    let (file, allowed) = (Path::new("base/text.rs"), ["base".to_owned()]);
    assert!(forbidden_imports(file, "use crate::base::Arch; use super::Version;", &allowed).is_empty());
    for code in ["use crate::plan::Plan;", "use crate::{base, plan};", "crate::plan::Plan", "super::super::plan"] {
        assert_eq!(forbidden_imports(file, code, &allowed).len(), 1, "{code}");
    }
}

#[test]
fn every_folder_is_a_layer() {
    let entries = fs::read_dir(src()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let mut folders: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    let mut expected = layers();
    folders.sort();
    expected.sort();
    assert_eq!(folders, expected);
}

#[test]
fn rules_reach_the_world_only_through_the_machine() {
    for (file, code) in files("rules").chain(files("facts")).filter(|(file, _)| file != Path::new("facts/machine.rs")) {
        // Advice may quote such calls.
        let unescaped = code.replace("\\\\", "").replace("\\\"", "").replace("'\"'", "");
        let code: String = unescaped.split('"').step_by(2).collect();
        let found: Vec<_> = WORLD.iter().filter(|call| code.contains(**call)).collect();
        assert!(found.is_empty(), "{} uses {found:?}", file.display());
    }
}
