//! `shared-modules`: registration faults among shared libraries.

use super::{Proposal, Rule};
use crate::base::Diagnostic;
use crate::base::text::{brief_list, prefixed, show};
use crate::device::registration::{self, Fault, Ids, LinkedFile, module_name};
use crate::device::{objects, router};
use crate::facts::Context;
use crate::facts::survey::is_defined_in_output;
use crate::plan::change::front;
use crate::plan::{Artifact, Change, Finding, LastingFix, Repair, Step};
use serde_json::json;
use std::collections::BTreeSet;
use std::ffi::OsString;

pub(crate) const RULE: Rule = Rule { repair, review, ..Rule::named("shared-modules") };

/// The output, and then its libraries.
fn files<'a>(context: &Context<'a, '_>) -> Vec<LinkedFile<'a>> {
    let survey = context.survey();
    std::iter::once(survey.output(context.link)).chain(survey.libraries.iter().cloned()).collect()
}

/// The name of one of [`files`].
fn label(context: &Context, index: usize) -> String {
    match index.checked_sub(1) {
        Some(library) => context.link.process().libraries[library].label(),
        None => show(&context.link.line.options.output),
    }
}

/// Puts a router before libraries that each have a device link for one module. Each library is
/// sound alone, so only a link that brings them together has the proof.
fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    if context.survey().libraries.iter().filter(|library| !library.exports.is_empty()).count() < 2 {
        return Ok(None);
    }
    let files = files(context);
    let (mut libraries, mut routed) = (BTreeSet::new(), Ids::new());
    for (fault, ids) in registration::faults(&files) {
        let Fault::Shared { linker: linker @ 1.., holder: holder @ 1.. } = fault else { continue };
        let is_free =
            |id: &&[u8]| objects::is_identifier(id) && !is_defined_in_output(link, router::function(id).as_bytes());
        // Of two equal device links the first registers everything, so such a program may well work.
        if ids.is_subset(&files[holder].exports)
            && files[linker].covers != files[holder].covers
            && ids.iter().all(is_free)
        {
            libraries.extend([linker, holder]);
            routed.extend(ids);
        }
    }
    if routed.is_empty() {
        return Ok(None);
    }
    let functions: Vec<_> = routed.iter().map(|id| router::function(id)).collect();
    // Without these there is no router, and the review warns.
    let (Ok(compiler), Some(export)) = (context.hardened_compiler(), Change::export(link, &functions)) else {
        return Ok(None);
    };
    let command =
        ["-xc", "-fPIC", "-O1", "-fno-stack-protector", "-c", "router.c", "-o", "router.o"].map(OsString::from);
    let steps = vec![
        Step::Write { contents: router::source(&routed).into(), to: "router.c".into() },
        Step::Run { purpose: "compile the router".into(), command: compiler.into_iter().chain(command).collect() },
    ];
    let prediction = Some(objects::outline(link.target().machine(), &functions, &router::IMPORTS)?);
    let router = Artifact { prediction, ..Artifact::new("the router", "router.o", steps) };
    let mut changes = vec![Change::add_objects(link, front(link), vec![router]), export];
    if link.definer(b"dlopen").is_none() {
        changes.push(Change::add_system_library(link, "dl", front(link)));
    }
    if !link.line.options.shared {
        let exports = functions.iter().map(|name| prefixed("--export-dynamic-symbol=", name));
        changes.push(Change::add_options(link, exports.collect()));
    }

    let libraries: Vec<_> = libraries.into_iter().map(|index| label(context, index)).collect();
    let modules: Vec<_> = routed.iter().map(|id| module_name(id)).collect();
    let names = brief_list(&libraries);
    Ok(Some(
        Repair::new(
            format!(
                "{names} hold the same modules ({}), so each is now made to register with its own device link",
                brief_list(&modules)
            ),
            json!({ "libraries": libraries, "modules": modules }),
            changes,
            LastingFix::new(
                format!("add `target_link_options(<target> PRIVATE LINKER:-Bsymbolic-functions)` for each of {names}"),
                format!("append `\"-Wl,-Bsymbolic-functions\"` to the linkopts of each of {names}"),
                format!("add `{HIDE}` to the nvcc -dlink of each of {names}"),
            ),
        )
        .resting_on(context.unregistered()),
    ))
}

