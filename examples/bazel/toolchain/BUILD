# A toolchain whose inputs include cudald and the CUDA toolkit. docs/setup.md says how to
# put bazel-gcc, cudald and cuda/ here. The host compiler is the system's.
load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@rules_cc//cc:defs.bzl", "cc_toolchain")

filegroup(
    name = "compiler_files",
    srcs = ["bazel-gcc", "cudald"],
)

filegroup(
    name = "linker_files",
    srcs = [":compiler_files"] + glob(
        [
            "cuda/bin/**",
            "cuda/include/**",
            "cuda/lib*/libcuda*",
            "cuda/nvvm/**",
            "cuda/targets/*/include/**",
            "cuda/targets/*/lib/libcuda*",
        ],
        allow_empty = True,
    ),
)

filegroup(name = "none")

cc_toolchain_config(
    name = "config",
    abi_libc_version = "local",
    abi_version = "local",
    compiler = "gcc",
    cpu = "k8",
    cxx_builtin_include_directories = ["/usr"],
    host_system_name = "local",
    link_libs = ["-lstdc++", "-lm"],
    target_libc = "local",
    target_system_name = "local",
    tool_paths = {"gcc": "bazel-gcc"} | {
        tool: "/usr/bin/" + tool
        for tool in ["ar", "cpp", "dwp", "gcov", "ld", "llvm-cov", "nm", "objcopy", "objdump", "strip"]
    },
    toolchain_identifier = "cudald",
)

cc_toolchain(
    name = "cc",
    all_files = ":linker_files",
    compiler_files = ":compiler_files",
    dwp_files = ":none",
    linker_files = ":linker_files",
    objcopy_files = ":none",
    strip_files = ":none",
    supports_param_files = True,
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":cc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
