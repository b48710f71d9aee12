//! `runtime-version`: warnings about runtimes that do not suit each other or the objects.

use super::Rule;
use crate::base::Diagnostic;
use crate::base::text::{os, path, show};
use crate::device::libraries::{self, CudaLibrary};
use crate::facts::Context;
use crate::formats::names::split_file_name;
use crate::plan::Finding;
use crate::resolve::Process;
use std::collections::BTreeMap;
use std::path::Path;

pub(crate) const RULE: Rule = Rule { review, ..Rule::named("runtime-version") };

fn is_runtime(file: &Path) -> bool {
    libraries::of_file(file).is_some_and(CudaLibrary::is_runtime)
}

fn review(context: &Context) -> Vec<Finding> {
    if context.is_probe() {
        return Vec::new();
    }
    let link = context.link;
    let output = show(&link.line.options.output);
    let mut files = link.units.iter().filter(|unit| unit.kept).map(|unit| &unit.source.file.path);
    let linked = files.find(|file| is_runtime(file));
    let in_output = linked.filter(|file| file.extension().is_some_and(|ending| ending == "a"));
    let in_output = in_output.and_then(|file| Some((context.machine.runtime_version(file).0?, show(file))));
    let mut findings = Vec::from_iter(two_majors(link.process(), in_output, &format!("{output} -> ")));

    if let Some(runtime) = linked
        && let Some((object, compiled)) = context.survey().newest_object(link)
        && let (Some(major), version) = context.machine.runtime_version(runtime)
        && version.map_or(major < compiled.major, |version| version < compiled)
    {
        let release = version.map_or(major.to_string(), |version| version.to_string());
        findings.push(
            Diagnostic::warning(format!("{} is newer than the CUDA runtime of {output}", object.label()))
                .detail(format!("it was compiled by CUDA {compiled}; {} is CUDA {release}", show(runtime)))
                .help(format!("link the runtime of CUDA {compiled} or later")),
        );
    }
    super::certain(findings)
}

/// Finds two major versions of the runtime in one process. `in_output` is the static one.
pub(crate) fn two_majors(process: &Process, in_output: Option<(u32, String)>, prefix: &str) -> Option<Diagnostic> {
    let major = |soname: &[u8]| {
        if !is_runtime(path(soname)) {
            return None;
        }
        let (_, ending) = split_file_name(soname)?;
        Some(crate::base::version::leading_number(ending.strip_prefix(b"so.")?)?.0)
    };
    let libraries = process.libraries.iter().enumerate();
    let loaded = libraries.filter_map(|(index, library)| Some((major(library.soname())?, process.chain(index))));
    let lost = process.lost.iter().filter_map(|&(user, soname)| {
        Some((major(soname)?, format!("{} -> {}", process.chain(user), show(os(soname)))))
    });
    let chains: BTreeMap<_, _> = lost.chain(loaded).chain(in_output).collect();
    (chains.len() > 1).then(|| {
        Diagnostic::warning("two major versions of the CUDA runtime meet in one process")
            .details(chains.iter().map(|(major, chain)| format!("CUDA {major}: {prefix}{chain}")))
            .help("build all of it with one major version; types and state do not carry over")
    })
}

#[cfg(test)]
mod tests {
    use super::RULE;
    use crate::base::Version;
    use crate::facts::fake::{Binary, FakeMachine};

    fn machine() -> FakeMachine {
        FakeMachine::default()
            .install("/old", Version::new(11, 8))
            .install("/new", Version::new(12, 8))
            .file("/old/lib/libcudart.so", Binary::shared("libcudart.so.11.0"))
            .file("/new/lib/libcudart.so", Binary::shared("libcudart.so.12"))
            .file("libvendor.so", Binary::shared("libvendor.so").depends_on("libcudart.so.12"))
            .file("kernel.o", Binary::whole_program(&[80], ""))
    }

    #[test]
    fn two_majors_draw_a_warning_with_both_chains() {
        let said = machine().reviewed(RULE.review, "libvendor.so /old/lib/libcudart.so -o app");
        assert!(said.contains("CUDA 11: app -> /old/lib/libcudart.so"), "{said}");
        assert!(said.contains("CUDA 12: app -> libvendor.so -> libcudart.so.12"), "{said}");
    }

    #[test]
    fn an_object_may_not_be_newer_than_the_runtime() {
        let said = machine().reviewed(RULE.review, "kernel.o /old/lib/libcudart.so");
        assert!(said.contains("kernel.o is newer than the CUDA runtime"), "{said}");
        assert_eq!(machine().reviewed(RULE.review, "kernel.o /old/lib/libcudart.so -o conftest"), "");
        assert_eq!(machine().reviewed(RULE.review, "kernel.o libvendor.so /new/lib/libcudart.so"), "");
    }
}
