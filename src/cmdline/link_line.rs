//! What an ld line means: its inputs in order, each with the state it is read under.

use super::ld_options::{Word, words};
use super::{Flavor, LdOption};
use crate::base::text::{base_name, os, path};
use crate::formats::names::{is_system_file, is_system_library};
use object::elf;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const PROBE: &str = "it only asks about the linker";

/// The positional flags in force at an input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub as_needed: bool,
    pub whole_archive: bool,
    pub static_only: bool,
    pub copy_needed: bool,
}

/// How an input is named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    Path(PathBuf),
    /// The value of `-l`, with its leading colon if it has one.
    Library(OsString),
}

/// Something on the line whose position matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Input(Name),
    /// `-T`
    Script(PathBuf),
    StartGroup,
    EndGroup,
    StartLib,
    EndLib,
}

/// An [`Item`] and where it stands.
#[derive(Clone, Debug)]
pub struct Entry {
    pub item: Item,
    pub state: State,
    pub in_group: bool,
    /// The arguments that spell it.
    pub span: Range<usize>,
}

/// The options that apply to the whole link.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub output: PathBuf,
    pub shared: bool,
    pub machine: Option<u16>,
    pub sysroot: PathBuf,
    pub library_dirs: Vec<PathBuf>,
    pub no_default_dirs: bool,
    /// Each `-rpath` value, colons and all, with the arguments that spell it.
    pub rpaths: Vec<(OsString, Range<usize>)>,
    pub rpath_links: Vec<OsString>,
    pub entry: Option<Vec<u8>>,
    /// Symbols that count as needed from the start.
    pub undefined: Vec<Vec<u8>>,
    pub undefined_globs: Vec<Vec<u8>>,
    pub wrapped: Vec<Vec<u8>>,
    /// `--defsym` values, each an assignment in script syntax, after the index of its argument.
    pub assignments: Vec<(usize, Vec<u8>)>,
    /// Symbols that may stay undefined.
    pub tolerated: Vec<Vec<u8>>,
    pub gc_sections: bool,
    pub export_dynamic: bool,
    /// A version script or `--exclude-libs` may hide symbols that look exported.
    pub limits_exports: bool,
    /// `-z defs`: a shared library may leave nothing undefined.
    pub no_undefined: bool,
    /// The user asked for a link that succeeds despite undefined symbols.
    pub ignore_unresolved: bool,
    /// The user expects shared libraries to leave symbols undefined.
    pub allow_shlib_undefined: bool,
    /// `--no-allow-shlib-undefined`, which is otherwise the default only for executables.
    pub forbid_shlib_undefined: bool,
    pub fortran_common: Option<bool>,
    pub plugin: bool,
    pub dependency_file: Option<PathBuf>,
}

/// A parsed ld line, with response files already expanded.
#[derive(Clone, Debug)]
pub struct LinkLine {
    pub args: Vec<OsString>,
    pub flavor: Flavor,
    pub entries: Vec<Entry>,
    pub options: Options,
    /// Why this line is not a final link that cudald can follow.
    pub declined: Option<&'static str>,
    /// It only asks about the linker, and writes nothing.
    pub is_probe: bool,
}

impl LinkLine {
    /// Parses `args`. Mistakes are left for the linker to report.
    pub fn parse(args: Vec<OsString>, flavor: Flavor) -> Self {
        let mut parser = Parser::default();
        parser.options.output = "a.out".into();
        for word in words(&args, flavor) {
            parser.accept(word, flavor);
        }
        if parser.entries.is_empty() && !parser.has_data {
            parser.declined = Some(PROBE);
        }
        Self {
            args,
            flavor,
            entries: parser.entries,
            options: parser.options,
            declined: parser.declined,
            is_probe: parser.declined == Some(PROBE),
        }
    }

