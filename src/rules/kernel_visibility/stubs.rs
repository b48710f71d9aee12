//! Kernel templates that one object instantiates and another launches.

use super::{GLOBAL_STUBS, is_public_kernel, symbols_of};
use crate::base::Diagnostic;
use crate::base::text::{base_name, brief_list, demangle, os, path};
use crate::device::libraries;
use crate::device::module::{LINKED_CODE, fatbins_in};
use crate::facts::Context;
use crate::facts::advice;
use crate::facts::needs::Need;
use crate::formats::{Contents, Elf, Source, patch};
use crate::plan::{Artifact, Change, Repair, Step};
use crate::resolve::Resolution;
use crate::rules::Proposal;
use crate::rules::resting_on;
use serde_json::json;

/// An object with local stubs that the link needs.
struct Holder<'c, 'a> {
    source: Source<'a>,
    elf: Elf<'a>,
    input: usize,
    needs: Vec<&'c Need<'a>>,
}

pub(super) fn repair<'a>(context: &Context<'a, '_>, needs: &[&Need<'a>]) -> Proposal<'a> {
    let link = context.link;
    let holders = holders(link, needs.iter().copied().filter(|need| need.symbol.starts_with(b"_Z")).collect());
    let Some(first) = holders.first() else { return Ok(None) };
    resting_on(first.needs[0].premise(), make_global(context, &holders))
}

fn make_global<'a>(context: &Context<'a, '_>, holders: &[Holder<'_, 'a>]) -> Proposal<'a> {
    let (link, first) = (context.link, &holders[0]);
    let mut copies = Vec::new();
    for holder in holders {
        let stubs = holder.needs.iter().map(|need| need.symbol);
        let contents = patch::with_global_functions(holder.elf, stubs).ok_or_else(|| explain(holder))?;
        let name = os(base_name(path(holder.source.name())));
        let original = Artifact::extracted(holder.source);
        let copy = Artifact { steps: vec![Step::Write { contents, to: name.into() }], output: name.into(), ..original };
        copies.push((holder.input, holder.source, copy));
    }
    let change = Change::replace_objects(link, copies).map_err(|_| explain(first))?;
    let needs = || holders.iter().flat_map(|holder| &holder.needs);
    let kernels: Vec<_> = needs().map(|need| demangle(need.symbol)).collect();
    let objects: Vec<_> = holders.iter().map(|holder| holder.source.label()).collect();
    let mut users: Vec<_> = needs().map(|need| need.user.label()).collect();
    users.sort();
    users.dedup();
    let compiled = brief_list(&objects);
    Ok(Some(Repair::new(
        format!(
            "made the stub of {} global in a copy of {compiled}, for {}: since CUDA 13 it is local without {GLOBAL_STUBS}",
            brief_list(&kernels),
            brief_list(&users)
        ),
        json!({ "kernels": kernels, "objects": objects, "needed_by": users }),
        vec![change],
        advice::compile_with(context, &Vec::from_iter(holders.iter().map(|holder| holder.source)), GLOBAL_STUBS),
    )))
}

/// The first holder of each need: among the linked objects, else among those left in archives.
fn holders<'c, 'a>(link: &Resolution<'a>, mut needs: Vec<&'c Need<'a>>) -> Vec<Holder<'c, 'a>> {
    let linked = link.objects().map(|(_, file)| (file.input, file.source));
    let inputs = link.inputs.files.iter().enumerate();
    let spare =
        inputs.filter(|(_, input)| libraries::of_input(input.file, link.store).is_none()).flat_map(|(index, input)| {
            let sources = match input.file.contents() {
                Contents::Archive(archive) => archive.members(link.store).flatten().collect(),
                Contents::Object(_) if input.lazy => vec![Source::whole(input.file)],
                _ => Vec::new(),
            };
            sources.into_iter().map(move |source| (index, source))
        });
    let mut candidates = linked.chain(spare);
    let mut holders = Vec::new();
    while !needs.is_empty()
        && let Some((input, source)) = candidates.next()
    {
        let Some(elf) = Elf::parse(source.data).filter(|elf| elf.section(LINKED_CODE).is_some() && !elf.is_lto())
        else {
            continue;
        };
        let locals = elf.all_symbols().filter(|symbol| symbol.local && symbol.is_function());
        let locals: foldhash::HashSet<_> = locals.map(|symbol| symbol.name).collect();
        if !needs.iter().any(|need| locals.contains(need.symbol)) {
            continue;
        }
        // A `static` template's stub has the same name, and only its device code tells it apart.
        let code: Vec<_> = fatbins_in(elf, LINKED_CODE).map(|fatbin| symbols_of(&fatbin)).collect();
        let is_stub = |name| locals.contains(name) && code.iter().any(|symbols| is_public_kernel(symbols, name));
        let needs: Vec<_> = needs.extract_if(.., |need| is_stub(need.symbol)).collect();
        holders.extend((!needs.is_empty()).then_some(Holder { source, elf, input, needs }));
    }
    holders
}

/// For a holder that cannot be replaced.
fn explain(holder: &Holder) -> Diagnostic {
    let (name, need) = (holder.source.label(), holder.needs[0]);
    Diagnostic::on_failure(format!("{} cannot launch {} in {name}", need.user.label(), demangle(need.symbol)))
        .detail("since CUDA 13 the host stub of a kernel template is local to the file that instantiates it")
        .help(format!("compile {name} with nvcc {GLOBAL_STUBS}, or move the template's definition into its header"))
}
