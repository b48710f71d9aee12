//! `string-abi`: a function is missing, and a library has it with libstdc++'s other `std::string`.

use super::Rule;
use crate::base::Diagnostic;
use crate::base::text::demangle;
use crate::base::version::leading_number;
use crate::facts::Context;
use crate::formats::{File, Store};
use crate::plan::Finding;
use foldhash::{HashMap, HashSet};

pub(super) const RULE: Rule = Rule { review, ..Rule::named("string-abi") };

/// A symbol that is wanted in one ABI and defined in the other.
struct Mismatch<'a> {
    wanted: &'a [u8],
    library: &'a File,
}

fn review(context: &Context) -> Vec<Finding> {
    let (link, options) = (context.link, &context.link.line.options);
    let open =
        link.symbols().filter(|(_, state)| state.users.is_some() && state.definition.is_none() && !state.assigned);
    let wanted: Vec<_> = open.map(|(name, _)| name).filter(|name| leading_names(name).is_some()).collect();
    if wanted.is_empty() {
        return Vec::new();
    }
    // With --as-needed, the library is dropped for this very reason.
    let on_line = link.inputs.files.iter().map(|input| input.file);
    let files = on_line.chain(link.process().libraries.iter().map(|library| library.file));
    let mismatch =
        mismatches(&wanted, files, link.store).into_iter().find(|found| link.reference_survives(found.wanted));
    let finding = mismatch.and_then(|mismatch| {
        let (user, _) = link.symbol(mismatch.wanted).users?;
        let finding = describe(&link.units[user as usize].source.label(), &mismatch);
        let will_link = options.shared && !options.no_undefined || options.ignore_unresolved;
        Some(if will_link {
            finding
        } else {
            Diagnostic { details: finding.details, help: finding.help, ..Diagnostic::on_failure(finding.message) }
        })
    });
    super::certain(finding)
}

/// Finds one of the symbols that `user` lacks, `wanted`, in the other ABI in one of `files`.
pub(crate) fn among<'a>(
    user: &str,
    wanted: &[&'a [u8]],
    files: impl Iterator<Item = &'a File>,
    store: &'a Store,
) -> Option<Diagnostic> {
    mismatches(wanted, files, store).first().map(|mismatch| describe(user, mismatch))
}

fn describe(user: &str, mismatch: &Mismatch) -> Diagnostic {
    let (library, theirs) = (mismatch.library.label(), u8::from(!is_new_abi(mismatch.wanted)));
    Diagnostic::warning(format!("{user} and {library} were compiled with different values of _GLIBCXX_USE_CXX11_ABI"))
        .detail(format!(
            "{user} needs {}, which {library} has only for the other std::string",
            demangle(mismatch.wanted)
        ))
        .help(format!("compile {user} with -D_GLIBCXX_USE_CXX11_ABI={theirs}"))
}

/// Those of `wanted` that none of `files` defines, and one does in the other ABI.
fn mismatches<'a>(wanted: &[&'a [u8]], files: impl Iterator<Item = &'a File>, store: &'a Store) -> Vec<Mismatch<'a>> {
    let mut by_names: HashMap<_, Vec<_>> = HashMap::default();
    for (names, &symbol) in wanted.iter().filter_map(|symbol| Some((leading_names(symbol)?, symbol))) {
        by_names.entry(names).or_default().push(symbol);
    }
    if by_names.is_empty() {
        return Vec::new();
    }
    let (mut met, mut candidates) = (HashSet::default(), Vec::new());
    for library in files {
        for defined in library.definitions(store) {
            for &wanted in leading_names(defined).and_then(|names| by_names.get(names)).into_iter().flatten() {
                if wanted == defined {
                    met.insert(wanted);
                } else if is_new_abi(wanted) != is_new_abi(defined) {
                    candidates.push((Mismatch { wanted, library }, defined));
                }
            }
        }
    }
    candidates.retain(|(found, defined)| {
        !met.contains(found.wanted) && in_either_abi(found.wanted) == in_either_abi(defined)
    });
    candidates.sort_by_key(|(found, _)| found.wanted);
    candidates.into_iter().map(|(found, _)| found).collect()
}

/// The namespaces and names that a mangled `symbol` starts with, which both ABIs spell alike.
/// `None` for C's symbols and those of `std`.
fn leading_names(symbol: &[u8]) -> Option<&[u8]> {
    let name = symbol.strip_prefix(b"_Z")?;
    let name = name.strip_prefix(b"NK").or(name.strip_prefix(b"N")).unwrap_or(name);
    let mut rest = name;
    while let Some((length, after)) = leading_number(rest) {
        rest = after.get(length as usize..)?;
    }
    Some(&name[..name.len() - rest.len()]).filter(|names| !names.is_empty())
}

/// The new ABI has the namespace `std::__cxx11`, and tags functions that return its types.
fn is_new_abi(symbol: &[u8]) -> bool {
    [&b"St7__cxx11"[..], b"B5cxx11"].iter().any(|mark| memchr::memmem::find(symbol, mark).is_some())
}

fn in_either_abi(symbol: &[u8]) -> String {
    let plain = demangle(symbol).replace(' ', "").replace("[abi:cxx11]", "").replace("__cxx11::", "");
    plain.replace("std::basic_string<char,std::char_traits<char>,std::allocator<char>>", "std::string")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};

    const OLD: &str = "_ZN3c104failESs";
    const NEW: &str = "_ZN3c104failENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

    fn said(wanted: &str, defined: &str) -> String {
        let machine = FakeMachine::default()
            .file("ext.o", Binary::object().needs(wanted))
            .file("libc10.so", Binary::shared("libc10.so").defines(defined));
        machine.reviewed(review, "-shared ext.o --as-needed libc10.so")
    }

    #[test]
    fn the_advice_is_the_librarys_setting() {
        assert!(said(OLD, NEW).contains("compile ext.o with -D_GLIBCXX_USE_CXX11_ABI=1"));
        assert!(said(NEW, OLD).contains("ABI=0"));
        assert!(said("_ZNK3c106Device3strEv", "_ZNK3c106Device3strB5cxx11Ev").contains("ABI=1"));
    }

    #[test]
    fn other_overloads_and_libraries_with_both_are_no_mismatch() {
        assert_eq!(said("_ZN3c104failEi", NEW), "");
        assert_eq!(said(OLD, &format!("{OLD} {NEW}")), "");
    }
}