    /// Every use of any of `options`, in order, with its value and span. This reads the arguments again.
    pub(crate) fn uses(&self, options: &[LdOption]) -> impl Iterator<Item = Word<'_>> {
        words(&self.args, self.flavor).filter(|word| options.contains(&word.option))
    }

    /// The argument index at which a new input stands just before `entry`, outside any
    /// `--start-lib`, and the entry whose state applies there.
    pub fn before(&self, entry: usize) -> (usize, &Entry) {
        let mut earlier = self.entries[..entry].iter().rev();
        let anchor = earlier
            .find(|entry| matches!(entry.item, Item::StartLib | Item::EndLib))
            .filter(|entry| entry.item == Item::StartLib)
            .unwrap_or(&self.entries[entry]);
        (anchor.span.start, anchor)
    }

    /// As [`Self::before`], just after `entry`.
    pub fn after(&self, entry: usize) -> (usize, &Entry) {
        let mut later = self.entries[entry + 1..].iter();
        let anchor = later
            .find(|entry| matches!(entry.item, Item::StartLib | Item::EndLib))
            .filter(|entry| entry.item == Item::EndLib)
            .unwrap_or(&self.entries[entry]);
        (anchor.span.end, anchor)
    }
}

#[derive(Default)]
struct Parser {
    entries: Vec<Entry>,
    options: Options,
    declined: Option<&'static str>,
    state: State,
    saved_states: Vec<State>,
    group_depth: usize,
    reading_data: bool,
    has_data: bool,
}

impl Parser {
    fn accept(&mut self, word: Word, flavor: Flavor) {
        if let Some(item) = self.item(&word) {
            self.entries.push(Entry { item, state: self.state, in_group: self.group_depth > 0, span: word.span });
        } else if let Some(reason) = reason_to_decline(&word) {
            self.declined = self.declined.filter(|&it| it == PROBE).or(Some(reason));
        } else {
            self.has_data |= word.option == LdOption::Input;
            self.change_state(&word);
            self.set_option(word, flavor);
        }
    }

    fn item(&mut self, word: &Word) -> Option<Item> {
        Some(match word.option {
            LdOption::Input if !self.reading_data => Item::Input(Name::Path(path(word.value).into())),
            LdOption::Library => Item::Input(Name::Library(os(word.value).into())),
            LdOption::Script => Item::Script(path(word.value).into()),
            LdOption::StartGroup => {
                self.group_depth += 1;
                Item::StartGroup
            }
            LdOption::EndGroup => {
                self.group_depth = self.group_depth.saturating_sub(1);
                Item::EndGroup
            }
            LdOption::StartLib => Item::StartLib,
            LdOption::EndLib => Item::EndLib,
            _ => return None,
        })
    }

    fn change_state(&mut self, word: &Word) {
        use LdOption::*;
        let state = &mut self.state;
        match word.option {
            AsNeeded | NoAsNeeded => state.as_needed = word.option == AsNeeded,
            WholeArchive | NoWholeArchive => state.whole_archive = word.option == WholeArchive,
            Static | Unpaged | Dynamic => state.static_only = word.option != Dynamic,
            LibraryKind => state.static_only = word.value == b"archive",
            CopyNeeded | NoCopyNeeded => state.copy_needed = word.option == CopyNeeded,
            PushState => self.saved_states.push(*state),
            PopState => *state = self.saved_states.pop().unwrap_or(*state),
            Format => self.reading_data = word.value == b"binary",
            _ => {}
        }
    }

    fn set_option(&mut self, word: Word, flavor: Flavor) {
        use LdOption::*;
        let options = &mut self.options;
        let Word { option, value, span } = word;
        match option {
            Output => options.output = path(value).into(),
            Shared => options.shared = true,
            Emulation => options.machine = Some(machine(value)),
            Sysroot => options.sysroot = path(value).into(),
            LibraryPath => options.library_dirs.push(path(value).into()),
            NoStdlib => options.no_default_dirs = true,
            Rpath | RpathOrSymbols => options.rpaths.push((os(value).into(), span)),
            RpathLink => options.rpath_links.push(os(value).into()),
            Entry => options.entry = Some(value.into()),
            Undefined => options.undefined.push(value.into()),
            UndefinedGlob => options.undefined_globs.push(value.into()),
            Wrap => options.wrapped.push(value.into()),
            Defsym => options.assignments.push((span.start, [value, b";"].concat())),
            GcSections | NoGcSections => options.gc_sections = option == GcSections,
            ExportDynamic | DynamicList | NoExportDynamic => options.export_dynamic = option != NoExportDynamic,
            ExportDynamicSymbol => {
                options.export_dynamic = true;
                // Only gold extracts a member in order to export its symbol.
                if flavor == Flavor::Gold {
                    options.undefined.push(value.into());
                }
            }
            VersionScript | ExcludeLibs => options.limits_exports = true,
            NoUndefined => options.no_undefined = true,
            ZUndefs | WarnUnresolvedSymbols | NoinhibitExec => options.ignore_unresolved = true,
            ErrorUnresolvedSymbols => options.ignore_unresolved = false,
            UnresolvedSymbols => {
                options.ignore_unresolved = matches!(value, b"ignore-all" | b"ignore-in-object-files");
                options.allow_shlib_undefined = matches!(value, b"ignore-all" | b"ignore-in-shared-libs");
            }
            IgnoreUnresolvedSymbol => options.tolerated.push(value.into()),
            AllowShlibUndefined | NoAllowShlibUndefined => {
                options.allow_shlib_undefined = option == AllowShlibUndefined;
                options.forbid_shlib_undefined = option == NoAllowShlibUndefined;
            }
            FortranCommon | NoFortranCommon => options.fortran_common = Some(option == FortranCommon),
            Plugin => options.plugin = true,
            DependencyFile => options.dependency_file = Some(path(value).into()),
            _ => {}
        }
    }
}

