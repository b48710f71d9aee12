//! What a file's host code shows of its kernels. nvcc gives each kernel a host function of its name, the
//! stub, and registers that with the name as a string.

use super::Code;
use crate::base::version::leading_number;
use crate::device::libraries;
use crate::formats::tables::definitions;
use foldhash::{HashMap, HashSet};
use std::cell::OnceCell;

/// Starts the name of the function through which a stub launches its kernel.
pub(super) const LAUNCHER: &[u8] = b"__device_stub_";

pub(super) struct HostSide<'c, 'a> {
    code: &'c Code<'a>,
    /// How many functions have each name.
    functions: OnceCell<HashMap<&'a [u8], usize>>,
    strings: OnceCell<HashSet<&'a [u8]>>,
}

impl<'c, 'a> HostSide<'c, 'a> {
    pub(super) fn of(code: &'c Code<'a>) -> Self {
        Self { code, functions: OnceCell::new(), strings: OnceCell::new() }
    }

    /// Those of a linked file. The objects of an archive may never meet.
    fn functions(&self) -> &HashMap<&'a [u8], usize> {
        self.functions.get_or_init(|| {
            let mut counts = HashMap::default();
            for function in self.code.program.into_iter().flat_map(definitions).filter(|it| it.is_function) {
                *counts.entry(function.name).or_default() += 1;
            }
            counts
        })
    }

    /// A static NVIDIA library with kernels that has been linked in.
    pub(super) fn static_library(&self) -> Option<&'static str> {
        let program = self.code.program?;
        let functions = || definitions(program).filter(|symbol| symbol.is_function);
        // Without its local symbols, a file does not show whose kernels it holds.
        functions().find(|function| function.is_local)?;
        let public = functions().filter(|function| libraries::is_cuda_symbol(function.name));
        let mut suppliers = public.filter_map(|function| Some(libraries::suggest(function.name).first()?.name));
        suppliers.find(|name| !["cuda", "culibos", "nvidia", "nvT", "nvtx"].iter().any(|none| name.starts_with(none)))
    }

    /// Whether `kernel` has a stub of its name. In NVIDIA's archives the stubs are renamed.
    pub(super) fn has_stub(&self, kernel: &[u8]) -> bool {
        // The name of a static kernel has an `L` on the host only, and with -rdc a prefix on the device only.
        let as_static = |at: usize| [&kernel[..at], b"L", &kernel[at..]].concat();
        let mut lengths = (0..kernel.len()).filter(|&at| kernel[at].is_ascii_digit());
        self.functions().contains_key(kernel)
            || kernel.starts_with(b"__nv_static_")
            || lengths.any(|at| self.functions().contains_key(as_static(at).as_slice()))
    }

    /// Whether all copies of `kernel` have one stub, as those of a template do before CUDA 13.
    pub(super) fn has_one_stub(&self, kernel: &[u8]) -> bool {
        self.functions().get(kernel) == Some(&1)
    }

    /// Whether the host registers `kernel`. It does not if only the device's pass of the compiler saw it.
    pub(super) fn registers(&self, kernel: &[u8]) -> bool {
        let strings = self.strings.get_or_init(|| {
            let sections = self.code.hosts.iter().flat_map(|host| host.sections());
            let constants = sections.filter(|section| section.name.starts_with(b".rodata"));
            constants.flat_map(|section| section.data.split(|&byte| byte == 0)).filter_map(name_at_end).collect()
        });
        strings.contains(kernel)
    }

    /// The kernels that have a launcher, by their mangled names and by the names that `extern "C"` would give.
    pub(super) fn launched(&self) -> impl Iterator<Item = [&'a [u8]; 2]> {
        self.functions().keys().filter_map(|function| {
            let mangled = first_name(function)?.strip_prefix(LAUNCHER)?;
            Some([mangled, first_name(mangled).unwrap_or(mangled)])
        })
    }
}

/// The name in a mangled symbol such as `_Z4fillPi`.
fn first_name(symbol: &[u8]) -> Option<&[u8]> {
    let (length, rest) = leading_number(symbol.strip_prefix(b"_Z")?)?;
    rest.get(..length as usize)
}

/// The identifier that ends `bytes`. Other data may lie right before a string.
fn name_at_end(bytes: &[u8]) -> Option<&[u8]> {
    let start = bytes.iter().rposition(|&byte| !byte.is_ascii_alphanumeric() && !b"_$".contains(&byte));
    let name = &bytes[start.map_or(0, |at| at + 1)..];
    (!name.is_empty()).then_some(name)
}
