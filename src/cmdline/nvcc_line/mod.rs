//! A line for nvcc, read just far enough to set aside the host compiler's arguments that nvcc refuses.

mod options;

pub(crate) use options::NvccOption;

use super::driver_line::language_of;
use super::response::{self, Dialect};
use crate::base::limits::{LimitExceeded, Nesting, read_text};
use crate::base::text::{extension, os};
use options::Arity;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The host compiler's options that take the next argument.
const HOST_WITH_VALUE: &[&str] = &["-z", "-u", "-T", "-B", "-rpath", "--sysroot", "-specs", "--param"];
const HOST_FLAGS: &[&str] = &[
    "-pthread",
    "-rdynamic",
    "-pie",
    "-no-pie",
    "-s",
    "-pipe",
    "-nodefaultlibs",
    "-pedantic",
    "-Os",
    "-Og",
    "-Oz",
    "-Ofast",
    "--coverage",
];
const HOST_PREFIXES: &[&str] =
    &["-W", "-f", "-m", "-g", "-B", "-T", "-u", "-z", "-static", "-shared-lib", "--sysroot=", "-specs=", "-nost"];
/// What the values of nvcc's own `-Werror` start with.
const WARNING_KINDS: &[&str] = &[
    "all-warnings",
    "cross-execution",
    "reorder",
    "default-stream",
    "missing-launch",
    "ext-lambda",
    "deprecated-decl",
];
const DEVICE_SOURCES: &[&str] = &["ptx", "cubin", "fatbin", "ltoir", "cup", "gpu"];
const LINKER_INPUTS: &[&str] = &["o", "obj", "a", "lib", "so", "res"];
/// More options files than this are a cycle, which nvcc reports.
const MAX_OPTIONS_FILES: usize = 1000;

/// The meaning of some arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An option of nvcc's, by its short name, and its value. Unknown ones have no name.
    Option(&'static str, OsString),
    Source,
    /// An object or library under a name that nvcc accepts.
    Input,
    /// One under a name that nvcc refuses or mangles.
    OddInput,
    /// An option of the host compiler's.
    HostOption,
}

/// One option or file.
#[derive(Clone, Debug)]
pub struct Part {
    pub kind: Kind,
    pub args: Vec<OsString>,
}

/// A parsed nvcc line.
#[derive(Debug, Default)]
pub struct NvccLine {
    pub parts: Vec<Part>,
    /// The `@file` arguments, which nvcc does not know. Their words are among `parts`.
    pub response_files: Vec<OsString>,
}

impl NvccLine {
    /// Parses `args`. Mistakes are left for nvcc to report.
    pub fn parse(args: &[OsString]) -> Result<Self, LimitExceeded> {
        let mut line = Self::default();
        let mut pending = VecDeque::from(args.to_vec());
        let (mut options_files, mut sizes) = (0, Nesting::default());
        while let Some(arg) = pending.pop_front() {
            let part = Part::read(arg, &mut pending);
            let words = match part.value_of(NvccOption::OptionsFile) {
                Some(list) if options_files < MAX_OPTIONS_FILES => {
                    options_files += 1;
                    read_options_files(list, &mut sizes)?
                }
                _ if part.kind == Kind::OddInput && part.args[0].as_bytes().starts_with(b"@") => {
                    let words = Some(response::expand(&part.args, Dialect::Gnu)?).filter(|words| *words != part.args);
                    words.inspect(|_| line.response_files.extend_from_slice(&part.args))
                }
                _ => None,
            };
            match words {
                Some(words) => words.into_iter().rev().for_each(|word| pending.push_front(word)),
                None => line.parts.push(part),
            }
        }
        let (forwards, has_language) = (line.uses(NvccOption::ForwardsUnknown), line.uses(NvccOption::Language));
        for part in &mut line.parts {
            match part.kind {
                Kind::HostOption if forwards => part.kind = Kind::Option("", OsString::new()),
                Kind::Input | Kind::OddInput if has_language => part.kind = Kind::Source,
                _ => {}
            }
        }
        Ok(line)
    }

    /// The values of the options of one kind.
    pub(crate) fn values_of(&self, option: NvccOption) -> impl Iterator<Item = &OsStr> {
        self.parts.iter().filter_map(move |part| part.value_of(option))
    }

