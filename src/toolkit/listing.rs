//! What `nvcc -dryrun` and `nvcc -v` print: settings, then commands for `sh`.

use crate::base::Arch;
use crate::base::settings::variable;
use crate::base::text::{base_name, os, path, prefixed};
use crate::host::process;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The options of nvlink that take the next word as their value, and open no file.
const NVLINK_WITH_VALUE: &[&str] = &[
    "o",
    "L",
    "l",
    "host-ccbin",
    "Xptxas",
    "Xnvvm",
    "maxrregcount",
    "arch",
    "kernels-used",
    "variables-used",
    "split-compile",
    "split-compile-extended",
];
/// Parts of the names of nvlink's options that read or write further files, or replace the link.
const NVLINK_WITH_FILES: &[&str] = &["file", "optf", "time", "uidx", "ghls", "script", "emit", "library"];
/// With these the host compiler reads or writes further files, or looks at this machine.
const COMPILER_WITH_FILES: &[&str] = &[
    "@",
    "-include",
    "-imacros",
    "-specs",
    "--specs",
    "-M",
    "-save-temps",
    "--coverage",
    "-fprofile",
    "-ftest-coverage",
    "-fplugin",
    "-fdump",
    "-gsplit-dwarf",
    "-flto",
    "-Wa,",
    "-Wp,",
];

/// Starts the command for nvlink if its line is long.
const OPTIONS_FILE: &[u8] = b"nvlink -optf ";

/// A parsed listing.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// The variables that nvcc sets for its commands. Of two with one name, the later counts.
    pub settings: Vec<(OsString, OsString)>,
    /// Without those that only remove temporary files.
    pub commands: Vec<OsString>,
    pub warnings: Vec<u8>,
    /// It has other lines, such as the rest of a command whose arguments hold a line break.
    pub is_garbled: bool,
}

/// The commands of a device link.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Commands {
    pub settings: Vec<(OsString, OsString)>,
    /// One for each architecture.
    pub nvlinks: Vec<Vec<OsString>>,
    pub fatbinary: Vec<OsString>,
    /// Compiles the registration stub. Its last word is the result.
    pub stub: Vec<OsString>,
}

/// The files that an nvlink command names.
#[derive(Default)]
pub(crate) struct NvlinkInputs {
    pub files: Vec<PathBuf>,
    pub library_dirs: Vec<PathBuf>,
    pub libraries: Vec<OsString>,
}

impl Listing {
    /// Runs `nvcc` with `-dryrun`; `None` if it refuses the line. `nvcc` adds the options that it is
    /// given, and runs in `cwd`. Its temporary files are to lie in `temporary`.
    pub(crate) fn ask(nvcc: impl Fn(&[OsString]) -> Command, cwd: &Path, temporary: &Path) -> Option<Self> {
        let ask = |options: &[OsString]| {
            let run = process::capture(nvcc(options).env("TMPDIR", temporary)).ok()?;
            (run.status.success() && run.stdout.is_empty()).then(|| Self::parse(&run.stderr))
        };
        let listing = ask(&["-dryrun".into()])?;
        if !listing.commands.iter().any(|line| line.as_bytes().starts_with(OPTIONS_FILE)) {
            return Some(listing);
        }
        // nvcc writes a long line for nvlink into a file, and removes that at its end unless told to keep it.
        let kept = ask(&["-dryrun".into(), "-keep".into(), prefixed("-keep-dir=", temporary)]);
        Some(kept.and_then(|kept| kept.with_options_files_read(cwd)).unwrap_or(listing))
    }

    fn with_options_files_read(mut self, cwd: &Path) -> Option<Self> {
        for line in self.commands.iter_mut().filter(|line| line.as_bytes().starts_with(OPTIONS_FILE)) {
            let [_, _, file] = words(line)?.try_into().ok()?;
            // nvlink and the shell read a backslash differently.
            let options = std::fs::read(cwd.join(file)).ok().filter(|options| !options.contains(&b'\\'))?;
            *line = prefixed("nvlink ", os(&options));
        }
        Some(self)
    }

