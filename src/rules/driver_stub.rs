//! `driver-stub`: the toolkit's stub of libcuda is for linking, and only for linking.

use super::needs::Wanted;
use super::placement::{args, spell};
use super::supply::Kinds;
use super::{Context, Proposal, Rule};
use crate::cuda::version::leading_number;
use crate::cuda::{Discovery, Version, libraries};
use crate::inputs::{expand_origin, split_dirs};
use crate::plan::{Edit, LastingFix, Repair};
use crate::report::Diagnostic;
use crate::text::{demangle, list, os, show, unicode};
use serde_json::json;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const RULE: Rule = Rule { repair, ..Rule::named("driver-stub") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    Ok(remove_from_rpath(context).or_else(|| replace_old_driver(context)))
}

/// Whether `dir` holds stubs of CUDA's libraries, which load and then fail every call.
pub fn is_stubs_dir(dir: &Path, discovery: &Discovery) -> bool {
    let named_for_cuda = || memchr::memmem::find(dir.as_os_str().as_bytes(), b"cuda").is_some();
    dir.ends_with("stubs") && (!discovery.libraries_in(dir).is_empty() || !dir.exists() && named_for_cuda())
}

fn remove_from_rpath<'a>(context: &Context) -> Option<Repair<'a>> {
    let options = &context.link.line.options;
    let is_stubs = |dir: &Path| is_stubs_dir(&expand_origin(dir, &options.output), context.discovery);
    let mut removed = Vec::new();
    let mut edits = Vec::new();
    for (value, span) in &options.rpaths {
        if split_dirs(value.as_bytes()).any(is_stubs) {
            let entries = value.as_bytes().split(|&byte| byte == b':');
            let (stubs, kept): (Vec<_>, Vec<_>) = entries.partition(|dir| is_stubs(crate::text::path(dir)));
            removed.extend(stubs.into_iter().map(os));
            let rest = (!kept.is_empty()).then(|| vec!["-rpath".into(), os(&kept.join(&b':')).into()]);
            edits.push(Edit { range: span.clone(), with: rest.unwrap_or_default() });
        }
    }
    (!edits.is_empty()).then(|| Repair {
        summary: format!(
            "took {} out of the run path: a stub loads, and then fails every call",
            list(removed.iter().map(show))
        ),
        evidence: json!({ "rpath_removed": removed.iter().map(unicode).collect::<Vec<_>>() }),
        edits,
        lasting_fix: LastingFix {
            cmake: "link CUDA::cuda_driver instead of the stub's path or directory".into(),
            bazel: "import the stub as cc_import(interface_library = ..., system_provided = True)".into(),
            make: "give the stubs directory to -L only, never to -rpath".into(),
        },
        warning: None,
    })
}

fn replace_old_driver<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let link = context.link;
    link.inputs.files.iter().find_map(|input| {
        let driver = libraries::of_file(&input.file.path).filter(|library| library.is_driver())?;
        let needs = context.needs().iter().filter(|need| libraries::suggest(need.symbol).contains(&driver));
        let is_present = |need: &&_| Wanted::new([*need]).met_by(input.file, link.store).is_some();
        let lacking: Vec<_> = needs.filter(|need| !is_present(need)).collect();
        let wanted = (!lacking.is_empty()).then(|| Wanted::new(lacking))?;
        let stubs = context.suppliers(driver, Kinds::Shared, None);
        let mut stubs = stubs.filter(|file| file.path.parent().is_some_and(|dir| dir.ends_with("stubs")));
        let (stub, need) = stubs.find_map(|file| Some((file, wanted.met_by(file, link.store)?)))?;
        if link.inputs.files.iter().any(|input| input.file.is(stub)) {
            return None;
        }
        let span = link.line.entries[input.entry].span.clone();
        let (old, symbol) = (show(&input.file.path), demangle(need.symbol));
        let version = version_introducing(need.symbol, &stub.path.with_file_name("../../include"));
        let release = version.map_or("the CUDA release of the headers".into(), |it| format!("CUDA {it}"));
        let mut evidence = need.evidence(stub);
        evidence["replaced"] = unicode(&input.file.path).into();
        evidence["cuda_version"] = version.map(|version| version.to_string()).into();
        let stubs_dir = show(stub.path.parent()?);
        Some(Repair {
            summary: format!("linked against {} instead of {old}, which lacks {symbol}", show(&stub.path)),
            evidence,
            edits: vec![Edit {
                // Of two libraries with one soname, linkers take the first.
                range: if input.from_script { span.start..span.start } else { span },
                with: args(spell(stub, input.state, input.from_script)),
            }],
            lasting_fix: LastingFix {
                cmake: "link CUDA::cuda_driver from find_package(CUDAToolkit)".into(),
                bazel: format!("import {} with system_provided = True", show(&stub.path)),
                make: format!("put -L{stubs_dir} first in LDFLAGS"),
            },
            warning: Some(
                Diagnostic::warning(format!("{} will not run on the driver {old}", show(&link.line.options.output)))
                    .detail(format!("{}, which came with {release}", need.describe()))
                    .help(format!("run it where the driver supports {release}, or compile with older headers")),
            ),
        })
    })
}

/// The release that brought a driver function, from the typedefs in `include_dir`. They list
/// one version for each revision, and `_v2` is the second.
pub fn version_introducing(symbol: &[u8], include_dir: &Path) -> Option<Version> {
    let name = symbol.strip_suffix(b"_ptsz").or(symbol.strip_suffix(b"_ptds")).unwrap_or(symbol);
    let (base, revision) = match name {
        [base @ .., b'_', b'v', digit @ b'2'..=b'9'] => (base, usize::from(digit - b'1')),
        _ => (name, 0),
    };
    let header = std::fs::read(include_dir.join("cudaTypedefs.h")).ok()?;
    let marker = [b"*PFN_", base, b"_v"].concat();
    let found = memchr::memmem::find_iter(&header, &marker);
    let numbers: BTreeSet<_> = found.filter_map(|at| Some(leading_number(&header[at + marker.len()..])?.0)).collect();
    numbers.iter().nth(revision).or(numbers.last()).map(|&number| Version::from_header(number))
}
