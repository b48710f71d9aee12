//! Which modules must be linked together.
//!
//! Every part becomes a CUDA module of its own at run time. So a variable must lie in the part of
//! every kernel that reaches it, and a function pointer means nothing outside its part.

use super::summary::{Definition, Kind, Linkage, Summary};
use crate::base::graph::closure;
use crate::base::text::demangle;
use anyhow::{Result, bail};
use disjoint::DisjointSet;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;

/// The driver supplies these, and keeps their state for the whole context.
const FROM_DRIVER: &[&str] = &["vprintf", "malloc", "free", "__assertfail"];

/// A module, as far as it matters here. Others refer to it by its index.
pub(super) struct Node {
    pub label: String,
    pub summary: Summary,
    /// The global symbols of its host code.
    pub host_symbols: Vec<String>,
}

/// Modules that are linked, and registered, as one.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub modules: Vec<usize>,
    /// Other modules, whose functions it gets a copy of.
    pub helpers: Vec<usize>,
}

/// A definition, by its module and its name.
type Symbol<'n> = (usize, &'n str);

pub(super) struct Partition<'n> {
    nodes: &'n [Node],
    /// The modules that define each global name.
    definers: HashMap<&'n str, Vec<usize>>,
    /// The modules that must stay together.
    groups: DisjointSet,
    /// For each module, those whose functions its kernels call.
    callees: Vec<BTreeSet<usize>>,
    /// The modules whose parts nvlink must keep all of: it alone knows what cudadevrt and machine code need.
    unprunable: Vec<usize>,
    /// Why modules were merged, one line for each merger.
    pub reasons: Vec<String>,
}

impl<'n> Partition<'n> {
    /// Fails if the whole link would, which parts could hide.
    pub(super) fn of(nodes: &'n [Node]) -> Result<Self> {
        let mut definers: HashMap<_, Vec<_>> = HashMap::default();
        let mut strong = HashSet::default();
        for (module, node) in nodes.iter().enumerate() {
            for (name, definition) in node.summary.definitions.iter().filter(|(_, it)| it.linkage != Linkage::Local) {
                definers.entry(name.as_str()).or_default().push(module);
                if definition.linkage == Linkage::Strong && !strong.insert(name) {
                    bail!("{} is defined twice", demangle(name.as_bytes()));
                }
            }
        }
        let (callees, unprunable, reasons) = Default::default();
        let groups = DisjointSet::with_len(nodes.len());
        let mut partition = Self { nodes, definers, groups, callees, unprunable, reasons };
        let mut first_indirect = None;
        for module in 0..nodes.len() {
            partition.follow_host(module);
            if let Some(cause) = partition.follow_state(module) {
                let first = *first_indirect.get_or_insert(module);
                partition.merge(module, first, || format!("a function pointer could pass between them, since {cause}"));
            }
            let callees = partition.reach(module, |from, name| Vec::from_iter(partition.chosen_definer(from, name)));
            partition.callees.push(callees.into_iter().map(|(callee, _)| callee).collect());
        }
        Ok(partition)
    }

    /// Puts two modules into one part.
    pub(super) fn merge(&mut self, one: usize, other: usize, why: impl FnOnce() -> String) {
        if self.groups.join(one, other) {
            let (first, second) = (&self.nodes[one.min(other)].label, &self.nodes[one.max(other)].label);
            self.reasons.push(format!("{first} and {second}: {}", why()));
        }
    }

    /// The parts. A module that has only functions is in none, unless as a helper.
    pub(super) fn parts(&mut self) -> Vec<Part> {
        loop {
            let mut parts: Vec<_> = self.groups.sets().into_iter().map(|modules| self.part_of(modules)).collect();
            parts.retain(|part| part.modules.iter().any(|&module| self.nodes[module].summary.has_roots()));
            let unprunable = parts.iter().filter(|part| self.is_unprunable(part));
            let mut pairs = unprunable.flat_map(|part| part.helpers.iter().map(|&helper| (part.modules[0], helper)));
            let Some((module, helper)) = pairs.find(|&(_, helper)| self.nodes[helper].summary.has_roots()) else {
                return parts;
            };
            self.merge(module, helper, || {
                "a part with cudadevrt or machine code calls a module that has kernels or variables".into()
            });
        }
    }

