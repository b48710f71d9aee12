//! The registration stub, compiled around a placeholder for the fatbin.

use super::pack::{IMAGE, LISTING};
use super::site::{Linked, Site, starts_with, value_of};
use crate::base::settings::variable;
use crate::base::text::{is_among, starts_with_any};
use crate::device::module::LINKED_CODE;
use crate::formats::{Elf, patch};
use crate::toolkit::nvlink::{NvlinkLine, Role};
use anyhow::{Context, Result, ensure};
use blake3::Hash;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

/// Starts each line of fatbinary's listing that holds bytes of the fatbin.
const DATA_LINE: &[u8] = b"\".quad ";

/// The compiler's options whose value is the next word.
const WITH_VALUE: &str = "-x -o -D -U -I -isystem -idirafter -iquote -isysroot -include -imacros -target --sysroot";
/// Starts of the options with which it writes only its object, and records in that neither the output's
/// name nor its line. Of the `-f` options, these are the ones that builds commonly have.
const PLAIN: &str = "-c -x -D -U -I -i -B -O -W -w -m -g -std= -stdlib= -pthread -pipe -pedantic -shared -rdynamic -l -L \
    --sysroot --target= --gcc-toolchain -fno- -fPI -fpi -fvisibility -fopenmp -fstack-protector -fstack-clash-protection \
    -fcf-protection -ffunction-sections -fdata-sections -fexceptions -frtti -fasynchronous-unwind-tables -funwind-tables \
    -fsanitize= -fdiagnostics-color -fdiagnostics-show -fcolor-diagnostics -fmessage-length -fmax-errors -ftemplate- \
    -ftree- -fwrapv -fstrict- -ffast-math -ffp-contract -funroll- -finline- -fomit-frame-pointer -fpermissive \
    -fsigned-char -funsigned-char -faligned-new -fsized-deallocation -fabi-version -ftls-model -ftrivial-auto-var-init \
    -ffile-prefix-map -fdebug-prefix-map -fmacro-prefix-map -Wp,-D -Wp,-U -Wa,--noexecstack -Wa,-m \
    -fuse-ld= -static -pie -no-pie -fsanitize-recover -fconstexpr- -fconcepts -fcoroutines -fcommon -fipa- -floop- \
    -fmerge- -frounding-math -funsafe-math -ffinite-math -fassociative-math -fexcess-precision -fstack-check";
/// The exceptions among those, unless a longer start above allows them.
const NOT_PLAIN: &str = "-Wa, -Wp, -gsplit-dwarf -grecord -gen- -mllvm -ivfs";

/// Whether the compile has no effect but its object, so that cudald may run it in its own way or skip it.
pub(super) fn is_plain(site: &Site) -> bool {
    let longest = |word: &[u8], starts: &str| {
        starts.split(' ').filter(|start| word.starts_with(start.as_bytes())).map(str::len).max()
    };
    // The source, `-o` and the output come last.
    let command = &site.commands.stub;
    let mut words = command[..command.len() - 3].iter().skip(1).map(|word| word.as_bytes());
    while let Some(word) = words.next() {
        if is_among(word, WITH_VALUE) {
            words.next();
        } else if longest(word, PLAIN) <= longest(word, NOT_PLAIN) {
            return false;
        }
    }
    // With either, gcc writes a dependency file.
    ["DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"].into_iter().all(|name| variable(name).is_none())
}

/// Debug information records the fatbin's size and the directory.
pub(super) fn has_debug_information(site: &Site) -> bool {
    site.commands.stub.iter().any(|word| starts_with(word, "-g"))
}

/// Whether the command asks for more warnings than the usual ones. clang also warns of options that it does not use.
pub(super) fn may_warn(site: &Site) -> bool {
    let asks = |word: &[u8]| starts_with_any(word, "-W -pedantic") && !starts_with_any(word, "-Wno- -Wl, -Wa, -Wp,");
    let command = &site.commands.stub;
    command[0].to_string_lossy().contains("clang") || command.iter().any(|word| asks(word.as_bytes()))
}

