//! The CUDA libraries. The table only suggests where to look; a file's symbols decide.

mod retired;
mod stub;

pub(crate) use retired::{Retired, retired};
pub(crate) use stub::is_stub;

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
    /// What its public symbols start with.
    pub prefixes: &'static [&'static str],
    /// The libraries that its static form is known to need, likeliest first.
    pub companions: &'static [&'static str],
}

const fn row(
    name: &'static str,
    prefixes: &'static [&'static str],
    companions: &'static [&'static str],
) -> CudaLibrary {
    CudaLibrary { name, prefixes, companions }
}

const NPP_IMAGE: &[&str] = &["nppi"];
const NVSHMEM: &[&str] = &["nvshmem", "nvshmemx", "nvshmemi", "nvshmemid"];
const NVPERF: &[&str] = &["NVPW_", "NVPA_"];
const CUDNN_PARTS: &[&str] = &[
    "cudnn_graph",
    "cudnn_ops",
    "cudnn_cnn",
    "cudnn_adv",
    "cudnn_heuristic",
    "cudnn_engines_precompiled",
    "cudnn_engines_runtime_compiled",
];

/// Users stand before the libraries they need, so that additions come out in link order.
pub(crate) static LIBRARIES: &[CudaLibrary] = &[
    row("nvshmem_device", &["nvshmemx", "nvshmemi"], &["nvshmem_host"]),
    row("nvshmem_host", NVSHMEM, &[]),
    row("nvshmem", NVSHMEM, &[]),
    row("nccl", &["nccl", "pnccl"], &[]),
    row("cudnn", &["cudnn"], CUDNN_PARTS),
    row("cudnn_adv", &["cudnn"], CUDNN_PARTS),
    row("cudnn_cnn", &["cudnn"], CUDNN_PARTS),
    row("cudnn_ops", &["cudnn"], CUDNN_PARTS),
    row("cudnn_heuristic", &[], CUDNN_PARTS),
    row("cudnn_engines_precompiled", &[], CUDNN_PARTS),
    row("cudnn_engines_runtime_compiled", &[], CUDNN_PARTS),
    row("cudnn_engines_tensor_ir", &[], CUDNN_PARTS),
    row("cudnn_ext", &["cudnn"], CUDNN_PARTS),
    row("cudnn_graph", &["cudnn"], CUDNN_PARTS),
    row("cudnn_adv_train", &["cudnn"], &[]),
    row("cudnn_adv_infer", &["cudnn"], &[]),
    row("cudnn_cnn_train", &["cudnn"], &[]),
    row("cudnn_cnn_infer", &["cudnn"], &[]),
    row("cudnn_ops_train", &["cudnn"], &[]),
    row("cudnn_ops_infer", &["cudnn"], &[]),
    row("cutensor", &["cutensor"], &["cublasLt"]),
    row("nvgraph", &["nvgraph"], &[]),
    row("cusolverMg", &["cusolverMg"], &["cusolver"]),
    row("cusolver", &["cusolver"], &["cusolver_lapack", "cusolver_metis"]),
    row("cusolver_lapack", &[], &[]),
    row("cusolver_metis", &[], &[]),
    row("lapack_static", &[], &[]),
    row("metis_static", &[], &[]),
    row("cusparse", &["cusparse"], &["nvJitLink"]),
    row("cublas", &["cublas"], &["cublasLt"]),
    row("cublasLt", &["cublasLt", "cublasLt_"], &[]),
    row("cublas_device", &[], &[]),
    row("cufftw", &[], &["cufft"]),
    row("cufft", &["cufft", "__cufft"], &["nvJitLink"]),
    row("curand", &["curand"], &[]),
    row("nppial", NPP_IMAGE, &["nppc"]),
    row("nppicc", NPP_IMAGE, &["nppc"]),
    row("nppidei", NPP_IMAGE, &["nppc"]),
    row("nppif", NPP_IMAGE, &["nppc"]),
    row("nppig", NPP_IMAGE, &["nppc"]),
    row("nppim", NPP_IMAGE, &["nppc"]),
    row("nppist", NPP_IMAGE, &["nppc"]),
    row("nppisu", NPP_IMAGE, &["nppc"]),
    row("nppitc", NPP_IMAGE, &["nppc"]),
    row("nppicom", NPP_IMAGE, &["nppc"]),
    row("nppi", NPP_IMAGE, &["nppc"]),
    row("npps", &["npps", "npps10"], &["nppc"]),
    row("nppc", &["npp"], &[]),
    row("nvjpeg", &["nvjpeg"], &[]),
    row("cufile", &["cuFile"], &[]),
    row("cupti", &["cupti"], &["nvperf_host"]),
    row("nvperf_host", NVPERF, &[]),
    row("nvperf_target", NVPERF, &[]),
    row("nvrtc", &["nvrtc", "__nvrtc"], &["nvrtc-builtins", "nvptxcompiler"]),
    row("nvrtc-builtins", &[], &[]),
    row("nvJitLink", &["nvJitLink", "__nvJitLink"], &["nvptxcompiler"]),
    row("nvfatbin", &["nvFatbin"], &[]),
    row("nvvm", &["nvvm"], &[]),
    row("nvptxcompiler", &["nvPTXCompiler"], &[]),
    row("nvToolsExt", &["nvtx"], &[]),
    row("nvtx3interop", &["nvtx"], &[]),
    row("culibos", &["culibos"], &[]),
    row("cudadevrt", &[], &[]),
    row("cudart", &["cuda", "__cuda"], &[]),
    row("nvidia-ml", &["nvml"], &[]),
    row("cuda", &["cu", "cudbg"], &[]),
];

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
        self.is_driver() || ["cudnn", "nccl", "nvshmem", "cutensor"].iter().any(|family| self.name.starts_with(family))
    }

    /// Whether the number in its soname is CUDA's major version.
    pub fn is_numbered_as_cuda(&self) -> bool {
        matches!(self.name, "cudart" | "cublas" | "cublasLt" | "nvrtc" | "nvJitLink" | "nvjpeg" | "nppc")
    }

    /// Whether it exists as an archive only, so that naming it shows no taste for static libraries.
    pub fn is_always_static(&self) -> bool {
        matches!(self.name, "cudadevrt" | "culibos" | "nvshmem_device" | "nvptxcompiler")
    }

    /// Whether other software starts its functions in the same way, as Notepad++ does with `npp`.
    pub(crate) fn has_common_prefix(&self) -> bool {
        matches!(self.name, "cuda" | "cufile") || self.name.starts_with("npp")
    }

    /// Whether it is cuSOLVER's copy of a free library, under a name that anyone's build of that may have.
    pub(crate) fn is_part_of_cusolver(&self) -> bool {
        matches!(self.name, "lapack_static" | "metis_static")
    }

    /// The length of the prefix by which `symbol` looks like one of its own. A new word must
    /// follow, so that `curl_easy_init` is not taken for the driver's.
    fn claim(&self, symbol: &[u8]) -> Option<usize> {
        let symbol = without_nvshmem_mangling(symbol);
        let claims = self.prefixes.iter().filter(|prefix| {
            let next = symbol.strip_prefix(prefix.as_bytes()).and_then(<[u8]>::first);
            let snake_case = prefix.starts_with("nvshmem");
            next.is_some_and(|&next| next.is_ascii_uppercase() || prefix.ends_with('_') || snake_case && next == b'_')
        });
        claims.map(|prefix| prefix.len()).max()
    }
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
    let mut found: Vec<_> = LIBRARIES.iter().filter(|library| library.claim(symbol).is_some()).collect();
    found.sort_by_key(|library| std::cmp::Reverse(library.claim(symbol)));
    found
}

