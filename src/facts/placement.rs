//! Putting a new input on a line without disturbing the inputs around it.

use super::Context;
use crate::base::text::{base_name, path, show, unicode};
use crate::cmdline::{Entry, Flavor, Item, Name, State, is_system_input};
use crate::device::libraries::{self, CudaLibrary};
use crate::formats::names::{is_startup_file, is_system_file};
use crate::formats::{Contents, File, Source};
use crate::plan::{Arg, Artifact, Edit, Repair};
use crate::resolve::{Library, Resolution};
use crate::toolkit::install::distinct;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// This many members get one file together. GNU ld's time grows with the square of the files that it has open.
const MANY_MEMBERS: usize = 100;

/// `args`, read under `flags` and leaving the state as it was.
pub(crate) fn under<T: From<&'static str>>(flags: &[&'static str], args: Vec<T>) -> Vec<T> {
    if flags.is_empty() {
        return args;
    }
    let opening = ["--push-state"].iter().chain(flags).copied().map(T::from);
    opening.chain(args).chain(["--pop-state".into()]).collect()
}

/// The arguments that link `file` in the ordinary way where `state` is in force. With `keep`,
/// a shared library stays even if no object uses it.
pub(crate) fn input_args(file: &File, state: State, keep: bool) -> Vec<OsString> {
    let is_shared = matches!(file.contents(), Contents::Shared(_));
    let flags = [
        (!is_shared && state.whole_archive, "--no-whole-archive"),
        (is_shared && state.static_only, "-Bdynamic"),
        (is_shared && state.as_needed && keep, "--no-as-needed"),
    ];
    let flags: Vec<_> = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    let path = std::path::absolute(&file.path).unwrap_or_else(|_| file.path.clone());
    under(&flags, vec![path.into()])
}

/// The arguments that make a link take `members`, in this order.
pub(crate) fn member_args<'a>(members: &[Source<'a>]) -> Vec<Arg<'a>> {
    let of_one_archive = |members: &[Source<'a>]| -> Vec<Arg<'a>> {
        if members.len() < MANY_MEMBERS {
            return members.iter().map(|&member| Arg::Made(Artifact::extracted(member))).collect();
        }
        under(&["--whole-archive"], vec![Arg::Made(Artifact::bundled(members[0].file, members.to_vec()))])
    };
    let is_same_archive = |a: &Source, b: &Source| a.member.is_some() && a.file.is(b.file);
    members.chunk_by(is_same_archive).flat_map(of_one_archive).collect()
}

/// Plain arguments as an edit takes them.
pub(crate) fn args<'a>(args: Vec<OsString>) -> Vec<Arg<'a>> {
    args.into_iter().map(Arg::Text).collect()
}

/// The directory that the output must search to load `file`, unless its run path leads there already.
pub(crate) fn missing_rpath(context: &Context, file: &File) -> Option<PathBuf> {
    let (dir, soname) = rpath_for(context, file)?;
    (!context.link.rpath_dirs().any(|known| context.machine.exists(&known.join(soname)))).then_some(dir)
}

/// The run path that a user of `file` needs, and the name that is sought there. The driver, the C
/// library and all else in a sysroot get none: they come from the machine that runs the program.
pub(crate) fn rpath_for<'a>(context: &Context, file: &'a File) -> Option<(PathBuf, &'a Path)> {
    let (link, machine) = (context.link, context.machine);
    let Contents::Shared(elf) = file.contents() else {
        return None;
    };
    let soname = path(Library::new(file, elf).soname());
    // A conda prefix's lib/ holds only links, and a libstdc++ that must not be picked up.
    let homes = [context.real_dir(file)?, machine.real_path(file.path.parent()?)?];
    let dir = homes.into_iter().find(|dir| machine.exists(&dir.join(soname)))?;
    let sysroot = Some(&link.line.options.sysroot).filter(|root| !root.as_os_str().is_empty());
    let sysroot = sysroot.and_then(|root| machine.real_path(root)).filter(|root| root.parent().is_some());
    let is_of_the_machine = libraries::of_file(&file.path).is_some_and(CudaLibrary::is_driver)
        || is_system_file(soname.as_os_str().as_bytes())
        || machine.is_loader_dir(&dir)
        || machine.exists(&dir.join("libc.so.6"))
        || sysroot.is_some_and(|root| dir.starts_with(root));
    // A colon would split the entry in two.
    let can_be_named = !dir.as_os_str().as_bytes().contains(&b':');
    (!is_of_the_machine && !dir.ends_with("stubs") && can_be_named).then_some((dir, soname))
}

