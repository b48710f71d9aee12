//! Where glibc's dynamic loader looks for a dependency.

use super::{Library, Process};
use crate::base::settings::variable;
use crate::base::text::{base_name, path};
use crate::formats::{Contents, Elf, File, tables};
use crate::host::Target;
use crate::host::system::{System, system_dirs};
use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

pub(crate) type Open<'a, 'o> = &'o dyn Fn(&Path) -> Option<&'a File>;

/// How the place of a file changes the search for its libraries.
#[derive(Default)]
pub(crate) struct Surroundings {
    /// The RPATH of the program that opens the file.
    pub program_dirs: Vec<PathBuf>,
    /// Directories whose libraries that program opens by path. They come before the system's.
    pub preloaded_dirs: Vec<PathBuf>,
    /// The file belongs to the package in this directory, which will be installed on another machine. There
    /// `LD_LIBRARY_PATH` is unknown, and a path out of the package leads nowhere but into a sysroot.
    pub package: Option<PathBuf>,
}

/// The search rules for one process.
pub(crate) struct Loader<'a, 'o> {
    pub surroundings: Surroundings,
    system: System,
    sysroot: PathBuf,
    open: Open<'a, 'o>,
    /// The directories that a linker tries first; `None` for the loader itself. A linker knows
    /// nothing of ld.so.cache and glibc-hwcaps, and reads ld.so.conf.
    link_dirs: Option<Vec<PathBuf>>,
    configured_dirs: OnceCell<Vec<PathBuf>>,
    cache: OnceCell<Option<Vec<(PathBuf, PathBuf)>>>,
}

impl<'a, 'o> Loader<'a, 'o> {
    /// The loader of the machine in `sysroot` that runs `program`.
    pub(crate) fn new(sysroot: &Path, program: Elf, open: Open<'a, 'o>) -> Self {
        let system = System::new(sysroot, Target::of(program.machine()).unwrap_or(Target::HOST));
        let (surroundings, configured_dirs, cache) = Default::default();
        Self { surroundings, system, sysroot: sysroot.to_owned(), open, link_dirs: None, configured_dirs, cache }
    }

    /// A linker's imitation of it, which starts with `dirs`.
    pub(super) fn for_link(sysroot: &Path, library: Elf, dirs: Vec<PathBuf>, open: Open<'a, 'o>) -> Self {
        Self { link_dirs: Some(dirs), ..Self::new(sysroot, library, open) }
    }

