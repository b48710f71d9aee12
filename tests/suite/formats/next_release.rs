//! Notices what the next CUDA release brings: every option in the help of the newest nvcc and nvlink
//! is either tried in a healthy and in a broken link, or listed as having no bearing on one.

use super::fatbins::agrees_with_cuobjdump;
use crate::harness::samples::{DLINK, NVCC, mains, script};
use crate::harness::{Bench, Test, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![every_option_is_tried, other_modules, other_outputs: "nvprune"];
    all.extend(TRIALS.iter().map(|trial| test(trial.name, |t| trial.run(t))));
    all.into_iter().map(|test| test.needs("pip-newest")).collect()
}

/// Options that go together, by their long names. They share a trial only to save time.
#[derive(Clone, Copy)]
struct Trial {
    name: &'static str,
    /// For the compile of one module.
    compile: &'static str,
    /// For nvcc's links.
    link: &'static str,
    /// For nvlink, by way of nvcc.
    nvlink: &'static str,
}

const fn trial(name: &'static str, compile: &'static str, link: &'static str, nvlink: &'static str) -> Trial {
    Trial { name, compile, link, nvlink }
}

#[rustfmt::skip]
const TRIALS: &[Trial] = &[
    trial("host_code",
        "--debug --profile --optimize=2 --no-exceptions --std=c++20 --default-stream=per-thread --frandom-seed=1 \
         --no-align-double --machine=64 --m64 --compiler-options=-fPIC --static-global-template-stub=false \
         --device-entity-has-hidden-visibility=false --extended-lambda --expt-extended-lambda --expt-relaxed-constexpr",
        "--optimize=2 --std=c++20 --compiler-options=-fPIC --linker-options=-z,now --cudart=static --threads=2",
        "--machine=64 --cpu-arch=X86_64 --report-arch"),
    trial("arithmetic",
        "--use_fast_math --ftz=true --prec-div=false --prec-sqrt=false --fmad=false --extra-device-vectorization \
         --restrict --maxrregcount=32 --jump-table-density=50 --Ofast-compile=min --ptxas-options=-O1 \
         --keep-device-functions --skip-ptx-semantics-check",
        "--resource-usage --disable-warnings",
        "--disable-infos --disable-warnings --suppress-stack-size-warning --suppress-arch-warning"),
    trial("debug", "--device-debug --dopt=on", "--device-debug", "--debug --suppress-debug-info"),
    trial("lines", "--generate-line-info --source-in-ptx --compress-mode=size", "--generate-line-info --compress-mode=size",
        "--preserve-relocs --extra-warnings"),
    trial("uncompressed", "--no-compress --simt-only", "--no-compress --cudadevrt=none", "--ignore-host-info"),
    trial("concatenated", "--concat --generate-code=arch=compute_90,code=[sm_90,compute_90]", "--concat",
        "--use-host-info"),
    trial("lto", "--dlink-time-opt --gen-opt-lto --split-compile=2", "--dlink-time-opt --split-compile=2",
        "--dlto --maxrregcount=32 --Xptxas=-O2 --Xnvvm=-ftz=0"),
    trial("split_lto", "--lto", "--lto --split-compile-extended=2", "--link-time-opt --nvvm-latest --Ofast-compile=min"),
    trial("protected", "--device-stack-protector=true", "--device-stack-protector=true", ""),
    trial("sanitized", "--fdevice-sanitize=memcheck", "--fdevice-sanitize=memcheck", ""),
    trial("safety", "--safety-compatibility", "--safety-compatibility", ""),
    trial("tile", "--std=c++20 --enable-tile --tile-preview=simt --tileiras-options=-O1", "--enable-tile --std=c++20", ""),
    trial("chosen", "--entries=answer", "", "--kernels-used=answer --variables-used=none"),
    trial("script", "", "--host-linker-script=use-lcs", ""),
];

/// How else nvcc makes an object that needs a device link, each with the kernel in it.
const OTHER_MODULES: [(&str, &str); 2] = [
    ("--compile --extensible-whole-program -Drun_seven=run $PROJECT/tests/cuda/seven.cu", "seven"),
    ("--relocatable-link answer.o twice.o", "answer"),
];

/// Options of nvcc and of nvlink after which the result is not the program that a [`Trial`] expects.
const OTHER_OUTPUTS: &[(&str, &str)] = &[
    ("--shared --prune --nvprune-options=--verbose", ""),
    ("--shared --no-device-link dlink.o", ""),
    ("--device-link --relocatable-ptx", ""),
    ("--device-link", "--keep-system-libraries"),
    ("--device-link", "--relocatable-link"),
    ("--device-link --dlink-time-opt", "--emit-ptx"),
    ("--device-link", "--link-as-tools-patch"),
    ("--device-link", "--uidx-file=/dev/null"),
];

