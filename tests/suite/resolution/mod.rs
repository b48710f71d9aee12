//! How cudald reads link lines and their inputs, against the real linkers.

mod bare;
mod binaries;
mod case;
mod differential;
mod forms;
mod generate;
mod limits;
mod options;
mod saved_text;
mod sniff;
mod unreadable;

use crate::harness::{Bench, LINKERS, Test, full_only, on_each_linker, project_dir, test};
use std::path::{Path, PathBuf};

pub fn tests() -> Vec<Test> {
    let mut all = crate::harness::groups![bare, forms, limits, sniff];
    all.extend(on_each_release("generated_links", differential::generated_links));
    all.extend(on_each_release("known_quirks", differential::known_quirks));
    all.extend(on_each_release("options_with_a_value", options::with_a_value));
    all.extend(on_each_release("options_with_one_dash", options::with_one_dash));
    all.extend(full_only(on_each_release("long_options_choose_ld", bare::long_options_choose_ld)));
    all.extend(on_each_release("saved_scripts", saved_text::scripts));
    all.extend(on_each_release("names_in_scripts", saved_text::names_in_scripts));
    all.extend(on_each_release("saved_response_files", saved_text::response_files));
    all.extend(["gcc", "clang"].map(|driver| {
        let name = format!("saved_response_files::{driver}");
        test(name, move |t| saved_text::response_files(t, Path::new(driver))).needs(driver).needs("full")
    }));
    let with_bitcode = on_each_release("unreadable_inputs", unreadable::verdict_stands).into_iter();
    let with_bitcode = with_bitcode.chain(on_each_linker("unreadable_unused_members", unreadable::unused_members));
    all.extend(with_bitcode.map(|test| test.needs("clang")));
    all
}

/// One test for each installed linker, and one each for the recent GNU ld, lld and mold.
fn on_each_release(name: &str, body: fn(&Bench, &Path)) -> Vec<Test> {
    let installed = LINKERS.map(|linker| {
        let program = format!("ld.{linker}");
        let needs = program.clone();
        test(format!("{name}::{linker}"), move |t| body(t, &which::which(program).unwrap())).needs(&needs)
    });
    let recent = ["lld", "mold"].map(|linker| {
        let program = project_dir().join(format!(".toolkits/tools/bin/ld.{linker}"));
        test(format!("{name}::recent_{linker}"), move |t| body(t, &program)).needs("tools")
    });
    let recent_bfd = test(format!("{name}::recent_bfd"), move |t| body(t, &recent_bfd())).needs("new-ld");
    installed.into_iter().chain(recent).chain([recent_bfd]).collect()
}

fn recent_bfd() -> PathBuf {
    project_dir().join(".toolkits/new-ld/bin/x86_64-conda-linux-gnu-ld")
}
