load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_import")

# `make -C ../common` puts both archives here.
cc_import(
    name = "cudart",
    static_library = "libcudart_static.a",
    linkopts = ["-ldl", "-lrt", "-lpthread"],
)

cc_import(
    name = "vendor",
    static_library = "libvendor.a",
    deps = [":cudart"],
)

cc_binary(
    name = "app",
    srcs = ["main.cpp"],
    deps = [":vendor"],
)
