//! A separate `nvcc -dlink` that fails where a whole link could be mended.

use super::Modules;
use crate::base::text::{base_name, brief_list, demangle, quote, show, unicode};
use crate::cmdline::nvcc_line::{Kind, NvccLine, NvccOption, Part, items};
use crate::device::libraries::{self, suggest};
use crate::device::pull::{Spare, pull};
use crate::device::{Module, objects};
use crate::facts::Context;
use crate::facts::supply::Kinds;
use crate::formats::File;
use crate::plan::{Artifact, Change, DeviceLinkFailure, LastingFix, Repair};
use crate::resolve::Resolution;
use foldhash::HashSet;
use serde_json::json;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether the host link of the same inputs takes `module`.
fn is_pulled(link: &Resolution, module: &Module) -> bool {
    link.definer(module.wrapper).is_some_and(|index| link.units[index].source.is(&module.source))
}

/// The modules that the host link of the same inputs takes, and those that their device code needs.
pub(crate) fn used_modules<'a>(link: &Resolution, modules: &Modules<'a>) -> Vec<Module<'a>> {
    // A device link of archives alone is for all that they hold.
    let has_objects = link.objects().next().is_some();
    let (taken, spare): (Vec<_>, Vec<_>) =
        modules.in_archives.iter().partition(|it| !has_objects || is_pulled(link, it));
    let taken: Vec<_> = modules.loose.iter().chain(taken).collect();
    let candidates = spare.iter().map(|module| module.symbols());
    let candidates =
        candidates.map(|symbols| Spare { symbols, needs: symbols.undefined.iter().collect(), together: None });
    let symbols = || taken.iter().map(|module| module.symbols());
    let needed = pull(symbols().flat_map(|it| &it.undefined), symbols(), &Vec::from_iter(candidates));
    taken.iter().copied().chain(needed.into_iter().map(|index| spare[index])).cloned().collect()
}

/// nvlink takes every member of an archive, also those that the host link leaves there.
pub(crate) fn leave_out_duplicates<'a>(
    context: &Context<'a, '_>,
    line: &NvccLine,
    modules: &Modules<'a>,
    failure: &DeviceLinkFailure,
) -> Option<Repair<'a>> {
    failure.duplicates.first()?;
    let (taken, spare): (Vec<_>, Vec<_>) = modules.all().partition(|module| is_pulled(context.link, module));
    let mut ids: HashSet<_> = taken.iter().map(|module| module.id).collect();
    let clashes =
        |module: &Module| failure.duplicates.iter().filter(|name| module.symbols().defines(name)).collect::<Vec<_>>();
    let mut defined: HashSet<_> = taken.iter().flat_map(|module| clashes(module)).collect();
    let is_surplus = |module: &&Module<'a>| {
        let is_surplus = !ids.insert(module.id) || clashes(module).iter().any(|name| defined.contains(name));
        if !is_surplus {
            defined.extend(clashes(module));
        }
        is_surplus && module.source.own_path().is_none()
    };
    let surplus: Vec<_> = spare.into_iter().filter(is_surplus).collect();

    let change = |(range, part): (_, &Part)| {
        let members: Vec<_> = surplus.iter().filter(|module| names(part, module.source.file)).collect();
        let blank = |module: &&&Module| Some((module.source.offset(), objects::empty(module.elf.machine()).ok()?));
        let copy = Artifact::patched(members.first()?.source.file, members.iter().filter_map(blank).collect());
        Some(Change::replace_argument(range, copy))
    };
    let changes: Vec<_> = line.spans().filter_map(change).collect();
    let labels: Vec<_> = surplus.iter().map(|module| module.label()).collect();
    (!changes.is_empty()).then(|| {
        Repair::new(
            format!("left {} out of the device link: the host link takes another definition", brief_list(&labels)),
            json!({ "members": labels }),
            changes,
            LastingFix::new(
                "compile each CUDA source into one library, and link that library once",
                "list each CUDA source in one cuda_library",
                "give nvcc -dlink each module once",
            ),
        )
    })
}

/// Whether `part` brings `archive`, and no other file, to the device link.
fn names(part: &Part, archive: &File) -> bool {
    let is_its_name = |name: &std::ffi::OsStr| base_name(&archive.path) == [b"lib", name.as_bytes(), b".a"].concat();
    match part.value_of(NvccOption::Library) {
        Some(list) => items(list).count() == 1 && is_its_name(list),
        None => part.kind == Kind::Input && archive.path == Path::new(&part.args[0]),
    }
}

/// Adds the archive of NVIDIA's whose device code defines an undefined symbol.
pub(crate) fn add_device_library<'a>(
    context: &Context<'a, '_>,
    line: &NvccLine,
    failure: &DeviceLinkFailure,
) -> Option<Repair<'a>> {
    let is_new = |archive: &File| !context.link.inputs.files.iter().any(|input| input.file.is(archive));
    let archives = |library| context.suppliers(library, Kinds::Static, None).filter(|archive| is_new(archive));
    let runtime = libraries::named(b"cudadevrt")?;
    let for_symbol = |(symbol, _): &(Vec<u8>, _)| {
        let defines = |module: &Module| module.symbols().defines(symbol);
        let mut candidates = suggest(symbol).into_iter().chain([runtime]).flat_map(archives);
        Some((
            demangle(symbol),
            candidates.find(|archive| Module::all_of(archive, context.link.store).iter().any(defines))?,
        ))
    };
    // For LTO code nvlink insists on libcudadevrt, and names no symbol.
    let for_lto = || {
        failure.output.iter().find(|line| line.contains("expected libcudadevrt"))?;
        Some(("it for LTO code".into(), archives(runtime).next()?))
    };
    let (symbol, archive) = failure.undefined.iter().find_map(for_symbol).or_else(for_lto)?;
    let (label, word) = (archive.label(), quote(&archive.path));
    Some(Repair::new(
        format!("added {label} to the device link, which needs {symbol}"),
        json!({ "library": unicode(&archive.path), "symbol": symbol }),
        vec![Change::append_archive(line.args().len(), archive)],
        LastingFix::new(
            format!("add {label} to the target's link libraries"),
            format!("put a cc_import of {label} in the deps of the rule that device-links"),
            format!("add {word} to nvcc -dlink, and to the host link"),
        ),
    ))
}

/// Whether nvlink failed to load the library that compiles LTO code.
pub(crate) fn lacks_libnvvm(failure: &DeviceLinkFailure) -> bool {
    failure.output.iter().any(|line| line.contains("linker library load error"))
}

/// It changes no argument: nvcc's own `-nvvmpath` always wins, so only cudald's engine can do this.
pub(crate) fn supply_libnvvm<'a>(libnvvm: &Path, expected: &Path) -> Repair<'a> {
    let fix =
        format!("mkdir -p {} && ln -s {} {}", quote(expected.with_file_name("")), quote(libnvvm), quote(expected));
    Repair::new(
        format!("gave nvlink {}, which it seeks as {}", show(libnvvm), show(expected)),
        json!({ "library": unicode(libnvvm) }),
        Vec::new(),
        LastingFix::everywhere(&fix),
    )
}
