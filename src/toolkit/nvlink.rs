//! nvlink's command line.

use crate::base::Arch;
use crate::base::settings::variable;
use crate::base::text::{is_among, os, path};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What an argument does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Input,
    Output,
    /// Names the file for the list of modules, which the registration stub includes.
    ModuleList,
    Library,
    LibraryDir,
    OptionsFile,
    Arch,
    Lto,
    NvvmDir,
    /// nvcc passes it when there are several architectures.
    ReportArch,
    /// It has no bearing on how PTX is compiled.
    Linking,
    /// It may bear on how PTX is compiled.
    Compiling,
    /// It concerns the link as a whole.
    Whole,
    /// It reads or writes further files, or is unknown.
    Other,
}

/// The options without a value, as `short:long`.
const FLAGS: &[(Role, &str)] = &[
    (Role::Lto, "lto:link-time-opt dlto"),
    (Role::ReportArch, "report-arch"),
    (Role::Linking, "shared ignore-host-info keep-system-libraries w:disable-warnings disable-infos"),
    (Role::Linking, "extrawarn:extra-warnings suppress-arch-warning suppress-stack-size-warning"),
    (Role::Compiling, "v:verbose Werror:warning-as-error nvvm-latest device-stack-protector preserve-relocs"),
    (Role::Whole, "g:debug suppress-debug-info use-host-info"),
];
/// The options with a value.
const WITH_VALUE: &[(Role, &str)] = &[
    (Role::Output, "o:output-file"),
    (Role::ModuleList, "register-link-binaries"),
    (Role::Library, "l:library"),
    (Role::LibraryDir, "L:library-path"),
    (Role::OptionsFile, "optf:options-file"),
    (Role::Arch, "arch"),
    (Role::NvvmDir, "nvvmpath"),
    (Role::Linking, "m:machine cpu-arch host-ccbin Xnvvm split-compile split-compile-extended"),
    (Role::Compiling, "Xptxas maxrregcount Ofc:Ofast-compile"),
    (Role::Whole, "kernels-used variables-used"),
    (Role::Other, "time uidx:uidx-file dot-file ghls:gen-host-linker-script"),
];
/// The options whose value may follow without a space or `=`.
const JOINED: &str = "l L m";

/// An input, or an option with its value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Argument<'w> {
    pub role: Role,
    pub value: &'w [u8],
    pub words: &'w [OsString],
}

/// The one architecture that a command is for.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    pub target: Arch,
    pub lto: bool,
}

/// A command for nvlink.
pub(crate) struct NvlinkLine<'w> {
    pub program: &'w OsString,
    pub arguments: Vec<Argument<'w>>,
}

/// The role of the option `name`, and whether it takes a value.
fn find(name: &[u8], is_long: bool) -> Option<(Role, bool)> {
    let is_named = |option: &str| {
        let (short, long) = option.split_once(':').unwrap_or((option, option));
        name == if is_long { long } else { short }.as_bytes()
    };
    let find_in = |table: &[(Role, &str)]| Some(table.iter().find(|(_, names)| names.split(' ').any(is_named))?.0);
    find_in(FLAGS).map(|role| (role, false)).or_else(|| Some((find_in(WITH_VALUE)?, true)))
}

impl<'w> Argument<'w> {
    /// The argument that `words` start with.
    fn first_of(words: &'w [OsString]) -> Option<Self> {
        let (word, one) = (words.first()?.as_bytes(), &words[..1]);
        let Some(text) = word.strip_prefix(b"--").or(word.strip_prefix(b"-")) else {
            return Some(Self { role: Role::Input, value: word, words: one });
        };
        let is_long = word.starts_with(b"--");
        let (name, value) = text.split_at(memchr::memchr(b'=', text).unwrap_or(text.len()));
        let (letter, rest) = text.split_at(text.len().min(1));
        Some(match (find(name, is_long), value.strip_prefix(b"="), words.get(1)) {
            (Some((role, true)), None, Some(next)) => Self { role, value: next.as_bytes(), words: &words[..2] },
            (Some((role, _)), value, _) => Self { role, value: value.unwrap_or_default(), words: one },
            _ if !is_long && is_among(letter, JOINED) => Self { role: find(letter, false)?.0, value: rest, words: one },
            _ => Self { role: Role::Other, value: &[], words: one },
        })
    }

    pub(crate) fn path(&self) -> &'w Path {
        path(self.value)
    }

    /// The items of its value, which is a list.
    fn items(&self) -> impl Iterator<Item = &'w [u8]> + use<'w> {
        self.value.split(|&byte| byte == b',')
    }

    /// Whether it may make nvlink open a file that [`NvlinkLine::inputs`] does not show.
    fn looks_further(&self) -> bool {
        match self.role {
            Role::Other | Role::OptionsFile => true,
            // In a list, nvlink gives these characters a meaning.
            Role::Library | Role::LibraryDir => self.value.iter().any(|byte| b"\"\\[]".contains(byte)),
            // An option for ptxas or NVVM may name a file.
            Role::Compiling | Role::Linking if self.words[0].as_bytes().contains(&b'X') => {
                self.value.split(|byte| b" ,=".contains(byte)).any(|part| path(part).is_file())
            }
            _ => false,
        }
    }
}