/// Those that every trial uses, or that nvcc adds to nvlink's line by itself.
const ALWAYS: [&str; 2] = [
    "--device-c --device-link --link --gpu-architecture --output-file --library-path --nvlink-options",
    "--arch --output-file --library --library-path --register-link-binaries --nvvmpath --split-compile \
     --split-compile-extended --device-stack-protector",
];

/// The options of nvcc that need no trial.
const WITHOUT_BEARING_NVCC: &str = "
    # They stop before an object, or only ask.
    --cuda --cubin --fatbin --ptx --optix-ir --ltoir --tilebc --tilecubin --tilefatbin --preprocess
    --generate-dependencies --generate-nonsystem-dependencies --fdevice-syntax-only --dryrun --clean-targets
    --compile-as-tools-patch --augment-host-linker-script --list-gpu-code --list-gpu-arch --help --version
    # They spell otherwise what the trials use, or make an object that needs no device link.
    --device-w --relocatable-device-code --gpu-code --tile-only --options-file --x
    # They say where files and tools are, or what the source is.
    --pre-include --define-macro --undefine-macro --include-path --system-include --library --output-directory
    --compiler-bindir --allow-unsupported-compiler --archiver-binary --archive-options --libdevice-directory
    --target-directory --dont-use-profile --forward-unknown-to-host-compiler --forward-unknown-to-host-linker
    --forward-unknown-opts --ftemplate-backtrace-limit --ftemplate-depth --no-host-device-initializer-list
    --no-host-device-move-forward --lib --run --run-args --jobserver --stdlib
    # It takes a file that no program of the toolkit writes.
    --apply-controls
    # They bear on messages and side files.
    --generate-dependencies-with-compile --generate-nonsystem-dependencies-with-compile --dependency-output
    --generate-dependency-targets --dependency-target-name --objdir-as-tempdir --optimization-info --verbose --verbose2
    --fmax-errors --fdevice-time-trace --fdevice-time-trace-granularity --keep --keep-dir --save-temps --time
    --Wreorder --Wdefault-stream-launch --Wmissing-launch-bounds --Wext-lambda-captures-this
    --Wno-deprecated-declarations --Wno-deprecated-gpu-targets --Wconversion --Werror --display-error-number
    --no-display-error-number --diag-error --diag-suppress --diag-warn --brief-diagnostics
    # They are for Windows or QNX.
    --use-local-env --force-cl-env-setup --input-drive-prefix --dependency-drive-prefix --drive-prefix --utf-8 --qpp-config
";

const WITHOUT_BEARING_NVLINK: &str = "
    --help --version --verbose --verbose2 --time --warning-as-error --dump-callgraph --dump-callgraph-no-demangle
    --options-file --gen-host-linker-script
";

fn names(words: &str) -> impl Iterator<Item = &str> {
    words.split_whitespace().filter(|word| word.starts_with("--")).map(|word| word.split('=').next().unwrap())
}

fn every_option_is_tried(t: &Bench) {
    let of_nvcc = TRIALS.iter().flat_map(|trial| [trial.compile, trial.link]).chain([ALWAYS[0], WITHOUT_BEARING_NVCC]);
    let of_nvlink = TRIALS.iter().map(|trial| trial.nvlink).chain([ALWAYS[1], WITHOUT_BEARING_NVLINK]);
    let of_nvcc = of_nvcc.chain(OTHER_MODULES.iter().chain(OTHER_OUTPUTS).map(|(options, _)| *options));
    let of_nvlink = of_nvlink.chain(OTHER_OUTPUTS.iter().map(|(_, options)| *options));
    let mut new = Vec::new();
    for (tool, known) in [("nvcc", Vec::from_iter(of_nvcc)), ("nvlink", Vec::from_iter(of_nvlink))] {
        let help = t.ok(&format!("{tool} --help")).stdout;
        let options = help.lines().filter(|line| line.starts_with("--")).filter_map(|line| names(line).next());
        assert!(options.clone().count() > 30, "{help}");
        let is_known = |option: &&str| known.iter().any(|words| names(words).any(|name| name == *option));
        new.extend(options.filter(|option| !is_known(option)).map(|option| format!("{tool} {option}")));
    }
    assert!(new.is_empty(), "give each of these a trial in {}, or say why it needs none:\n{}", file!(), new.join("\n"));
}

