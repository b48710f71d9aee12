//! Deferred device links: a final device link takes over the modules of libraries that cudald has
//! given device links of their own.

use crate::base::text::{brief_list, count};
use crate::device::Module;
use crate::device::claims::{self, Claim};
use crate::device::registration::module_name;
use crate::facts::Context;
use crate::facts::survey::Survey;
use crate::formats::Source;
use crate::plan::change::front;
use crate::plan::{Artifact, Change, LastingFix, Repair};
use crate::resolve::{Library, Resolution};
use foldhash::HashSet;
use serde_json::json;

/// The libraries that would step aside, each with its claims. A library whose modules are in
/// the output too, or whose records are hidden, cannot be served from outside.
fn on_offer<'l, 'a>(
    link: &'l Resolution<'a>,
    survey: &Survey<'a>,
) -> Vec<(&'l Library<'a>, Vec<Claim<'a>>, Vec<Module<'a>>)> {
    let libraries = link.process().libraries.iter().zip(&survey.libraries);
    let with_hidden_link = libraries.filter(|(_, file)| !file.covers.is_empty() && file.exports.is_empty());
    let offer = |(library, _): (&'l Library<'a>, _)| {
        let claims: Vec<_> = claims::offered_by(library.elf).collect();
        let ids: HashSet<_> = claims.iter().map(|claim| claim.id).collect();
        if ids.is_empty() || ids.iter().any(|id| survey.module(id).is_some()) {
            return None;
        }
        let mut modules = Module::all_in(Source::whole(library.file), library.elf).ok()?;
        modules.retain(|module| ids.contains(module.id));
        (modules.len() == ids.len()).then_some((library, claims, modules))
    };
    with_hidden_link.filter_map(offer).collect()
}

/// The modules that a new device link may take from libraries. It must take all of a library's or none.
pub(super) fn claimable_modules<'a>(link: &Resolution<'a>, survey: &Survey<'a>) -> Vec<Module<'a>> {
    on_offer(link, survey).into_iter().flat_map(|(_, _, modules)| modules).collect()
}

/// Whether this link can make claims at all.
pub(super) fn is_possible(context: &Context) -> bool {
    Change::export(context.link, &[""; 0]).is_some() && claims::object(context.link.target(), &[]).is_ok()
}

/// Claims the modules that a device link of the output, or of another library, waits for in vain.
pub(super) fn repair<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let (link, survey) = (context.link, context.survey());
    let in_output = survey.links.iter().flat_map(|existing| &existing.exports).filter(|id| survey.module(id).is_none());
    let in_libraries = survey.libraries.iter().flat_map(|file| file.exports.difference(&file.holds));
    let mut awaited: HashSet<_> = in_output.chain(in_libraries).copied().collect();
    for id in survey.libraries.iter().flat_map(|file| &file.imports) {
        awaited.remove(id);
    }
    if awaited.is_empty() || !is_possible(context) {
        return None;
    }
    let (mut libraries, mut claims) = (Vec::new(), Vec::new());
    for (library, offered, _) in on_offer(link, survey) {
        if offered.iter().all(|claim| awaited.contains(claim.id)) {
            offered.iter().for_each(|claim| _ = awaited.remove(claim.id));
            libraries.push(library.label());
            claims.extend(offered);
        }
    }
    if claims.is_empty() {
        return None;
    }
    let object = claims::object(link.target(), &claims).ok()?;
    let export = Change::export(link, &Vec::from_iter(claims.iter().map(|claim| claim.symbol)))?;
    let (names, modules) = (brief_list(&libraries), count(claims.len(), "module"));
    let setting = format!("link {names} with CUDALD_DISABLE=device-link, so that only the final device link exists");
    Some(Repair::new(
        format!("handed {modules} of {names} over to the final device link"),
        json!({
            "libraries": libraries,
            "claimed": claims.iter().map(|claim| module_name(claim.id)).collect::<Vec<_>>(),
        }),
        vec![Change::add_objects(link, front(link), vec![Artifact::written("the claims", "claims.o", object)]), export],
        LastingFix::everywhere(&setting),
    ))
}