    pub(crate) fn parse(text: &[u8]) -> Self {
        let mut listing = Self::default();
        for line in text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let Some(line) = line.strip_prefix(b"#$ ") else {
                listing.is_garbled |= !line.starts_with(b"nvcc warning");
                listing.warnings.extend([line, b"\n"].concat());
                continue;
            };
            let name_length = line.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
            match line.split_at(name_length) {
                (name, [b'=', value @ ..]) => listing.settings.push((os(name).into(), os(value).into())),
                (b"rm", [b' ', ..]) => {}
                _ => listing.commands.push(os(line).into()),
            }
        }
        listing
    }

    pub(crate) fn setting(&self, name: &str) -> Option<&OsStr> {
        last_of(&self.settings, name)
    }

    /// The architectures that nvlink would link for.
    pub(crate) fn targets(&self) -> Vec<Arch> {
        let nvlinks = self.commands.iter().map(|line| line.as_bytes()).filter(|line| line.starts_with(b"nvlink "));
        let names =
            nvlinks.filter_map(|line| line.split(|&byte| byte == b' ').find_map(|word| word.strip_prefix(b"--arch=")));
        names.filter_map(|name| str::from_utf8(name).ok()?.parse().ok()).collect()
    }

    /// The device link that it starts with, and the commands after that; `None` for any other form.
    pub(crate) fn device_link(&self) -> Option<(Commands, &[OsString])> {
        let count = self.commands.iter().take_while(|line| line.as_bytes().starts_with(b"nvlink ")).count();
        let (nvlinks, [fatbinary, stub, rest @ ..]) = self.commands.split_at(count) else { return None };
        let commands = Commands {
            settings: self.settings.clone(),
            nvlinks: nvlinks.iter().map(|line| words(line)).collect::<Option<_>>()?,
            fatbinary: words(fatbinary)?,
            stub: words(stub)?,
        };
        let has_form = commands.fatbinary.first()? == "fatbinary"
            && matches!(&commands.stub[..], [.., source, flag, _] if base_name(source) == b"link.stub" && flag == "-o");
        (has_form && count > 0 && !self.is_garbled).then_some((commands, rest))
    }
}

fn last_of<'s>(settings: &'s [(OsString, OsString)], name: &str) -> Option<&'s OsStr> {
    settings.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
}

/// The words of a command; `None` if the shell would do more with it than split it.
fn words(command: &OsStr) -> Option<Vec<OsString>> {
    let text = command.to_str()?;
    let unquoted = text.replace("\\\"", "");
    let has_operator = unquoted
        .split('"')
        .step_by(2)
        .any(|part| part.contains(['<', '>', '|', '&', ';', '*', '?', '[', '~', '(', '\'']));
    let words = shell_words::split(text).ok().filter(|_| !has_operator && !text.contains(['$', '`']))?;
    Some(words.into_iter().map(OsString::from).collect())
}

impl Commands {
    /// The program that the shell would run for `name` in `cwd`.
    pub(crate) fn program(&self, name: &OsStr, cwd: &Path) -> Option<PathBuf> {
        let search = last_of(&self.settings, "PATH").map(OsString::from).or_else(|| variable("PATH"))?;
        let cwd = std::path::absolute(cwd.join(".")).ok()?;
        let dirs = std::env::join_paths(std::env::split_paths(&search).map(|dir| cwd.join(dir))).unwrap_or(search);
        which::which_in(name, Some(dirs), &cwd).ok()
    }

    /// Where the stub's compiler leaves the result.
    pub(crate) fn output(&self) -> &Path {
        self.stub.last().map_or(Path::new(""), Path::new)
    }

    /// Whether their result depends on [`Self::inputs`] alone, and they write nothing else.
    pub(crate) fn are_self_contained(&self) -> bool {
        let opens_files = |word: &OsString| {
            let name = word.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
            let is_named = |part: &&str| memchr::memmem::find(name, part.as_bytes()).is_some();
            name.starts_with(b"-") && !matches!(name, [b'-', b'L' | b'l', ..]) && NVLINK_WITH_FILES.iter().any(is_named)
        };
        let looks_further = |word: &OsString| {
            let word = word.as_bytes();
            word.ends_with(b"=native") || COMPILER_WITH_FILES.iter().any(|prefix| word.starts_with(prefix.as_bytes()))
        };
        !self.nvlinks.iter().flatten().chain(&self.fatbinary).any(opens_files) && !self.stub.iter().any(looks_further)
    }

