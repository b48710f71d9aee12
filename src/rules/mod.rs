//! The rules. Each looks at a resolved link, and changes nothing itself.
//!
//! The first rule that proposes a repair gets it applied, and the new line is resolved afresh.
//! When no rule has more to propose, each reviews the final line.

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
use crate::plan::Repair;

/// A repair, nothing, or a reason to give up. Only an error also stops the link.
pub(crate) type Proposal<'a> = Result<Option<Repair<'a>>, Diagnostic>;

/// One kind of fault.
pub(crate) struct Rule {
    /// As in `CUDALD_DISABLE` and the log.
    pub name: &'static str,
    pub repair: for<'a> fn(&Context<'a, '_>) -> Proposal<'a>,
    pub review: fn(&Context) -> Vec<Diagnostic>,
}

impl Rule {
    /// A rule that neither repairs nor reports, to fill in from.
    const fn named(name: &'static str) -> Self {
        Self { name, repair: |_| Ok(None), review: |_| Vec::new() }
    }
}

/// The names that `CUDALD_DISABLE` takes.
pub(crate) fn names() -> Vec<&'static str> {
    RULES.iter().map(|rule| rule.name).chain([nvcc_arguments::NAME]).collect()
}

/// The only rule that applies while an input is missing.
pub(crate) const LIBRARY_PATH: &Rule = &library_path::RULE;

/// The rules before it never see its copies, which lack code that they judge by.
pub(crate) const SHRINK: &Rule = &shrink::RULE;

/// Libraries come before the device link, because they change which modules are pulled.
pub(crate) static RULES: &[&Rule] = &[
    LIBRARY_PATH,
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
    SHRINK,
    &fatbin_size::RULE,
];
