//! Adding, moving and keeping libraries, and using another file for one.

use super::{Arg, Change, Edit, Kind, texts, under};
use crate::base::text::{base_name, os, prefixed, show};
use crate::cmdline::{Entry, Item, Name, State, is_system_input};
use crate::device::libraries;
use crate::formats::names::is_startup_file;
use crate::formats::{Contents, File, Source};
use crate::resolve::{Input, Resolution};
use std::path::Path;

/// Whether a shared library becomes a dependency of the output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    /// `--as-needed` decides, if it is in force.
    AsTheLineSays,
    Always,
    IfUsed,
}

impl<'a> Change<'a> {
    /// Links `library` after the entry `user`, and after every input from which it would take a symbol.
    pub(crate) fn add_library(link: &Resolution<'a>, library: &'a File, user: usize, keep: Keep) -> Self {
        // The loader is to search the user's own libraries first, also for what only `dlsym` asks for.
        let is_new = !link.inputs.files.iter().any(|input| input.file.is(library));
        let is_shared = matches!(library.contents(), Contents::Shared(_));
        let user = if is_new && is_shared { last_input(link, user, is_system_input) } else { user };
        let mut change = after_user(link, &[library], user, |at| input(library, at.state, keep));
        // crtbeginS.o opens sections that crtendS.o has to close, at the end of the line.
        if library.path.ends_with("crtbeginS.o")
            && let Some(last) = link.line.entries.last()
        {
            let with = texts([library.path.with_file_name("crtendS.o")]);
            change.edits.push(Edit { range: last.span.end..last.span.end, with });
        }
        change
    }