    /// Whether the stub gets debug information, which records the fatbin's size and the directory.
    pub(crate) fn have_debug_stub(&self) -> bool {
        self.stub.iter().any(|word| word.as_bytes().starts_with(b"-g"))
    }

    /// Whether the compiled stub follows from its command and the list of modules alone.
    pub(crate) fn have_cacheable_stub(&self) -> bool {
        self.are_self_contained() && !self.have_debug_stub()
    }

    /// What the nvlink commands read. They all name the same files.
    pub(crate) fn inputs(&self) -> NvlinkInputs {
        let mut inputs = NvlinkInputs::default();
        let mut words = self.nvlinks.first().into_iter().flatten().skip(1).map(|word| word.as_bytes());
        while let Some(word) = words.next() {
            let Some(name) = word.strip_prefix(b"--").or(word.strip_prefix(b"-")) else {
                inputs.files.push(path(word).into());
                continue;
            };
            let (name, value) = match NVLINK_WITH_VALUE.iter().any(|known| known.as_bytes() == name) {
                true => (name, words.next().unwrap_or_default()),
                false if name == b"lto" || name == b"link-time-opt" => continue,
                false => name.split_at(name.len().min(1)),
            };
            match name {
                b"L" => inputs.library_dirs.push(path(value).into()),
                b"l" => inputs.libraries.push(os(value).into()),
                _ => {}
            }
        }
        inputs
    }
}

impl NvlinkInputs {
    /// The files that nvlink opens. It looks for libraries in `-L`, then in
    /// `LIBRARY_PATH`. A shared library anywhere hides every archive of its name.
    pub(crate) fn opened(&self) -> Vec<PathBuf> {
        let search: Vec<_> = variable("LIBRARY_PATH").iter().flat_map(std::env::split_paths).collect();
        let find = |name: &OsString, ending: &str| {
            let file = [os(b"lib"), name, ending.as_ref()].join(os(b""));
            self.library_dirs.iter().chain(&search).map(|dir| dir.join(&file)).find(|path| path.exists())
        };
        let libraries = self.libraries.iter().flat_map(|name| [find(name, ".so"), find(name, ".a")]);
        self.files.iter().cloned().chain(libraries.flatten()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(nvlink: &str) -> Listing {
        let rest = "#$ fatbinary -64\n#$ rm x\n#$ gcc -DF=\"\\\"f\\\"\" \"/c/link.stub\" -o \"d.o\"\n#$ g++ d.o\n";
        Listing::parse(format!("nvcc warning : old\n#$ PATH=/a\n#$ PATH=/b:/a\n#$ nvlink {nvlink}\n{rest}").as_bytes())
    }

    #[test]
    fn a_link_has_settings_a_device_link_and_the_rest() {
        let listing = listing("--arch=sm_90a -L\"a b\" -lv -dlto \"m.o\" -o \"t.cubin\" --host-ccbin \"gcc\"");
        let (commands, rest) = listing.device_link().unwrap();
        assert!(rest == ["g++ d.o"] && listing.setting("PATH").unwrap() == "/b:/a" && commands.stub[1] == "-DF=\"f\"");
        assert_eq!(listing.targets(), ["sm_90a".parse().unwrap()]);
        let inputs = commands.inputs();
        assert!(
            inputs.files == [Path::new("m.o")]
                && inputs.library_dirs == [Path::new("a b")]
                && inputs.libraries == ["v"]
        );
        assert!(commands.are_self_contained() && listing.warnings == b"nvcc warning : old\n");
    }

    #[test]
    fn what_the_shell_or_nvlink_would_read_further_is_left_to_nvcc() {
        for line in ["\"$HOME/a.o\"", "*.o", "a.o > log", "\"a\nb.o\""] {
            assert!(listing(line).device_link().is_none(), "{line}");
        }
        assert!(!listing("--options-file more").device_link().unwrap().0.are_self_contained());
    }
}
