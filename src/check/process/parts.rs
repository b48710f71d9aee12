//! NVIDIA's libraries that open further libraries of their own with `dlopen`. Their constants name those parts.

use super::Loaded;
use crate::base::text::{base_name, brief_list, list, os, show, starts_with_any};
use crate::check::finding::{Finding, says};
use crate::formats::tables;
use crate::resolve::Library;
use std::collections::{BTreeMap, BTreeSet};

const KIND: &str = "parts";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Cudnn,
    Nvrtc,
    TensorRt,
}

impl Family {
    /// auditwheel puts `-HASH` after the name of what it bundles.
    fn of(library: &Library) -> Option<Self> {
        match library.soname() {
            name if starts_with_any(name, "libcudnn. libcudnn-") => Some(Self::Cudnn),
            name if name.starts_with(b"libnvrtc-builtins") => None,
            name if starts_with_any(name, "libnvrtc. libnvrtc-") => Some(Self::Nvrtc),
            name if starts_with_any(name, "libnvinfer. libnvinfer-") => Some(Self::TensorRt),
            _ => None,
        }
    }

    /// What the names of its parts start with.
    fn prefix(self) -> &'static [u8] {
        match self {
            Self::Cudnn => b"libcudnn_",
            Self::Nvrtc => b"libnvrtc-builtins",
            Self::TensorRt => b"libnvinfer_builder_resource.",
        }
    }

    fn symptom(self) -> &'static str {
        match self {
            Self::Cudnn => "the first call that needs such a part fails or aborts the process",
            Self::Nvrtc => "every compilation fails",
            Self::TensorRt => "it cannot build an engine, though it can run one",
        }
    }
}

/// The names of shared libraries in the constants of `library` that start with `prefix`.
fn named_in<'a>(library: &Library<'a>, prefix: &[u8]) -> BTreeSet<&'a [u8]> {
    let constants = library.elf.section(b".rodata").map_or(&[][..], |section| section.data);
    let words = memchr::memmem::find_iter(constants, prefix).filter_map(|at| {
        let length =
            constants[at..].iter().take(255).position(|it| !it.is_ascii_alphanumeric() && !b"._-".contains(it))?;
        (constants[at + length] == 0).then(|| &constants[at..at + length])
    });
    words.filter(|word| word.ends_with(b".so") || numbers_of(word).last().is_some_and(u8::is_ascii_digit)).collect()
}

/// What follows `.so.` in a name.
fn numbers_of(name: &[u8]) -> &[u8] {
    memchr::memmem::find(name, b".so.").map_or(&[], |at| &name[at + b".so.".len()..])
}

/// The numbers in the name of the real file, or else in the soname.
fn release_by_name(library: &Library) -> String {
    let real = library.file.path.canonicalize().unwrap_or_default();
    let numbers = [base_name(&real), library.soname()].map(numbers_of).into_iter().max_by_key(|it| it.len());
    show(os(numbers.unwrap_or_default()))
}

/// cuDNN's parts export their release as the bytes patch, minor and major, which they compare with each other's.
fn stated_release(part: &Library) -> Option<String> {
    let is_release = |name: &[u8]| name.starts_with(b"cudnn_") && name.ends_with(b"_version");
    match tables::definitions(part.elf).find(|symbol| is_release(symbol.name)).map(|it| it.bytes(part.elf)) {
        Some([patch, minor, major, 0]) => Some(format!("{major}.{minor}.{patch}")),
        _ => Some(release_by_name(part)).filter(|release| release.matches('.').count() == 2),
    }
}

pub(super) fn faults(loaded: &Loaded) -> Vec<Finding> {
    let libraries = loaded.process.libraries.iter().enumerate();
    libraries.filter_map(|(index, library)| Some(of_library(loaded, index, Family::of(library)?))).flatten().collect()
}

