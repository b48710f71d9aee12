//! A device link for architectures that its modules lack, which links no kernel and exits 0.

use crate::base::text::{list, show};
use crate::base::{Arch, Diagnostic, Version};
use crate::cmdline::nvcc_line::{NvccLine, NvccOption};
use crate::device::Module;
use crate::device::fatbin::{Image, Kind};
use crate::plan::recipe::gencode;
use crate::plan::{Change, LastingFix, Repair};
use crate::rules::device_link::fit;
use crate::rules::device_link::targets::choice::{Chooser, Wishes};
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
pub(crate) fn suits(module: &Module, target: Arch, lto: bool) -> bool {
    let is_usable = |image: &Image| (lto || image.kind != Kind::Lto) && may_serve(image, target);
    module.fatbin.unknown.is_some() || module.fatbin.images.iter().any(is_usable)
}

/// Whether nvlink finds no code in `module` for any target.
pub(crate) fn is_left_out(module: &Module, asked: &Asked) -> bool {
    !asked.targets.is_empty() && !asked.targets.iter().any(|&target| suits(module, target, asked.lto))
}

/// Whether the device link holds no kernel of `modules`. One that holds some works for those.
pub(crate) fn links_no_kernel(modules: &[Module], asked: &Asked) -> bool {
    fit::left_out(&Vec::from_iter(modules), |module| !is_left_out(module, asked)).is_some()
}

/// Takes the architectures from `modules`.
pub(crate) fn repair<'a>(line: &NvccLine, modules: &[Module], asked: &Asked) -> Result<Repair<'a>, Diagnostic> {
    let wishes = Wishes { kept: asked.targets.clone(), ..Wishes::default() };
    let chooser = Chooser::new(asked.release, &wishes, modules);
    let Ok(choice) = chooser.choose(modules, false) else {
        return Err(Diagnostic::warning(format!(
            "the modules have no architecture in common that CUDA {} links",
            asked.release
        ))
        .details(modules.iter().map(Module::inventory))
        .help("compile them with the same -gencode options"));
    };
    let targets = choice.targets;
    let mut options: Vec<OsString> = targets.iter().map(|&target| gencode(target).into()).collect();
    let needs_lto = |target| modules.iter().any(|it| chooser.serves(it, target) && !suits(it, target, asked.lto));
    if targets.iter().copied().any(needs_lto) {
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
        format!(
            "link with `{}` in place of any -arch or -gencode",
            options.iter().map(show).collect::<Vec<_>>().join(" ")
        ),
    );
    let old = line.spans().filter(|(_, part)| part.option() == Some(NvccOption::Architecture));
    let new = Change::respell(line.args().len()..line.args().len(), options);
    let loss = choice.loss.describe().map(|loss| format!("; {loss}")).unwrap_or_default();
    Ok(Repair::new(
        format!("took {} from the objects, since {mistake}{loss}", list(&names)),
        json!({ "architectures": names, "instead_of": asked.targets.iter().map(Arch::to_string).collect::<Vec<_>>() }),
        old.map(|(range, _)| Change::respell(range, Vec::new())).chain([new]).collect(),
        lasting_fix,
    ))
}