    /// The modules that the driver needs to link a part anew, for a GPU that it has no cubin for.
    /// It drops nothing, so they must define all that any of their functions refers to.
    pub(super) fn closure(&self, part: &Part) -> BTreeSet<usize> {
        let definers = |module: usize| {
            let names = self.nodes[module].summary.definitions.values().flat_map(|definition| &definition.references);
            names.filter_map(move |name| self.chosen_definer(module, name))
        };
        closure(part.modules.iter().chain(&part.helpers).copied(), definers).into_iter().collect()
    }

    /// Whether it has machine code, or reaches something that only cudadevrt could define.
    pub(super) fn is_unprunable(&self, part: &Part) -> bool {
        part.modules.iter().any(|module| self.unprunable.contains(module))
    }

    /// Gives a part its whole closure as helpers. Says whether that adds any.
    pub(super) fn widen(&mut self, part: &Part) -> bool {
        let closure = self.closure(part);
        let is_wider = closure.len() > part.modules.len() + part.helpers.len();
        self.callees[part.modules[0]].extend(closure);
        is_wider
    }

    /// Whether some function of `module` refers to what only cudadevrt could define.
    pub(super) fn may_need_runtime(&self, module: usize) -> bool {
        self.nodes[module]
            .summary
            .definitions
            .values()
            .any(|definition| self.undefined_in(module, definition).is_some())
    }

    fn part_of(&self, modules: Vec<usize>) -> Part {
        let callees: BTreeSet<_> = modules.iter().flat_map(|&module| &self.callees[module]).copied().collect();
        let helpers = callees.into_iter().filter(|&callee| !self.groups.is_joined(callee, modules[0])).collect();
        Part { modules, helpers }
    }

    /// Host code reaches a managed variable through its own module's registration.
    fn follow_host(&mut self, module: usize) {
        for name in &self.nodes[module].host_symbols {
            for definer in self.definers.get(name.as_str()).cloned().unwrap_or_default() {
                if self.definition((definer, name)).kind == Kind::Variable {
                    self.merge(module, definer, || {
                        format!("the host code of both names {}", demangle(name.as_bytes()))
                    });
                }
            }
        }
    }

    /// Merges `module` with the owners of the state that it reaches. Says why, if it must also stay
    /// with all that deal in function pointers.
    fn follow_state(&mut self, module: usize) -> Option<String> {
        let (nodes, label) = (self.nodes, &self.nodes[module].label);
        let mut cause = None;
        // Of an inline function, the whole link might take any module's copy.
        for symbol @ (owner, name) in self.reach(module, |from, name| self.all_definers(from, name)) {
            let definition = self.definition(symbol);
            let shown = || demangle(name.as_bytes());
            if nodes[owner].summary.is_opaque {
                self.merge(module, owner, || {
                    format!("{} is machine code, whose state cannot be told", nodes[owner].label)
                });
                cause = Some(format!("{} is machine code", nodes[owner].label));
                self.unprunable.push(module);
            } else if definition.kind == Kind::Variable {
                self.merge(module, owner, || format!("they share the variable {}", shown()));
            }
            for referred in &definition.references {
                for definer in self.all_definers(owner, referred) {
                    if self.definition((definer, referred)).kind == Kind::Kernel {
                        self.merge(module, definer, || {
                            format!("device code refers to the kernel {}", demangle(referred.as_bytes()))
                        });
                    }
                }
            }
            if !nodes[owner].summary.is_opaque
                && let Some(undefined) = self.undefined_in(owner, definition)
            {
                cause = Some(format!("{label} needs cudadevrt for {}", demangle(undefined.as_bytes())));
                self.unprunable.push(module);
            } else if definition.is_indirect && cause.is_none() {
                cause = Some(format!("{} has one or a virtual call", shown()));
            }
            self.unprunable.dedup();
        }
        cause
    }

