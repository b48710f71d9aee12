//! The table of NVIDIA's libraries.

use super::CudaLibrary;

const fn row(
    name: &'static str,
    prefixes: &'static [&'static str],
    companions: &'static [&'static str],
) -> CudaLibrary {
    CudaLibrary { name, prefixes, companions }
}

const NPP_IMAGE: &[&str] = &["nppi"];
const NVSHMEM: &[&str] = &["nvshmem", "nvshmemx", "nvshmemi", "nvshmemid"];
/// TensorRT's `getLogger` and `getPluginRegistry` are left out, since any program may have such names.
const TENSORRT: &[&str] = &["createInferBuilder_", "createInferRefitter_", "createInferRuntime_", "getInferLib"];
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
    row("nvonnxparser", &["createNvOnnxParser_", "createNvOnnxParserRefitter_", "getNvOnnxParser"], &["nvinfer"]),
    row("nvinfer_plugin", &["initLibNvInferPlugins$"], &["nvinfer"]),
    row("nvinfer_vc_plugin", &[], &[]),
    row("nvinfer", TENSORRT, &[]),
    row("nvinfer_lean", &[], &[]),
    row("nvinfer_dispatch", &[], &[]),
    row("nvcomp", &["nvcomp", "bitcomp", "_ZN6nvcomp", "_ZNK6nvcomp"], &[]),
    row("nvcomp_cpu", &["_ZN6nvcomp", "_ZNK6nvcomp"], &[]),
    row("cudss", &["cudss"], &["cublas", "nvrtc"]),
    row("cusolverMp", &["cusolverMp"], &["cublasmp", "cusolver", "cublas", "cublasLt", "nccl"]),
    row("cublasmp", &["cublasMp"], &["cublas", "cublasLt", "nccl"]),
    row("cufftMp", &["cufftMp", "__cufftMp", "cufftXtSetDistribution$", "cufftXtSetSubformatDefault$"], &[]),
    row("cutensorMp", &["cutensorMp"], &["cutensor", "nccl"]),
    row("cutensorMg", &["cutensorMg"], &["cutensor"]),
    row("cusparseLt", &["cusparseLt"], &[]),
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
    row("cutensor", &["cutensor", "CUTENSOR_"], &["cublasLt"]),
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
    row("nvrtc.alt", &[], &["nvrtc-builtins.alt", "nvptxcompiler"]),
    row("nvrtc-builtins.alt", &[], &[]),
    row("nvJitLink", &["nvJitLink", "__nvJitLink"], &["nvptxcompiler"]),
    row("nvfatbin", &["nvFatbin"], &[]),
    row("nvvm", &["nvvm"], &[]),
    row("nvptxcompiler", &["nvPTXCompiler"], &[]),
    row("nvToolsExt", &["nvtx"], &[]),
    row("nvtx3interop", &["nvtx"], &[]),
    row("cufilt", &["__cu_demangle$"], &[]),
    row("culibos", &["culibos"], &[]),
    row("cudadevrt", &[], &[]),
    row("cudart", &["cuda", "__cuda"], &[]),
    row("nvidia-ml", &["nvml"], &[]),
    row("cuda", &["cu", "cudbg"], &[]),
];

/// Libraries that export the same names. A process must have only one of each group.
pub(super) const ALTERNATIVES: [&[&str]; 4] = [
    &["cufft", "cufftMp"],
    &["nvrtc", "nvrtc.alt"],
    &["nvrtc-builtins", "nvrtc-builtins.alt"],
    &["nvinfer", "nvinfer_lean", "nvinfer_dispatch"],
];

/// How the names of the libraries start that are released on their own.
pub(super) const RELEASED_APART: &str =
    "cublasmp cudnn cudss cufftMp cusolverMp cusparseLt cutensor nccl nvcomp nvinfer nvonnxparser nvshmem";
