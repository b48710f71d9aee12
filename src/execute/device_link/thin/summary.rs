//! What each function and variable of a module refers to, read from its PTX.
//!
//! A linked cubin cannot tell this. Where a part only reads a variable that another part writes,
//! the optimiser folds it into a constant, and no trace of it is left.

use crate::device::ptx::{self, tokens};
use crate::device::symbols::DeviceSymbols;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The compiler's names for data that nothing can write: literals, initial values and libdevice's tables.
const READ_ONLY: &[&str] = &["$str", "__const_$", "__cudart_", "__unnamed_"];
/// The local symbol that stands for all the code of a module that cannot be looked into.
const WHOLE_MODULE: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Kind {
    /// A function, a literal or shared memory. A copy serves as well as the original.
    Stateless,
    Kernel,
    /// It must exist once. That goes for constants too, since the host may write them.
    Variable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Linkage {
    Local,
    Weak,
    Strong,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Definition {
    pub kind: Kind,
    pub linkage: Linkage,
    pub references: BTreeSet<String>,
    /// It takes the address of a function, or calls through one.
    pub is_indirect: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Summary {
    pub definitions: BTreeMap<String, Definition>,
    /// `extern __shared__` arrays, which need no definition.
    pub dynamic_shared: BTreeSet<String>,
    /// It is machine code, of which only the symbols are known.
    pub is_opaque: bool,
    /// The length of its PTX, as a measure of the work to compile it.
    pub size: usize,
}

impl Summary {
    /// Assumes the worst: that all of the module is state, and that it passes function pointers around.
    pub(super) fn opaque(symbols: &DeviceSymbols) -> Self {
        let text = |name: &Vec<u8>| String::from_utf8_lossy(name).into_owned();
        let defined = || symbols.unique.iter().chain(&symbols.shareable).map(text);
        let definition =
            |linkage, references| Definition { kind: Kind::Variable, linkage, references, is_indirect: true };
        let whole = definition(Linkage::Local, defined().chain(symbols.undefined.iter().map(text)).collect());
        let each = defined().map(|name| (name, definition(Linkage::Weak, [WHOLE_MODULE.to_owned()].into())));
        Self {
            definitions: each.chain([(WHOLE_MODULE.to_owned(), whole)]).collect(),
            is_opaque: true,
            ..Self::default()
        }
    }

    /// Fails on anything that it does not know.
    pub(super) fn of_ptx(ptx: &str) -> Result<Self> {
        ensure!(ptx.contains(".version"), "it is not PTX");
        let mut is_function = HashMap::new();
        let mut declared = Vec::new();
        for statement in ptx::statements(ptx.as_bytes()) {
            let statement = statement?;
            let first = tokens(statement.head).next().context("its PTX has a body without a declaration")?;
            if [".section", ".pragma"].contains(&first) {
                continue;
            }
            let is_code = statement.is_code();
            let is_known = is_code || [".global", ".const", ".shared"].iter().any(|space| statement.has(space));
            ensure!(is_known, "its PTX has `{first}`");
            let name = statement.name().context("its PTX has a declaration without a name")?;
            is_function.insert(name, is_code);
            declared.push((name, is_code, statement));
        }

        let mut summary = Self { size: ptx.len(), ..Self::default() };
        for (name, is_code, statement) in declared {
            let (has, body) = (|directive| statement.has(directive), statement.body);
            if has(".extern") && has(".shared") {
                summary.dynamic_shared.insert(name.into());
            }
            if has(".extern") || is_code && body.is_none() {
                continue;
            }
            let linkage = match () {
                () if has(".weak") || has(".common") => Linkage::Weak,
                () if has(".visible") => Linkage::Strong,
                () => Linkage::Local,
            };
            let is_literal = linkage == Linkage::Local && READ_ONLY.iter().any(|start| name.starts_with(start));
            let kind = match () {
                () if has(".entry") => Kind::Kernel,
                () if is_code || has(".shared") || is_literal => Kind::Stateless,
                () => Kind::Variable,
            };
            let mut definition = Definition { kind, linkage, references: BTreeSet::new(), is_indirect: false };
            definition.read_body(body.unwrap_or_default(), &is_function)?;
            summary.definitions.insert(name.into(), definition);
        }
        Ok(summary)
    }

    /// Adds what the same module has for another architecture.
    pub(super) fn extend(&mut self, other: Self) {
        for (name, new) in other.definitions {
            let known = self.definitions.entry(name).or_insert_with(|| new.clone());
            known.kind = known.kind.max(new.kind);
            known.is_indirect |= new.is_indirect;
            known.references.extend(new.references);
        }
        self.dynamic_shared.extend(other.dynamic_shared);
        self.is_opaque |= other.is_opaque;
        self.size = self.size.max(other.size);
    }

    pub(super) fn names_of(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.definitions.iter().filter(move |(_, definition)| definition.kind == kind).map(|(name, _)| name.as_str())
    }

    /// Whether it has kernels or variables, which the host registers.
    pub(super) fn has_roots(&self) -> bool {
        self.definitions.values().any(|definition| definition.kind != Kind::Stateless)
    }
}

impl Definition {
    /// `is_function` has every name that the module declares.
    fn read_body(&mut self, body: &[u8], is_function: &HashMap<&str, bool>) -> Result<()> {
        let (mut awaits_callee, mut depth) = (false, 0_usize);
        for token in tokens(body) {
            match token {
                ";" => (awaits_callee, depth) = (false, 0),
                "(" => depth += 1,
                ")" => depth = depth.saturating_sub(1),
                // Inline assembly can declare a variable within a function.
                ".global" | ".const" => bail!("a function in its PTX declares a variable"),
                _ if token == "call" || token.starts_with("call.") => awaits_callee = true,
                _ if token.bytes().all(ptx::is_in_word) => {
                    // The callee is the first operand outside parentheses.
                    let is_called = depth == 0 && std::mem::take(&mut awaits_callee);
                    let known = is_function.get(token);
                    self.is_indirect |= is_called != (known == Some(&true));
                    if known.is_some() && !self.references.contains(token) {
                        self.references.insert(token.into());
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = r#"// a comment with .global x;
        .version 8.7
        .target sm_90
        .extern .func (.param .b32 result) far (.param .b32 argument);
        .extern .shared .align 16 .b8 dynamic[];
        .global .align 1 .b8 $str[2] = {120};
        .visible .global .attribute(.managed) .align 4 .u32 total = 3;
        .weak .global .align 8 .u64 table[2] = {0, near};
        .weak .func (.param .b32 result) near() { ld.global.u32 %r1, [total+4]; /* far */ mov.u64 %rd1, $str; ret; }
        .visible .entry direct(.param .u64 .ptr .global .align 4 out) .maxntid 32, 1, 1 {
            .loc 1 2 3
            { @%p1 call.uni (retval0),
            far, (param0); }
        }
        .entry through() { prototype_0 : .callprototype ()_ (); call %rd1, (), prototype_0; }
        .file 1 "odd;{name"
        .section .debug_str { $L__info_string0: .b8 95,90 }"#;

    #[test]
    fn reads_kinds_references_and_pointers() {
        let summary = Summary::of_ptx(PTX).unwrap();
        let described = summary.definitions.iter().map(|(name, it)| {
            format!("{name} {:?} {:?} {:?} {}", it.kind, it.linkage, Vec::from_iter(&it.references), it.is_indirect)
        });
        let expected = [
            r#"$str Stateless Local [] false"#,
            r#"direct Kernel Strong ["far"] false"#,
            r#"near Stateless Weak ["$str", "total"] false"#,
            r#"table Variable Weak ["near"] true"#,
            r#"through Kernel Local [] true"#,
            r#"total Variable Strong [] false"#,
        ];
        assert_eq!(described.collect::<Vec<_>>(), expected);
        assert!(summary.dynamic_shared.contains("dynamic"));
    }

    #[test]
    fn what_it_does_not_know_is_an_error() {
        for more in
            [".alias other, near;", ".func f() { .global .u32 hidden; }", ".func f() {", "{ }", ".global .u32 x"]
        {
            assert!(Summary::of_ptx(&format!("{PTX}\n{more}")).is_err(), "{more}");
        }
        for end in (0..PTX.len()).step_by(7) {
            let _ = Summary::of_ptx(&PTX[..end]);
        }
    }
}
