//! Objects of nvcc's that are not position independent, in an output that must be.
//!
//! Whether the linker minds depends on its kind, on `-Bsymbolic` and on version scripts, so it is asked.

use super::fit::Misfit;
use crate::base::Diagnostic;
use crate::base::text::brief_list;
use crate::cmdline::LdOption;
use crate::device::libraries::WRAPPER_PREFIX;
use crate::device::module::WRAPPERS;
use crate::facts::Context;
use crate::formats::Elf;
use crate::plan::{Finding, Premise};
use object::LittleEndian as LE;
use object::elf::{self, Rela64};

const REASON: &str = "is not position independent";

fn is_required(context: &Context) -> bool {
    let line = &context.link.line;
    line.options.shared
        || line.uses(&[LdOption::Pie, LdOption::NoPie]).last().is_some_and(|word| word.option == LdOption::Pie)
}

/// Whether the code that registers fatbins assumes addresses which the output cannot promise.
fn is_dependent(object: Elf, is_shared: bool) -> bool {
    let is_wrapper = |relocation: &Rela64<LE>| {
        object
            .symbol_at(relocation.r_sym(LE, false) as usize)
            .is_some_and(|symbol| symbol.name.starts_with(WRAPPER_PREFIX))
    };
    let is_unfit = |relocation: &Rela64<LE>| match (object.machine(), relocation.r_type(LE, false)) {
        (elf::EM_X86_64, elf::R_X86_64_32 | elf::R_X86_64_32S) => true,
        // Code for a PIE takes it that no other file replaces its symbols.
        (elf::EM_X86_64, elf::R_X86_64_PC32) | (elf::EM_AARCH64, elf::R_AARCH64_ADR_PREL_PG_HI21) => {
            is_shared && is_wrapper(relocation)
        }
        _ => false,
    };
    let is_code = |index| object.section_at(index).is_some_and(|section| section.name.starts_with(b".text"));
    object.relocations().filter(|&(section, _)| is_code(section)).flat_map(|(_, list)| list).any(is_unfit)
}

/// All four linkers advise `-fPIC` or `-fPIE`.
fn linker_refuses() -> Premise {
    Premise::link_fails("the linker takes code that is not position independent", |messages| messages.contains("-fPI"))
}

/// The device links that the linker may refuse for this reason.
pub(super) fn refused_links<'a>(context: &Context<'a, '_>) -> Option<(Premise, Vec<Misfit<'a>>)> {
    let is_shared = context.link.line.options.shared;
    let suspects = context.survey().links.iter().filter(|link| is_dependent(link.unit.elf, is_shared));
    let suspects: Vec<_> = suspects.map(|link| (link.clone(), REASON.into())).collect();
    if suspects.is_empty() || !is_required(context) {
        return None;
    }
    Some((context.unless_refuted(linker_refuses())?, suspects))
}

/// Other objects cannot be made again from here. The linker's own advice does not say how to tell nvcc.
pub(super) fn review(context: &Context) -> Vec<Finding> {
    if !is_required(context) {
        return Vec::new();
    }
    let objects = context.link.objects().map(|(_, unit)| unit).filter(|unit| unit.elf.section(WRAPPERS).is_some());
    let unfit = objects.filter(|unit| is_dependent(unit.elf, context.link.line.options.shared));
    let labels: Vec<_> = unfit.map(|unit| unit.source.label()).collect();
    if labels.is_empty() {
        return Vec::new();
    }
    let warning = Diagnostic::warning(format!("the host code of {} {REASON}", brief_list(labels)))
        .help("compile it with nvcc -Xcompiler -fPIC (POSITION_INDEPENDENT_CODE in CMake)");
    vec![linker_refuses().finding(warning)]
}
