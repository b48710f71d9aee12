//! What a line for gcc, gfortran or clang means, as far as cudald needs to know: whether it
//! links, and roughly what. The exact link is read from the ld line that the driver makes.

use super::driver_options::{DriverOption, split};
use crate::base::text::{extension, os, prefixed};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The languages whose drivers differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
    Cuda,
}

/// A parsed driver line, with response files already expanded.
#[derive(Debug, Default)]
pub struct DriverLine {
    /// The options, without their separate values.
    pub flags: Vec<OsString>,
    pub sources: Vec<(PathBuf, Language)>,
    /// The inputs and options that go to the linker as they are.
    pub linker_args: Vec<OsString>,
    /// `-L`
    pub library_dirs: Vec<OsString>,
    /// `-B`
    pub prefixes: Vec<OsString>,
}

/// The language that a file's name gives it.
pub(crate) fn language_of(file: &OsStr) -> Option<Language> {
    Some(match str::from_utf8(extension(file)).ok()? {
        "c" | "i" | "s" | "S" | "sx" | "m" => Language::C,
        "cc" | "cp" | "cxx" | "cpp" | "CPP" | "c++" | "C" | "ii" | "mm" | "cppm" => Language::Cxx,
        "f" | "for" | "ftn" | "fpp" | "f90" | "f95" | "f03" | "f08" => Language::Fortran,
        "F" | "FOR" | "FTN" | "FPP" | "F90" | "F95" | "F03" | "F08" => Language::Fortran,
        "cu" => Language::Cuda,
        _ => return None,
    })
}

fn may_name_language(word: &[u8]) -> bool {
    !word.starts_with(b"-") && !word.iter().any(|byte| b"./".contains(byte))
}

fn language_named(name: &[u8]) -> Option<Language> {
    match name {
        b"none" => None,
        b"cu" => Some(Language::Cuda),
        b"cuda" | [b'c', b'+', b'+', ..] => Some(Language::Cxx),
        [b'f', ..] => Some(Language::Fortran),
        _ => Some(Language::C),
    }
}

impl DriverLine {
    /// Parses `args`. Mistakes are left for the driver to report.
    pub fn parse(args: &[OsString]) -> Self {
        Self::parse_with_output(args).0
    }

    /// As [`Self::parse`], with the file that a link writes.
    pub(crate) fn parse_with_output(args: &[OsString]) -> (Self, PathBuf) {
        let mut line = Self::default();
        let mut output = PathBuf::from("a.out");
        let mut forced = None;
        let mut args = args.iter().peekable();
        while let Some(arg) = args.next() {
            let bytes = arg.as_bytes();
            if !matches!(bytes, [b'-', _, ..]) {
                match forced.or_else(|| language_of(arg)) {
                    Some(language) => line.sources.push((arg.into(), language)),
                    None => line.linker_args.push(arg.clone()),
                }
                continue;
            }
            line.flags.push(arg.clone());
            // On a line that turns out to be ld's, -x stands alone.
            if bytes == b"-x" && args.peek().is_some_and(|next| !may_name_language(next.as_bytes())) {
                continue;
            }
            let (option, attached) = split(bytes);
            let value = attached.map(os).or_else(|| args.next().map(OsString::as_os_str)).unwrap_or_default();
            match option {
                DriverOption::InputLanguage => forced = language_named(value.as_bytes()),
                DriverOption::Output => output = value.into(),
                DriverOption::Library => line.linker_args.push(prefixed("-l", value)),
                DriverOption::LibraryDir => line.library_dirs.push(value.into()),
                DriverOption::Prefix => line.prefixes.push(value.into()),
                DriverOption::LinkerArg => line.linker_args.push(value.into()),
                DriverOption::LinkerArgs => {
                    line.linker_args.extend(value.as_bytes().split(|&byte| byte == b',').map(|word| os(word).into()));
                }
                DriverOption::Rpath => line.linker_args.extend([arg.clone(), value.into()]),
                DriverOption::Static => line.linker_args.insert(0, "-static".into()),
                _ => {}
            }
        }
        (line, output)
    }

    /// Whether it has `option`, in any spelling.
    pub(crate) fn uses(&self, option: DriverOption) -> bool {
        self.flags.iter().any(|flag| split(flag.as_bytes()).0 == option)
    }

    /// Whether it has one of the space-separated `flags`, spelled just so.
    pub fn has(&self, flags: &str) -> bool {
        flags.split(' ').any(|wanted| self.flags.iter().any(|flag| flag == wanted))
    }

    /// The value of the last option that starts with `prefix`.
    pub fn value_of(&self, prefix: &str) -> Option<&[u8]> {
        self.flags.iter().rev().find_map(|flag| flag.as_bytes().strip_prefix(prefix.as_bytes()))
    }

    /// The linker that clang is told to run, unless it is one of the usual ones.
    pub fn named_linker(&self) -> Option<OsString> {
        let is_usual = |kind: &[u8]| matches!(kind, b"" | b"ld" | b"bfd" | b"gold" | b"lld" | b"mold");
        let by_kind = self.value_of("-fuse-ld=").filter(|kind| !is_usual(kind));
        let by_kind = by_kind.map(|kind| prefixed(if kind.starts_with(b"/") { "" } else { "ld." }, os(kind)));
        self.value_of("--ld-path=").map(|name| os(name).to_owned()).or(by_kind)
    }

    /// Whether it stops before the link.
    pub fn only_compiles(&self) -> bool {
        self.uses(DriverOption::StopsBeforeLink)
    }

    /// Whether it only asks about the driver.
    pub fn is_question(&self) -> bool {
        self.uses(DriverOption::Question) || self.sources.is_empty() && self.linker_args.is_empty()
    }

    /// Whether the driver may link more than the line shows.
    pub fn is_opaque(&self) -> bool {
        self.uses(DriverOption::Opaque)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> DriverLine {
        DriverLine::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn values_are_neither_inputs_nor_flags() {
        let line = parse("-o a.c -Xlinker -E -MF b.o -l m -Wl,-z,now c.o");
        assert!(!line.only_compiles() && line.sources.is_empty());
        assert_eq!(line.linker_args, ["-E", "-lm", "-z", "now", "c.o"]);
    }

    #[test]
    fn two_dashes_mean_the_same() {
        let line = parse("--library-directory=a --library-directory b --for-linker=-x --std c99 --static c.o");
        assert_eq!(line.library_dirs, ["a", "b"]);
        assert_eq!(line.linker_args, ["-static", "-x", "c.o"]);
    }

    #[test]
    fn x_names_the_language_until_none() {
        let line = parse("-xc++ a.o - -x none b.o c.f90");
        let languages: Vec<_> = line.sources.iter().map(|source| source.1).collect();
        assert_eq!(languages, [Language::Cxx, Language::Cxx, Language::Fortran]);
    }
}