fn of_library(loaded: &Loaded, index: usize, family: Family) -> Vec<Finding> {
    let Loaded { opener, process, .. } = loaded;
    let library = &process.libraries[index];
    let (label, release) = (library.label(), release_by_name(library));
    let (mut wanted, mut found, mut absent) =
        (Vec::from_iter(named_in(library, family.prefix())), Vec::new(), Vec::new());
    // A part opens the parts that it names through its own run path.
    let mut openers = process.clone();
    let mut named_by = vec![index; wanted.len()];
    let mut next = 0;
    while let Some(&name) = wanted.get(next) {
        let find = |name: &[u8]| {
            let loaded = process.libraries.iter().find(|library| library.soname() == name);
            loaded.cloned().or_else(|| opener.find(&openers, name, named_by[next]))
        };
        let spellings = spellings(name, &release);
        match spellings.iter().find_map(|name| find(name)) {
            Some(part) => {
                if name.starts_with(b"libcudnn_graph") {
                    let further: Vec<_> =
                        named_in(&part, family.prefix()).into_iter().filter(|it| !wanted.contains(it)).collect();
                    wanted.extend(further);
                    named_by.resize(wanted.len(), openers.libraries.len());
                    openers.libraries.push(Library { parent: Some(index), ..part.clone() });
                }
                found.push(part);
            }
            None if opener.requirement_for(name).is_some() => {}
            // The last spelling but one is the soname.
            None => absent.push(spellings[spellings.len().saturating_sub(2)].clone()),
        }
        next += 1;
    }
    let mut findings = Vec::new();
    // Whoever loads a library may have opened the files beside it by their paths.
    let is_beside = |name: &Vec<u8>| library.file.path.with_file_name(os(name)).is_file();
    let all_beside = absent.iter().all(is_beside);
    if !absent.is_empty() {
        let finding =
            says(format!("{label} does not find its own {}", brief_list(absent.iter().map(|it| show(os(it))))))
                .detail(family.symptom())
                .help(match all_beside {
                    true => format!("{label} needs $ORIGIN in its run path, or its directory in LD_LIBRARY_PATH"),
                    false => "ship all files of one release side by side, or depend on NVIDIA's package".into(),
                });
        let may_work = match family {
            _ if all_beside && !tables::is_program(process.libraries[0].elf) => true,
            // NVIDIA ships cuDNN for graphs alone too, as these two parts.
            Family::Cudnn => {
                found.len() <= 3 && found.iter().any(|it| it.soname().starts_with(b"libcudnn_engines_runtime"))
            }
            Family::Nvrtc => false,
            Family::TensorRt => {
                !process.libraries.iter().any(|it| it.elf.imports().any(|it| it.starts_with(b"createInferBuilder")))
            }
        };
        findings.push(if may_work { Finding::note(KIND, finding) } else { Finding::fault(KIND, finding) });
    }
    if family == Family::Cudnn {
        findings.extend(mixed_releases(library, &found));
    }
    findings
}

/// cuDNN tries `.so.9.1.0`, `.so.9.1`, `.so.9` and `.so`.
fn spellings(name: &[u8], release: &str) -> Vec<Vec<u8>> {
    let numbers: Vec<_> = if name.ends_with(b".so") { release.split_terminator('.').collect() } else { Vec::new() };
    let with = |count: usize| {
        numbers[..count].iter().fold(name.to_vec(), |name, it| [&name, &b"."[..], it.as_bytes()].concat())
    };
    (0..=numbers.len()).rev().map(with).collect()
}

/// The parts check each other's release. libcudnn itself only passes calls on, which works across releases.
fn mixed_releases(library: &Library, parts: &[Library]) -> Option<Finding> {
    let mut by_release: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for part in parts {
        if let Some(release) = stated_release(part) {
            by_release.entry(release).or_default().push(part.label());
        }
    }
    let details = || by_release.iter().map(|(release, parts)| format!("{release}: {}", list(parts)));
    let help = "install one release of cuDNN, and take the others out of the run path and LD_LIBRARY_PATH";
    if by_release.len() > 1 {
        let finding = says(format!("{} opens parts of different releases", library.label())).details(details());
        return Some(Finding::fault(KIND, finding.help(help)));
    }
    let (own, (theirs, _)) = (stated_release(library)?, by_release.first_key_value()?);
    let finding = says(format!("{} is of release {own}, and opens parts of {theirs}", library.label()));
    (own != *theirs).then(|| Finding::note(KIND, finding.details(details()).help(help)))
}