    /// As [`Self::add_library`], for archives that need each other.
    pub(crate) fn add_group(link: &Resolution<'a>, archives: &[&'a File], user: usize) -> Self {
        after_user(link, archives, user, |at| {
            let paths = archives.iter().flat_map(|file| input(file, at.state, Keep::AsTheLineSays)).collect();
            // gold refuses a group inside a group.
            if at.in_group {
                return paths;
            }
            [texts(["--start-group"]), paths, texts(["--end-group"])].into_iter().flatten().collect()
        })
    }

    /// Links `library` just before `entry`, for a user that will be put in front of it.
    pub(crate) fn add_library_before(link: &Resolution<'a>, library: &File, entry: usize) -> Self {
        let (at, anchor) = link.line.before(entry);
        Self::insert(Kind::PlaceLibrary, at, input(library, anchor.state, Keep::AsTheLineSays))
    }

    /// Links the C library's part `name` just before `entry`. The linker finds it.
    pub(crate) fn add_system_library(link: &Resolution, name: &str, entry: usize) -> Self {
        Self::insert(Kind::PlaceLibrary, link.line.before(entry).0, texts([prefixed("-l", name)]))
    }

    /// Gives an nvcc line of `length` arguments one more archive. Last of all, it takes no symbol from another.
    pub(crate) fn append_archive(length: usize, archive: &File) -> Self {
        Self::insert(Kind::PlaceLibrary, length, texts([&archive.path]))
    }

    /// Keeps a shared library that `--as-needed` would drop.
    pub(crate) fn keep_library(link: &Resolution<'a>, library: &Input<'a>) -> Self {
        let span = link.line.entries[library.entry].span.clone();
        let edit = if library.from_script {
            // The script may name other libraries, which are not to be kept with it.
            Edit { range: span.end..span.end, with: input(library.file, library.state, Keep::Always) }
        } else {
            Edit { with: under(&["--no-as-needed"], texts(&link.line.args[span.clone()])), range: span }
        };
        Self::new(Kind::PlaceLibrary, vec![edit])
    }

    /// Takes every member of `archive`, so that its definitions of `symbols` win.
    pub(crate) fn take_whole(link: &Resolution<'a>, archive: &Input<'a>, symbols: &[&'a [u8]]) -> Self {
        let mut range = link.line.entries[archive.entry].span.clone();
        let mut names = texts(&link.line.args[range.clone()]);
        if archive.from_script {
            // The script may name other archives, which are not to be taken whole.
            (range.end, names) = (range.start, texts([&archive.file.path]));
        }
        let with = under(&["--whole-archive"], names);
        Self::new(Kind::PlaceLibrary, vec![Edit { range, with }]).mending(symbols.iter().copied())
    }

    /// Links the shared `library` before `entry` too, so that no member there is pulled for `symbols`.
    pub(crate) fn put_ahead(link: &Resolution, library: &File, entry: usize, symbols: &[&'a [u8]]) -> Self {
        let (at, anchor) = link.line.before(entry);
        Self::insert(Kind::PlaceLibrary, at, input(library, anchor.state, Keep::Always))
            .mending(symbols.iter().copied())
    }

    /// Puts files in the place of entries of a line that fails, because the linker does not find what they name.
    pub(crate) fn supply_unfound(link: &Resolution, entries: impl IntoIterator<Item = (usize, Vec<&'a File>)>) -> Self {
        debug_assert!(!link.inputs.missing.is_empty());
        let edit = |(entry, files): (usize, Vec<&File>)| Edit {
            range: link.line.entries[entry].span.clone(),
            with: texts(files.iter().map(|file| &file.path)),
        };
        Self::new(Kind::SwapLibrary, entries.into_iter().map(edit).collect())
    }

    /// Has the linker search `dir`, for a library that a script names and that is not found.
    pub(crate) fn search_last(link: &Resolution<'a>, dir: &Path) -> Self {
        let at = link.line.args.len();
        // GNU ld applies every -L to a script's names, wherever it stands. It still precedes the linker's own directories.
        let change = Self::insert(Kind::SwapLibrary, at, texts([prefixed("-L", dir)]));
        let is_gone = |old: &&Input, after: &Resolution| !after.inputs.files.iter().any(|new| new.file.is(old.file));
        let hidden = change.preview(link).and_then(|after| link.inputs.files.iter().find(|old| is_gone(old, &after)));
        match hidden {
            Some(old) => Self::breaking(
                Kind::SwapLibrary,
                format!("link a file from {} instead of {}", show(dir), old.file.label()),
            ),
            None => change,
        }
    }

    /// Links `new` wherever the line has `old`. If only a dependency brings `old`, `new` goes after the entry `user`.
    pub(crate) fn swap_library(link: &Resolution<'a>, old: &'a File, new: &'a File, user: usize) -> Self {
        let soname = |file: &'a File| match file.contents() {
            Contents::Shared(elf) => Some(elf.dynamic().soname.unwrap_or(base_name(&file.path))),
            _ => None,
        };
        // An archive has none, and nothing at run time depends on which one was linked.
        if soname(old).is_some() && soname(old) != soname(new) {
            let name = |file| soname(file).map_or("a static library".into(), |name| show(os(name)));
            return Self::breaking(Kind::SwapLibrary, format!("link {} in the place of {}", name(new), name(old)));
        }
        let mentions: Vec<_> = link.inputs.files.iter().filter(|input| input.file.is(old)).collect();
        if mentions.is_empty() {
            return Self::add_library(link, new, user, Keep::AsTheLineSays);
        }
        let edit = |old: &&Input| {
            let span = link.line.entries[old.entry].span.clone();
            if old.from_script {
                // Of two libraries with one soname, linkers take the first.
                return Edit { range: span.start..span.start, with: input(new, old.state, Keep::Always) };
            }
            Edit { range: span, with: input(new, old.state, Keep::AsTheLineSays) }
        };
        let replaced = mentions.iter().map(|old| Source::whole(old.file));
        Self::new(Kind::SwapLibrary, mentions.iter().map(edit).collect()).replacing(replaced)
    }
}

/// The arguments that link `file` in the ordinary way where `state` is in force.
fn input<'a>(file: &File, state: State, keep: Keep) -> Vec<Arg<'a>> {
    let is_shared = matches!(file.contents(), Contents::Shared(_));
    let flags = [
        (!is_shared && state.whole_archive, "--no-whole-archive"),
        (is_shared && state.static_only, "-Bdynamic"),
        (is_shared && state.as_needed && keep == Keep::Always, "--no-as-needed"),
        (is_shared && !state.as_needed && keep == Keep::IfUsed, "--as-needed"),
    ];
    let flags: Vec<_> = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    under(&flags, texts([std::path::absolute(&file.path).unwrap_or_else(|_| file.path.clone())]))
}

/// Inserts what `args_at` gives at the first place that does no harm: after `user`, after the
/// user's own libraries, or after the system's too.
fn after_user<'a>(
    link: &Resolution<'a>,
    files: &[&'a File],
    user: usize,
    args_at: impl Fn(&Entry) -> Vec<Arg<'a>>,
) -> Change<'a> {
    let placed = |entry: usize| {
        let (at, anchor) = link.line.after(entry);
        Change::insert(Kind::PlaceLibrary, at, args_at(anchor))
    };
    if !files.iter().any(|file| competes(link, file)) {
        return placed(user);
    }
    let mut places = vec![
        user,
        last_input(link, user, |name| is_system_input(name) || libraries::named_by(name).is_some()),
        // The start-up files that end a line close sections, so nothing may follow them.
        last_input(link, user, |name| matches!(name, Name::Path(file) if is_startup_file(base_name(file)))),
    ];
    places.dedup();
    let last = places.pop().unwrap_or(user);
    places.into_iter().map(placed).find(|change| change.harm(link).is_none()).unwrap_or_else(|| placed(last))
}

/// The last entry from `first` on that is an input, and not one to `skip`.
fn last_input(link: &Resolution, first: usize, skip: impl Fn(&Name) -> bool) -> usize {
    let counts = |entry: &Entry| matches!(&entry.item, Item::Input(name) if !skip(name));
    link.line.entries.iter().rposition(counts).unwrap_or(first).max(first)
}

/// Whether `file` defines a symbol that another input does. If not, its place cannot matter.
fn competes<'a>(link: &Resolution<'a>, file: &'a File) -> bool {
    let mut definers = file.definitions(link.store).into_iter().filter_map(|name| link.definer(name));
    definers.any(|unit| !link.units[unit].source.file.is(file))
}
