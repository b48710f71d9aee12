//! What `nvcc -dryrun` and `nvcc -v` print: settings, then commands for `sh`.

use super::nvlink::{NvlinkInputs, NvlinkLine, Role};
use crate::base::Arch;
use crate::base::settings::variable;
use crate::base::text::{base_name, os, prefixed};
use crate::host::process;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Starts the command for nvlink if its line is long.
const OPTIONS_FILE: &[u8] = b"nvlink -optf ";
/// Holds the options that nvcc reads last.
const LAST_FLAGS: &str = "NVCC_APPEND_FLAGS";
/// nvcc's warning of what [`on_one_thread`] does.
const THREADS_OVERRIDDEN: &[u8] = b"nvcc warning : incompatible redefinition for option 'threads'";

/// Overrides `-t`, wherever `nvcc` has it from. Threads change only when the commands run, but with
/// them `-dryrun` fails, or lists redirections.
pub(crate) fn on_one_thread(nvcc: &mut Command) {
    nvcc.env(LAST_FLAGS, [variable(LAST_FLAGS).unwrap_or_default(), "-t1".into()].join(os(b" ")));
}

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
#[derive(Clone, Debug, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Commands {
    pub settings: Vec<(OsString, OsString)>,
    /// One for each architecture.
    pub nvlinks: Vec<Vec<OsString>>,
    pub fatbinary: Vec<OsString>,
    /// Compiles the registration stub. Its last word is the result.
    pub stub: Vec<OsString>,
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
            *line = prefixed("nvlink ", options_in(&cwd.join(file))?);
        }
        Some(self)
    }

    pub(crate) fn parse(text: &[u8]) -> Self {
        let mut listing = Self::default();
        for line in
            text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(THREADS_OVERRIDDEN))
        {
            let Some(line) = line.strip_prefix(b"#$ ") else {
                listing.is_garbled |= !line.starts_with(b"nvcc warning");
                listing.warnings.extend([line, b"\n"].concat());
                continue;
            };
            let name_length = line.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
            match line.split_at(name_length) {
                // nvcc only repeats these, in quotes.
                (b"NVCC_APPEND_FLAGS" | b"NVCC_PREPEND_FLAGS", _) => {}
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
        let mut commands = Commands {
            settings: self.settings.clone(),
            nvlinks: nvlinks.iter().map(|line| nvlink_words(line)).collect::<Option<_>>()?,
            fatbinary: words(fatbinary)?,
            stub: words(stub)?,
        };
        let has_form = commands.fatbinary.first()? == "fatbinary"
            && matches!(&commands.stub[..], [.., source, flag, _] if base_name(source) == b"link.stub" && flag == "-o");
        // Only `-keep` makes nvcc ask for the fatbin as a file.
        commands.fatbinary.retain(|word| !word.as_bytes().starts_with(b"--create="));
        (has_form && count > 0 && !self.is_garbled).then_some((commands, rest))
    }
}

fn last_of<'s>(settings: &'s [(OsString, OsString)], name: &str) -> Option<&'s OsStr> {
    settings.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
}

/// The text of a file of options for nvlink, if the shell would split it as nvlink does.
fn options_in(file: &Path) -> Option<OsString> {
    // Only nvlink may empty a pipe.
    let text = if file.is_file() { std::fs::read_to_string(file).ok()? } else { return None };
    let is_plain = !text.contains(['\\', '\r']) && !text.split('"').step_by(2).any(|bare| bare.contains(['\'', '#']));
    if is_plain { Some(text.into()) } else { None }
}

/// The words of a command for nvlink, with those of the user's own files of options.
fn nvlink_words(command: &OsStr) -> Option<Vec<OsString>> {
    Some(NvlinkLine::parse(&words(command)?).replacing(|argument| match argument.role {
        Role::OptionsFile => words(&options_in(argument.path())?),
        _ => None,
    }))
}

/// The words of a command; `None` if the shell would do more with it than split it.
fn words(command: &OsStr) -> Option<Vec<OsString>> {
    let text = command.to_str()?;
    let (mut quote, mut letters) = (None, text.chars());
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if open == letter => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next(),
            (_, '$' | '`') | (None, '<' | '>' | '|' | '&' | ';' | '*' | '?' | '[' | '~' | '(' | ')') => return None,
            (None, '"' | '\'') => quote = Some(letter),
            _ => {}
        }
    }
    Some(shell_words::split(text).ok()?.into_iter().map(OsString::from).collect())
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

    pub(crate) fn nvlink_lines(&self) -> impl Iterator<Item = NvlinkLine<'_>> {
        self.nvlinks.iter().map(|command| NvlinkLine::parse(command))
    }

    /// Whether the fatbin follows from the commands and [`Self::inputs`] alone, and making it writes nothing else.
    pub(crate) fn are_self_contained(&self) -> bool {
        let count = |start: &[u8]| {
            let names = self.fatbinary.iter().filter_map(|word| word.as_bytes().strip_prefix(b"-"));
            names.filter(|name| name.strip_prefix(b"-").unwrap_or(name).starts_with(start)).count()
        };
        self.nvlink_lines().all(|line| line.is_self_contained())
            && count(b"image") == self.nvlinks.len()
            && count(b"opt") == 0
    }

    /// What the nvlink commands read. They all name the same files.
    pub(crate) fn inputs(&self) -> NvlinkInputs {
        NvlinkLine::parse(&self.nvlinks[0]).inputs(Path::new(""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(nvlink: &str) -> Listing {
        let rest =
            "#$ fatbinary -64 --image3=t\n#$ rm x\n#$ gcc -DF=\"\\\"f\\\"\" \"/c/link.stub\" -o \"d.o\"\n#$ g++ d.o\n";
        Listing::parse(format!("nvcc warning : old\n#$ PATH=/a\n#$ PATH=/b:/a\n#$ nvlink {nvlink}\n{rest}").as_bytes())
    }

    #[test]
    fn a_link_has_settings_a_device_link_and_the_rest() {
        let listing =
            listing("--arch=sm_90a -L\"a b\" -lv -dlto \"m.o\" --register-link-binaries=r -o t --host-ccbin \"gcc\"");
        let (commands, rest) = listing.device_link().unwrap();
        assert!(rest == ["g++ d.o"] && listing.setting("PATH").unwrap() == "/b:/a" && commands.stub[1] == "-DF=\"f\"");
        assert_eq!(listing.targets(), ["sm_90a".parse().unwrap()]);
        assert_eq!(commands.inputs().opened(), [Path::new("m.o")]);
        assert!(commands.are_self_contained() && listing.warnings == b"nvcc warning : old\n");
    }

    #[test]
    fn what_the_shell_or_nvlink_would_read_further_is_left_to_nvcc() {
        for line in ["\"$HOME/a.o\"", "*.o", "a.o > log", "\"a\nb.o\""] {
            assert!(listing(line).device_link().is_none(), "{line}");
        }
        assert_eq!(words(os(br#"a '$(b)' "\$c;" \*"#)).unwrap(), ["a", "$(b)", "$c;", "*"]);
        assert!(!listing("--options-file more").device_link().unwrap().0.are_self_contained());
    }
}