/// The option of `nvcc -dlink` that keeps a device link to its own file.
const HIDE: &str = "-Xcompiler=-fvisibility=hidden";

fn review(context: &Context) -> Vec<Finding> {
    let faults = registration::faults(&files(context)).into_iter();
    // A module without a device link is the business of the device-link rule.
    let faults = faults.filter(|(fault, _)| !matches!(fault, Fault::Unlinked { .. }));
    faults
        .map(|(fault, ids)| context.unregistered().finding(describe(fault, &ids, |index| label(context, index))))
        .collect()
}

/// The finding for a fault, with `label` naming the files.
pub(crate) fn describe(fault: Fault, ids: &Ids, label: impl Fn(usize) -> String) -> Diagnostic {
    let modules = brief_list(ids.iter().map(|id| module_name(id)));
    match fault {
        Fault::Unlinked { holder } => {
            Diagnostic::warning(format!("{} has relocatable device code and no device link: {modules}", label(holder)))
                .detail("it fails to link or load on __cudaRegisterLinkedBinary_*")
                .help("link it through cudald, or add the output of nvcc -dlink to its link")
        }
        Fault::Shared { linker, holder } => {
            Diagnostic::warning(format!("{} and {} hold the same modules: {modules}", label(linker), label(holder)))
                .detail("both register with one device link, so launches fail with `invalid resource handle`")
                .help(format!("link {} again, with a device link made by nvcc -dlink {HIDE}", label(holder)))
        }
        Fault::Incomplete { linker } => Diagnostic::warning(format!(
            "the device link in {} waits for modules that never register with it: {modules}",
            label(linker)
        ))
        .detail("none of its kernels registers, so launches fail with `invalid resource handle`")
        .help("device-link exactly the modules that the host link takes")
        .help("if that device link is meant to serve other libraries, link the program through cudald, or those with CUDALD_DISABLE=device-link"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::module::MODULE_IDS;
    use crate::facts::fake::{Binary, FakeMachine};

    /// A library that holds the modules `ids`, with a device link as nvcc makes it.
    fn library(name: &str, ids: [&str; 2]) -> Binary {
        let functions = ids.map(|id| router::function(id.as_bytes())).join(" ");
        let records = ids.map(|id| format!("{id}\0def {id}\0")).concat();
        Binary::shared(name).section(MODULE_IDS, records).defines(&functions).needs(&functions)
    }

    fn machine() -> FakeMachine {
        FakeMachine::default()
            .file("main.o", Binary::object().defines("main"))
            .file("router.o", Binary::object().defines(&router::function(b"_x")))
            .file("liba.so", library("liba.so", ["_a", "_x"]))
            .file("libb.so", library("libb.so", ["_b", "_x"]))
            .file("libc1.so", library("libc1.so", ["_c", "_y"]))
    }

    #[test]
    fn routes_a_common_module_once() {
        let line = "main.o liba.so libb.so";
        assert!(machine().summary(repair, line).unwrap().starts_with("liba.so, libb.so hold the same modules (_x)"));
        for line in ["main.o router.o liba.so libb.so", "main.o liba.so libc1.so"] {
            assert_eq!((machine().summary(repair, line), machine().reviewed(review, line)), (None, String::new()));
        }
    }

    #[test]
    fn warns_where_a_router_may_be_hidden() {
        let line = "--version-script unreadable main.o liba.so libb.so";
        assert_eq!(machine().summary(repair, line), None);
        assert!(machine().reviewed(review, line).contains("link libb.so again"));
    }
}
