//! The direct engine against `nvcc -dlink`.

use crate::harness::samples::{mains, toolkit_with, vendor};
use crate::harness::{Bench, Test, full_only, on_each_toolkit, test, tests};
use cudald::testing::Elf;
use cudald::testing::fatbin::Fatbin;
use cudald::testing::module::{LINKED_CODE, module_ids};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        a_new_release_of_the_known_form_is_fast: "pip-13.0",
        an_unknown_form_falls_back: "pip-13.0 full",
        debug_information_is_nvccs: "full",
        progress_shows_on_a_terminal_only: "pip-13.0 script full",
        jobserver_limits_nvlink: "pip-13.0 make full",
    ];
    for (name, modules, flags) in CASES {
        for toolkit in crate::harness::TOOLKITS.into_iter().chain(["pip-13.5"]) {
            let test = test(format!("same::{name}::{toolkit}"), move |t| compare(t, modules, flags)).needs(toolkit);
            all.push(test.needs(if name == "several_architectures" { "" } else { "full" }));
        }
    }
    all.extend(full_only(on_each_toolkit("same::every_architecture", every_architecture)));
    all.extend(full_only(on_each_toolkit("same::large_cubins", large_cubins)));
    let family = "-gencode=arch=compute_100f,code=sm_100f";
    all.push(test("same::family", move |t| compare(t, "answer twice", family)).needs("conda-13.2"));
    all
}

const SEVERAL: &str = "-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80 \
    -gencode=arch=compute_90,code=[sm_90,compute_90]";
/// A name, the modules, and their flags.
const CASES: [(&str, &str, &str); 7] = [
    ("one_architecture", "answer twice", "-arch=sm_80"),
    ("several_architectures", "answer twice", SEVERAL),
    ("suffix", "answer twice", "-gencode=arch=compute_90a,code=sm_90a"),
    ("debug", "answer twice", "-G -arch=sm_80"),
    ("line_info", "managed twice", "-lineinfo -arch=sm_80"),
    ("lto", "answer twice", "-dlto -arch=sm_80"),
    ("device_runtime", "parent", SEVERAL),
];

/// The bytes of a file's device links, and the modules that they register.
fn device_code(t: &Bench, file: &str) -> (Vec<u8>, Vec<String>) {
    let data = t.read(file);
    let elf = Elf::parse(&data).unwrap();
    let ids = module_ids(elf).1.into_iter().map(|id| String::from_utf8_lossy(id).into());
    let code = elf.section(LINKED_CODE).unwrap().data;
    let image = Fatbin::parse(code).unwrap().images[0];
    let cubin = image.code().unwrap();
    let cubin = Elf::parse(&cubin).unwrap();
    if !image.is_debug() || cubin.section(b".note.nv.tkinfo").is_none() {
        return (code.to_vec(), ids.collect());
    }
    // Under -G, CUDA 13 records nvcc's temporary names, so that no two runs give the same bytes.
    let with_names = [&b".note.nv.tkinfo"[..], b".strtab", b".symtab"];
    let sections = cubin.sections().filter(|section| !with_names.contains(&section.name));
    (sections.flat_map(|section| [section.name, section.data].concat()).collect(), ids.collect())
}

fn compare(t: &Bench, modules: &str, flags: &str) {
    t.nvcc(modules, &format!("-dc {flags}"));
    compare_compiled(t, modules, flags);
}

/// Those up to sm_90 are packed by cudald itself, and later ones by fatbinary.
fn every_architecture(t: &Bench) {
    let listed = t.ok("nvcc --list-gpu-code").stdout;
    let numbers = listed.split_whitespace().map(|name| name["sm_".len()..].parse::<u32>().unwrap());
    let (early, late): (Vec<_>, Vec<_>) = numbers.partition(|&number| number <= 90);
    for numbers in [early, late].into_iter().filter(|numbers| !numbers.is_empty()) {
        let flags = numbers.iter().map(|n| format!(" -gencode=arch=compute_{n},code=sm_{n}")).collect::<String>();
        let flags = flags + " -Wno-deprecated-gpu-targets";
        t.nvcc_text(
            "one",
            "__global__ void one() {} extern \"C\" int run() { one<<<1, 1>>>(); return 0; }",
            &format!("-dc {flags}"),
        );
        compare_compiled(t, "one", &flags);
    }
}

/// On both sides of the size at which fatbinary starts to compress.
fn large_cubins(t: &Bench) {
    t.rdc("answer");
    for ints in [2_470_000, 2_600_000] {
        let source =
            format!("__device__ int table[{ints}] = {{2}}; __device__ int twice(int x) {{ return table[x]; }}");
        t.nvcc_text("large", &source, "-dc -gencode=arch=compute_80,code=sm_80");
        compare_compiled(t, "answer large", "-arch=sm_80");
    }
}

