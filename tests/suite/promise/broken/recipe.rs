//! What the words of a case mean: its healthy line, and that line with its faults.
//!
//! `pair` is two modules, of which one calls the other on the device. `single` is a module that stands
//! alone, and `whole` is code compiled without `-rdc`. The healthy line gives `pair` and `single` a
//! device link each, for every architecture that it can have.

use super::case::Case;
use super::parts::{Module, OLDER, Parts};
use crate::harness::Bench;
use object::{Object, ObjectSection};

/// The stale device link, in the working directory.
const STALE: &str = "stale.o";

pub struct Recipe<'a> {
    pub case: &'a Case,
    pub parts: Parts<'a>,
}

fn gencode(kind: &str, archs: &str) -> String {
    archs.split(' ').map(|arch| format!(" -gencode=arch=compute_{arch},code={kind}_{arch}")).collect()
}

impl<'a> Recipe<'a> {
    pub fn new(t: &'a Bench, prefix: &'a str, case: &'a Case) -> Self {
        let hardening = match (case.has("hardened"), prefix) {
            (false, _) => "",
            (true, "") => "-fcf-protection -fstack-protector-all",
            (true, _) => "-mbranch-protection=standard -fstack-protector-all",
        };
        Self { case, parts: Parts { t, prefix, hardening } }
    }

    /// The text of the first choice whose word the case has.
    fn choose(&self, choices: &[(&str, &'static str)], otherwise: &'static str) -> &'static str {
        choices.iter().find(|(words, _)| self.case.has(words)).map_or(otherwise, |&(_, text)| text)
    }

    pub fn sanitizer(&self) -> &'static str {
        self.choose(&[("asan", "-fsanitize=address"), ("ubsan", "-fsanitize=undefined")], "")
    }