    /// All that the kernels and the variables' initial values of `module` lead to, in a stable order.
    fn reach(&self, module: usize, definers: impl Fn(usize, &str) -> Vec<usize>) -> Vec<Symbol<'n>> {
        let roots = self.nodes[module].summary.definitions.iter().flat_map(|(name, definition)| {
            let owners = match definition.kind {
                Kind::Stateless => Vec::new(),
                Kind::Kernel => [vec![module], definers(module, name)].concat(),
                Kind::Variable => vec![module],
            };
            owners.into_iter().map(|owner| (owner, name.as_str()))
        });
        let definers = &definers;
        closure(roots, |symbol @ (from, _)| {
            let names = self.definition(symbol).references.iter();
            names.flat_map(move |name| definers(from, name).into_iter().map(|owner| (owner, name.as_str())))
        })
    }

    fn definition(&self, (module, name): (usize, &str)) -> &'n Definition {
        &self.nodes[module].summary.definitions[name]
    }

    fn all_definers(&self, from: usize, name: &str) -> Vec<usize> {
        match self.nodes[from].summary.definitions.get(name) {
            Some(own) if own.linkage == Linkage::Local => vec![from],
            _ => self.definers.get(name).cloned().unwrap_or_default(),
        }
    }

    /// The strong definition, else the module's own, else any.
    fn chosen_definer(&self, from: usize, name: &str) -> Option<usize> {
        let rank = |&definer: &usize| (self.definition((definer, name)).linkage != Linkage::Strong, definer != from);
        self.all_definers(from, name).into_iter().min_by_key(rank)
    }

    fn undefined_in(&self, module: usize, definition: &'n Definition) -> Option<&'n String> {
        let summary = &self.nodes[module].summary;
        definition.references.iter().find(|name| {
            let is_defined = summary.definitions.contains_key(*name) || self.definers.contains_key(name.as_str());
            !is_defined && !FROM_DRIVER.contains(&name.as_str()) && !summary.dynamic_shared.contains(*name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELPER: &str = ".global .u32 state; .visible .func pure() {} .visible .func get() { ld.u32 %r, [state]; }
        .visible .func apply() { call %rd1; }";

    /// A module with a kernel that calls `function`.
    fn caller(kernel: &str, function: &str) -> String {
        format!(".extern .func {function}(); .visible .entry {kernel}() {{ call {function}; }}")
    }

    fn nodes(modules: &[&str]) -> Vec<Node> {
        let summary = |ptx| Summary::of_ptx(&format!(".version 8.0\n{ptx}")).unwrap();
        modules.iter().map(|ptx| Node { label: "m".into(), summary: summary(ptx), host_symbols: Vec::new() }).collect()
    }

    /// Each part as its modules, `+`, and its helpers.
    fn parts(nodes: &[Node]) -> String {
        let digits = |modules: &[usize]| modules.iter().map(usize::to_string).collect::<String>();
        let parts = Partition::of(nodes).unwrap().parts();
        parts
            .iter()
            .map(|part| format!("{}+{}", digits(&part.modules), digits(&part.helpers)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn only_what_reaches_the_state_stays_with_it() {
        let modules = [HELPER, &caller("a", "pure"), &caller("b", "get"), &caller("c", "get")];
        assert_eq!(parts(&nodes(&modules)), "023+ 1+0");
    }

    #[test]
    fn pointers_meet_in_one_part() {
        let takes = ".extern .func pure(); .visible .global .u64 pointer = pure;";
        assert_eq!(parts(&nodes(&[HELPER, takes, &caller("a", "apply"), &caller("b", "pure")])), "0+ 12+0 3+0");
    }

    #[test]
    fn users_of_cudadevrt_meet_and_take_in_their_helpers() {
        let both = caller("a", "cudaLaunchDevice") + &caller("b", "pure");
        let modules = [HELPER, &both, &caller("c", "cudaGetDevice"), &caller("d", "vprintf")];
        assert_eq!(parts(&nodes(&modules)), "012+ 3+");
    }

    #[test]
    fn inline_functions_share_their_statics_and_strong_definitions_win() {
        let inline = ".weak .global .u32 count; .weak .func next() { ld.u32 %r, [count]; }";
        let user = |kernel| format!("{inline} .entry {kernel}() {{ call next; }}");
        assert_eq!(parts(&nodes(&[&user("a"), &user("b")])), "01+");
        assert_eq!(parts(&nodes(&[".weak .func f() {} .entry a() { call f; }", ".visible .func f() {}"])), "0+1");
        assert!(Partition::of(&nodes(&[HELPER, HELPER])).is_err());
    }

    #[test]
    fn host_code_stays_with_the_variables_that_it_names() {
        let mut nodes = nodes(&[".visible .global .u32 managed;", ".entry a() {}", ""]);
        assert_eq!(parts(&nodes), "0+ 1+");
        nodes[2].host_symbols.push("managed".into());
        assert_eq!(parts(&nodes), "02+ 1+");
    }
}
