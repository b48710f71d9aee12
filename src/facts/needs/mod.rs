//! The symbols that a link leaves unresolved, and who wants them.

mod intent;

use crate::base::text::{base_name, demangle, path};
use crate::cmdline::{Flavor, Name, is_system_input};
use crate::device::libraries::{self, CudaLibrary, is_cuda_symbol, is_registration_symbol};
use crate::device::module::WRAPPERS;
use crate::formats::{Contents, File, Source, Store};
use crate::plan::Premise;
use crate::plan::change::Keep;
use crate::resolve::{InputFile, Library, Resolution, Strength};
use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use std::cell::LazyCell;
use std::path::Path;

/// Under mold, the first user of a member need not be what pulled it, so such chains can loop.
const LONGEST_CHAIN: usize = 64;

/// An unresolved symbol.
#[derive(Clone)]
pub(crate) struct Need<'a> {
    pub symbol: &'a [u8],
    pub user: Source<'a>,
    /// The entry of the line after which a provider has to stand.
    pub entry: usize,
    /// The user is a shared library that does not name its provider.
    pub of_library: bool,
    /// The user is one of CUDA's libraries, has device code or lies in an archive that has, so whatever it needs is
    /// cudald's business.
    pub of_cuda_code: bool,
    /// A library that defines it and gets loaded only because another needs it.
    pub indirect: Option<&'a File>,
    /// A library of the user's that defines this name of CUDA's, such as a mock, and stands too early.
    pub own: Option<&'a File>,
    /// The link has device code or one of CUDA's libraries. Without either, a name proves nothing.
    pub in_cuda_link: bool,
    /// No linker removes the reference, so no trial has to show it.
    pub is_certain: bool,
    user_library: Option<&'static CudaLibrary>,
}

impl Need<'_> {
    /// What a repair or a finding about it rests on.
    pub(crate) fn premise(&self) -> Premise {
        if self.is_certain { Premise::Certain } else { Premise::Needed(self.symbol.into()) }
    }

    /// `--as-needed` drops a library that only another shared library uses.
    pub(crate) fn keep(&self) -> Keep {
        if self.of_library { Keep::Always } else { Keep::AsTheLineSays }
    }

    /// The CUDA library that the user belongs to.
    pub(crate) fn user_library(&self) -> Option<&'static CudaLibrary> {
        self.user_library
    }

    /// Whether cudald should supply it even from a library that is not CUDA's.
    pub(crate) fn is_ours(&self) -> bool {
        self.of_cuda_code || is_cuda_symbol(self.symbol)
    }

    /// Whether it is cudald's business that `library` would meet it. A user's own library is the
    /// linker's, even when it is device code that needs it.
    pub(crate) fn concerns(&self, library: &File, link: &Resolution) -> bool {
        let (store, options) = (link.store, &link.line.options);
        // A plug-in may expect a name that only looks like CUDA's from the program that loads it.
        let may_stay_undefined = options.shared && !options.no_undefined;
        libraries::of_input(library, store).is_some()
            || self.in_cuda_link && is_cuda_symbol(self.symbol) && !may_stay_undefined
            || self.of_cuda_code && is_host_runtime(library, store)
    }

    /// `main.o needs cudaMalloc`
    pub(crate) fn describe(&self) -> String {
        format!("{} needs {}", self.user.label(), demangle(self.symbol))
    }

    /// Evidence that `library` meets this need.
    pub(crate) fn evidence(&self, library: &File) -> Value {
        json!({
            "library": crate::base::text::unicode(library.name()),
            "symbol": demangle(self.symbol),
            "needed_by": self.user.label(),
        })
    }
}

/// Every need of `link`, in the order of the line.
pub(crate) fn find<'a>(link: &Resolution<'a>) -> Vec<Need<'a>> {
    let mut needs = of_objects(link);
    let of_objects = needs.len();
    needs.extend(of_libraries(link));
    if !needs.is_empty() {
        let mut providers: HashMap<_, _> = needs.iter().map(|need| (need.symbol, None)).collect();
        for library in &link.process().libraries {
            for symbol in library.elf.symbols().filter(|symbol| symbol.is_defined()) {
                providers.entry(symbol.name).and_modify(|provider| _ = provider.get_or_insert(library.file));
            }
        }
        let (in_cuda_link, own) = (has_cuda(link), own_definitions(link, &needs[..of_objects]));
        for need in &mut needs {
            need.in_cuda_link = in_cuda_link;
            need.user_library = libraries::of_input(need.user.file, link.store);
            need.indirect = providers[need.symbol];
            need.own = own.get(need.symbol).copied();
        }
    }
    let options = &link.line.options;
    let copies_needed = link.inputs.files.iter().any(|input| input.state.copy_needed);
    let indirect_suffices = options.shared && !options.no_undefined || copies_needed;
    let mut index = 0;
    needs.retain(|need| {
        index += 1;
        match index <= of_objects {
            true if need.indirect.is_some() && indirect_suffices => false,
            // GNU ld says "DSO missing from command line" before it collects sections.
            true if need.indirect.is_some() && link.line.flavor == Flavor::Bfd => true,
            true => link.reference_survives(need.symbol),
            false => need.indirect.is_none(),
        }
    });
    needs.sort_by_key(|need| (need.entry, need.symbol));
    needs
}

