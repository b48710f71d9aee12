//! Random cases: a healthy link, the faults that break it, and the settings that cudald runs with.

use fastrand::Rng;
use std::fmt;

/// Each setting with the values to try. `$CUDA` is the test's toolkit. The harness always sets `CUDALD_LOG`.
pub const SETTINGS: [(&str, &str); 14] = [
    ("CUDALD_ARCH", "sm_90"),
    ("CUDALD_AUDIT", "1"),
    ("CUDALD_CACHE_DIR", "../cache"),
    ("CUDALD_CACHE_SIZE", "0"),
    ("CUDALD_COMPRESS", "1"),
    ("CUDALD_DISABLE", "string-abi,lazy-binding"),
    ("CUDALD_DRY_RUN", "1"),
    ("CUDALD_ENGINE", "nvcc"),
    ("CUDALD_LIBRARIES", "shared static"),
    ("CUDALD_LTO", "thin"),
    ("CUDALD_REMOVE", "unused debug unused,debug,duplicates"),
    ("CUDALD_RUN_PATH", "0"),
    ("CUDALD_TOOLKIT", "$CUDA"),
    ("CUDALD_TRACE", "debug"),
];

/// So many seeds in a row meet every pair of settings.
pub const SEEDS_FOR_ALL_PAIRS: u64 = (SETTINGS.len() * (SETTINGS.len() - 1) / 2).div_ceil(4) as u64 * 5;

const OPTIONS: &str = "-Wl,-z,relro,-z,now -Wl,-z,relro,-z,now -Wl,-z,norelro -Wl,--as-needed -Wl,--as-needed \
    -Wl,--gc-sections -Wl,--gc-sections -Wl,-Bsymbolic -Wl,-E -Wl,-s -Wl,-z,defs -Wl,-z,nodelete -Wl,--exclude-libs,ALL \
    -Wl,-z,max-page-size=65536 -Wl,--disable-new-dtags -Wl,--enable-new-dtags -Wl,--build-id version-script";

/// Words that `recipe` gives a meaning. Any of them may be left out, which is how a case is cut down.
#[derive(Clone)]
pub struct Case(Vec<String>);

impl Case {
    /// Four seeds of five take two settings, and those go through every pair in turn.
    pub fn new(seed: u64, linker: &str, is_x86: bool) -> Self {
        let mut generator = Generator { rng: Rng::with_seed(seed), case: Self(Vec::new()) };
        if seed % 5 != 4 {
            generator.settings((seed - seed / 5) as usize);
        }
        generator.healthy_link(is_x86);
        generator.faults(linker, is_x86);
        generator.case
    }

