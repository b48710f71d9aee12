//! Leading the launch stubs of folded kernels to the file that keeps their code.
//!
//! The copy of a file that loses kernels calls a hook in place of `__cudaRegisterFunction`, which
//! skips them. A stub that all files share is then registered by the keeper alone. A file's own stub
//! gets a hidden name, and the keeper registers it too, in a hook that stands for `__cudaRegisterFatBinaryEnd`.
//! So a module is complete before the runtime can load it.

use crate::base::version::leading_number;
use crate::device::symbols::Names;
use crate::formats::{Elf, Symbol, patch};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::num::ParseIntError;
use std::str::FromStr;

pub(crate) const REGISTER: &str = "__cudaRegisterFunction";
pub(crate) const END: &str = "__cudaRegisterFatBinaryEnd";

const PRELUDE: &str = r#"#define HIDDEN __attribute__((visibility("hidden")))
#define PARAMETERS void **module, void (*stub)(void), const char *function, const char *name, int limit, \
    void *thread, void *block, void *block_size, void *grid_size, void *warp_size
#define ARGUMENTS module, stub, function, name, limit, thread, block, block_size, grid_size, warp_size
void __cudaRegisterFunction(PARAMETERS);
void __cudaRegisterFatBinaryEnd(void **module);
struct kernel { void (*stub)(void); const char *name; };
"#;

/// What happens to one object.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Fold {
    /// Tells its hooks from those of other objects.
    pub number: usize,
    /// Whether it registers the stubs of other objects.
    pub adopts: bool,
    /// The stubs of the kernels that it loses, as numbers in its symbol table.
    pub lost: BTreeSet<usize>,
}

/// The kernel that a host function is the launch stub of, if it is one. Only the host compiler marks
/// a static function's name with an `L`, which follows its namespaces.
pub(crate) fn kernel_of(stub: &Symbol) -> Vec<u8> {
    let mut rest = stub.name.strip_prefix(b"_ZN").or(stub.name.strip_prefix(b"_Z")).unwrap_or_default();
    while let Some((length, name)) = leading_number(rest) {
        rest = name.get(length as usize..).unwrap_or_default();
    }
    match rest {
        [b'L', after @ ..] => [&stub.name[..stub.name.len() - rest.len()], after].concat(),
        _ => stub.name.into(),
    }
}

impl Fold {
    fn stubs<'a>(&self, elf: Elf<'a>) -> impl Iterator<Item = (usize, Symbol<'a>)> {
        self.lost.iter().filter_map(move |&index| Some((index, elf.symbol_at(index)?)))
    }

    /// The kernels that `elf` loses.
    pub(crate) fn kernels(&self, elf: Elf) -> Names {
        self.stubs(elf).map(|(_, stub)| kernel_of(&stub)).collect()
    }

    fn hook(&self, function: &str) -> String {
        format!("cudald_fold_{}{function}", self.number)
    }

    /// The functions of the runtime that its hooks stand for.
    fn hooked(&self) -> impl Iterator<Item = &'static str> + use<> {
        [(!self.lost.is_empty(), REGISTER), (self.adopts, END)].into_iter().filter(|it| it.0).map(|it| it.1)
    }

    fn name_of(&self, index: usize, stub: &Symbol) -> String {
        match stub.local {
            true => format!("cudald_fold_{}_stub_{index}", self.number),
            false => String::from_utf8_lossy(stub.name).into(),
        }
    }

    /// A copy of `elf` that calls the hooks, and has names for its own stubs.
    pub(crate) fn hook_into(&self, elf: Elf) -> Option<Vec<u8>> {
        let renamed = self.hooked().map(|function| (function.as_bytes(), self.hook(function).into())).collect();
        let own = self.stubs(elf).filter(|(_, stub)| stub.local);
        patch::with_names(elf, renamed, own.map(|(index, stub)| (index, self.name_of(index, &stub).into())).collect())
    }
}

/// As the script of a dry run passes it on: its number, whether it adopts, and its stubs.
impl fmt::Display for Fold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.number, u8::from(self.adopts))?;
        self.lost.iter().try_for_each(|stub| write!(f, ":{stub}"))
    }
}

impl FromStr for Fold {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.split(':').map(str::parse);
        let mut next = || numbers.next().unwrap_or(Ok(0));
        Ok(Self { number: next()?, adopts: next()? != 0, lost: numbers.collect::<Result<_, _>>()? })
    }
}

/// The C source of the hooks, with the symbols that it defines and needs.
#[derive(Default)]
pub(crate) struct Hooks {
    pub source: String,
    pub defined: Vec<String>,
    pub needed: BTreeSet<String>,
}

/// `keepers` has, for the numbers of an object and of a stub that is its own, the object that keeps the kernel.
/// The stubs' names must be identifiers.
pub(crate) fn hooks(objects: &[(Elf, &Fold)], keepers: &BTreeMap<(usize, usize), usize>) -> Hooks {
    let mut hooks = Hooks { source: PRELUDE.into(), needed: [REGISTER.into()].into(), ..Hooks::default() };
    let Hooks { source, defined, needed } = &mut hooks;
    let mut adopted: BTreeMap<usize, String> = BTreeMap::new();
    for &(elf, fold) in objects.iter().filter(|(_, fold)| !fold.lost.is_empty()) {
        let mut lost = String::new();
        for (index, stub) in fold.stubs(elf) {
            let (function, symbol) = (format!("stub_{}_{index}", fold.number), fold.name_of(index, &stub));
            let _ = writeln!(source, "void {function}(void) __asm__(\"{symbol}\");");
            let _ = write!(lost, "{function}, ");
            needed.insert(symbol);
            if let Some(&keeper) = keepers.get(&(fold.number, index)) {
                let kernel = String::from_utf8_lossy(&kernel_of(&stub)).into_owned();
                let _ = writeln!(adopted.entry(keeper).or_default(), "    {{{function}, \"{kernel}\"}},");
            }
        }
        let hook = fold.hook(REGISTER);
        let _ = writeln!(
            source,
            "HIDDEN void {hook}(PARAMETERS) {{
  static void (*const lost[])(void) = {{{lost}0}};
  for (void (*const *it)(void) = lost; *it; ++it) if (*it == stub) return;
  {REGISTER}(ARGUMENTS);
}}"
        );
        defined.push(hook);
    }
    for (_, fold) in objects.iter().filter(|(_, fold)| fold.adopts) {
        let (hook, kernels) = (fold.hook(END), adopted.remove(&fold.number).unwrap_or_default());
        let _ = writeln!(
            source,
            "HIDDEN void {hook}(void **module) {{
  static const struct kernel adopted[] = {{\n{kernels}    {{0, 0}}}};
  for (const struct kernel *it = adopted; it->stub; ++it)
    {REGISTER}(module, it->stub, it->name, it->name, -1, 0, 0, 0, 0, 0);
  {END}(module);
}}"
        );
        defined.push(hook);
        needed.insert(END.into());
    }
    hooks
}
