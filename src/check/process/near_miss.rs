//! What a process has in place of a symbol that it lacks.

use super::Loaded;
use crate::base::text::{demangle, os, show};
use crate::formats::exports::Reference;
use crate::resolve::Library;
use memchr::memmem::Finder;

/// How many symbols are demangled in the search for one.
const MOST_CANDIDATES: usize = 5_000;

/// A library with a symbol much like `reference`, and that symbol.
pub(super) fn find<'l, 'a>(loaded: &'l Loaded<'a, '_>, reference: &Reference) -> Option<(&'l Library<'a>, String)> {
    let wanted = demangle(reference.name);
    let in_other_version = loaded.scope().zip(&loaded.exports).find_map(|(library, exports)| {
        Some((library, format!("{wanted}@{}", show(os(exports.version_of(reference)?)))))
    });
    if in_other_version.is_some() {
        return in_other_version;
    }
    let outline = outline(&wanted);
    // Mangled or not, a name holds its last word as it is. That rules out nearly all without demangling.
    let word = qualified_name(&wanted);
    let word = without_release(word.rsplit([':', ' ', '~']).next()?);
    if word.is_empty() {
        return None;
    }
    let word = Finder::new(word);
    let symbols = loaded.scope().flat_map(|library| library.elf.symbols().map(move |symbol| (library, symbol)));
    let candidates = symbols.filter(|(_, symbol)| symbol.is_defined() && word.find(symbol.name).is_some());
    let named = candidates.take(MOST_CANDIDATES).map(|(library, symbol)| (library, demangle(symbol.name)));
    named.filter(|(_, name)| self::outline(name) == outline).min_by_key(|(_, name)| strsim::levenshtein(name, &wanted))
}

/// A demangled name without its parameters, template arguments and ABI tags.
fn qualified_name(name: &str) -> String {
    let mut depth = 0_usize;
    let outside = name.chars().take_while(|&letter| letter != '(').filter(|letter| {
        let was_outside = depth == 0;
        match letter {
            '<' | '[' => depth += 1,
            '>' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    });
    outside.collect()
}

/// `cuCtxCreate_v2` without its `_v2`, and `__nvJitLinkCreate_12_8` without its `_12_8`.
fn without_release(word: &str) -> &str {
    match word.rsplit_once('_') {
        Some((stem, last)) if last.strip_prefix('v').unwrap_or(last).parse::<u32>().is_ok() => without_release(stem),
        _ => word,
    }
}

/// What stays of a name from one release of a library to the next. A namespace may hold the release, too.
fn outline(name: &str) -> Vec<String> {
    qualified_name(name).split("::").map(|word| without_release(word).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::outline;

    #[test]
    fn releases_and_signatures_share_an_outline() {
        assert_eq!(outline("c10::cuda::SetDevice(int)"), outline("c10::cuda::SetDevice(signed char, bool)"));
        assert_eq!(outline("rmm::_RMM_25_02::get<int>()"), outline("rmm::_RMM_25_10::get<long>()"));
        assert_eq!(outline("__nvJitLinkCreate_12_8"), outline("__nvJitLinkCreate_12_1"));
        assert_ne!(outline("c10::cuda::SetDevice(int)"), outline("c10::xpu::SetDevice(int)"));
    }
}
