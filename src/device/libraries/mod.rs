//! The CUDA libraries. The table only suggests where to look; a file's symbols decide.

mod retired;
mod stub;
mod table;

pub(crate) use retired::{Retired, retired};
pub use stub::is_stub;
pub(crate) use table::LIBRARIES;

use crate::base::text::base_name;
use crate::cmdline::Name;
use crate::formats::names::split_file_name;
use crate::formats::{Contents, File, Store};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One library, in its static and shared forms.
#[derive(Debug, PartialEq, Eq)]
pub struct CudaLibrary {
    /// As in `-l<name>`.
    pub name: &'static str,
    /// What its public symbols start with. One that ends in `$` is a whole name.
    pub prefixes: &'static [&'static str],
    /// The libraries that its static form is known to need, likeliest first.
    pub companions: &'static [&'static str],
}

/// Starts the name of the function by which a module announces itself to its device link.
pub(crate) const REGISTER_PREFIX: &[u8] = b"__cudaRegisterLinkedBinary";
/// Starts the name of the record that points to a module's fatbin.
pub(crate) const WRAPPER_PREFIX: &[u8] = b"__fatbinwrap";

impl CudaLibrary {
    /// Whether it comes with the driver, so that the toolkit has only a stub of it.
    pub fn is_driver(&self) -> bool {
        matches!(self.name, "cuda" | "nvidia-ml")
    }

    /// Whether it is the CUDA runtime.
    pub fn is_runtime(&self) -> bool {
        self.name == "cudart"
    }

    /// Whether it is released on its own, so that the toolkit around it says nothing of it.
    pub fn ships_apart(&self) -> bool {
        self.is_driver() || table::RELEASED_APART.split(' ').any(|family| self.name.starts_with(family))
    }

    /// Whether it is `other`, or exports the same names, so that a process must not have both.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        let has_both = |group: &&[&str]| group.contains(&self.name) && group.contains(&other.name);
        self == other || table::ALTERNATIVES.iter().any(has_both)
    }

    /// Whether the number in its soname is CUDA's major version.
    pub fn is_numbered_as_cuda(&self) -> bool {
        matches!(self.name, "cudart" | "cublas" | "cublasLt" | "nvrtc" | "nvrtc.alt" | "nvJitLink" | "nvjpeg" | "nppc")
    }

    /// Whether it exists as an archive only, so that naming it shows no taste for static libraries.
    pub fn is_always_static(&self) -> bool {
        matches!(self.name, "cudadevrt" | "cufilt" | "culibos" | "nvshmem_device" | "nvptxcompiler")
    }

    /// Whether other software starts its functions in the same way, as Notepad++ does with `npp`.
    pub(crate) fn has_common_prefix(&self) -> bool {
        matches!(self.name, "cuda" | "cufile") || self.name.starts_with("npp")
    }

    /// Whether it is cuSOLVER's copy of a free library, under a name that anyone's build of that may have.
    pub(crate) fn is_part_of_cusolver(&self) -> bool {
        matches!(self.name, "lapack_static" | "metis_static")
    }

    /// The length of its longest prefix that fits `symbol`.
    fn matching_prefix(&self, symbol: &[u8]) -> Option<usize> {
        let symbol = without_nvshmem_mangling(symbol);
        self.prefixes.iter().filter(|prefix| fits(prefix, symbol)).map(|prefix| prefix.len()).max()
    }
}

/// A new word must follow the prefix, so that `curl_easy_init` is not taken for the driver's.
fn fits(prefix: &str, symbol: &[u8]) -> bool {
    if let Some(name) = prefix.strip_suffix('$') {
        return symbol == name.as_bytes();
    }
    symbol.strip_prefix(prefix.as_bytes()).and_then(<[u8]>::first).is_some_and(|&next| {
        let ends_a_word = prefix.ends_with('_') || prefix.starts_with("_Z");
        ends_a_word || next.is_ascii_uppercase() || next == b'_' && prefix.starts_with("nvshmem")
    })
}

/// NVSHMEM's headers call some of its functions by their C++ names.
fn without_nvshmem_mangling(symbol: &[u8]) -> &[u8] {
    match symbol {
        [b'_', b'Z', b'1'..=b'9', b'0'..=b'9', name @ ..] if name.starts_with(b"nvshmem") => name,
        _ => symbol,
    }
}

/// The libraries whose symbols look like `symbol`, likeliest first.
pub fn suggest(symbol: &[u8]) -> Vec<&'static CudaLibrary> {
    let mut found: Vec<_> = LIBRARIES.iter().filter(|library| library.matching_prefix(symbol).is_some()).collect();
    found.sort_by_key(|library| std::cmp::Reverse(library.matching_prefix(symbol)));
    found
}

/// Whether `symbol` ties a module to its device link.
pub(crate) fn is_registration_symbol(symbol: &[u8]) -> bool {
    symbol.starts_with(REGISTER_PREFIX) || symbol.starts_with(WRAPPER_PREFIX)
}

