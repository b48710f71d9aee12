//! Lasting fixes for Meson, cargo, setuptools and cgo. They know two kinds: changing a link's flags,
//! and running a device link before it.

use super::words::{cgo_word, double_quoted, go_generate_word, go_pattern, single_quoted};
use crate::base::text::{base_name, extension, is_among, list, os, quote, show, starts_with_any};
use crate::facts::Context;
use crate::plan::{BuildSystem, LastingFix};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEMS: [BuildSystem; 4] = [BuildSystem::Meson, BuildSystem::Cargo, BuildSystem::Setuptools, BuildSystem::Cgo];

/// One run of `nvcc -dlink` that a build is to do.
pub(crate) struct DeviceLinkStep {
    /// Of its output, without `.o`.
    pub name: String,
    /// Up to the inputs.
    pub command: Vec<OsString>,
    pub inputs: Vec<PathBuf>,
    /// What the host link then needs besides, such as libcudadevrt.a.
    pub libraries: Vec<PathBuf>,
}

/// `fix`, and for these systems: take `old` off a link and append `flags`. `link` is such as `that makes app`.
pub(super) fn with_flags(mut fix: LastingFix, old: Option<&OsStr>, flags: &[OsString], link: &str) -> LastingFix {
    for system in SYSTEMS {
        let removal = old.map(|old| format!("remove what gives the link `{}`", quote(old)));
        let steps: Vec<_> = removal.into_iter().chain(append(system, flags, link)).collect();
        fix.derived.insert(system, steps.join("; "));
    }
    fix
}

/// `fix`, and for these systems: run `steps`, and leave out the device links in `replaced`.
pub(crate) fn with_device_links(
    context: &Context,
    mut fix: LastingFix,
    steps: &[DeviceLinkStep],
    replaced: &[String],
) -> LastingFix {
    let link = format!("that makes {}", show(os(base_name(&context.link.line.options.output))));
    for system in SYSTEMS {
        let mut texts = Vec::from_iter((!replaced.is_empty()).then(|| format!("leave out {}", list(replaced))));
        for step in steps {
            texts.push(match system {
                BuildSystem::Meson => step.for_meson(context, &link),
                BuildSystem::Cargo => step.for_cargo(context),
                BuildSystem::Setuptools => step.for_setuptools(&link),
                _ => step.for_cgo(context),
            });
            let libraries: Vec<_> = step.libraries.iter().map(OsString::from).collect();
            texts.extend(append(system, &libraries, &link));
        }
        fix.derived.insert(system, texts.join("; "));
    }
    fix
}

fn append(system: BuildSystem, flags: &[OsString], link: &str) -> Option<String> {
    if flags.is_empty() {
        return None;
    }
    let strings = list(flags.iter().map(single_quoted));
    Some(match system {
        BuildSystem::Meson => format!("append `{strings}` to the link_args of the target {link}"),
        BuildSystem::Cargo => format!("add `{}` to the build script", tell_cargo("rustc-link-arg", flags)),
        BuildSystem::Setuptools => format!("append `{strings}` to the extra_link_args of the Extension {link}"),
        _ => {
            let words: Vec<_> = flags.iter().map(cgo_word).collect();
            let mut text = format!("add `#cgo LDFLAGS: {}` after the package's other #cgo lines", words.join(" "));
            let refused: Vec<_> = flags.iter().filter(|flag| !cgo_allows(flag)).map(go_pattern).collect();
            if !refused.is_empty() {
                text += &format!(", and set `CGO_LDFLAGS_ALLOW={}`", quote(refused.join("|")));
            }
            text
        }
    })
}

/// Whether every release of cgo takes `flag` in a source file.
fn cgo_allows(flag: &OsStr) -> bool {
    let is_run_path = flag.as_bytes().strip_prefix(b"-Wl,-rpath,/").is_some_and(|dir| !dir.contains(&b','));
    let is_library = flag.as_bytes().starts_with(b"/") && is_among(extension(flag), "a so");
    is_run_path || is_library || starts_with_any(flag.as_bytes(), "-l -L")
}

/// The statements of a build script that give cargo each of `values` for `key`.
fn tell_cargo(key: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let line = |value| {
        let text = double_quoted(format!("cargo:{key}={}", show(value)));
        format!("println!({});", text.replace('{', "{{").replace('}', "}}"))
    };
    values.into_iter().map(line).collect::<Vec<_>>().join(" ")
}

/// `path` for a command that runs in another directory than the link.
fn absolute(context: &Context, path: &Path) -> PathBuf {
    context.machine.real_path(path).unwrap_or(path.into())
}

