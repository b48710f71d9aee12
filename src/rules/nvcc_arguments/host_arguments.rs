//! A host compiler's link line, given to nvcc.

use crate::base::text::{brief_list, os, prefixed, quote, show, unicode};
use crate::cmdline::nvcc_line::{Kind, NvccLine, NvccOption, Part, items};
use crate::formats::{Contents, Source, Store};
use crate::plan::{Artifact, Change, LastingFix, Repair};
use serde_json::json;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

const GROUP_OPTIONS: [&str; 6] = ["--start-group", "--end-group", "-start-group", "-end-group", "-(", "-)"];

/// The repair for what nvcc refuses, if the line has any such thing.
pub(crate) fn repair<'a>(line: &NvccLine, store: &'a Store) -> Option<Repair<'a>> {
    line.refused().first()?;
    Some(if line.uses(NvccOption::DeviceLink) { for_device_link(line, store) } else { for_whole_link(line) })
}

/// A repair without changes, for arguments that `fate` says what became of.
pub(crate) fn report<'a>(line: &NvccLine, fate: &str) -> Repair<'a> {
    let refused = line.refused();
    Repair::new(
        format!("{fate} what nvcc refuses: {}", brief_list(refused.iter().map(show))),
        json!({ "refused": refused.iter().map(unicode).collect::<Vec<_>>() }),
        Vec::new(),
        LastingFix::new(
            "write linker flags as LINKER:..., or set LINKER_LANGUAGE to CXX",
            "link with the host toolchain, and use nvcc for compiles only",
            "put -Xlinker or -Xcompiler before these, or link with the host compiler",
        ),
    )
}

/// Hands what nvcc refuses to the host compiler, in a response file that nvcc does not read.
fn for_whole_link<'a>(line: &NvccLine) -> Repair<'a> {
    let mut repair = report(line, "gave the host compiler");
    let mut host = Vec::new();
    for ((range, part), (kept, moved)) in line.spans().zip(split(line)) {
        host.extend(moved);
        if kept != part.args {
            repair.changes.push(Change::respell(range, kept));
        }
    }
    repair.evidence["host_arguments"] = host.iter().map(unicode).collect();
    repair.changes.push(Change::pass_to_host(line.args().len(), host, line.has_sources()));
    repair
}

/// For each part, what nvcc keeps and what goes to the host compiler. nvcc reorders inputs,
/// libraries and linker flags, so all of those go, unless nvcc needs them for its own device link.
pub(crate) fn split(line: &NvccLine) -> impl Iterator<Item = (Vec<OsString>, Vec<OsString>)> {
    let (has_sources, moves_inputs) = (line.has_sources(), !line.uses(NvccOption::KeepsDeviceLink));
    let survives_nvcc = |arg: &OsString| quote(arg) == show(arg) && items(arg).count() == 1;
    line.parts.iter().map(move |part @ Part { kind, args }| match (kind, part.option()) {
        (Kind::OddInput, _) => (Vec::new(), args.clone()),
        (Kind::HostOption, _) => match args[0].as_bytes().strip_prefix(b"-Wl,") {
            Some(words) => (Vec::new(), for_linker(items(os(words)).map(OsString::from))),
            None if has_sources && args.iter().all(survives_nvcc) => {
                (args.iter().map(|arg| prefixed("-Xcompiler=", arg)).collect(), Vec::new())
            }
            None => (Vec::new(), args.clone()),
        },
        (Kind::Input, _) if moves_inputs => (Vec::new(), args.clone()),
        (Kind::Option(_, names), Some(NvccOption::Library)) if moves_inputs => {
            (Vec::new(), items(names).map(|name| prefixed("-l", name)).collect())
        }
        (Kind::Option(_, words), Some(NvccOption::LinkerOptions)) if moves_inputs => {
            (Vec::new(), for_linker(items(words).flat_map(as_sh_reads)))
        }
        _ => (args.clone(), Vec::new()),
    })
}

/// nvcc puts everything in one group, and only GNU ld lets groups nest.
fn for_linker(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    words
        .filter(|word| !GROUP_OPTIONS.iter().any(|group| word == group))
        .flat_map(|word| ["-Xlinker".into(), word])
        .collect()
}

fn as_sh_reads(text: &OsStr) -> Vec<OsString> {
    let words = text.to_str().and_then(|text| shell_words::split(text).ok());
    words.map_or_else(|| vec![text.to_owned()], |words| words.into_iter().map(OsString::from).collect())
}

/// A device link needs no linker flags or shared libraries. Objects and archives get names that
/// nvcc accepts.
fn for_device_link<'a>(line: &NvccLine, store: &'a Store) -> Repair<'a> {
    let replacement = |(range, part): (_, &Part)| match part.kind {
        Kind::HostOption if part.args[0].as_bytes().starts_with(b"-f") => {
            Some(Change::respell(range, vec![prefixed("-Xcompiler=", &part.args[0])]))
        }
        Kind::HostOption => Some(Change::respell(range, Vec::new())),
        // One that is not there stays, for nvcc to name.
        Kind::OddInput => store.open(part.args[0].as_ref()).ok().map(|file| {
            let name = match file.contents() {
                Contents::Object(_) => "input.o",
                Contents::Archive(_) => "input.a",
                _ => return Change::respell(range, Vec::new()),
            };
            Change::replace_argument(range, Artifact::renamed(Source::whole(file), name.into()))
        }),
        _ => None,
    };
    Repair { changes: line.spans().filter_map(replacement).collect(), ..report(line, "kept out of the device link") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_part(line: &str) -> serde_json::Value {
        let line = NvccLine::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>()).unwrap();
        repair(&line, &Store::sealed()).map(|repair| repair.evidence["host_arguments"].clone()).unwrap_or_default()
    }

    #[test]
    fn inputs_move_with_the_flags_unless_nvcc_needs_them() {
        assert_eq!(host_part("a.o -Wl,--as-needed -lm -dlto"), json!(["a.o", "-Xlinker", "--as-needed", "-lm"]));
        assert_eq!(host_part("a.o -pthread -lm -hls use-lcs"), json!(["-pthread"]));
        assert!(host_part("a.o -Xcompiler -pthread -lm").is_null());
    }
}
