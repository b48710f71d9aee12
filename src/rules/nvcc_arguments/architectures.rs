//! A device link for architectures that its modules lack, which links no kernel and exits 0.

use crate::base::text::{list, show};
use crate::base::{Arch, Diagnostic, Version};
use crate::cmdline::nvcc_line::{NvccLine, NvccOption};
use crate::device::Module;
use crate::device::fatbin::{Image, Kind};
use crate::device::module::common_targets;
use crate::plan::{Change, LastingFix, Repair};
use serde_json::json;
use std::ffi::OsString;

/// What nvcc says that it would link for.
pub(crate) struct Asked {
    pub targets: Vec<Arch>,
    pub lto: bool,
    pub release: Version,
}

/// False only where no release of nvlink takes the code, so that a link which nvlink would do is
/// never changed. CUDA 13 renamed sm_101 to sm_110.
fn may_serve(image: &Image, target: Arch) -> bool {
    let (code, target) = (image.arch.number, target.number);
    code <= target && (image.kind != Kind::Sass || code / 10 == target / 10 || (code, target) == (101, 110))
}

/// Whether nvlink may find code in `module` for `target`. It reads LTO IR only when told to.
fn suits(module: &Module, target: Arch, lto: bool) -> bool {
    module.fatbin.images.iter().any(|image| (lto || image.kind != Kind::Lto) && may_serve(image, target))
}

/// Whether nvlink finds no code in `module` for any target.
pub(crate) fn is_left_out(module: &Module, asked: &Asked) -> bool {
    !asked.targets.is_empty() && !asked.targets.iter().any(|&target| suits(module, target, asked.lto))
}

/// Takes the architectures from `modules`, if the line's leave one of them out.
pub(crate) fn repair<'a>(line: &NvccLine, modules: &[Module], asked: &Asked) -> Result<Option<Repair<'a>>, Diagnostic> {
    if !modules.iter().any(|module| is_left_out(module, asked)) {
        return Ok(None);
    }
    let mut targets = common_targets(modules.iter().map(|module| &module.fatbin));
    targets.retain(|&target| asked.release.links(target));
    if targets.is_empty() {
        return Err(Diagnostic::warning(format!(
            "the modules have no architecture in common that CUDA {} links",
            asked.release
        ))
        .details(modules.iter().map(Module::inventory))
        .help("compile them with the same -gencode options"));
    }
    let gencode = |arch: &Arch| format!("-gencode=arch=compute_{0},code=sm_{0}", arch.short_name()).into();
    let mut options: Vec<OsString> = targets.iter().map(gencode).collect();
    if !targets.iter().all(|&target| modules.iter().all(|module| suits(module, target, asked.lto))) {
        options.push("-dlto".into());
    }
    let names: Vec<_> = targets.iter().map(Arch::to_string).collect();
    let mistake = match line.uses(NvccOption::Architecture) {
        true => format!("they lack {}", list(&asked.targets)),
        false => "no -arch is given".into(),
    };
    let numbers = targets.iter().map(|arch| arch.short_name()).collect::<Vec<_>>();
    let lasting_fix = LastingFix::new(
        format!("set_target_properties(<target> PROPERTIES CUDA_ARCHITECTURES \"{}\")", numbers.join(";")),
        "give the device link the architectures of the compiles",
        format!("add {} to the link", options.iter().map(show).collect::<Vec<_>>().join(" ")),
    );
    let old = line.spans().filter(|(_, part)| part.option() == Some(NvccOption::Architecture));
    let new = Change::respell(line.args().len()..line.args().len(), options);
    Ok(Some(Repair::new(
        format!("took {} from the objects, since {mistake}", list(&names)),
        json!({ "architectures": names, "instead_of": asked.targets.iter().map(Arch::to_string).collect::<Vec<_>>() }),
        old.map(|(range, _)| Change::respell(range, Vec::new())).chain([new]).collect(),
        lasting_fix,
    )))
}
