//! An older libstdc++ than the code was compiled for. nvcc often needs an older gcc, and build
//! systems then put that one's directory first.

use crate::base::Diagnostic;
use crate::base::text::{base_name, demangle, os, show, unicode};
use crate::cmdline::{Item, Name};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::formats::tables::versions_defined;
use crate::formats::{Contents, File};
use crate::plan::{Change, Premise, Repair};
use crate::resolve::Input;
use crate::rules::Proposal;
use foldhash::HashSet;
use serde_json::json;

const SONAME: &[u8] = b"libstdc++.so.6";

/// Something that `older` lacks and `newer` has, as a sentence.
fn lack<'a>(context: &Context<'a, '_>, older: &'a File, newer: &'a File) -> Option<String> {
    let link = context.link;
    if let (Contents::Shared(older), Contents::Shared(newer)) = (older.contents(), newer.contents())
        && let Some(&(user, version)) = link.process().unmet_versions(SONAME, older).first()
    {
        return versions_defined(newer)
            .contains(&version)
            .then(|| format!("{} needs {}", link.process().libraries[user].label(), show(os(version))));
    }
    let open = link
        .symbols()
        .filter(|(name, state)| state.definition.is_none() && (name.starts_with(b"_Z") || name.starts_with(b"__cxa")));
    let open: Vec<_> = open.filter_map(|(name, state)| Some((name, state.users?.0))).collect();
    open.first()?;
    let [had, offered] = [older, newer].map(|file| HashSet::from_iter(file.definitions(link.store)));
    let (name, user) = open.into_iter().filter(|(name, _)| offered.contains(name) && !had.contains(name)).min()?;
    Some(format!("{} needs {}", link.units[user as usize].source.label(), demangle(name)))
}

/// Replaces `-lstdc++` by a later file on the search path, if only that one will do.
pub(super) fn replace_older<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let (link, options) = (context.link, &context.link.line.options);
    let by_search = Item::Input(Name::Library("stdc++".into()));
    let is_named = |input: &&Input| !input.from_script && link.line.entries[input.entry].item == by_search;
    let inputs: Vec<_> = link.inputs.files.iter().filter(is_named).collect();
    // A shared library may leave the symbol to whichever libstdc++ is loaded with it.
    if options.shared && !options.no_undefined {
        return Ok(None);
    }
    let Some(first) = inputs.first() else {
        return Ok(None);
    };
    let older = first.file;
    let home = |file: &File| context.machine.real_path(&file.path.with_file_name("."));
    let candidates = link.inputs.search.candidates("stdc++".as_ref(), first.state.static_only);
    let others = candidates.filter_map(|path| link.store.open(&path).ok());
    let mut others = others.filter(|file| !file.is(older) && home(file) != home(older) && context.suits_machine(file));
    let Some((newer, need)) = others.find_map(|newer| Some((newer, lack(context, older, newer)?))) else {
        return Ok(None);
    };
    let premise = Premise::link_fails("the first libstdc++ on the search path is new enough", |_| true);
    let (old_name, new_name, old_dir) = (older.label(), newer.label(), older.path.with_file_name(""));
    let loaded = link.rpath_dirs().find_map(|dir| link.store.open(&dir.join(os(SONAME))).ok());
    if loaded.is_some_and(|loaded| !loaded.is(newer) && lack(context, loaded, newer).is_some()) {
        return Err(premise.finding(
            Diagnostic::on_failure(format!("{need}, which {old_name} lacks"))
                .detail(format!("{new_name} has it, but the run path would load an older one"))
                .help(format!("update that libstdc++, or take {} out of -L and -rpath", show(old_dir))),
        ));
    }
    let newer_path =
        context.machine.real_path(&newer.path.with_file_name(".")).unwrap_or_default().join(os(base_name(&newer.path)));
    Ok(Some(
        Repair::new(
            format!("linked {new_name} instead of {old_name}, which is too old: {need}"),
            json!({ "library": unicode(newer.name()), "replaced": unicode(older.name()) }),
            vec![Change::swap_library(link, older, newer, first.entry)],
            advice::append(context, &LinkItems::flags([newer_path]), None),
        )
        .resting_on(premise),
    ))
}