impl<'w> NvlinkLine<'w> {
    /// `command` starts with the program.
    pub(crate) fn parse(command: &'w [OsString]) -> Self {
        let (mut arguments, mut rest) = (Vec::new(), &command[1..]);
        while let Some(argument) = Argument::first_of(rest) {
            rest = &rest[argument.words.len()..];
            arguments.push(argument);
        }
        Self { program: &command[0], arguments }
    }

    pub(crate) fn with(&self, role: Role) -> impl DoubleEndedIterator<Item = &Argument<'w>> {
        self.arguments.iter().filter(move |argument| argument.role == role)
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.with(role).next().is_some()
    }

    /// The file that the last option of this role names.
    pub(crate) fn file(&self, role: Role) -> Option<&'w Path> {
        self.with(role).next_back().map(Argument::path)
    }

    /// `None` with a second architecture from `-Xnvlink`, since it is for nvlink to say which counts.
    pub(crate) fn selection(&self) -> Option<Selection> {
        let [arch] = Vec::from_iter(self.with(Role::Arch))[..] else { return None };
        Some(Selection { target: str::from_utf8(arch.value).ok()?.parse().ok()?, lto: self.has(Role::Lto) })
    }

    /// Whether it reads only [`Self::inputs`], and writes only its cubin and its list of modules.
    pub(crate) fn is_self_contained(&self) -> bool {
        let is_single = |role| self.with(role).count() == 1;
        is_single(Role::Output) && is_single(Role::ModuleList) && !self.arguments.iter().any(Argument::looks_further)
    }

    /// The command, with the words that `replacement` gives for some arguments.
    pub(crate) fn replacing(
        &self,
        mut replacement: impl FnMut(&Argument<'w>) -> Option<Vec<OsString>>,
    ) -> Vec<OsString> {
        let words = self.arguments.iter().flat_map(|argument| replacement(argument).unwrap_or(argument.words.into()));
        std::iter::once(self.program.clone()).chain(words).collect()
    }

    /// What it names, if it runs in `cwd`.
    pub(crate) fn inputs(&self, cwd: &Path) -> NvlinkInputs {
        let items = |role| self.with(role).flat_map(Argument::items);
        let search: Vec<_> = variable("LIBRARY_PATH").iter().flat_map(std::env::split_paths).collect();
        let dirs = items(Role::LibraryDir).map(path).chain(search.iter().map(PathBuf::as_path));
        NvlinkInputs {
            files: self.with(Role::Input).map(|input| cwd.join(input.path())).collect(),
            library_dirs: dirs.map(|dir| cwd.join(dir)).collect(),
            libraries: items(Role::Library).map(|name| os(name).into()).collect(),
        }
    }
}

/// The files that a command names.
pub(crate) struct NvlinkInputs {
    files: Vec<PathBuf>,
    /// Those of `-L`, then those of `LIBRARY_PATH`.
    library_dirs: Vec<PathBuf>,
    libraries: Vec<OsString>,
}

impl NvlinkInputs {
    /// The files that nvlink opens. A shared library anywhere hides every archive of its name.
    pub(crate) fn opened(&self) -> Vec<PathBuf> {
        self.opened_if(Path::exists)
    }

    /// As [`Self::opened`], calling `exists` for each place where nvlink looks for a library.
    pub(crate) fn opened_if(&self, exists: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let find = |name: &OsString, ending: &str| {
            let file = [os(b"lib"), name, ending.as_ref()].join(os(b""));
            self.library_dirs.iter().map(|dir| dir.join(&file)).find(|path| exists(path))
        };
        let libraries = self.libraries.iter().flat_map(|name| [find(name, ".so"), find(name, ".a")]);
        self.files.iter().cloned().chain(libraries.flatten()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(text: &str) -> Vec<OsString> {
        format!("nvlink --register-link-binaries=r -o c {text}").split(' ').map(OsString::from).collect()
    }

    #[test]
    fn every_spelling_of_a_library_is_read() {
        for text in ["-Lx,y -la,b", "-L=x -L y -l=a -l b", "--library-path x,y --library=a,b"] {
            let command = command(&format!("-m64 -lto {text} --host-ccbin gcc m.o"));
            let line = NvlinkLine::parse(&command);
            let inputs = line.inputs(Path::new(""));
            assert!(inputs.library_dirs.starts_with(&["x".into(), "y".into()]), "{text}");
            assert!(inputs.libraries == ["a", "b"] && inputs.files == [Path::new("m.o")] && line.is_self_contained());
        }
    }

    #[test]
    fn further_files_and_unknown_options_show() {
        for text in ["-optf x", "--time=x", "--new", "-Xptxas -optf=Cargo.toml", "-o other", "-l\"a\"", "-"] {
            assert!(!NvlinkLine::parse(&command(text)).is_self_contained(), "{text}");
        }
    }
}