fn compare_compiled(t: &Bench, modules: &str, flags: &str) {
    mains(t);
    let objects = modules.split(' ').map(|name| format!("{name}.o ")).collect::<String>();
    for engine in ["direct", "nvcc"] {
        let run = t.ok(&format!("CUDALD_ENGINE={engine} cudald g++ main.o {objects} $CUDART -o {engine}"));
        run.check(run.rewrite("device-link")["engine"] == engine, "the engine should be the one asked for");
    }
    assert!(device_code(t, "direct") == device_code(t, "nvcc"));
    let (direct, by_nvcc) = (t.load("direct"), t.load("nvcc"));
    assert!(direct.kernels == by_nvcc.kernels && direct.variables == by_nvcc.variables && direct.device_links == 1);

    let mut explicit = format!("nvcc -dlink {flags} -L$CUDA_LIB {objects}");
    if flags.contains("-dlto") && !t.cuda.root.join("nvvm/lib64").exists() {
        // PyPI's nvlink looks for libnvvm where the wheel does not put it.
        t.fails(&format!("{explicit} -o plain.o"));
        t.ok("cp -rs $CUDA whole; cp --remove-destination $CUDA/bin/nvcc whole/bin; mkdir whole/nvvm/lib64");
        t.ok("ln -s $CUDA_LIB/libnvvm.so.* whole/nvvm/lib64/libnvvm.so");
        explicit.insert_str(0, "whole/bin/");
    }
    t.ok(&format!("{explicit} -o plain.o; cudald cache clear; cudald {explicit} -o shim.o")).applies("");
    assert!(device_code(t, "shim.o") == device_code(t, "plain.o"));
    if !flags.contains("-G") {
        t.ok("cmp shim.o plain.o");
    }
    t.ok("cudald cache").says("entries    1");
}

const NEW_RELEASE: &str = "[ \"$1\" = --version ] && echo 'release 13.99,' && exit";

fn a_new_release_of_the_known_form_is_fast(t: &Bench) {
    vendor(t);
    toolkit_with(t, "nvcc", &format!("{NEW_RELEASE}; exec $CUDA/bin/nvcc \"$@\""));
    let run = t.ok("CUDALD_TOOLKIT=toolkit cudald g++ main.o libvendor.a $CUDART -o app");
    assert_eq!(run.rewrite("device-link")["engine"], "direct");
    t.ok("CUDALD_TOOLKIT=toolkit CUDALD_ENGINE=nvcc cudald g++ main.o libvendor.a $CUDART -o by-nvcc");
    assert!(device_code(t, "app") == device_code(t, "by-nvcc"));
}

fn an_unknown_form_falls_back(t: &Bench) {
    vendor(t);
    let further_step = format!("{NEW_RELEASE}; $CUDA/bin/nvcc \"$@\" || exit; echo '#$ sign dlink.o' >&2");
    let other_listing = "$real \"$@\" && sed -i 's/^\"[.]quad/\" .quad/' *fatbin.c";
    for (program, script, reason) in
        [("nvcc", &*further_step, "other steps"), ("fatbinary", other_listing, "unknown form")]
    {
        toolkit_with(t, program, script);
        let run = t.ok("CUDALD_TOOLKIT=toolkit cudald g++ main.o libvendor.a $CUDART -o app; rm -r toolkit");
        let rewrite = run.rewrite("device-link");
        assert!(
            rewrite["engine"] == "nvcc" && rewrite["engine_reason"].as_str().unwrap().contains(reason),
            "{rewrite}"
        );
        t.load("app").expect("answer", "sm_80");
    }
}

/// It differs only in the names of nvcc's temporary files, as two runs of nvcc do.
fn debug_information_is_nvccs(t: &Bench) {
    t.rdc("answer twice");
    let link = "nvcc -g -arch=sm_80 -dlink answer.o twice.o -o dlink.o";
    let dump = "readelf --debug-dump=info dlink.o | sed 's/(indirect[^)]*)//'";
    t.ok(&format!("{link}; {dump} > plain; cudald {link}; {dump} > ours; grep -q fatbinData ours; diff plain ours"));
    t.ok("cudald cache").says("entries    1");
}

fn progress_shows_on_a_terminal_only(t: &Bench) {
    vendor(t);
    toolkit_with(t, "nvlink", "sleep 2.5; exec $real \"$@\"");
    let link = "TERM=xterm CUDALD_TOOLKIT=toolkit cudald g++ main.o libvendor.a $CUDART";
    let run = t.ok(&format!("script -qec '{link}' /dev/null"));
    run.says("cudald: device link: running nvlink for each architecture, 0 of 1 done (2 s)")
        .says("\r\x1b[Kcudald: device-link");
    t.ok(&format!("cudald cache clear; {link}")).does_not_say("of 1 done").does_not_say("\x1b");
}

fn jobserver_limits_nvlink(t: &Bench) {
    t.nvcc("answer twice", &format!("-dc {SEVERAL}"));
    mains(t);
    toolkit_with(
        t,
        "nvlink",
        "mkdir $work/running || touch $work/overlap; sleep 0.1; rmdir $work/running; exec $real \"$@\"",
    );
    // The other job holds make's second slot until the link is done.
    t.write(
        "Makefile",
        "all: other app\n\
         other: ; touch held; until [ -e app ]; do sleep 0.05; done\n\
         app: ; +until [ -e held ]; do sleep 0.05; done; cudald g++ main.o answer.o twice.o $(CUDART) -o app || touch app overlap\n",
    );
    t.ok("CUDALD_TOOLKIT=toolkit make -j2; [ ! -e overlap ]");
    t.load("app").expect("answer", "sm_75 sm_80 sm_90");

    // The control: given free slots, one run finds another beside it, however busy the machine is.
    t.ok("rm -r toolkit app held; cudald cache clear");
    let wait = "for _ in {1..200}; do [ -e $work/overlap ] || sleep 0.05; done; rmdir $work/running";
    toolkit_with(
        t,
        "nvlink",
        &format!("if mkdir $work/running; then {wait}; else touch $work/overlap; fi; exec $real \"$@\""),
    );
    t.ok("CUDALD_TOOLKIT=toolkit make -j4; [ -e overlap ]");
    t.load("app").expect("answer", "sm_75 sm_80 sm_90");
}