    /// Whether it has an option of this kind.
    pub(crate) fn uses(&self, option: NvccOption) -> bool {
        self.values_of(option).next().is_some()
    }

    /// Its arguments, with the files that hold arguments expanded.
    pub(crate) fn args(&self) -> Vec<OsString> {
        self.parts.iter().flat_map(|part| part.args.clone()).collect()
    }

    /// Each part with its place in [`Self::args`].
    pub(crate) fn spans(&self) -> impl Iterator<Item = (Range<usize>, &Part)> {
        self.parts.iter().scan(0, |next, part| {
            *next += part.args.len();
            Some((*next - part.args.len()..*next, part))
        })
    }

    /// The arguments of the parts that are of `kind`.
    pub fn args_of(&self, kind: Kind) -> impl Iterator<Item = &OsString> {
        self.parts.iter().filter(move |part| part.kind == kind).flat_map(|part| &part.args)
    }

    pub fn has_sources(&self) -> bool {
        self.args_of(Kind::Source).next().is_some()
    }

    /// Whether it stops before the link.
    pub fn only_compiles(&self) -> bool {
        self.uses(NvccOption::StopsBeforeLink)
    }

    /// Whether it only asks about nvcc.
    pub fn is_question(&self) -> bool {
        let is_input = |part: &Part| matches!(part.kind, Kind::Source | Kind::Input | Kind::OddInput);
        let asks_the_linker = |arg: &OsString| arg.as_bytes().ends_with(b"--version");
        self.uses(NvccOption::Question)
            || !self.parts.iter().any(is_input)
            || self.parts.iter().flat_map(|part| &part.args).any(asks_the_linker)
    }

    /// The arguments that nvcc seems likely to refuse.
    pub fn refused(&self) -> Vec<&OsString> {
        let parts = self.parts.iter().filter(|part| matches!(part.kind, Kind::OddInput | Kind::HostOption));
        self.response_files.iter().chain(parts.flat_map(|part| &part.args)).collect()
    }
}

/// The words of the files in `list`; `None` if one cannot be read.
fn read_options_files(list: &OsStr, sizes: &mut Nesting) -> Result<Option<Vec<OsString>>, LimitExceeded> {
    let mut words = Vec::new();
    for file in items(list) {
        let Some(text) = read_text(file.as_ref())? else { return Ok(None) };
        sizes.enter(file.as_ref(), &text)?;
        sizes.leave();
        words.extend(split_options(&text));
    }
    Ok(Some(words))
}

/// Splits text as nvcc splits an options file: a single quote is an ordinary character.
pub(crate) fn split_options(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut is_quoted) = (Vec::new(), Vec::new(), false);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.extend(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b' ' | b'\t' | b'\r' | b'\n' if !is_quoted => words.push(std::mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).map(OsString::from_vec).collect()
}

/// The items of a value that is a list.
pub(crate) fn items(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    list.as_bytes().split(|&byte| byte == b',').filter(|item| !item.is_empty()).map(os)
}

/// Whether `path` survives nvcc, which hands it to `sh` between double quotes.
pub(crate) fn suits_nvcc(path: &std::path::Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b"$\"`\\,\n".contains(byte))
}

impl Part {
    /// Which of nvcc's options it is.
    pub(crate) fn option(&self) -> Option<NvccOption> {
        let Kind::Option(name, _) = self.kind else { return None };
        Some(options::find(name.as_bytes(), false)?.1)
    }

    /// Its value, if it is an option of this kind.
    pub(crate) fn value_of(&self, option: NvccOption) -> Option<&OsStr> {
        match &self.kind {
            Kind::Option(_, value) if self.option() == Some(option) => Some(value),
            _ => None,
        }
    }

    /// Whether it is a file under a name that the shell would change on its way through nvcc.
    pub(crate) fn is_mangled(&self) -> bool {
        self.kind == Kind::OddInput && is_any(extension(&self.args[0]), LINKER_INPUTS)
    }

    fn read(arg: OsString, pending: &mut VecDeque<OsString>) -> Self {
        let (mut kind, takes_next) = classify(&arg, pending.front());
        let mut args = vec![arg];
        if takes_next && let Some(next) = pending.pop_front() {
            if let Kind::Option(_, value) = &mut kind {
                value.clone_from(&next);
            }
            args.push(next);
        }
        Self { kind, args }
    }
}