/// Makes `repair` add the run path that `files` need, if any, and say so.
pub(crate) fn with_run_path<'a>(context: &Context, files: &[&File], mut repair: Repair<'a>) -> Repair<'a> {
    let dirs = distinct(files.iter().filter_map(|file| missing_rpath(context, file)));
    if !dirs.is_empty() {
        let list = dirs.iter().map(|dir| dir.as_os_str()).collect::<Vec<_>>().join(OsStr::new(":"));
        repair.summary += &format!("; added {} to the run path", show(&list));
        repair.evidence["rpath"] = unicode(&list).into();
        repair.edits.push(append_rpath(context, Path::new(&list)));
    }
    repair
}

/// The edit that adds `-rpath dir`, after the user's own so that theirs win.
pub(crate) fn append_rpath<'a>(context: &Context, dir: &Path) -> Edit<'a> {
    let line = &context.link.line;
    // After CMake's, it would be left behind an empty entry, which means the working directory.
    let of_cmake = line.options.rpaths.iter().find(|(list, _)| is_padded_by_cmake(list));
    let dirs = implied_rpath(context).into_iter().chain([dir.into()]);
    let at = of_cmake.map_or(line.args.len(), |(_, span)| span.start);
    Edit::insert(at, dirs.flat_map(|dir| ["-rpath".into(), dir.into()]).collect())
}

/// CMake ends a run path with a colon when it will replace it at install, and then insists on finding it.
pub(crate) fn is_padded_by_cmake(list: &OsStr) -> bool {
    list.as_bytes().ends_with(b":")
}

/// `LD_RUN_PATH`, which GNU ld takes for the run path only as long as the line has no `-rpath`.
pub(crate) fn implied_rpath(context: &Context) -> Option<OsString> {
    let line = &context.link.line;
    let applies = line.flavor == Flavor::Bfd && line.options.rpaths.is_empty();
    context.machine.variable("LD_RUN_PATH").filter(|_| applies)
}

/// Inserts what `args_at` gives after the entry `user`: directly, or later if that leaves
/// more symbols with the definitions that they have now.
pub(crate) fn after_user<'a>(
    link: &Resolution<'a>,
    user: usize,
    args_at: impl Fn(&Entry) -> Vec<OsString>,
) -> Edit<'a> {
    let entries = &link.line.entries;
    let last = |skip: &dyn Fn(&Name) -> bool| {
        let counts = |entry: &Entry| matches!(&entry.item, Item::Input(name) if !skip(name));
        entries.iter().rposition(counts).unwrap_or(user).max(user)
    };
    let is_cuda = |name: &Name| libraries::named_by(name).is_some();
    let last_of_users = last(&|name| is_system_input(name) || is_cuda(name));
    // The start-up files that end a line close sections, so nothing may follow them.
    let last_of_all = last(&|name| matches!(name, Name::Path(file) if is_startup_file(base_name(file))));
    let placed = |entry: usize| {
        let (at, anchor) = link.line.after(entry);
        (at, args_at(anchor))
    };
    let mut best = (usize::MAX, user);
    let choices = [user, last_of_users, last_of_all];
    for entry in choices.into_iter().filter(|_| last_of_users > user) {
        let (at, new) = placed(entry);
        best = best.min((changed_definitions(link, at..at, new), entry));
        if best.0 == 0 {
            break;
        }
    }
    let (at, new) = placed(best.1);
    Edit::insert(at, args(new))
}

/// How many symbols in use would get another definition if `range` were replaced by `new`.
pub(crate) fn changed_definitions(link: &Resolution, range: std::ops::Range<usize>, new: Vec<OsString>) -> usize {
    let mut args = link.line.args.clone();
    args.splice(range, new);
    let Ok(trial) = link.with_args(args) else {
        return usize::MAX;
    };
    let used = link.symbols().filter(|(_, state)| state.users.is_some() || state.weakly_used);
    let winners = used.filter_map(|(name, _)| Some((link.definer(name)?, trial.definer(name)?)));
    winners.filter(|&(old, new)| !link.units[old].source.is(&trial.units[new].source)).count()
}