/// Whether `symbol` ties a module to its device link.
pub(crate) fn is_registration_symbol(symbol: &[u8]) -> bool {
    symbol.starts_with(REGISTER_PREFIX) || symbol.starts_with(WRAPPER_PREFIX)
}

/// Whether `symbol` looks like CUDA's. This runs on every symbol of every link.
pub(crate) fn is_cuda_symbol(symbol: &[u8]) -> bool {
    matches!(
        without_nvshmem_mangling(symbol),
        [b'c', b'u', ..]
            | [b'n' | b'p', b'v' | b'p' | b'c' | b'n', ..]
            | [b'N', b'V', b'P', ..]
            | [b'_', b'_', b'c' | b'f' | b'n', b'u' | b'a' | b'v', ..]
    ) && (is_registration_symbol(symbol) || LIBRARIES.iter().any(|library| library.claim(symbol).is_some()))
}

/// The library of this name in the table.
pub(crate) fn named(name: &[u8]) -> Option<&'static CudaLibrary> {
    LIBRARIES.iter().find(|library| {
        let rest = name.strip_prefix(library.name.as_bytes());
        rest.is_some_and(|rest| {
            matches!(rest, b"" | b"_static" | b"_static_nocallback") || rest.starts_with(b"_static_v")
        })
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
            elf.symbols().any(|symbol| symbol.is_defined() && library.claim(symbol.name).is_some())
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
            assert!(is_cuda_symbol(format!("{prefix}Xyz").as_bytes()), "{prefix}");
        }
    }

    #[test]
    fn look_alikes_are_not_cuda() {
        for symbol in ["curl_easy_init", "cupsPrintFile", "cuda_setup", "__cxa_throw", "cu"] {
            assert!(!is_cuda_symbol(symbol.as_bytes()), "{symbol}");
        }
    }

    #[test]
    fn the_longest_prefix_wins() {
        assert_eq!(suggest(b"cublasLtCreate")[0].name, "cublasLt");
        assert_eq!(suggest(b"cublasLt_for_cublas_SSS")[0].name, "cublasLt");
        assert_eq!(suggest(b"cuFileRead")[0].name, "cufile");
        assert_eq!(suggest(b"_Z31nvshmemi_check_state_and_init_dv")[0].name, "nvshmem_device");
    }

    #[test]
    fn static_variants_are_the_same_library() {
        assert_eq!(of_file("/x/libcufft_static_nocallback.a").unwrap().name, "cufft");
        assert_eq!(of_file("libcudart.so.12.8.90").unwrap().name, "cudart");
        assert_eq!(of_file("libcudart.o"), None);
        assert_eq!(of_file("libcuda_static_helpers.a"), None);
    }
}
