//! `driver-stub`: the toolkit's stub of libcuda is for linking, and only for linking.

mod run_path;
#[cfg(test)]
mod tests;

pub(crate) use run_path::is_stubs_dir;

use super::{Proposal, Rule};
use crate::base::Diagnostic;
use crate::base::text::{demangle, prefixed, show, unicode};
use crate::cmdline::{Item, Name};
use crate::device::libraries::{self, LIBRARIES};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::facts::needs::{Need, Wanted};
use crate::facts::supply::Kinds;
use crate::formats::File;
use crate::plan::{Change, LastingFix, Repair};
use crate::resolve::{Input, Resolution};
use crate::toolkit::headers::{DRIVER_TYPEDEFS, version_in_typedefs};
use std::collections::HashSet;

pub(super) const RULE: Rule = Rule { repair, review: run_path::review, ..Rule::named("driver-stub") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if !context.is_probe()
        && let Some(repair) = run_path::remove_stubs(context)
    {
        return Ok(Some(repair));
    }
    Ok(if context.may_gain_libraries() { replace_old_driver(context) } else { None })
}

fn replace_old_driver<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let link = context.link;
    LIBRARIES.iter().filter(|library| library.is_driver()).find_map(|driver| {
        let needs = context.needs().iter().filter(|need| libraries::suggest(need.symbol).contains(&driver));
        let needs: Vec<_> = needs.collect();
        let last_user = needs.last()?.entry;
        let old = context.present(driver)?;
        let offered: HashSet<_> = old.definitions(link.store).into_iter().collect();
        let lacking = Wanted::new(needs.into_iter().filter(|need| !offered.contains(need.symbol)));
        // A later release drops functions too, and the link must not lose one that it uses.
        let serves = |stub: &&'a File| {
            let is_on_line = link.inputs.files.iter().any(|input| input.file.is(stub));
            !(is_on_line && is_scripted(link, old))
                && Change::swap_library(link, old, stub, last_user).harm(link).is_none()
        };
        let stubs = context.suppliers(driver, Kinds::Shared, None);
        let stubs = stubs.filter(|file| file.path.parent().is_some_and(|dir| dir.ends_with("stubs")));
        let (stub, need) = stubs.filter(serves).find_map(|file| Some((file, lacking.met_by(file, link.store)?)))?;
        Some(substitute(context, old, stub, need)?.resting_on(need.premise()))
    })
}

fn is_scripted(link: &Resolution, file: &File) -> bool {
    link.inputs.files.iter().any(|input| input.file.is(file) && input.from_script)
}

fn substitute<'a>(context: &Context<'a, '_>, old: &'a File, stub: &'a File, need: &Need<'a>) -> Option<Repair<'a>> {
    let link = context.link;
    let mention = link.inputs.files.iter().find(|input| input.file.is(old));
    let (old_name, symbol, stubs_dir) = (old.label(), demangle(need.symbol), stub.path.parent()?);
    let version = context.machine.header_near(stubs_dir, DRIVER_TYPEDEFS);
    let version = version.and_then(|typedefs| version_in_typedefs(need.symbol, &typedefs));
    let release = version.map_or("the CUDA release of the headers".into(), |version| format!("CUDA {version}"));
    let mut evidence = need.evidence(stub);
    evidence["replaced"] = unicode(old.name()).into();
    evidence["cuda_version"] = version.map(|version| version.to_string()).into();
    Some(
        Repair::new(
            format!("linked against {} instead of {old_name}, which lacks {symbol}", stub.label()),
            evidence,
            vec![Change::swap_library(link, old, stub, need.entry)],
            lasting_fix(context, mention, stub),
        )
        .with_warning(Some(
            Diagnostic::warning(format!("{} will not run on the driver {old_name}", show(&link.line.options.output)))
                .detail(format!("{}, which came with {release}", need.describe()))
                .help(format!("run it where the driver supports {release}, or compile with older headers")),
        )),
    )
}

/// The stub goes by its path: `-lcuda` would find the old driver again.
fn lasting_fix(context: &Context, old: Option<&Input>, stub: &File) -> LastingFix {
    let items = LinkItems::flags([stub.name()]);
    match old.filter(|old| !old.from_script).map(|old| &context.link.line.entries[old.entry].item) {
        Some(Item::Input(Name::Library(name))) => advice::replace(&prefixed("-l", name), &items),
        Some(Item::Input(Name::Path(path))) => advice::replace(path.as_os_str(), &items),
        _ => advice::append(context, &LinkItems::kept(context, stub), None),
    }
}
