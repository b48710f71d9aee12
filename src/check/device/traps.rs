//! Host functions that link, and fail when they are used.

use super::host_side::LAUNCHER;
use super::{Code, KERNEL};
use crate::base::text::{brief_list, demangle};
use crate::check::finding::{Finding, says};
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::device::symbols::Names;
use crate::formats::Elf;
use crate::formats::calls::Callee;
use crate::formats::exports::{Exports, Reference};
use crate::formats::tables::{Definition, Import, definitions};
use foldhash::HashMap;
use memchr::memmem;

/// Enough for a function that stores its arguments and exits, as at -O0.
const LONGEST_HOST_BODY: u64 = 160;
/// Parts of the names of the functions that nvcc writes to register and launch kernels.
const GENERATED: [&[u8]; 3] = [LAUNCHER, b"__nv_cudaEntityRegisterCallback", b"__sti____cudaRegisterAll"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::check) enum Cause {
    /// It is the stub of a kernel that the device link has left out.
    DroppedKernel,
    /// It is the body that nvcc gives a `__device__` function on the host, which exits.
    DeviceFunction,
}

pub(in crate::check) struct Trap {
    pub symbol: Vec<u8>,
    pub cause: Cause,
    /// A function of the same file that uses it.
    pub user: Option<String>,
}

impl Trap {
    /// Whether `import`, by which the loader binds `other` to this function, is a use of it.
    pub(in crate::check) fn is_used_by(&self, other: Elf, import: &Import, exports: &Exports) -> bool {
        match self.cause {
            // A file that has the kernel too names the stub in order to register it.
            Cause::DroppedKernel => !exports.meets(&Reference::to(import.name)),
            // A file with device code may name it in vtables and in templates that only the device runs.
            Cause::DeviceFunction => {
                import.is_call && [LINKED_CODE, MODULE_CODE].iter().all(|name| other.section(name).is_none())
            }
        }
    }

    /// The fault of `file`, in which these traps of one cause are used, each by the function or file given.
    pub(in crate::check) fn describe(file: &str, used: &[(&Self, String)]) -> Option<Finding> {
        let (first, user) = used.first()?;
        let names = brief_list(used.iter().map(|(trap, _)| demangle(&trap.symbol)));
        let finding = match first.cause {
            Cause::DroppedKernel => says(format!("the device link in {file} has left out {names}"))
                .detail(format!("{user} refers to it, and a launch fails with `named symbol not found`"))
                .help("give the device link -Xnvlink --ignore-host-info, or leave it to cudald"),
            Cause::DeviceFunction => {
                says(format!("the __device__ function {names} in {file} takes the place of a host function"))
                    .detail(format!("{user} calls it, and gets the host body that nvcc gave it, which exits with 1"))
                    .help("rename the __device__ function, or make it static or __host__ __device__")
            }
        };
        Some(Finding::fault(if first.cause == Cause::DroppedKernel { KERNEL } else { "device-function" }, finding))
    }
}

/// The traps of a linked file, whose device link has left out the kernels `dropped`.
pub(in crate::check) fn traps(code: &Code, dropped: &Names) -> Vec<Trap> {
    let Some(file) = code.program else { return Vec::new() };
    if code.is_empty() {
        return Vec::new();
    }
    let functions = || definitions(file).filter(|function| function.is_function);
    let mut traps = HashMap::default();
    for function in functions() {
        let cause = match function {
            _ if dropped.contains(function.name) => Cause::DroppedKernel,
            _ if is_ordinary(&function) && only_exits(&function, file) => Cause::DeviceFunction,
            _ => continue,
        };
        traps.insert(function.name, Trap { symbol: function.name.to_vec(), cause, user: None });
    }
    if !traps.is_empty()
        && let Some(callee) = Callee::matching(file, |name| traps.contains_key(name))
    {
        for function in functions() {
            let mut uses: Vec<_> = callee.called_by(&function).map(|name| (name, true)).collect();
            if !dropped.is_empty() {
                uses.extend(callee.addressed_by(&function).map(|name| (name, false)));
            }
            for (name, is_call) in uses {
                let Some(trap) = traps.get_mut(name) else { continue };
                let counts = match trap.cause {
                    // gcc's clones of a function have its name and a suffix.
                    Cause::DroppedKernel => !function.name.starts_with(name) && !is_generated(&function),
                    Cause::DeviceFunction => is_call && is_ordinary(&function),
                };
                if counts {
                    trap.user.get_or_insert_with(|| demangle(function.name));
                }
            }
        }
        for name in callee.in_data().filter(|&name| dropped.contains(name)) {
            traps.entry(name).and_modify(|trap| _ = trap.user.get_or_insert("a table of functions".into()));
        }
    }
    let mut traps: Vec<_> = traps.into_values().collect();
    traps.sort_by(|first, second| (first.cause, &first.symbol).cmp(&(second.cause, &second.symbol)));
    traps
}

fn is_generated(function: &Definition) -> bool {
    GENERATED.iter().any(|part| memmem::find(function.name, part).is_some())
}

/// Whether it is no template, inline function or thunk. The host's copy of such a function may call a
/// `__device__` one, and is never run.
fn is_ordinary(function: &Definition) -> bool {
    let is_local_cxx = function.is_local && function.name.starts_with(b"_Z");
    !(function.is_weak || is_local_cxx || function.name.starts_with(b"_ZT"))
}

/// Whether `function` ends as `int volatile status = 1; exit(status);` does on x86-64.
fn only_exits(function: &Definition, file: Elf) -> bool {
    if function.size > LONGEST_HOST_BODY {
        return false;
    }
    let ([before_call @ .., 0xe8, _, _, _, _] | [before_call @ .., 0xff, 0x15, _, _, _, _]) = function.bytes(file)
    else {
        return false;
    };
    // With a frame pointer, and without; the status may pass through %eax.
    match *before_call.strip_suffix(&[0x89, 0xc7]).unwrap_or(before_call) {
        [.., 0xc7, 0x45, stored, 1, 0, 0, 0, 0x8b, 0x45 | 0x7d, loaded]
        | [.., 0xc7, 0x44, 0x24, stored, 1, 0, 0, 0, 0x8b, 0x44 | 0x7c, 0x24, loaded] => stored == loaded,
        _ => false,
    }
}
