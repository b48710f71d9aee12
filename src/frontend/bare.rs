//! Which tool a bare `cudald ARGS…` stands in for. `docs/reference.md` states the rule.

use super::driver_line::{DriverLine, Language};
use super::response::{self, Dialect};
use super::{Item, LinkLine, Name, is_among, starts_with_any};
use crate::inputs::{Contents, File, is_startup_file};
use crate::resolve::Flavor;
use crate::text::base_name;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

const NVCC_FLAGS: &str = "-dlink -dlto -dc -rdc -gencode -Xcompiler -Xnvlink -ccbin -cudart -arch=sm_ -arch=compute_";
const DRIVER_FLAGS: &str = "-c -S -E -M -MM -p -pg -pthread -pipe -rdynamic -ansi -pedantic -v -### -Os -Og -Ofast \
    --coverage -nostartfiles -nodefaultlibs -nolibc -static-pie -w -";
const DRIVER_PREFIXES: &str = "-W -X -f -std -g -D -U -I -x -i -print- --print- -dump -static-lib -shared-lib -specs \
    --target --gcc- --ld-path -march -mtune -mcpu -m32 -m64 -mno- -B/ -B. -qversion";
/// ld's options that start like a driver's.
const LOOK_ALIKES: &str = "-fini -filter -format -init -i -x -X -gc-sections -ignore- -icf -image-base";
const LINKER_FLAGS: &str = "-r -i -T -e -V -m -h -soname -rpath -rpath-link -dynamic-linker -plugin -Map -( -b -x -X \
    -Bstatic -Bdynamic -Bsymbolic -Bsymbolic-functions -Bshareable -whole-archive -export-dynamic -gc-sections";
const LINKER_PREFIXES: &str = "-melf -maarch64 -soname= -rpath= -Map= -T";

/// The name of the tool to run.
pub fn tool_for(args: &[OsString]) -> &'static str {
    let args = response::expand(args, Dialect::Gnu).unwrap_or_else(|_| args.to_vec());
    let line = DriverLine::parse(&args);
    let has = |test: &dyn Fn(&[u8]) -> bool| line.flags.iter().any(|flag| test(flag.as_bytes()));
    let has_source = |language| line.sources.iter().any(|source| source.1 == language);
    if has(&|flag| starts_with_any(flag, NVCC_FLAGS)) || has_source(Language::Cuda) {
        return "nvcc";
    }
    let is_drivers = |flag: &[u8]| {
        let name = flag.split(|&byte| byte == b'=').next().unwrap_or_default();
        (is_among(flag, DRIVER_FLAGS) || starts_with_any(flag, DRIVER_PREFIXES)) && !is_among(name, LOOK_ALIKES)
    };
    let is_linkers = |flag: &[u8]| {
        is_among(flag, LINKER_FLAGS)
            || starts_with_any(flag, LINKER_PREFIXES)
            || flag.starts_with(b"--") && !starts_with_any(flag, "--sysroot --shared --static --version --help")
    };
    let for_driver = !line.sources.is_empty() || has(&is_drivers);
    let objects = Objects::of(&line);
    if !for_driver && (has(&is_linkers) || objects.has_startup) {
        return "ld";
    }
    let names = |library: &str| line.linker_args.iter().any(|arg| arg == library);
    let may_add_runtime = !has_source(Language::C) && !has(&|flag| is_among(flag, "-nodefaultlibs -nostdlib"));
    if has_source(Language::Fortran) || objects.needs_fortran && may_add_runtime && !names("-lgfortran") {
        "gfortran"
    } else if has_source(Language::Cxx) || objects.needs_cxx && may_add_runtime && !names("-lstdc++") {
        "c++"
    } else {
        "cc"
    }
}

/// What the objects and archives of a line say about the tool that they need.
#[derive(Default)]
struct Objects {
    has_startup: bool,
    needs_fortran: bool,
    needs_cxx: bool,
}

impl Objects {
    fn of(line: &DriverLine) -> Self {
        let mut objects = Self::default();
        for entry in LinkLine::parse(line.linker_args.clone(), Flavor::Bfd).entries {
            let Item::Input(Name::Path(path)) = entry.item else { continue };
            objects.has_startup |= is_startup_file(base_name(&path));
            let Ok(file) = File::open(&path) else { continue };
            match file.contents() {
                Contents::Object(elf) => elf.symbols().for_each(|it| objects.see(it.name, it.is_defined())),
                Contents::Archive(archive) => {
                    objects.needs_cxx |= archive.index().into_iter().flatten().any(|(name, _)| name.starts_with(b"_Z"));
                }
                _ => {}
            }
        }
        objects
    }

    fn see(&mut self, symbol: &[u8], is_defined: bool) {
        self.has_startup |= is_defined && symbol == b"_start";
        self.needs_fortran |= !is_defined && symbol.starts_with(b"_gfortran_");
        self.needs_cxx |= !is_defined && starts_with_any(symbol, "_Z __gxx_ __cxa_guard_");
    }
}