    pub fn of(words: &str) -> Self {
        Self(words.split_whitespace().map(Into::into).collect())
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether it has one of the space-separated `words`. A setting goes by its name.
    pub fn has(&self, words: &str) -> bool {
        self.words().any(|own| words.split(' ').any(|word| own.split('=').next() == Some(word)))
    }

    /// The case without each word in turn, unless that leaves a fault that cudald is not meant to mend.
    pub fn smaller(&self, linker: &str, is_x86: bool) -> Vec<Self> {
        let is_fair = |case: &Self| {
            case.faults(linker, is_x86).iter().all(|&(is_possible, words)| is_possible || !case.has(words))
                && (case.leaves_run_path_to_cudald() || !case.has("no-run-path"))
        };
        (0..self.0.len()).map(|at| Self([&self.0[..at], &self.0[at + 1..]].concat())).filter(is_fair).collect()
    }

    /// Whether the broken line finds none of CUDA's libraries by itself.
    fn leaves_run_path_to_cudald(&self) -> bool {
        self.has("no-libraries no-search-path") || self.has("no-runtime") && !self.has("blas")
    }

    /// Each kind of fault, and whether this link can have it. A repeated word is more likely.
    fn faults(&self, linker: &str, is_x86: bool) -> [(bool, &'static str); 11] {
        let has = |words| self.has(words);
        let reads_in_order = matches!(linker, "bfd" | "gold");
        // The pinned toolkit has the real libraries, which do not print what registers.
        let has_mocks = !has("CUDALD_TOOLKIT");
        let drops_early_library =
            reads_in_order && has("static-libraries") || linker == "bfd" && has("-Wl,--as-needed");
        [
            (has("pair single"), "no-device-link no-device-link no-device-link"),
            (has("pair") && has("single"), "no-device-link-for-pair no-device-link-for-single"),
            (has("pair single") && !has("device-lto"), "device-link-for-75"),
            (has("single") && !has("device-lto"), "stale-device-link"),
            (has("pair") && !has("single"), "device-link-with-single"),
            (has("pair single") && has("-shared") && is_x86, "device-link-without-pic"),
            (has("pair") && has("archive") && reads_in_order, "device-link-last"),
            (has_mocks, "no-runtime no-runtime no-search-path"),
            (has_mocks && has("blas"), "no-blas no-libraries"),
            (has_mocks && has("blas") && has("static-libraries"), "no-companion"),
            (drops_early_library, "libraries-first libraries-first"),
        ]
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join(" "))
    }
}

struct Generator {
    rng: Rng,
    case: Case,
}

impl Generator {
    /// Adds one of the space-separated `words`, with a chance of `percent`.
    fn maybe(&mut self, percent: u32, words: &str) {
        if self.rng.u32(0..100) < percent {
            let word = self.rng.choice(Vec::from_iter(words.split_whitespace())).map(str::to_owned);
            self.case.0.extend(word.filter(|word| !self.case.0.contains(word)));
        }
    }

    fn settings(&mut self, turn: usize) {
        let pairs = Vec::from_iter((0..SETTINGS.len()).flat_map(|one| (0..one).map(move |other| [one, other])));
        for (name, values) in pairs[turn % pairs.len()].map(|index| SETTINGS[index]) {
            self.maybe(100, &values.split(' ').map(|value| format!("{name}={value} ")).collect::<String>());
        }
    }

    fn healthy_link(&mut self, is_x86: bool) {
        self.maybe(60, "-shared -shared -no-pie");
        self.maybe(85, "pair pair single");
        self.maybe(45, "single");
        self.maybe(if self.case.has("pair single") { 30 } else { 100 }, "whole");
        self.maybe(40, "archive");
        if self.case.has("pair") {
            self.maybe(30, "callee-for-90 callee-as-ptx");
            self.maybe(if self.case.has("CUDALD_REMOVE") { 100 } else { 30 }, "host-calls-callee");
        }
        if self.case.has("single") {
            self.maybe(40, if self.case.has("CUDALD_ARCH") { "single-for-90" } else { "single-for-80 single-for-90" });
            self.maybe(20, "host-lto");
            // AddressSanitizer does not run under qemu.
            self.maybe(if self.case.has("host-lto") { 60 } else { 15 }, if is_x86 { "asan ubsan" } else { "ubsan" });
        }
        self.maybe(if self.case.has("CUDALD_LTO") { 70 } else { 8 }, "device-lto");
        self.maybe(40, "hardened");
        self.maybe(30, "blas");
        self.maybe(30, "static-libraries");
        self.maybe(10, "vendor");
        self.maybe(40, if self.case.has("-shared") { "dependency dependency-by-host" } else { "dependency" });
        self.maybe(if self.case.has("dependency-by-host") { 100 } else { 20 }, "cuda-by-environment");
        for _ in 0..3 {
            self.maybe(60, OPTIONS);
        }
    }

    fn faults(&mut self, linker: &str, is_x86: bool) {
        let faults = self.case.faults(linker, is_x86);
        let mut possible = Vec::from_iter(faults.iter().filter(|fault| fault.0).map(|fault| fault.1)).join(" ");
        if possible.is_empty() {
            self.maybe(100, "pair");
            possible = "no-device-link".into();
        }
        self.maybe(100, &possible);
        self.maybe(35, &possible);
        if self.case.leaves_run_path_to_cudald() {
            self.maybe(50, "no-run-path");
        }
    }
}
