use super::RULE;
use crate::base::Version;
use crate::facts::fake::{Binary, FakeMachine, archive};
use crate::host::Target;

const FOUND: &str = "/cuda/lib/libcudart.so -rpath /cuda/lib";

fn machine() -> FakeMachine {
    let one = |symbol| archive([("one.o", Binary::object().defines(symbol))]);
    FakeMachine::default()
        .install("/cuda", Version::new(13, 0))
        .file("/cuda/lib/libcudart.so", Binary::shared("libcudart.so").defines("cudaMalloc"))
        .file("/cuda/lib/libnvtx3interop.so", Binary::shared("libnvtx3interop.so").defines("nvtxMarkA"))
        .file("/cuda/lib/libcufft_static.a", one("cufftPlan1d"))
        .file("/cuda/lib/libnppial_static.a", one("nppiAdd"))
        .file("/cuda/lib/libnppif_static.a", one("nppiFilter"))
        .file("/cuda/lib/libnppig_static.a", one("nppiResize"))
        .file(
            "/cuda/lib/libcusolver_static.a",
            archive([("solver.o", Binary::object().defines("cusolverCreate").needs("dsteqr_"))]),
        )
        .file("/cuda/lib/libcusolver_lapack_static.a", one("dsteqr_"))
        .file("/cuda/lib/libmetis_static.a", one("METIS_NodeND"))
}

/// The line that `inputs` become after an object that needs `symbols`.
fn repaired(symbols: &str, inputs: &str) -> Option<String> {
    let machine = machine().file("main.o", Binary::object().needs(symbols));
    machine.repaired(RULE.repair, &format!("main.o {inputs}")).map(|line| line["main.o".len()..].trim().into())
}

fn reviewed(symbols: &str, inputs: &str) -> String {
    machine().file("main.o", Binary::object().needs(symbols)).reviewed(RULE.review, &format!("main.o {inputs}"))
}

#[test]
fn one_repair_covers_every_mention() {
    assert_eq!(repaired("", "-lcudart -lcudart").unwrap(), format!("/cuda/lib/libcudart.so {FOUND}"));
    assert!(machine().summary(RULE.repair, "-lcudart").unwrap().ends_with("; added /cuda/lib to the run path"));
}

#[test]
fn probes_get_the_true_answer() {
    let outputs = "conftest libconftest.so cmTC_0a1b2 meson-private/tmpx1/output.exe \
                   CMakeFiles/CMakeScratch/TryCompile-x/own CMakeFiles/CheckCUDA/CMakeFiles/3.25/a.out";
    for output in outputs.split(' ') {
        assert_eq!(repaired("", &format!("-lcudart -o {output}")), None, "{output}");
        assert_eq!(reviewed("", &format!("-lcudnn -o {output}")), "", "{output}");
    }
    for output in ["conftester", "tmp/output.exe", "meson-private/sanitycheckc.exe"] {
        assert!(repaired("", &format!("-lcudart -o {output}")).is_some(), "{output}");
    }
}

#[test]
fn cmakes_checks_of_the_compiler_are_mended() {
    let is_mended = |object: &str, library: &str| {
        let machine = machine().file(object, Binary::object());
        machine.repaired(RULE.repair, &format!("{object} {library} -o cmTC_0a1b2")).is_some()
    };
    assert!(is_mended("CMakeCCompilerABI.c.o", "-lcufft_static") && is_mended("testCXXCompiler.cxx.o", "-lcudart"));
    assert!(is_mended("main.cu.o", "-lcudart") && !is_mended("main.cu.o", "-lcufft_static"));
    assert!(!is_mended("CheckFunctionExists.c.o", "-lcudart"));
}

#[test]
fn a_run_path_goes_before_the_one_that_cmake_rewrites() {
    assert_eq!(repaired("", "-rpath /own: -lcudart").unwrap(), "-rpath /cuda/lib -rpath /own: /cuda/lib/libcudart.so");
    assert_eq!(repaired("", "-rpath /own -lcudart").unwrap(), format!("-rpath /own {FOUND}"));
}