/// Makes `cuda`, which has libnvvm where nvlink looks for it. PyPI's toolkit does not.
fn whole_toolkit(t: &Bench) {
    t.ok("cp -rs $CUDA cuda; cp --remove-destination $CUDA/bin/nvcc cuda/bin; mkdir cuda/nvvm/lib64
          ln -s $CUDA_LIB/libnvvm.so.* cuda/nvvm/lib64/libnvvm.so");
}

fn nvcc_with(options: &str, for_nvlink: &str) -> String {
    let for_nvlink = for_nvlink.split_whitespace().map(|option| format!(" --nvlink-options={option}"));
    format!("cuda/bin/nvcc --library-path=$CUDA_LIB {options}{}", String::from_iter(for_nvlink))
}

fn other_modules(t: &Bench) {
    t.rdc("answer twice");
    mains(t);
    let link = "g++ main.o module.o $CUDART";
    for (options, kernel) in OTHER_MODULES {
        t.ok(&format!("{NVCC} -arch=sm_80 -Xcompiler -fPIC {options} -o module.o"));
        agrees_with_cuobjdump(t, "module.o");
        t.leaves_alone(&format!("{DLINK} module.o -o dlink.o"), "dlink.o");
        t.leaves_alone(&format!("{link} dlink.o -o app"), "app");

        t.fails(&format!("{link} -o app")).says("__cudaRegisterLinkedBinary");
        t.ok(&format!("cudald {link} -o app")).applies("device-link").does_not_say("warning");
        t.load("app").expect(kernel, "sm_80");
        t.loses_nothing("app", &format!("{link} dlink.o"));
    }
}

/// Without `twice.o` a device symbol is undefined.
fn other_outputs(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=[sm_80,lto_80]");
    whole_toolkit(t);
    // The registries have nvprune only of an older release, which lacks an option that nvcc passes first.
    script(t, "cuda/bin/nvprune", r#"shift; exec "$TOOLKITS/nvprune/bin/nvprune" "$@""#);
    t.ok(&format!("{DLINK} answer.o twice.o -o dlink.o"));
    for (options, for_nvlink) in OTHER_OUTPUTS {
        let line = nvcc_with(options, for_nvlink) + " -arch=sm_80 -Xcompiler -fPIC -Xlinker -s,--build-id=none -o out";
        let output = |launcher: &str, objects: &str| {
            let run = t.sh(&format!("rm -f out; {launcher} {line} {objects}"));
            (run.code == Some(0)).then(|| blake3::hash(&t.read("out")))
        };
        assert_eq!(output("cudald", "answer.o twice.o"), output("", "answer.o twice.o"), "{line}");
        assert_eq!(output("cudald", "answer.o").is_some(), output("", "answer.o").is_some(), "{line}");
    }
}

impl Trial {
    fn run(self, t: &Bench) {
        t.nvcc("answer", &format!("--device-c --gpu-architecture=sm_80 {}", self.compile));
        t.rdc("twice");
        mains(t);
        agrees_with_cuobjdump(t, "answer.o");
        whole_toolkit(t);
        let nvcc = nvcc_with(self.link, self.nvlink);

        // Healthy: nvcc's device link, and a host link that has it.
        let dlink = format!("{nvcc} --device-link --gpu-architecture=sm_80 answer.o twice.o");
        let (plain, ours) = (t.ok(&format!("{dlink} -o dlink.o")), t.ok(&format!("cudald {dlink} -o ours.o")));
        ours.applies("").does_not_say("cudald");
        // With -g, nvlink records the names of nvcc's temporary files.
        plain.check(self.name == "debug" || t.read("dlink.o") == t.read("ours.o"), "cudald should give the same");
        assert_eq!(agrees_with_cuobjdump(t, "ours.o"), agrees_with_cuobjdump(t, "dlink.o"));
        let link = "g++ main.o answer.o twice.o $CUDART";
        let by_hand = format!("{link} dlink.o $CUDA_LIB/libcudadevrt.a");
        t.leaves_alone(&format!("{by_hand} -o app"), "app");

        // Broken: a host link without the device link, and nvcc's link without the architecture.
        t.fails(&format!("{link} -o app")).says("__cudaRegisterLinkedBinary");
        t.ok(&format!("cudald {link} -o app")).rewrite("device-link");
        assert!(t.load("app").has("answer", "sm_80"));
        t.loses_nothing("app", &by_hand);
        t.ok(&format!("cudald {nvcc} --link main.o answer.o twice.o --output-file app"));
        assert!(t.load("app").has("answer", "sm_80"));
    }
}
