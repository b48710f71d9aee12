//! cudald's table of ld options against what each real linker does with the options in its `--help`.

use super::case::{Judge, Verdict};
use crate::harness::Bench;
use cudald::testing::{Flavor, Linker};
use cudald::testing::{Item, LinkLine, Name};
use std::collections::BTreeSet;
use std::path::Path;

/// Accepted by some linker whose `--help` leaves them out.
const UNLISTED: &str = "G O Y a A b c m rpath-link plugin plugin-opt sort-section";
/// Long options in some releases of a linker, `-e`, `-f` and `-u` in others. cudald takes them as meant.
const CHANGED: [&str; 3] = ["-error-limit", "-format", "-undefined"];

fn says(t: &Bench, program: &Path, args: &[&str]) -> String {
    let output = t.command(program).args(args).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

/// Without their dashes.
pub fn option_names(t: &Bench, program: &Path) -> BTreeSet<String> {
    let help = says(t, program, &["--help"]);
    let words = help.split([' ', '\n', '\t', ',', '=', '[', '<']).filter(|word| word.starts_with('-'));
    let names = words.map(|word| word.trim_start_matches('-')).chain(UNLISTED.split(' '));
    let is_name =
        |name: &&str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    // `mold -run` starts a build, not a link.
    let names: BTreeSet<_> = names.filter(is_name).filter(|&name| name != "run").map(str::to_owned).collect();
    assert!(names.len() > 100, "{help}");
    names
}

/// `None` if the linker does not know the option.
fn takes_next(t: &Bench, program: &Path, option: &str, is_prefix: bool) -> Option<bool> {
    let refuses = |text: &str| ["unrecognized option", "unknown ", "disambiguate"].iter().any(|it| text.contains(it));
    match says(t, program, &[option]) {
        text if text.contains("missing arg") || text.contains("argument missing") => Some(true),
        // GNU ld often says this of a missing value too.
        text if text.contains("unrecognized option") => {
            (!says(t, program, &[option, "1"]).contains(&format!("option '{option}'"))).then_some(true)
        }
        text if refuses(&text) || text.contains("unrecogni") => None,
        // Without its value, GNU ld may try an option again as the abbreviation of a flag.
        _ if option.starts_with("--") && is_prefix => {
            Some(says(t, program, &[option, "absent.o"]).contains("no input files"))
        }
        _ => Some(false),
    }
}

/// A value that is taken for an input, or the reverse, changes the whole link.
pub fn with_a_value(t: &Bench, program: &Path) {
    let flavor = Linker::new(program).flavor();
    let input = Item::Input(Name::Path("next".into()));
    let (mut with_value, mut wrong) = (0, Vec::new());
    let names = option_names(t, program);
    for name in &names {
        let is_prefix = flavor == Flavor::Bfd && names.iter().any(|other| other != name && other.starts_with(name));
        let spellings = [format!("--{name}"), format!("-{name}")].into_iter().skip(usize::from(name.len() == 1));
        for option in spellings.filter(|option| !CHANGED.contains(&option.as_str())) {
            let Some(real) = takes_next(t, program, &option, is_prefix) else { continue };
            let line = LinkLine::parse(vec![(&option).into(), "next".into()], flavor);
            with_value += usize::from(real);
            if real == line.entries.iter().any(|entry| entry.item == input) {
                wrong.push(option);
            }
            if !real {
                break;
            }
        }
    }
    assert!(with_value > 50, "only {with_value} options seem to take a value");
    assert!(wrong.is_empty(), "cudald mistakes whether these take the next argument: {}", wrong.join(" "));
}

/// `-eh-frame-hdr` may be a long option, or may name the entry point `h-frame-hdr`.
pub fn with_one_dash(t: &Bench, program: &Path) {
    let judge = Judge::new(program, t.path("case"));
    let (mut agreed, mut wrong) = (0, Vec::new());
    for name in option_names(t, program) {
        if name.len() < 3
            || !name.starts_with(['a', 'b', 'c', 'e', 'l', 'm', 'u', 'C', 'L', 'R', 'T'])
            || CHANGED.contains(&format!("-{name}").as_str())
        {
            continue;
        }
        for option in [name.clone(), format!("{name}=1")] {
            let rest = &option[1..];
            let case = format!(
                "object main.o U:f\nmember named.o T:{rest}\narchive rest.a named.o\nshared libf.so T:f\n\
                 link -{option} %/main.o %/rest.a -L% -lf"
            );
            match judge.compare(&case) {
                Verdict::Agreed => agreed += 1,
                Verdict::Rejected(_) => {}
                Verdict::Mismatch(difference) => wrong.push(format!("-{option} {}", difference.replace('\n', " "))),
            }
        }
    }
    assert!(agreed > 10, "only {agreed} links ran");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
