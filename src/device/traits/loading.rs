//! What a file offers to the loader and asks of it.

use crate::base::text::{brief_list, demangle, is_among, os, show};
use crate::device::libraries::REGISTER_PREFIX;
use crate::formats::Elf;
use crate::formats::tables::{binds_now, copied, has_flag, is_symbolic, versioned_exports};
use foldhash::{HashMap, HashSet};
use object::elf;

/// A linker exports these or not, as the shared libraries of the link happen to mention them.
const LINKERS_OWN: &str = "_end _edata _etext __bss_start __bss_start__ __bss_end__ _bss_end__ __end__ _init _fini";

const FLAGS: [(u32, u32, &str); 5] = [
    (elf::DT_FLAGS_1, elf::DF_1_NODELETE, "-z nodelete"),
    (elf::DT_FLAGS_1, elf::DF_1_NOOPEN, "-z nodlopen"),
    (elf::DT_FLAGS_1, elf::DF_1_NODEFLIB, "-z nodefaultlib"),
    (elf::DT_FLAGS_1, elf::DF_1_INITFIRST, "-z initfirst"),
    (elf::DT_FLAGS_1, elf::DF_1_INTERPOSE, "-z interpose"),
];

fn text(bytes: &[u8]) -> String {
    show(os(bytes))
}

pub(super) fn identity(before: Elf, after: Elf) -> Vec<String> {
    let describe = |file: Elf| {
        let form = match (file.is_relocatable(), file.is_dynamic()) {
            (true, _) => "its form as an object",
            (_, true) => "its position independence",
            _ => "its fixed address",
        };
        let mut all = vec![form.to_owned(), format!("its processor (ELF machine {})", file.machine())];
        all.extend(file.dynamic().soname.map(|name| format!("its soname {}", text(name))));
        let interpreter = file.section(b".interp").and_then(|section| section.data.split(|&byte| byte == 0).next());
        all.extend(interpreter.map(|path| format!("its interpreter {}", text(path))));
        all
    };
    let kept = describe(after);
    describe(before).into_iter().filter(|fact| !kept.contains(fact)).collect()
}

pub(super) fn exports(before: Elf, after: Elf) -> Vec<String> {
    let kept: HashSet<_> = versioned_exports(after).collect();
    // cudald's device links hide their registration functions, which only the file's own modules call.
    let counts = |name: &[u8]| !name.starts_with(REGISTER_PREFIX) && !is_among(name, LINKERS_OWN);
    let mut lost: Vec<_> =
        versioned_exports(before).filter(|export| !kept.contains(export) && counts(export.0)).collect();
    if !lost.is_empty() {
        // A library's variable is still there if the program no longer has a copy of it.
        let copies: HashSet<_> = copied(before).filter_map(|index| Some(before.symbol_at(index)?.name)).collect();
        lost.retain(|(name, _)| !copies.contains(name));
    }
    if lost.is_empty() {
        return Vec::new();
    }
    lost.sort_unstable();
    let names = lost.iter().map(|&(name, version)| match version {
        Some(version) => format!("{}@{}", demangle(name), text(version)),
        None => demangle(name),
    });
    vec![format!("the export of {}", brief_list(names))]
}

pub(super) fn libraries(before: Elf, after: Elf) -> Vec<String> {
    let lost = missing(&before.dynamic().needed, &after.dynamic().needed);
    lost.into_iter().map(|name| format!("its dependency on {}", text(name))).collect()
}

pub(super) fn library_order(before: Elf, after: Elf) -> Vec<String> {
    let swapped = first_swap(&before.dynamic().needed, &after.dynamic().needed);
    Vec::from_iter(swapped.map(|[first, second]| format!("the precedence of {first} over {second}")))
}

pub(super) fn run_path(before: Elf, after: Elf) -> Vec<String> {
    // The loader ignores an RPATH beside a RUNPATH.
    fn read(file: Elf<'_>) -> Option<(&'static str, Vec<&[u8]>)> {
        let dynamic = file.dynamic();
        let (tag, path) =
            dynamic.runpath.map(|path| ("RUNPATH", path)).or(dynamic.rpath.map(|path| ("RPATH", path)))?;
        Some((tag, path.split(|&byte| byte == b':').filter(|dir| !dir.is_empty()).collect()))
    }
    let Some((tag, dirs)) = read(before) else { return Vec::new() };
    let (new_tag, new_dirs) = read(after).unwrap_or((tag, Vec::new()));
    let mut lost = Vec::from_iter(missing(&dirs, &new_dirs).iter().map(|dir| format!("{} in its run path", text(dir))));
    if let Some([first, second]) = first_swap(&dirs, &new_dirs) {
        lost.push(format!("the precedence of {first} over {second} in its run path"));
    }
    if tag != new_tag {
        lost.push(format!("its {tag}, which becomes a {new_tag}"));
    }
    lost
}

pub(super) fn flags(before: Elf, after: Elf) -> Vec<String> {
    let lost = FLAGS.iter().filter(|&&(tag, flag, _)| has_flag(before, tag, flag) && !has_flag(after, tag, flag));
    let mut lost: Vec<_> = lost.map(|(_, _, option)| format!("the effect of {option}")).collect();
    if is_symbolic(before) && !is_symbolic(after) {
        lost.push("the effect of -Bsymbolic".into());
    }
    if binds_now(before) && !binds_now(after) {
        lost.push("BIND_NOW".into());
    }
    lost
}

fn missing<'a>(before: &[&'a [u8]], after: &[&[u8]]) -> Vec<&'a [u8]> {
    let kept: HashSet<_> = after.iter().copied().collect();
    before.iter().copied().filter(|name| !kept.contains(name)).collect()
}

/// Two names that both lists have in opposite orders. Only the first mention of a name counts.
fn first_swap(before: &[&[u8]], after: &[&[u8]]) -> Option<[String; 2]> {
    let mut places: HashMap<_, _> = after.iter().enumerate().rev().map(|(place, name)| (*name, place)).collect();
    let common: Vec<_> = before.iter().filter_map(|name| Some((*name, places.remove(name)?))).collect();
    let pair = common.windows(2).find(|pair| pair[0].1 > pair[1].1)?;
    Some([text(pair[0].0), text(pair[1].0)])
}
