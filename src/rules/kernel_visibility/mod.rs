//! `kernel-visibility`: since CUDA 13 the host stub of a kernel template is local to its object,
//! and every kernel is hidden within its shared library.

mod stubs;

use super::{Proposal, Rule};
use crate::base::Diagnostic;
use crate::base::text::{brief_list, demangle};
use crate::device::fatbin::Fatbin;
use crate::device::libraries;
use crate::device::module::{LINKED_CODE, fatbins_in};
use crate::device::symbols::DeviceSymbols;
use crate::facts::Context;
use crate::facts::needs::Need;
use crate::formats::{Contents, Elf, File};
use crate::plan::Finding;

pub(crate) const RULE: Rule = Rule { repair, review, ..Rule::named("kernel-visibility") };

const GLOBAL_STUBS: &str = "-static-global-template-stub=false";
const VISIBLE_KERNELS: &str = "-device-entity-has-hidden-visibility=false";
const FIRST_RELEASE: u32 = 13;

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    stubs::repair(context, &fatal_needs(context))
}

/// The needs on which the link fails, and that may be kernels. A shared library may leave a
/// symbol undefined, unless it is hidden.
fn fatal_needs<'c, 'a>(context: &'c Context<'a, '_>) -> Vec<&'c Need<'a>> {
    let link = context.link;
    let options = &link.line.options;
    let forbids_undefined = (!options.shared || options.no_undefined) && !options.ignore_unresolved;
    let is_fatal = |need: &Need| link.symbol(need.symbol).hidden || forbids_undefined && need.indirect.is_none();
    let of_objects = context.needs().iter().filter(|need| need.in_cuda_link && !need.of_library);
    of_objects
        .filter(|need| !libraries::is_cuda_symbol(need.symbol) && need.user_library().is_none() && is_fatal(need))
        .collect()
}

/// The device symbols of `fatbin`. Its smallest image has every kernel.
fn symbols_of(fatbin: &Fatbin) -> DeviceSymbols {
    let mut symbols = DeviceSymbols::default();
    if let Some(Err(error)) = fatbin.smallest_readable().map(|image| symbols.read(image)) {
        tracing::debug!("a fatbin is passed over: {error:#}");
    }
    symbols
}

/// Whether `name` is a kernel that its source does not declare `static`.
fn is_public_kernel(symbols: &DeviceSymbols, name: &[u8]) -> bool {
    symbols.kernels.contains(name) && symbols.defines(name)
}

/// Explains the kernels that are undefined although a shared library on the line holds them.
fn review(context: &Context) -> Vec<Finding> {
    let link = context.link;
    let launches = |need: &&Need| {
        let is_launch = |name: &[u8]| name == b"__cudaPushCallConfiguration" || name.starts_with(b"cudaLaunch");
        link.symbol(need.symbol).hidden || need.user.elf().is_some_and(|elf| elf.symbols().any(|it| is_launch(it.name)))
    };
    let mut needs: Vec<_> = fatal_needs(context).into_iter().filter(launches).collect();
    let mut findings = Vec::new();
    for input in &link.inputs.files {
        let Contents::Shared(elf) = input.file.contents() else { continue };
        if needs.is_empty() || libraries::of_input(input.file, link.store).is_some() {
            continue;
        }
        let (mut held, mut is_recent) = (Vec::new(), false);
        for fatbin in fatbins_in(elf, LINKED_CODE) {
            let symbols = symbols_of(&fatbin);
            let before = held.len();
            held.extend(needs.extract_if(.., |need| is_public_kernel(&symbols, need.symbol)));
            is_recent |= held.len() > before && fatbin.toolkit_at_least().is_some_and(|it| it.major >= FIRST_RELEASE);
        }
        findings.extend(explain(context, input.file, elf, &held, is_recent));
    }
    findings
}

fn explain(context: &Context, library: &File, elf: Elf, needs: &[&Need], is_recent: bool) -> Option<Finding> {
    let is_exported = |need: &Need| elf.symbols().any(|symbol| symbol.name == need.symbol && symbol.is_defined());
    let is_hidden_by_user = |need: &Need| context.link.symbol(need.symbol).hidden;
    // An exported kernel that anyone may use is undefined for another reason, such as the order of the line.
    let needs: Vec<_> = needs.iter().filter(|need| !is_exported(need) || is_hidden_by_user(need)).collect();
    let (name, user) = (library.label(), needs.first()?.user.label());
    let kernels = brief_list(needs.iter().map(|need| demangle(need.symbol)));
    // Only a template's name is mangled with its return type.
    let has_template = needs.iter().any(|need| demangle(need.symbol).starts_with("void "));
    let flags = if has_template { format!("{VISIBLE_KERNELS} {GLOBAL_STUBS}") } else { VISIBLE_KERNELS.into() };

    let mut finding =
        Diagnostic::on_failure(format!("{user} cannot launch {kernels} in {name}, because of its hidden visibility"));
    if needs.iter().any(|need| !is_exported(need)) {
        finding = match is_recent {
            true => finding
                .detail(format!("{name} holds the kernel and does not export it, which is the default since CUDA 13"))
                .help(format!("compile the sources of {name} with nvcc {flags}")),
            false => finding.detail(format!("{name} holds the kernel and does not export it")).help(format!(
                "build {name} without -fvisibility=hidden, and let its version script export the kernel"
            )),
        };
    }
    if needs.iter().any(|need| is_hidden_by_user(need)) {
        finding = finding
            .detail(format!(
                "{user} declares it hidden, as nvcc does since CUDA 13, so no shared library can supply it"
            ))
            .help(format!("compile {user} with nvcc {flags}"));
    }
    let runtime = "both must then use one shared libcudart; else launch the kernel from a function within the library";
    Some(needs[0].premise().finding(finding.help(runtime)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};

    fn findings(library: Binary, line: &str) -> String {
        let user = Binary::whole_program(&[90], "").needs("kernel __cudaPushCallConfiguration");
        FakeMachine::default()
            .file("use.o", user)
            .file("libk.so", library.into_shared("libk.so"))
            .reviewed(review, line)
    }

    #[test]
    fn names_the_library_that_holds_a_public_kernel() {
        let library = |ptx| Binary::whole_program(&[90], ptx);
        let public = || library(".visible .entry kernel(\n");
        assert!(findings(public(), "use.o libk.so").contains("use.o cannot launch kernel in libk.so"));
        assert_eq!(findings(public(), "-shared use.o libk.so"), "");
        assert_eq!(findings(public().defines("kernel"), "use.o libk.so"), "");
        assert_eq!(findings(library(".entry kernel(\n"), "use.o libk.so"), "");
    }
}
