//! `CUDALD_REMOVE=duplicates`: which file keeps each kernel that several have.

use crate::base::Diagnostic;
use crate::base::text::{count, list};
use crate::cmdline::Flavor;
use crate::device::fatbin::Fatbin;
use crate::device::fold::registration::{self, END, Fold, REGISTER, kernel_of};
use crate::device::module::{LINKED_CODE, MODULE_CODE, fatbins_in, module_ids};
use crate::device::{fold, libraries, objects};
use crate::facts::Context;
use crate::formats::Elf;
use crate::plan::{Artifact, Change, Step};
use crate::resolve::{InputFile, Resolution};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

/// Through these, host code can set the attributes of a kernel.
const SETTERS: [&[u8]; 4] =
    [b"cudaFuncSetAttribute", b"cudaKernelSetAttributeForDevice", b"cudaGetFuncBySymbol", b"cudaGetKernel"];

/// The folding of one link.
#[derive(Default)]
pub(super) struct Folding<'a> {
    /// By the place of each object that changes.
    pub folds: BTreeMap<(&'a Path, Option<u64>), Fold>,
    /// Adds the hooks that the changed objects call.
    pub change: Option<Change<'a>>,
    /// The images from which no kernel is removed.
    whole: BTreeSet<String>,
}

impl<'a> Folding<'a> {
    pub(super) fn of(context: &Context<'a, '_>) -> Result<Self, Diagnostic> {
        let link = context.link;
        let (objects, fatbins): (Vec<&InputFile>, Vec<Fatbin>) = candidates(context).into_iter().unzip();
        let is_users = |unit: &&InputFile| libraries::of_file(unit.source.file.name()).is_none();
        let any_sets = link.units.iter().filter(is_users).any(|unit| sets_attributes(unit.elf));
        let mut folds: Vec<_> = (0..objects.len()).map(|number| Fold { number, ..Fold::default() }).collect();
        let (mut firsts, mut keepers) = (HashMap::default(), BTreeMap::new());
        for (number, kernels) in fold::separable_in_each(&fatbins).into_iter().enumerate() {
            let elf = objects[number].elf;
            let (stubs, sets) = (stubs_in(elf), sets_attributes(elf));
            for kernel in kernels {
                let Some(&Some((stub, is_own))) = stubs.get(&kernel.name) else { continue };
                // Files that share a stub share its attributes already. For others, a lower limit that
                // one file sets would make the launches of another fail.
                if is_own && (sets || any_sets && kernel.may_use_dynamic_shared_memory) {
                    continue;
                }
                let keeper = *firsts.entry((kernel.digest, is_own)).or_insert(number);
                if keeper != number {
                    folds[number].lost.insert(stub);
                    folds[keeper].adopts |= is_own;
                    keepers.extend(is_own.then_some(((number, stub), keeper)));
                }
            }
        }
        folds.retain(|fold| fold.adopts || !fold.lost.is_empty());
        if folds.is_empty() {
            return Ok(Self::default());
        }
        let changed: Vec<_> = folds.iter().map(|fold| (objects[fold.number].elf, fold)).collect();
        let hooks = compiled(context, registration::hooks(&changed, &keepers))?;
        let images = folds.iter().flat_map(|fold| &fatbins[fold.number].images);
        Ok(Self {
            whole: images.filter(|image| !fold::is_editable(image)).map(|image| image.name()).collect(),
            // Last on the line, its references to stubs pull no member.
            change: Some(Change::append_object(link, hooks)),
            folds: folds.into_iter().map(|fold| (objects[fold.number].source.place(), fold)).collect(),
        })
    }

    pub(super) fn copies(&self) -> usize {
        self.folds.values().map(|fold| fold.lost.len()).sum()
    }

    /// Completes "the device code is …".
    pub(super) fn action(&self) -> Option<String> {
        let rest =
            if self.whole.is_empty() { String::new() } else { format!(" except in its {} code", list(&self.whole)) };
        self.change.is_some().then(|| format!("rid of {}{rest}", count(self.copies(), "duplicate kernel")))
    }
}

/// The objects that nvcc compiled without `-rdc`, in the order of their constructors. The keeper comes
/// first, so that a file's static initializers find its kernels registered.
fn candidates<'l, 'a>(context: &Context<'a, 'l>) -> Vec<(&'l InputFile<'a>, Fatbin<'a>)> {
    let link: &'l Resolution = context.link;
    // A keeper that the linker leaves out would take the kernels of others with it.
    let knows_members = context.knows_members();
    let candidate = |(_, object): (usize, &'l InputFile<'a>)| {
        let (elf, input) = (object.elf, &link.inputs.files[object.input]);
        let [fatbin] = <[_; 1]>::try_from(Vec::from_iter(fatbins_in(elf, LINKED_CODE))).ok()?;
        let calls = |name: &str| elf.symbols().any(|symbol| symbol.is_needed() && symbol.name == name.as_bytes());
        let is_whole_program = elf.section(MODULE_CODE).is_none() && module_ids(elf).1.is_empty();
        let is_plain = is_whole_program && !elf.is_lto() && elf.section(b".init_array").is_some();
        let is_replaceable = !input.from_script && libraries::of_file(input.file.name()).is_none();
        let is_taken = knows_members || object.cause.is_none();
        (is_plain && is_replaceable && is_taken && calls(REGISTER) && calls(END)).then_some((object, fatbin))
    };
    let mut found: Vec<_> = link.objects().filter_map(candidate).collect();
    // The other linkers lay objects out in the order in which they take them.
    if link.line.flavor == Flavor::Mold {
        found.sort_by_key(|(object, _)| (object.input, object.source.place().1));
    }
    found
}

/// For each kernel that `elf` may launch, the number of its stub and whether that is the file's own.
/// `None` if two functions could be the stub.
fn stubs_in(elf: Elf) -> HashMap<Vec<u8>, Option<(usize, bool)>> {
    let mut stubs = HashMap::default();
    for (index, symbol) in (1..elf.symbol_count()).filter_map(|index| Some((index, elf.symbol_at(index)?))) {
        if symbol.is_function() && symbol.is_defined() && objects::is_identifier(symbol.name) {
            stubs.entry(kernel_of(&symbol)).and_modify(|stub| *stub = None).or_insert(Some((index, symbol.local)));
        }
    }
    stubs
}

fn sets_attributes(elf: Elf) -> bool {
    elf.symbols().any(|symbol| !symbol.is_defined() && SETTERS.contains(&symbol.name))
}

fn compiled<'a>(context: &Context<'a, '_>, hooks: registration::Hooks) -> Result<Artifact<'a>, Diagnostic> {
    // Tables for unwinding must not follow the start-up file that ends them.
    let flags =
        "-xc -fPIC -O1 -fno-stack-protector -fno-asynchronous-unwind-tables -fno-unwind-tables -c fold.c -o fold.o";
    let command = context.hardened_compiler()?.into_iter().chain(flags.split(' ').map(OsString::from)).collect();
    let steps = vec![
        Step::Write { contents: hooks.source.into(), to: "fold.c".into() },
        Step::Run { purpose: "compile the registration of folded kernels".into(), command },
    ];
    let needed = Vec::from_iter(hooks.needed.iter().map(String::as_str));
    let prediction = Some(objects::outline(context.link.target().machine(), &hooks.defined, &needed)?);
    Ok(Artifact { prediction, ..Artifact::new("the registration of folded kernels", "fold.o", steps) })
}
