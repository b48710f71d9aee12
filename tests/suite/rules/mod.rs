//! One file or folder for each rule. `libraries` tests the rules for CUDA's libraries together.

mod device_link;
mod driver_stub;
mod fatbin_size;
mod fold;
mod host_libraries;
mod host_lto;
mod keep_needed;
mod kernel_visibility;
mod lazy_binding;
mod libraries;
mod library_order;
mod library_path;
mod missing_library;
mod nvcc_arguments;
mod offload;
mod openmp_offload;
mod runtime_version;
mod shared_modules;
mod shared_state;
mod shrink;
mod stale_device_link;
mod string_abi;
mod virtual_architecture;
mod weak_runtime;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![
        device_link,
        driver_stub,
        fatbin_size,
        fold,
        host_libraries,
        host_lto,
        keep_needed,
        kernel_visibility,
        lazy_binding,
        libraries,
        library_order,
        library_path,
        missing_library,
        nvcc_arguments,
        offload,
        openmp_offload,
        runtime_version,
        shared_modules,
        shared_state,
        shrink,
        stale_device_link,
        string_abi,
        virtual_architecture,
        weak_runtime,
    ]
}