/// For the names of CUDA's among `needs`, the first of the user's own inputs that defines each.
fn own_definitions<'a>(link: &Resolution<'a>, needs: &[Need<'a>]) -> HashMap<&'a [u8], &'a File> {
    let names = needs.iter().map(|need| need.symbol);
    let mut open: HashSet<_> = names.filter(|name| is_cuda_symbol(name) && !link.symbol(name).hidden).collect();
    let mut found = HashMap::default();
    for file in link.inputs.files.iter().map(|input| input.file) {
        let is_library = || !matches!(file.contents(), Contents::Object(_));
        let is_own = || libraries::of_input(file, link.store).is_none() && !is_host_runtime(file, link.store);
        if !open.is_empty() && is_library() && is_own() {
            found.extend(
                file.definitions(link.store).into_iter().filter(|name| open.remove(name)).map(|name| (name, file)),
            );
        }
    }
    found
}

/// Whether the link has device code or one of CUDA's libraries, on the line or as a dependency.
pub(super) fn has_cuda(link: &Resolution) -> bool {
    let process = link.process();
    let mut files =
        link.inputs.files.iter().map(|input| input.file).chain(process.libraries.iter().map(|library| library.file));
    let mut code = link.units.iter().map(|unit| unit.elf).chain(process.libraries.iter().map(|library| library.elf));
    files.any(|file| libraries::of_input(file, link.store).is_some())
        || process.lost.iter().any(|&(_, soname)| libraries::of_file(path(soname)).is_some())
        || code.any(|elf| elf.section(WRAPPERS).is_some())
}

fn of_objects<'a>(link: &Resolution<'a>) -> Vec<Need<'a>> {
    let mut cuda_code = HashMap::default();
    let archives = LazyCell::new(|| cuda_archives(link));
    let open = link.symbols().filter(|(_, state)| state.definition.is_none() && !state.assigned);
    open.filter(|(name, _)| !is_linker_defined(name) && !is_registration_symbol(name))
        .filter_map(|(symbol, state)| {
            let (first, last) = state.users?;
            let mut users = [last, first].into_iter();
            let cuda_user =
                users.find(|&user| *cuda_code.entry(user).or_insert_with(|| serves_cuda(link, user, &archives)));
            let entry_of = |unit: u32| link.inputs.files[link.units[unit as usize].input].entry;
            Some(Need {
                symbol,
                user: link.units[cuda_user.unwrap_or(last) as usize].source,
                entry: entry_of(first).max(entry_of(last)),
                of_library: false,
                of_cuda_code: cuda_user.is_some(),
                indirect: None,
                own: None,
                in_cuda_link: false,
                is_certain: false,
                user_library: None,
            })
        })
        .collect()
}

/// Whether a unit is CUDA code, or a member of the host's runtime libraries that CUDA code pulled.
fn serves_cuda(link: &Resolution, unit: u32, archives: &HashSet<&Path>) -> bool {
    let puller = |unit: &&InputFile| {
        if !is_host_runtime(unit.source.file, link.store) {
            return None;
        }
        let (first_user, _) = link.symbol(unit.cause?).users?;
        link.units.get(first_user as usize)
    };
    let mut chain = std::iter::successors(link.units.get(unit as usize), puller).take(LONGEST_CHAIN);
    chain.any(|unit| {
        libraries::of_input(unit.source.file, link.store).is_some()
            || unit.elf.section(WRAPPERS).is_some()
            || archives.contains(unit.source.place().0)
    })
}