/// Whether `symbol` looks like CUDA's. This runs on every symbol of every link.
pub(crate) fn is_cuda_symbol(symbol: &[u8]) -> bool {
    let name = without_nvshmem_mangling(symbol);
    let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
    let is_candidate = match name.first() {
        Some(b'c') => starts(&["cu", "createInfer", "createNv"]),
        Some(b'n') => starts(&["nv", "npp", "nccl"]),
        Some(b'_') => starts(&["__cu", "__fatbin", "__nv", "_ZN6nvcomp", "_ZNK6nvcomp"]),
        _ => starts(&["pnccl", "NVP", "CUTENSOR", "bitcomp", "getInfer", "getNv", "initLibNv"]),
    };
    let is_in_table = || LIBRARIES.iter().any(|library| library.matching_prefix(symbol).is_some());
    is_candidate && (is_registration_symbol(symbol) || is_in_table())
}

/// The library of this name in the table.
pub(crate) fn named(name: &[u8]) -> Option<&'static CudaLibrary> {
    // The static form of `nvrtc.alt` is `nvrtc_static.alt`.
    let (stem, variant) = name.split_at(name.strip_suffix(b".alt").unwrap_or(name).len());
    let is_static = |rest: &[u8]| matches!(rest, b"_static" | b"_static_nocallback") || rest.starts_with(b"_static_v");
    LIBRARIES.iter().find(|library| {
        let rest = library.name.as_bytes().strip_suffix(variant).and_then(|own| stem.strip_prefix(own));
        rest.is_some_and(|rest| rest.is_empty() || is_static(rest))
    })
}

/// The library that a file name or soname stands for.
pub fn of_file(path: &(impl AsRef<Path> + ?Sized)) -> Option<&'static CudaLibrary> {
    named(split_file_name(base_name(path))?.0)
}

/// The library that `file` is. Where users give their own libraries the same name, contents or place decide.
pub(crate) fn of_input(file: &File, store: &Store) -> Option<&'static CudaLibrary> {
    of_file(&file.path).filter(|library| match (library.name, file.contents()) {
        ("cuda", Contents::Shared(elf)) => {
            elf.symbols().any(|symbol| symbol.is_defined() && library.matching_prefix(symbol.name).is_some())
        }
        ("cuda", _) => false,
        _ if library.is_part_of_cusolver() => store.open(&file.path.with_file_name("libcusolver_static.a")).is_ok(),
        _ => true,
    })
}

/// The library that an input on the line stands for.
pub(crate) fn named_by(name: &Name) -> Option<&'static CudaLibrary> {
    match name {
        Name::Path(path) => of_file(path),
        Name::Library(name) => match name.as_bytes().strip_prefix(b":") {
            Some(file_name) => of_file(crate::base::text::path(file_name)),
            None => named(name.as_bytes()),
        },
    }
}

/// Whether a shared library is linked for what its constructors register, not for a symbol.
pub(crate) fn exists_for_constructors(file_name: &[u8]) -> bool {
    split_file_name(file_name).is_some_and(|(name, _)| name.starts_with(b"torch_cuda"))
}

/// As [`exists_for_constructors`], or a library whose only purpose may be to lead to one.
pub(crate) fn may_exist_for_constructors(file_name: &[u8]) -> bool {
    exists_for_constructors(file_name) || matches!(split_file_name(file_name), Some((b"torch", _)))
}

/// Whether a shared library is of the family whose registry those constructors fill.
pub(crate) fn is_of_torch(file_name: &[u8]) -> bool {
    split_file_name(file_name).is_some_and(|(name, _)| name.starts_with(b"torch") || name.starts_with(b"c10"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_admits_every_prefix() {
        for prefix in LIBRARIES.iter().flat_map(|library| library.prefixes) {
            let symbol = prefix.strip_suffix('$').map_or(format!("{prefix}Xyz"), Into::into);
            assert!(is_cuda_symbol(symbol.as_bytes()), "{prefix}");
        }
    }

    #[test]
    fn look_alikes_are_not_cuda() {
        for symbol in [
            "curl_easy_init",
            "cupsPrintFile",
            "cuda_setup",
            "__cxa_throw",
            "cu",
            "createInferRequest",
            "getLogger",
            "_ZN8nvcomp_x1fEv",
        ] {
            assert!(!is_cuda_symbol(symbol.as_bytes()), "{symbol}");
        }
    }

    #[test]
    fn the_longest_prefix_wins() {
        assert_eq!(suggest(b"cublasLtCreate")[0].name, "cublasLt");
        assert_eq!(suggest(b"cublasLt_for_cublas_SSS")[0].name, "cublasLt");
        assert_eq!(suggest(b"cusparseLtInit")[0].name, "cusparseLt");
        assert_eq!(suggest(b"cufftXtSetDistribution")[0].name, "cufftMp");
        assert_eq!(suggest(b"cuFileRead")[0].name, "cufile");
        assert_eq!(suggest(b"_Z31nvshmemi_check_state_and_init_dv")[0].name, "nvshmem_device");
    }

    #[test]
    fn static_variants_are_the_same_library() {
        assert_eq!(of_file("/x/libcufft_static_nocallback.a").unwrap().name, "cufft");
        assert_eq!(of_file("libcudart.so.12.8.90").unwrap().name, "cudart");
        assert_eq!(of_file("libnvrtc_static.alt.a").unwrap().name, "nvrtc.alt");
        assert_eq!(of_file("libnvrtc-builtins.alt.so.12.9").unwrap().name, "nvrtc-builtins.alt");
        assert_eq!(of_file("libcublas.alt.so"), None);
        assert_eq!(of_file("libcudart.o"), None);
        assert_eq!(of_file("libcuda_static_helpers.a"), None);
    }
}
