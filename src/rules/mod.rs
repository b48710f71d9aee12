//! The rules. Each looks at a resolved link, states what it would change and on which premise, and changes
//! nothing itself.

pub(crate) mod device_link;
mod driver_stub;
mod fatbin_size;
pub(crate) mod host_libraries;
pub(crate) mod host_lto;
mod keep_needed;
pub(crate) mod kernel_visibility;
pub(crate) mod lazy_binding;
mod library_order;
mod library_path;
mod missing_library;
pub(crate) mod nvcc_arguments;
pub(crate) mod offload;
pub(crate) mod openmp_offload;
pub(crate) mod runtime_version;
pub(crate) mod shared_modules;
pub(crate) mod shared_state;
pub(crate) mod shrink;
mod stale_device_link;
pub(crate) mod string_abi;
pub(crate) mod virtual_architecture;
pub(crate) mod weak_runtime;

pub(crate) use driver_stub::is_stubs_dir;

use crate::base::Diagnostic;
use crate::facts::Context;
use crate::plan::{Finding, Premise, Repair};

/// A repair, nothing, or a reason to give up. After an error the link runs without any repair.
pub(crate) type Proposal<'a> = Result<Option<Repair<'a>>, Finding>;

/// One kind of fault.
pub(crate) struct Rule {
    /// As in `CUDALD_DISABLE` and the log.
    pub name: &'static str,
    pub stage: Stage,
    pub repair: for<'a> fn(&Context<'a, '_>) -> Proposal<'a>,
    /// What it says of a line that no rule of its stage changes any more.
    pub review: fn(&Context) -> Vec<Finding>,
}

/// When a rule is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// As `Mend`, and also while an input is missing.
    Find,
    Mend,
    /// Once, after all mending. Its copies lack code that the earlier rules judge by.
    Shrink,
    /// Last, when the sizes are known.
    Layout,
}

impl Rule {
    /// A rule that neither repairs nor reports, to fill in from.
    const fn named(name: &'static str) -> Self {
        Self { name, stage: Stage::Mend, repair: |_| Ok(None), review: |_| Vec::new() }
    }
}

/// `proposal`, whether it is a repair or a reason to give up, on `premise`.
fn resting_on<'a>(premise: Premise, proposal: Proposal<'a>) -> Proposal<'a> {
    match proposal {
        Ok(repair) => Ok(repair.map(|repair| repair.resting_on(premise))),
        Err(finding) => Err(Finding { premise, ..finding }),
    }
}

/// Findings that need no proof.
fn certain(diagnostics: impl IntoIterator<Item = Diagnostic>) -> Vec<Finding> {
    diagnostics.into_iter().map(Finding::from).collect()
}

/// The names that `CUDALD_DISABLE` takes.
pub fn names() -> Vec<&'static str> {
    RULES.iter().map(|rule| rule.name).chain([nvcc_arguments::NAME]).collect()
}

/// Libraries come before the device link, because they change which modules are pulled.
pub(crate) static RULES: &[&Rule] = &[
    &library_path::RULE,
    &host_lto::RULE,
    &offload::RULE,
    &kernel_visibility::RULE,
    &keep_needed::RULE,
    &library_order::RULE,
    &driver_stub::RULE,
    &missing_library::RULE,
    &weak_runtime::RULE,
    &host_libraries::RULE,
    &lazy_binding::RULE,
    &device_link::RULE,
    &virtual_architecture::RULE,
    &openmp_offload::RULE,
    &shared_state::RULE,
    &string_abi::RULE,
    &stale_device_link::RULE,
    &shared_modules::RULE,
    &runtime_version::RULE,
    &shrink::RULE,
    &fatbin_size::RULE,
];