/// The archives from which the link takes CUDA code. Their other members count as such too, where the
/// link would fail for want of libstdc++. A shared library may leave that to its program.
fn cuda_archives<'a>(link: &Resolution<'a>) -> HashSet<&'a Path> {
    if link.line.options.shared && !link.line.options.no_undefined {
        return HashSet::default();
    }
    let calls_cuda = |name: &[u8]| {
        let definer = link.definer(name).map(|unit| link.units[unit].source.file);
        definer.is_some_and(|file| libraries::of_input(file, link.store).is_some())
    };
    let is_cuda = |unit: &&InputFile| {
        unit.elf.section(WRAPPERS).is_some()
            || unit.elf.symbols().any(|it| it.is_needed() && is_cuda_symbol(it.name) && calls_cuda(it.name))
    };
    let members = link.objects().map(|(_, unit)| unit).filter(|unit| unit.source.member.is_some());
    members.filter(is_cuda).map(|unit| unit.source.place().0).collect()
}

/// Whether `file` is the C library's or the compiler's. A project's own libutil.a lies beside neither.
fn is_host_runtime(file: &File, store: &Store) -> bool {
    // glibc's `libc.so` and `libm.a` are scripts, which name files of other names.
    let parts = ["libc_nonshared.", "libm-2.", "libmvec."];
    let landmarks = ["libc.so", "libc.so.6", "libc.a", "libgcc.a", "libstdc++.so", "libstdc++.a"];
    let has_the_name = parts.iter().any(|part| base_name(&file.path).starts_with(part.as_bytes()))
        || is_system_input(&Name::Path(file.path.clone()));
    has_the_name && landmarks.iter().any(|name| store.open(&file.path.with_file_name(name)).is_ok())
}

/// The CUDA symbols that loaded libraries want and the output does not export.
fn of_libraries<'a>(link: &Resolution<'a>) -> Vec<Need<'a>> {
    let process = link.process();
    // What a lost dependency would have defined cannot be known.
    let may_be_lost = |library: &Library, symbol: &[u8]| {
        process.lost.iter().any(|&(_, soname)| match libraries::of_file(path(soname)) {
            Some(lost) => libraries::suggest(symbol).contains(&lost),
            None => library.dynamic.needed.contains(&soname),
        })
    };
    let mut entries: Vec<_> = link.kept_libraries().map(|kept| link.inputs.files[kept.input].entry).collect();
    let mut needs = Vec::new();
    for (index, library) in process.libraries.iter().enumerate() {
        entries.extend(library.parent.map(|parent| entries[parent]));
        let wanted = library.elf.symbols().filter(|symbol| symbol.is_needed() && is_cuda_symbol(symbol.name));
        for symbol in wanted.filter(|symbol| !may_be_lost(library, symbol.name)) {
            let state = link.symbol(symbol.name);
            let in_output = state.definition.is_some_and(|(_, strength)| strength != Strength::Shared);
            if !in_output || state.hidden {
                needs.push(Need {
                    symbol: symbol.name,
                    user: Source::whole(library.file),
                    entry: entries[index],
                    of_library: true,
                    of_cuda_code: false,
                    indirect: None,
                    own: None,
                    in_cuda_link: false,
                    is_certain: false,
                    user_library: None,
                });
            }
        }
    }
    needs
}

fn is_linker_defined(name: &[u8]) -> bool {
    let prefixes = ["__start_", "__stop_", "__init_array_", "__fini_array_", "__preinit_array_", "__rela_iplt_"];
    let names = "_GLOBAL_OFFSET_TABLE_ _DYNAMIC __ehdr_start __executable_start __bss_start \
        _end _edata _etext etext end edata __TMC_END__";
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        || names.split(' ').any(|known| known.as_bytes() == name)
}

/// Some needs, ready to be looked for in files.
pub(crate) struct Wanted<'n, 'a>(HashMap<&'a [u8], &'n Need<'a>>);

impl<'n, 'a> Wanted<'n, 'a> {
    pub(crate) fn new(needs: impl IntoIterator<Item = &'n Need<'a>>) -> Self {
        Self(needs.into_iter().map(|need| (need.symbol, need)).collect())
    }

    /// Of the needs that `file` defines, the one that stands last on the line. A certain one comes first.
    pub(crate) fn met_by(&self, file: &'a File, store: &'a Store) -> Option<&'n Need<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let met = file.definitions(store).into_iter().filter_map(|name| self.0.get(name).copied());
        // A public name makes the better evidence.
        met.max_by_key(|need| {
            (need.is_certain, need.entry, is_cuda_symbol(need.symbol), std::cmp::Reverse(need.symbol))
        })
    }
}