    fn host_lto(&self) -> &'static str {
        self.choose(&[("host-lto", "-O1 -flto -ffat-lto-objects -flto-partition=none")], "")
    }

    /// The modules of `group`, with code of this `kind`, and the architectures that all of them serve.
    fn modules(&self, group: &str, kind: &str) -> (Vec<Module>, &'static str) {
        let module = |name, kind, archs| (name, format!("-rdc=true{}", gencode(kind, archs)));
        if group == "single" {
            let archs = self.choose(&[("single-for-80", "80"), ("single-for-90", "90")], "80 90");
            return (vec![module("c", kind, archs)], archs);
        }
        let archs = self.choose(&[("callee-for-90", "90")], "80 90");
        let callee =
            if self.case.has("callee-as-ptx") { module("b", "compute", "80") } else { module("b", kind, archs) };
        (vec![module("a", kind, "80 90"), callee], archs)
    }

    fn groups(&self) -> impl Iterator<Item = &'static str> {
        ["pair", "single"].into_iter().filter(|group| self.case.has(group))
    }

    /// Only `single` is instrumented, so that the signs of its checks are its own.
    fn objects(&self) -> Vec<String> {
        let mut objects = Vec::new();
        for group in self.groups() {
            let flags =
                if group == "single" { format!("{} {}", self.sanitizer(), self.host_lto()) } else { String::new() };
            let (modules, _) = self.modules(group, self.choose(&[("device-lto", "lto")], "sm"));
            objects.extend(modules.iter().map(|module| self.parts.module(module, flags.trim())));
        }
        if self.case.has("whole") {
            objects.push(self.parts.module(&("w", gencode("sm", "80 90") + &gencode("compute", "90")), ""));
        }
        if self.case.has("archive") { vec![self.parts.archive(&objects)] } else { objects }
    }

    /// PyPI's nvlink cannot do LTO by itself, so these are always made from the modules' machine code.
    fn device_links(&self, fault: &impl Fn(&str) -> bool) -> Vec<String> {
        let kept = self.groups().filter(|group| !fault(&format!("no-device-link no-device-link-for-{group}")));
        let link = |group| {
            let (mut modules, archs) = self.modules(group, "sm");
            if fault("device-link-with-single") && !self.case.has("single") {
                modules.extend(self.modules("single", "sm").0);
            }
            let is_stale = group == "single" && fault("stale-device-link");
            if is_stale {
                modules[0].1 += OLDER;
            }
            let code = gencode("sm", if fault("device-link-for-75") { "75" } else { archs });
            let flags = if fault("device-link-without-pic") { "-fno-pic" } else { "" };
            let made = self.parts.device_link(&modules, &code, flags);
            if !is_stale {
                return made;
            }
            self.parts.t.ok(&format!("cp '{made}' {STALE}; touch -d 2001-01-01 {STALE}"));
            STALE.to_owned()
        };
        kept.map(link).collect()
    }

    /// Whether `output` holds the code of the broken line's stale device link.
    pub fn is_stale(&self, output: &[u8]) -> bool {
        if !self.case.has("stale-device-link") || self.case.has("no-device-link no-device-link-for-single") {
            return false;
        }
        let stale = self.parts.t.read(STALE);
        let code = object::File::parse(&*stale).unwrap().section_by_name(".nv_fatbin").unwrap().data().unwrap();
        memchr::memmem::find(output, code).is_some()
    }

    fn cuda_libraries(&self, fault: &impl Fn(&str) -> bool) -> Vec<String> {
        let (has_blas, is_static) = (self.case.has("blas") && !fault("no-blas"), self.case.has("static-libraries"));
        let names = [
            (has_blas, "cublas"),
            (has_blas && is_static && !fault("no-companion"), "cublasLt"),
            (!fault("no-runtime"), "cudart"),
        ];
        let named = names.iter().filter(|(is_named, _)| *is_named && !fault("no-libraries"));
        named.map(|(_, name)| format!("-l{name}{}", if is_static { "_static" } else { "" })).collect()
    }

    fn options(&self, fault: &impl Fn(&str) -> bool) -> Vec<String> {
        let (case, parts) = (self.case, &self.parts);
        let linker = &parts.t.linker;
        let flags = [
            self.choose(&[("-shared", "-shared"), ("-no-pie", "-no-pie")], "-pie"),
            self.choose(&[("hardened", "-nostartfiles")], ""),
            parts.hardening,
            self.sanitizer(),
            if case.has("host-lto") { self.host_lto() } else { "-fno-use-linker-plugin" },
            // Starting threads is most of such a small link's time.
            if linker == "lld" { "-Wl,--threads=1" } else { "" },
            if linker == "mold" { "-Wl,--no-threads" } else { "" },
        ];
        let mut options = vec![format!("-fuse-ld={linker}"), "-Wl,--no-as-needed".into()];
        options.extend(flags.iter().flat_map(|words| words.split_whitespace()).map(String::from));
        options.extend(case.words().filter(|word| word.starts_with("-Wl,")).map(String::from));
        let has_cuda_run_path = !case.has("cuda-by-environment") && !fault("no-run-path");
        for (is_wanted, option, file) in [
            // A cross gcc looks for lld and mold only here.
            (!parts.prefix.is_empty(), "-B", "bin/"),
            (case.has("version-script"), "-Wl,--version-script=", "exports"),
            (!fault("no-search-path"), "-L", "cuda/lib"),
            (case.has("dependency"), "-Wl,-rpath,", "own"),
            (case.has("vendor"), "-Wl,-rpath,", "vendor"),
            (has_cuda_run_path, "-Wl,-rpath,", "cuda/lib"),
        ] {
            if is_wanted {
                options.push(format!("{option}{}", parts.library(file)));
            }
        }
        options
    }

    /// The compiler's command, without `-o`.
    pub fn line(&self, is_broken: bool) -> Vec<String> {
        let (case, parts) = (self.case, &self.parts);
        let fault = |words: &str| is_broken && case.has(words);
        let (mut calls, mut own_libraries) = (Vec::new(), Vec::new());
        for (words, function, library) in [
            ("pair", "run_a", None),
            ("host-calls-callee", "run_b", None),
            ("single", "run_c", None),
            ("whole", "run_w", None),
            ("blas", "cublasCreate_v2", None),
            ("dependency dependency-by-host", "dependency", Some("own/libdependency.so")),
            ("vendor", "vendor", Some("vendor/libvendor.so")),
        ] {
            if case.has(words) {
                calls.push(function);
                own_libraries.extend(library.map(|name| parts.library(name)));
            }
        }
        let mut inputs = vec![parts.main(&calls, self.host_lto())];
        if case.has("hardened") {
            inputs.push(parts.library(if case.has("-shared") { "start.o" } else { "program.o" }));
        }
        let mut code = [self.device_links(&fault), self.objects()];
        if fault("device-link-last") {
            code.reverse();
        }
        let mut rest = [[inputs, code.concat(), own_libraries].concat(), self.cuda_libraries(&fault)];
        if fault("libraries-first") {
            rest.reverse();
        }
        [vec![format!("{}gcc", parts.prefix)], self.options(&fault), rest.concat()].concat()
    }
}