/// What nvlink writes for the stub to include.
pub(super) fn module_list(ids: &[&[u8]]) -> Vec<u8> {
    let mut text = format!("#define NUM_PRELINKED_OBJECTS {}\n", ids.len()).into_bytes();
    for id in ids {
        text.extend([b"DEFINE_REGISTER_FUNC(", *id, b")\n"].concat());
    }
    text
}

/// Puts a [`module_list`] where the stub includes it from.
pub(super) fn write_module_list(site: &Site, modules: &[u8]) -> Result<()> {
    let file = NvlinkLine::parse(&site.commands.nvlinks[0]).file(Role::ModuleList);
    Ok(fs::write(site.cwd.join(file.context("nvcc would not ask nvlink for its modules")?), modules)?)
}

/// The toolkit's stub for a [`module_list`], without debug information. An edit rarely changes that
/// list, so the cache often has it.
pub(super) fn for_modules(site: &Site, modules: &[u8]) -> Result<Vec<u8>> {
    // The listing of a fatbin without cubins is quicker, and need not wait for them.
    let mut fatbinary = site.commands.fatbinary.clone();
    fatbinary.retain(|word| !starts_with(word, IMAGE));
    let sources = super::pack::key(site, &fatbinary).map(|key| blake3::keyed_hash(key.as_bytes(), modules));
    reuse_or_compile(site, sources, || {
        write_module_list(site, modules)?;
        site.run_ok(&fatbinary)?;
        shorten_listing(site)?;
        Ok(site.commands.stub.clone())
    })
}

/// An object from the stub's compiler. `prepare` writes the sources, whose key is `sources`, and returns the command.
pub(super) fn reuse_or_compile(
    site: &Site,
    sources: Option<Hash>,
    prepare: impl FnOnce() -> Result<Vec<OsString>>,
) -> Result<Vec<u8>> {
    let key = || Some(blake3::keyed_hash(sources?.as_bytes(), site.stub_key.get(site)?.as_bytes()));
    let mut hold = if has_debug_information(site) { None } else { site.hold(key()) };
    if let Some([object]) = hold.as_mut().and_then(|hold| hold.read()) {
        tracing::debug!("cache: reusing the registration stub");
        return Ok(object);
    }
    let (mut command, output) = (prepare()?, site.own_file("stub.o"));
    command.pop();
    command.push(output.clone().into());
    // A compiler that has given a key takes gcc's options. With this one, the assembler starts at once.
    if hold.is_some() {
        command.push("-pipe".into());
    }
    // Its warnings could be about what cudald has changed.
    ensure!(site.run_ok(&command)?.stderr.is_empty(), "the host compiler warns of the registration stub");
    let object = fs::read(site.cwd.join(output))?;
    site.store(hold, &[&object]);
    Ok(object)
}

/// Blanks the data of fatbinary's listing after the first line.
pub(super) fn shorten_listing(site: &Site) -> Result<()> {
    let file = site.cwd.join(value_of(&site.commands.fatbinary, LISTING)?);
    let listing = fs::read(&file)?;
    let mut lines: Vec<_> = listing.split(|&byte| byte == b'\n').collect();
    let mut data = lines.iter_mut().filter(|line| line.starts_with(DATA_LINE));
    // On Arm, a section without data would lack the symbol that marks it as such.
    data.next().context("fatbinary's listing has an unknown form")?;
    data.for_each(|line| *line = &[]);
    // Overwriting a file would have ext4 write it to disk at once.
    fs::remove_file(&file)?;
    Ok(fs::write(file, lines.join(&b'\n'))?)
}

/// Writes the site's object: the compiled `stub` with `pieces`, end to end, for its placeholder. That is nvcc's own file.
pub(super) fn write_object(site: &Site, stub: &[u8], pieces: &[&[u8]]) -> Result<Linked> {
    let fatbin = pieces.iter().map(|&piece| piece.into()).collect();
    let object = Elf::parse(stub).and_then(|elf| patch::with_section(elf, LINKED_CODE, fatbin));
    let object = object.context("the compiled registration stub has no place for a fatbin")?;
    let mut file = fs::File::create(site.object())?;
    object.iter().try_for_each(|piece| file.write_all(piece))?;
    Ok(Linked::Object)
}