impl DeviceLinkStep {
    /// The command with its inputs, for any directory.
    fn words(&self, context: &Context) -> impl Iterator<Item = OsString> {
        self.command.iter().cloned().chain(self.inputs.iter().map(|input| absolute(context, input).into()))
    }

    fn for_meson(&self, context: &Context, link: &str) -> String {
        let (name, command) = (&self.name, list(self.command.iter().map(single_quoted)));
        // Meson links in its build directory, and wants what lies there named by target.
        let input = |path: &PathBuf| {
            let is_built = path.is_relative() && !path.starts_with("..");
            if is_built {
                format!("<the target that makes {}>", show(path))
            } else {
                single_quoted(absolute(context, path))
            }
        };
        format!(
            "add `{name} = custom_target('{name}', input: [{}], output: '{name}.o', \
             command: [{command}, '@INPUT@', '-o', '@OUTPUT@'])`, and `{name}` to the sources of the target {link}",
            list(self.inputs.iter().map(input))
        )
    }

    fn for_cargo(&self, context: &Context) -> String {
        let name = &self.name;
        // rustc has packed the archive of a library's build script into the library.
        if let Some(rlib) = self.inputs.iter().find(|path| extension(path.as_ref()) == b"rlib") {
            let script = format!("the build script of the crate that makes {}", show(os(base_name(rlib))));
            return self.for_cargo_archive(context, rlib, "<archive>".as_ref(), &script);
        }
        if let ([input], Some(dir)) = (&self.inputs[..], context.machine.variable("OUT_DIR"))
            && let (Ok(archive), b"a") = (input.strip_prefix(dir), extension(input.as_ref()))
        {
            return self.for_cargo_archive(context, input, archive, "the build script");
        }
        let words: Vec<_> = self.words(context).map(double_quoted).collect();
        let inputs: Vec<_> = self.inputs.iter().map(|input| absolute(context, input)).collect();
        // cargo puts the object last, so the archives that it needs must stand there again. atexit lies in one of libc's.
        let archives = inputs.iter().filter(|path| extension(path.as_ref()) == b"a");
        let archives = archives.map(|path| path.as_os_str()).chain(["-lc".as_ref()]);
        format!(
            "add `let {name} = std::env::var(\"OUT_DIR\").unwrap() + \"/{name}.o\"; \
             assert!(std::process::Command::new({}).args([{}, \"-o\", &{name}]).status().unwrap().success()); \
             println!(\"cargo:rustc-link-arg={{{name}}}\"); {} {}` to the build script",
            words[0],
            list(&words[1..]),
            tell_cargo("rustc-link-arg", archives),
            tell_cargo("rerun-if-changed", &inputs),
        )
    }

    /// The device link joins the `archive` that a build script has made, and so reaches every crate that links that.
    /// That archive stands for the input `own`.
    fn for_cargo_archive(&self, context: &Context, own: &Path, archive: &Path, script: &str) -> String {
        let input = |path: &PathBuf| double_quoted(if path == own { archive.into() } else { absolute(context, path) });
        let words = list(self.command.iter().map(double_quoted).chain(self.inputs.iter().map(input)));
        let (archive, object) = (double_quoted(archive), double_quoted(format!("{}.o", self.name)));
        format!(
            "add `for words in [&[{words}, \"-o\", {object}][..], &[\"ar\", \"rs\", {archive}, {object}]] {{ \
             assert!(std::process::Command::new(words[0]).args(&words[1..])\
             .current_dir(std::env::var(\"OUT_DIR\").unwrap()).status().unwrap().success()); }}` at the end of {script}"
        )
    }

    fn for_setuptools(&self, link: &str) -> String {
        let words = self.command.iter().map(single_quoted).chain(self.inputs.iter().map(single_quoted));
        let is_built = self.inputs.iter().any(|path| path.starts_with("build"));
        let when = if is_built { "between the compiles and the link" } else { "before setup()" };
        format!(
            "add `import subprocess; subprocess.check_call([{}, '-o', '{1}.o'])` {when}, \
             and `'{1}.o'` first among the extra_objects of the Extension {link}",
            list(words),
            self.name
        )
    }

    /// Go links every `.syso` file of a package.
    fn for_cgo(&self, context: &Context) -> String {
        let words: Vec<_> = self.words(context).map(go_generate_word).collect();
        format!(
            "add `//go:generate {} -o {}.syso` to a file of the package, and run go generate",
            words.join(" "),
            self.name
        )
    }
}