#[test]
fn no_sysroot_or_c_library_enters_the_run_path() {
    assert_eq!(
        repaired("", "--sysroot=/cuda -nostdlib -lcudart").unwrap(),
        "--sysroot=/cuda -nostdlib /cuda/lib/libcudart.so"
    );
    assert_eq!(repaired("", "--sysroot=/ -lcudart").unwrap(), format!("--sysroot=/ {FOUND}"));
    let beside_libc = machine().file("/cuda/lib/libc.so.6", Binary::shared("libc.so.6"));
    assert_eq!(beside_libc.repaired(RULE.repair, "-lcudart").unwrap(), "/cuda/lib/libcudart.so");
}

#[test]
fn a_retired_library_gives_way_to_the_successors_that_are_needed() {
    assert_eq!(repaired("nvtxMarkA", "-lnvToolsExt").unwrap(), "/cuda/lib/libnvtx3interop.so -rpath /cuda/lib");
    assert_eq!(repaired("cufftPlan1d", "-lcufft_static_nocallback").unwrap(), "/cuda/lib/libcufft_static.a");
    assert_eq!(
        repaired("nppiAdd nppiResize", "-lnppi").unwrap(),
        "/cuda/lib/libnppial_static.a /cuda/lib/libnppig_static.a"
    );
    let solver = "/cuda/lib/libcusolver_static.a";
    let with_lapack = repaired("cusolverCreate", &format!("{solver} -llapack_static"));
    assert_eq!(with_lapack.unwrap(), format!("{solver} /cuda/lib/libcusolver_lapack_static.a"));
    assert_eq!(repaired("", "-lnvToolsExt").unwrap(), "");
}

#[test]
fn only_its_successor_shows_that_lapack_is_not_needed() {
    let solver = archive([("solver.o", Binary::object().defines("cusolverCreate").needs("cublasCreate_v2"))]);
    let with_solver = |machine: FakeMachine| {
        let machine = machine.file("main.o", Binary::object().needs("cusolverCreate"));
        machine.file("libcusolver_static.a", solver.clone())
    };
    let line = "main.o libcusolver_static.a -llapack_static";
    assert_eq!(with_solver(machine()).repaired(RULE.repair, line).unwrap(), "main.o libcusolver_static.a");
    let without_successor = FakeMachine::default().install("/cuda", Version::new(13, 0));
    assert_eq!(with_solver(without_successor).repaired(RULE.repair, line), None);
}

#[test]
fn a_retired_library_without_a_successor_is_explained() {
    assert_eq!(repaired("nvtxMarkA nvtxGone", "-shared -lnvToolsExt"), None);
    let said = reviewed("nvgraphCreate", "-lnvgraph");
    assert!(
        said.contains("needs nvgraphCreate")
            && said.contains("removed in CUDA 11.0")
            && !said.contains("help: install"),
        "{said}"
    );
}

#[test]
fn somebody_elses_metis_is_left_to_the_linker() {
    assert_eq!(repaired("METIS_NodeND", "-lmetis_static -llapack_static"), None);
    assert_eq!(reviewed("METIS_NodeND", "-lmetis_static -llapack_static"), "");
}

#[test]
fn the_links_target_picks_the_directory() {
    let for_arm = || Binary::shared("libcudart.so").for_target(Target::Aarch64);
    let said = machine().reviewed(RULE.review, "-m aarch64linux -lcudart");
    assert!(
        said.contains("the link is for aarch64, and /cuda/lib/libcudart.so is not") && said.contains("sbsa"),
        "{said}"
    );
    let machine = machine()
        .file("/cuda/targets/sbsa-linux/lib/libcudart.so", for_arm())
        .file("/cuda/targets/aarch64-linux/lib/libcudart.so", for_arm())
        .file(
            "/cuda/targets/aarch64-linux/lib/libcurand.so",
            Binary::shared("libcurand.so").for_target(Target::Aarch64),
        );
    let chosen = |inputs| machine.summary(RULE.repair, &format!("-m aarch64linux {inputs} -lcudart")).unwrap();
    assert!(chosen("").contains("using /cuda/targets/sbsa-linux/lib/"));
    assert!(chosen("/cuda/targets/aarch64-linux/lib/libcurand.so").contains("using /cuda/targets/aarch64-linux/lib/"));
}
