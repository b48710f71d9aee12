//! The rules. Each looks at a resolved link, and changes nothing itself.
//!
//! The first rule that proposes a repair gets it applied, and the new line is resolved afresh.
//! When no rule has more to propose, each reviews the final line.

mod device_link;
mod driver_stub;
mod fatbin_size;
mod host_lto;
mod keep_needed;
mod library_order;
mod library_path;
mod missing_library;
mod needs;
pub mod nvcc_arguments;
mod placement;
pub mod runtime_version;
pub mod shared_modules;
mod stale_device_link;
mod supply;
mod survey;
mod unmet_needs;

pub use driver_stub::{is_stubs_dir, version_introducing};

use crate::cuda::Discovery;
use crate::plan::{DeviceLinkFailure, Repair};
use crate::report::Diagnostic;
use crate::resolve::Resolution;
use needs::Need;
use std::cell::OnceCell;
use survey::Survey;

/// A repair, nothing, or a reason to give up. Only an error also stops the link.
pub type Proposal<'a> = Result<Option<Repair<'a>>, Diagnostic>;

/// One kind of fault.
pub struct Rule {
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

/// The only rule that applies while an input is missing.
pub const LIBRARY_PATH: &Rule = &library_path::RULE;

/// Libraries come before the device link, because they change which modules are pulled.
pub static RULES: &[&Rule] = &[
    LIBRARY_PATH,
    &host_lto::RULE,
    &keep_needed::RULE,
    &library_order::RULE,
    &driver_stub::RULE,
    &missing_library::RULE,
    &device_link::RULE,
    &stale_device_link::RULE,
    &shared_modules::RULE,
    &runtime_version::RULE,
    &fatbin_size::RULE,
];

/// What the rules see of one round.
pub struct Context<'a, 'r> {
    pub link: &'r Resolution<'a>,
    pub discovery: &'a Discovery,
    /// The device links that have been tried in vain, oldest first.
    pub failures: &'r [DeviceLinkFailure],
    /// The line as it stood before any rewrite.
    pub original: &'r [std::ffi::OsString],
    needs: OnceCell<Vec<Need<'a>>>,
    survey: OnceCell<Survey<'a>>,
}

impl<'a, 'r> Context<'a, 'r> {
    pub fn new(
        link: &'r Resolution<'a>,
        discovery: &'a Discovery,
        failures: &'r [DeviceLinkFailure],
        original: &'r [std::ffi::OsString],
    ) -> Self {
        Self { link, discovery, failures, original, needs: OnceCell::new(), survey: OnceCell::new() }
    }

    fn needs(&self) -> &[Need<'a>] {
        self.needs.get_or_init(|| needs::find(self.link))
    }

    fn survey(&self) -> &Survey<'a> {
        self.survey.get_or_init(|| Survey::of(self.link))
    }
}
