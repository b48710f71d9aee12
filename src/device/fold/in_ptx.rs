//! The kernels of a PTX text that need nothing else in it: telling copies apart, and cutting them out.

use crate::device::cubin::Separable;
use crate::device::ptx::{self, Statement};
use foldhash::{HashMap, HashSet};
use memchr::memmem;
use std::ops::Range;

/// Such names hold the number of their function within its file.
const NUMBERED: [&str; 2] = ["$L__", "__local_depot"];
const ABOUT_ALL: [&str; 3] = [".version", ".target", ".address_size"];

/// All the statements about one name.
#[derive(Default)]
struct Item<'t> {
    digest: blake3::Hasher,
    /// The other items that it names.
    uses: Vec<&'t str>,
    is_kernel: bool,
    /// It is a function with a body, or shared memory, so that every module could have its own.
    is_stateless: bool,
    is_dynamic_shared_memory: bool,
    /// It takes a function's address or calls by one, which means something only within one module.
    has_pointer: bool,
}

fn items<'t>(statements: &[Statement<'t>], text: &'t [u8]) -> HashMap<&'t str, Item<'t>> {
    let is_code: HashMap<_, _> = statements.iter().filter_map(|it| Some((it.name()?, it.is_code()))).collect();
    let mut items: HashMap<_, Item> = HashMap::default();
    for statement in statements {
        let name = statement.name().unwrap_or_default();
        let item = items.entry(name).or_default();
        item.is_kernel |= statement.has(".entry");
        item.is_stateless |= statement.has(".shared") || statement.is_code() && statement.body.is_some();
        item.is_dynamic_shared_memory |= statement.has(".shared") && statement.has(".extern");
        let (mut numbers, mut is_in_call) = (HashMap::default(), false);
        for token in ptx::tokens(&text[statement.range.clone()]) {
            is_in_call = token != ";" && (is_in_call || token.split('.').next() == Some("call"));
            item.has_pointer |= matches!(token, ".callprototype" | ".calltargets");
            if NUMBERED.iter().any(|start| token.starts_with(start)) {
                let next = numbers.len();
                item.digest.update(b"#").update(&numbers.entry(token).or_insert(next).to_le_bytes());
                continue;
            }
            // A static function's name holds that of its file, so functions count by what they are.
            let word = token.split('.').next().unwrap_or(token);
            let rest = match is_code.get(word) {
                Some(&is_code) if word != name => {
                    item.uses.push(word);
                    item.has_pointer |= is_code && !is_in_call;
                    if is_code { "@" } else { token }
                }
                _ if word == name && !statement.is_code() => token,
                _ if word == name || word.strip_prefix(name).is_some_and(|it| it.starts_with("_param_")) => {
                    item.digest.update(b"*");
                    &token[name.len()..]
                }
                _ => token,
            };
            item.digest.update(rest.as_bytes()).update(b" ");
        }
    }
    items
}

/// The kernels that reach only functions and shared memory, and that nothing names.
pub(super) fn separable_kernels(text: &[u8]) -> Vec<Separable> {
    let Ok(statements) = ptx::statements(text).collect::<Result<Vec<_>, _>>() else { return Vec::new() };
    let items = items(&statements, text);
    let named: HashSet<_> = items.values().flat_map(|item| &item.uses).collect();
    let mut common = blake3::Hasher::new();
    for line in text[..statements.first().map_or(0, |first| first.range.start)].split(|&byte| byte == b'\n') {
        if ABOUT_ALL.iter().any(|directive| line.trim_ascii_start().starts_with(directive.as_bytes())) {
            common.update(line);
        }
    }
    let separable = |name: &str| {
        let (mut digest, mut may_use_dynamic_shared_memory) = (common.clone(), false);
        let (mut pending, mut numbers) = (vec![name], HashMap::from_iter([(name, 0)]));
        while let Some(next) = pending.pop() {
            let item = items.get(next).filter(|item| item.is_stateless && !item.has_pointer)?;
            digest.update(item.digest.finalize().as_bytes());
            may_use_dynamic_shared_memory |= item.is_dynamic_shared_memory;
            for &used in &item.uses {
                let next = numbers.len();
                let number = *numbers.entry(used).or_insert(next);
                pending.extend((number == next).then_some(used));
                digest.update(&number.to_le_bytes());
            }
        }
        Some(Separable { name: name.into(), digest: digest.finalize(), may_use_dynamic_shared_memory })
    };
    let kernels = items.iter().filter(|(name, item)| item.is_kernel && !named.contains(name));
    kernels.filter_map(|(name, _)| separable(name)).collect()
}

/// The comment lines that repeat the names of kernels and of their shared variables.
pub(crate) fn comments_on_kernels(text: &[u8]) -> Vec<Range<usize>> {
    let names_one =
        |line| [".globl", ".weak", "has been demoted"].iter().any(|it| memmem::find(line, it.as_bytes()).is_some());
    ptx::lines(text).filter(|(line, _)| line.starts_with(b"//") && names_one(line)).map(|(_, place)| place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(text: &str) -> Option<blake3::Hash> {
        separable_kernels(text.as_bytes()).into_iter().find(|kernel| kernel.name == b"k").map(|kernel| kernel.digest)
    }

    #[test]
    fn only_numbers_of_labels_and_names_of_functions_may_differ() {
        let with = |number: u32, target: u32, value: u32| {
            digest(&format!(
                ".version 8.0 \n .func f{number}(.param .b32 f{number}_param_0) {{ mov.u32 %r1, {value}; }} .entry k() {{ \
                 $L__BB{number}_1: call f{number}; $L__BB{number}_2: bra $L__BB{number}_{target}; }}"
            ))
        };
        assert!(with(0, 1, 5).is_some() && with(0, 1, 5) == with(7, 1, 5));
        assert!(with(0, 1, 5) != with(0, 2, 5) && with(0, 1, 5) != with(0, 1, 6));
    }

    #[test]
    fn a_kernel_that_is_tied_to_its_module_is_not_separable() {
        for text in [
            ".global .u32 v; .entry k() { ld.global.u32 %r1, [v+4]; }",
            ".const .u32 v; .func f() { ld.const.u32 %r1, [v]; } .entry k() { call.uni f; }",
            ".extern .func f(); .entry k() { call f; }",
            ".func f() { ret; } .entry k() { mov.u64 %rd1, f; }",
            ".entry k() { p: .callprototype _ (); call %rd1, p; }",
            ".entry k() { ret; } .global .u64 v = k;",
            ".entry k() { ret;",
        ] {
            assert_eq!(digest(text), None, "{text}");
        }
    }
}
