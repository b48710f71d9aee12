//! NVSHMEM's device archive holds state. Each file that takes it gets a copy, which only a call
//! of `nvshmem_init` from that same file fills in.

use crate::base::text::list;
use crate::base::{Diagnostic, Severity};
use crate::device::module::module_ids;
use crate::formats::calls::Callee;
use crate::formats::tables;
use crate::resolve::{Library, Process};

const STATE: &[u8] = b"nvshmemi_device_state_d";
/// Is part of the id of the module that defines [`STATE`].
const MODULE: &[u8] = b"_init_device_cu_";
/// What each of the inline functions that initialise NVSHMEM calls.
const INITIALISE: &[u8] = b"_Z20nvshmemi_init_thread";

/// libnvshmem_host has a copy too, and looks after it.
fn holds_copy(library: &Library) -> bool {
    !library.soname().starts_with(b"libnvshmem_host")
        && module_ids(library.elf).0.iter().any(|id| memchr::memmem::find(id, MODULE).is_some())
        && (library.dynamic.needed.iter().any(|soname| soname.starts_with(b"libnvshmem"))
            || tables::definitions(library.elf).any(|symbol| symbol.name == STATE))
}

/// Whether it initialises its copy; `None` if its symbols do not show that.
fn initialises(library: &Library) -> Option<bool> {
    let by_hand = |name: &[u8]| matches!(name, b"nvshmemx_cumodule_init" | b"nvshmemx_culibrary_init");
    if library.elf.symbols().any(|symbol| by_hand(symbol.name)) {
        return None;
    }
    tables::definitions(library.elf).find(|symbol| symbol.name == STATE)?;
    Some(Callee::named(library.elf, INITIALISE).is_some_and(|callee| callee.is_called()))
}

/// Finds several copies of which some are private.
pub(super) fn copies(process: &Process) -> Option<Diagnostic> {
    let holders =
        Some(Vec::from_iter(process.libraries.iter().filter(|it| holds_copy(it)))).filter(|all| all.len() > 1)?;
    let is_private = |library: &&&Library| library.elf.symbols().all(|symbol| symbol.name != STATE);
    holders.iter().find(is_private)?;
    let is_in_use = holders.iter().any(|library| initialises(library) == Some(true));
    let idle = holders.iter().filter(is_private).filter(|library| is_in_use && initialises(library) == Some(false));
    let (severity, risk) = match list(idle.map(|library| library.label())) {
        idle if idle.is_empty() => {
            (Severity::Note, "each must call nvshmem_init itself before its kernels use NVSHMEM".into())
        }
        idle => (
            Severity::Warning,
            format!("nothing in {idle} calls nvshmem_init, so its kernels find NVSHMEM uninitialised"),
        ),
    };
    let message =
        format!("{} each hold a copy of NVSHMEM's state", list(holders.iter().map(|library| library.label())));
    Some(
        Diagnostic::new(severity, message)
            .detail(risk)
            .help("link libnvshmem_device.a and all code that uses it into one file"),
    )
}