    /// The library that the entry `needed` of the library `user` brings in.
    pub(crate) fn find(&self, process: &Process<'a>, needed: &[u8], user: usize) -> Option<Library<'a>> {
        let library = &process.libraries[user];
        let open = |candidate: PathBuf| {
            let file = (self.open)(&self.system.follow_links(&candidate))?;
            match file.contents() {
                Contents::Shared(elf) if elf.machine() == library.elf.machine() => Some(Library::new(file, elf)),
                _ => None,
            }
        };
        if needed.contains(&b'/') {
            return self.places(needed, library, false).filter(|path| self.is_within_reach(path)).find_map(open);
        }
        let name = path(needed);
        let levels = if self.link_dirs.is_some() { &[] } else { self.system.capability_levels() };
        let open_in = |dir: PathBuf| {
            let mut tuned = levels.iter().map(|level| dir.join("glibc-hwcaps").join(level).join(name));
            tuned.find_map(open).or_else(|| open(dir.join(name)))
        };
        let told = self.told_dirs(process, user).into_iter().filter(|dir| self.is_within_reach(dir));
        let mut dirs = self
            .link_dirs
            .iter()
            .flatten()
            .cloned()
            .chain(told)
            .chain(self.surroundings.preloaded_dirs.iter().cloned());
        if let Some(found) = dirs.find_map(open_in) {
            return Some(found);
        }
        let in_dirs = |dirs: &[PathBuf]| dirs.iter().map(|dir| self.system.locate(dir)).find_map(open_in);
        if self.link_dirs.is_some() {
            return in_dirs(self.configured_dirs());
        }
        let mut defaults = self.system.default_dirs();
        let barred = if tables::shuns_default_dirs(library.elf) { std::mem::take(&mut defaults) } else { vec![] };
        let is_allowed = |file: &Path| !barred.iter().any(|dir| file.starts_with(dir));
        match self.cache.get_or_init(|| self.system.cached_libraries()) {
            Some(cache) => {
                let files = cache.iter().filter(|(soname, _)| soname == name).map(|(_, file)| file);
                let suitable = files.filter(|file| is_allowed(file) && suits_processor(file, levels));
                suitable.map(|file| self.system.locate(file)).find_map(open).or_else(|| in_dirs(&defaults))
            }
            // A sysroot often lacks the cache that its machine will make from ld.so.conf.
            None => in_dirs(&Vec::from_iter(self.configured_dirs().iter().filter(|dir| is_allowed(dir)).cloned())),
        }
    }

    fn is_within_reach(&self, path: &Path) -> bool {
        let is_below = |dir: &Path| !dir.as_os_str().is_empty() && path.starts_with(dir);
        self.surroundings.package.as_ref().is_none_or(|package| is_below(package) || is_below(&self.sysroot))
    }

    fn configured_dirs(&self) -> &[PathBuf] {
        if self.system.is_host() {
            return system_dirs();
        }
        self.configured_dirs.get_or_init(|| self.system.configured_dirs())
    }

    /// RPATH, `LD_LIBRARY_PATH` and RUNPATH, in that order.
    fn told_dirs(&self, process: &Process, user: usize) -> Vec<PathBuf> {
        let library = &process.libraries[user];
        let mut dirs = Vec::new();
        // RPATH is inherited from the files that brought a library in. RUNPATH cancels it, and is not inherited.
        if library.dynamic.runpath.is_none() {
            for ancestor in process.ancestry(user).filter(|ancestor| ancestor.dynamic.runpath.is_none()) {
                dirs.extend(self.run_path(ancestor.dynamic.rpath, ancestor));
            }
            dirs.extend_from_slice(&self.surroundings.program_dirs);
        }
        if self.surroundings.package.is_none()
            && let Some(list) = variable("LD_LIBRARY_PATH")
        {
            let entries = list.as_bytes().split(|byte| b":;".contains(byte));
            dirs.extend(entries.flat_map(|entry| self.places(entry, &process.libraries[0], true)));
        }
        dirs.extend(self.run_path(library.dynamic.runpath, library));
        dirs
    }

    /// The directories of a run path of `owner`. An empty entry is the current directory.
    pub(crate) fn run_path(&self, list: Option<&[u8]>, owner: &Library) -> Vec<PathBuf> {
        let entries =
            list.filter(|list| !list.is_empty()).into_iter().flat_map(|list| list.split(|&byte| byte == b':'));
        entries.flat_map(|entry| self.places(entry, owner, false)).collect()
    }

    /// Where a path that `owner` names may lie on this machine. One that the user gave here, or that a
    /// linker reads, may also mean a place outside the sysroot.
    fn places(&self, text: &[u8], owner: &Library, is_given_here: bool) -> impl Iterator<Item = PathBuf> + use<> {
        let expanded = expand_tokens(text, |token| match token {
            "ORIGIN" => {
                let dir = owner.file.path.parent().filter(|dir| !dir.as_os_str().is_empty());
                dir.unwrap_or(Path::new(".")).as_os_str().as_bytes().into()
            }
            "LIB" => self.system.lib_token().into(),
            _ => self.system.platform_token().into(),
        });
        let given =
            if self.link_dirs.is_some() { path(&expanded).to_owned() } else { without_detours(path(&expanded)) };
        let located = if text.starts_with(b"/") { self.system.locate(&given) } else { given.clone() };
        let outside = (located != given && (is_given_here || self.link_dirs.is_some())).then_some(given);
        std::iter::once(located).chain(outside)
    }
}

/// `path` without each `DIR/..` that changes nothing, so that a library has one name however it is reached.
fn without_detours(path: &Path) -> PathBuf {
    let mut direct = PathBuf::new();
    for component in path.components() {
        let is_real_dir = || direct.file_name().is_some() && direct.symlink_metadata().is_ok_and(|it| it.is_dir());
        match component {
            Component::ParentDir if is_real_dir() => _ = direct.pop(),
            _ => direct.push(component),
        }
    }
    direct
}

/// Whether `file` lies outside `glibc-hwcaps`, or in one of its `levels`.
fn suits_processor(file: &Path, levels: &[&str]) -> bool {
    let level = file.parent().filter(|dir| dir.parent().is_some_and(|above| above.ends_with("glibc-hwcaps")));
    level.is_none_or(|dir| levels.iter().any(|level| level.as_bytes() == base_name(dir)))
}

/// Replaces each `$TOKEN` and `${TOKEN}` that the loader knows.
fn expand_tokens(text: &[u8], value_of: impl Fn(&str) -> Vec<u8>) -> Vec<u8> {
    let mut parts = text.split(|&byte| byte == b'$');
    let mut expanded = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let known = ["ORIGIN", "LIB", "PLATFORM"].into_iter().find_map(|token| {
            let ends_name =
                |rest: &&[u8]| rest.first().is_none_or(|&next| !next.is_ascii_alphanumeric() && next != b'_');
            let bare = part.strip_prefix(token.as_bytes()).filter(ends_name);
            Some((token, bare.or(part.strip_prefix(format!("{{{token}}}").as_bytes()))?))
        });
        let (value, rest) = known.map_or((b"$".into(), part), |(token, rest)| (value_of(token), rest));
        expanded.extend([&value, rest].concat());
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_tokens_are_expanded() {
        let expanded = expand_tokens(b"$ORIGIN/${LIB}x/$LIBRARY/$PLATFORM-$", |token| token.to_lowercase().into());
        assert_eq!(expanded, b"origin/libx/$LIBRARY/platform-$");
    }
}