fn is_any(word: &[u8], known: &[&str]) -> bool {
    known.iter().any(|known| known.as_bytes() == word)
}

fn starts_with_any(word: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| word.starts_with(prefix.as_bytes()))
}

fn kind_of_file(arg: &OsStr) -> Kind {
    let bytes = arg.as_bytes();
    if bytes.starts_with(b"@") {
        Kind::OddInput
    } else if language_of(arg).is_some() || is_any(extension(arg), DEVICE_SOURCES) {
        Kind::Source
    } else if is_any(extension(arg), LINKER_INPUTS) && !bytes.iter().any(|byte| b"$\"`\\".contains(byte)) {
        Kind::Input
    } else {
        Kind::OddInput
    }
}

/// What `arg` is, and whether the next argument is its value.
fn classify(arg: &OsStr, next: Option<&OsString>) -> (Kind, bool) {
    let bytes = arg.as_bytes();
    let Some(body) = bytes.strip_prefix(b"-").filter(|body| !body.is_empty()) else {
        return (kind_of_file(arg), false);
    };
    let (is_long, body) = body.strip_prefix(b"-").map_or((false, body), |body| (true, body));
    let (name, attached) = memchr::memchr(b'=', body).map_or((body, None), |at| (&body[..at], Some(&body[at + 1..])));
    let option = |name, value: &[u8]| Kind::Option(name, os(value).into());
    // nvcc and the host compiler both have these, and the value tells whose is meant.
    let is_hosts = match name {
        b"Werror" => {
            !attached.or(next.map(|next| next.as_bytes())).is_some_and(|value| starts_with_any(value, WARNING_KINDS))
        }
        b"std" => attached.is_some_and(|value| !value.starts_with(b"c++")),
        b"O" => attached.is_none() && !next.is_some_and(|next| next.as_bytes().iter().all(u8::is_ascii_digit)),
        b"e" => next.is_some_and(|next| next == "_start" || next == "main"),
        // Only recent releases of nvcc know it, and all that it does is go to the host compiler.
        b"stdlib" => attached.is_some(),
        _ => false,
    };
    if is_hosts {
        return (Kind::HostOption, name == b"e");
    }
    match (options::find(name, is_long), bytes) {
        (Some((name, _, Arity::Value)), _) => (option(name, attached.unwrap_or_default()), attached.is_none()),
        (Some((name, _, Arity::Flag)), _) => (option(name, b""), false),
        _ if is_any(bytes, HOST_WITH_VALUE) => (Kind::HostOption, true),
        _ if is_any(bytes, HOST_FLAGS) || starts_with_any(bytes, HOST_PREFIXES) => (Kind::HostOption, false),
        (_, [b'-', b't', digits @ ..]) if digits.iter().all(u8::is_ascii_digit) => (option("t", digits), false),
        (_, [b'-', b'l', value @ ..]) => (option("l", value), false),
        (_, [b'-', b'L', value @ ..]) => (option("L", value), false),
        _ => (option("", b""), false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> NvccLine {
        NvccLine::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn nvcc_keeps_its_own_look_alikes() {
        let line = parse(
            "a.o -g -m64 -ftz=true -Wno-deprecated-gpu-targets -Werror all-warnings -Xlinker @x -Xcompiler -pthread \
             -gencode arch=compute_80,code=sm_80 -use_fast_math -std=c++17 -O3 -lineinfo -maxrregcount=32 -link -dQ true",
        );
        assert!(line.refused().is_empty(), "{:?}", line.refused());
        assert!(!line.uses(NvccOption::Library));
    }

    #[test]
    fn options_files_know_only_double_quotes() {
        assert_eq!(split_options(b"bob's \"a b\"c\r\nd\\ e #f"), ["bob's", "a bc", "d e", "#f"]);
    }

    #[test]
    fn host_arguments_are_told_apart() {
        let line = parse("a.o -Wl,-z,now -pthread libx.so.1 -z relro -fPIC -Werror -g3 --library m");
        assert_eq!(line.refused(), ["-Wl,-z,now", "-pthread", "libx.so.1", "-z", "relro", "-fPIC", "-Werror", "-g3"]);
        assert!(line.values_of(NvccOption::Library).eq(["m"]));
    }
}