fn reason_to_decline(word: &Word) -> Option<&'static str> {
    Some(match word.option {
        LdOption::Relocatable => "it is a partial link (-r)",
        LdOption::Question => PROBE,
        // A ThinLTO index would record the temporary path of any file that cudald added.
        LdOption::StopAfterLto => "it stops after a stage of LTO",
        LdOption::MriScript => "it uses an MRI script",
        LdOption::RedirectInputs => "it redirects its input paths",
        LdOption::JustSymbols => "it takes addresses from another file",
        LdOption::RpathOrSymbols if path(word.value).is_file() => "it takes addresses from another file",
        LdOption::Emulation if machine(word.value) == elf::EM_NONE => "CUDA does not run on its target",
        _ => return None,
    })
}

fn machine(emulation: &[u8]) -> u16 {
    match emulation {
        b"elf_x86_64" => elf::EM_X86_64,
        b"aarch64linux" | b"aarch64elf" => elf::EM_AARCH64,
        b"elf64lppc" => elf::EM_PPC64,
        _ => elf::EM_NONE,
    }
}

/// Whether `name` is a start-up file or runtime library of the host compiler.
pub(crate) fn is_system_input(name: &Name) -> bool {
    match name {
        Name::Path(path) => is_system_file(base_name(path)),
        Name::Library(name) => is_system_library(name.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> LinkLine {
        LinkLine::parse(line.split(' ').map(OsString::from).collect(), Flavor::Lld)
    }

    #[test]
    fn pop_state_restores_every_flag() {
        let line = parse("--as-needed --push-state -Bstatic --no-as-needed -la --pop-state -lb");
        let states: Vec<_> = line.entries.iter().map(|entry| entry.state).collect();
        assert!(states[0].static_only && !states[0].as_needed);
        assert!(!states[1].static_only && states[1].as_needed);
    }

    #[test]
    fn new_inputs_stay_outside_start_lib() {
        let line = parse("a.o --start-lib b.o c.o --end-lib d.o");
        assert_eq!((line.before(3).0, line.after(2).0), (1, 5));
        assert_eq!((line.before(5).0, line.after(0).0), (5, 1));
    }

    #[test]
    fn uses_come_with_their_spans() {
        let line = parse("-z lazy a.o -Map=m -znow");
        let uses = line.uses(&[LdOption::ZNow, LdOption::ZLazy]).map(|word| (word.option, word.span));
        assert_eq!(uses.collect::<Vec<_>>(), [(LdOption::ZLazy, 0..2), (LdOption::ZNow, 4..5)]);
    }

    #[test]
    fn a_stage_of_lto_is_no_link() {
        for option in ["--thinlto-index-only", "-plugin-opt thinlto-index-only=list", "--lto-emit-llvm"] {
            assert!(parse(&format!("{option} a.o")).declined.is_some_and(|reason| reason.contains("LTO")), "{option}");
        }
        assert_eq!(parse("-plugin-opt=thinlto a.o").declined, None);
    }

    #[test]
    fn binary_inputs_are_data() {
        assert_eq!(parse("-b binary logo.png -b elf a.o").entries.len(), 1);
    }
}
