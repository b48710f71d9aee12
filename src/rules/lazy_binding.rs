//! `lazy-binding`: a program leaves the driver's functions undefined, to open the library itself,
//! and `-z now` makes the loader ask for them at start.
//!
//! `-z lazy` would cure it, but gives up hardening that the build asked for, so that is the user's choice.

use super::Rule;
use crate::base::Diagnostic;
use crate::base::text::{brief_list, demangle, show};
use crate::cmdline::LdOption;
use crate::device::libraries;
use crate::facts::Context;
use crate::plan::{Finding, Premise};

pub(super) const RULE: Rule = Rule { review, ..Rule::named("lazy-binding") };

fn review(context: &Context) -> Vec<Finding> {
    let (link, options) = (context.link, &context.link.line.options);
    // Whoever loads a shared library may have opened the driver by then.
    if options.shared || !options.ignore_unresolved && options.tolerated.is_empty() {
        return Vec::new();
    }
    if link.line.uses(&[LdOption::ZNow, LdOption::ZLazy]).last().is_none_or(|last| last.option == LdOption::ZLazy) {
        return Vec::new();
    }
    let open = link.symbols().filter(|(_, state)| state.users.is_some() && state.definition.is_none());
    let open =
        open.filter(|(name, state)| !state.assigned || options.tolerated.iter().any(|tolerated| tolerated == name));
    let open = open.map(|(name, _)| name).filter(|name| is_drivers(name) && link.reference_survives(name));
    let mut names: Vec<_> = open.collect();
    for library in if names.is_empty() { &[][..] } else { &link.process().libraries } {
        let defined: Vec<_> = library.elf.symbols().filter(|it| it.is_defined() && names.contains(&it.name)).collect();
        names.retain(|name| defined.iter().all(|symbol| symbol.name != *name));
    }
    // A linker may also bind it to address zero, with which the program starts.
    let is_sought = |name: &[u8]| {
        let name = name.to_vec();
        Premise::left_undefined("the loader will look for the driver's functions", move |symbol| symbol == name)
    };
    names.retain(|name| context.unless_refuted(is_sought(name)).is_some());
    names.sort_unstable();
    Vec::from_iter(names.first().map(|name| is_sought(name).finding(describe(&show(&options.output), &names))))
}

/// Whether `symbol` looks like NVML's or the driver's.
pub(crate) fn is_drivers(symbol: &[u8]) -> bool {
    libraries::is_cuda_symbol(symbol) && libraries::suggest(symbol).first().is_some_and(|library| library.is_driver())
}

/// The finding for a `program` that is bound at start and leaves `symbols` undefined.
pub(crate) fn describe(program: &str, symbols: &[&[u8]]) -> Diagnostic {
    let names = brief_list(symbols.iter().map(|symbol| demangle(symbol)));
    let library = symbols.iter().flat_map(|symbol| libraries::suggest(symbol)).next().map_or("cuda", |it| it.name);
    Diagnostic::warning(format!("{program} leaves {names} undefined, and -z now binds them as it is loaded"))
        .detail("the loader stops with `undefined symbol` before the program can open the library")
        .help(format!("end the link with -Wl,-z,lazy, or add -l{library} if it is to run only where a driver is"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};

    #[test]
    fn only_a_program_that_is_bound_at_start_fails() {
        let machine = FakeMachine::default()
            .file("main.o", Binary::object().needs("nvmlInit_v2"))
            .file("libnvidia-ml.so", Binary::shared("libnvidia-ml.so.1").defines("nvmlInit_v2"));
        let said = |flags| machine.reviewed(review, &format!("main.o --unresolved-symbols=ignore-all {flags}"));
        assert!(said("-z lazy -z now").contains("a.out leaves nvmlInit_v2 undefined"));
        for healthy in ["", "-z now -z lazy", "-z now -shared", "-z now libnvidia-ml.so"] {
            assert_eq!(said(healthy), "", "{healthy}");
        }
    }
}
