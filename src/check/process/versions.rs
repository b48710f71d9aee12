//! Symbol versions that a loaded library lacks.

use super::Loaded;
use crate::base::text::{brief_list, os, show};
use crate::check::facts::glibc_for;
use crate::check::finding::{Finding, says};
use crate::formats::names::is_system_file;
use crate::resolve::Library;

const CXX_RUNTIME: &[u8] = b"libstdc++.so.6";

pub(super) fn unmet(loaded: &Loaded) -> Vec<Finding> {
    let Loaded { opener, process, .. } = loaded;
    let mut findings = Vec::from_iter(beyond_wheels_tag(loaded));
    for provider in process.libraries.iter().filter(|it| loaded.has_cuda || it.soname() == CXX_RUNTIME) {
        let unmet = process.unmet_versions(provider.soname(), provider.elf);
        for of_user in unmet.chunk_by(|first, second| first.0 == second.0) {
            let (user, versions) = (of_user[0].0, brief_list(of_user.iter().map(|(_, version)| show(os(version)))));
            let label = process.libraries[user].label();
            let finding =
                says(format!("{label} needs {versions}, which {} lacks", provider.label())).details(loaded.route(user));
            let kind = if is_system_file(provider.soname()) { "host-libraries" } else { "unresolved" };
            findings.push(match opener.is_substitute(provider) {
                true => Finding::gap(kind, finding.detail("the machine on which the package is installed may have it")),
                false => Finding::fault(kind, finding.help(cure(provider, &label, of_user[0].1))),
            });
        }
    }
    findings
}

fn cure(provider: &Library, user: &str, version: &[u8]) -> String {
    match provider.soname() {
        CXX_RUNTIME => "update that libstdc++, or put a newer one first on the run path".into(),
        _ if version.starts_with(b"GLIBC_") => format!("use a build of {user} for an older glibc, or a newer system"),
        soname => format!("load the release of {} that {user} was built for", show(os(soname))),
    }
}

/// pip installs a wheel wherever its tag allows.
fn beyond_wheels_tag(loaded: &Loaded) -> Option<Finding> {
    let (file, promised) = (&loaded.process.libraries[0], loaded.opener.package()?.promised_glibc()?);
    let needed = glibc_for(file.elf)?;
    let finding = says(format!("{} needs glibc {needed}, and its wheel's tag promises {promised}", file.label()))
        .help(format!("build it on glibc {promised}, or tag the wheel manylinux_{}_{}", needed.major, needed.minor));
    (loaded.has_cuda && needed > promised).then(|| Finding::fault("host-libraries", finding))
}
