//! Compiling the modules that have only PTX for an architecture, side by side and cached one by one.
//!
//! nvlink would compile them in turn, each on its own. Here ptxas does that beforehand, and nvlink gets
//! copies of their objects with the cubins inside. `nvlink -r` could not do it: that fixes the addresses
//! of constants, as if no other module had any.

use super::site::Site;
use super::task::Task;
use crate::base::text::{os, show};
use crate::base::{Arch, Version};
use crate::device::fatbin::{self, Fatbin, Image, Kind};
use crate::device::module::MODULE_CODE;
use crate::formats::{Elf, File, patch};
use crate::host::jobs::Workers;
use crate::toolkit::nvlink::{NvlinkLine, Role};
use anyhow::{Context, Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The nvlink commands of a link whose PTX has been compiled.
pub(super) struct Compiled {
    pub nvlinks: Vec<Vec<OsString>>,
    /// The name of each copy, and of its original.
    names: Vec<(PathBuf, PathBuf)>,
    /// How many modules had PTX to compile, and how many of those came from the cache.
    pub modules: usize,
    pub reused: usize,
}

/// One module's PTX for one architecture.
struct Work<'f> {
    /// The indices of the nvlink command, and of the input.
    place: (usize, usize),
    target: Arch,
    object: Elf<'f>,
    image: Image<'f>,
}

/// `None` if there is no PTX to compile. After an error, nvlink should compile it.
pub(super) fn compile(site: &Site) -> Result<Option<Compiled>> {
    let lines: Vec<_> = site.commands.nvlink_lines().collect();
    let names: Vec<_> = lines[0].with(Role::Input).map(|input| input.path()).collect();
    let open = |name: &&Path| File::open(site.watch.add(&site.cwd.join(name))).ok();
    let files: Vec<_> = names.iter().map(open).collect();
    let mut work = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let Some(target) = line.selection().filter(|it| !it.lto).map(|it| it.target) else { return Ok(None) };
        for (input, file) in files.iter().enumerate() {
            if let Some(object) = file.as_ref().and_then(|file| Elf::parse(file.data()))
                && let Some(image) = ptx_for(object, site.toolkit.version, target)
            {
                work.push(Work { place: (index, input), target, object, image });
            }
        }
    }
    if work.is_empty() {
        return Ok(None);
    }
    let bears_on_ptx = |role| matches!(role, Role::Compiling | Role::Whole);
    if let Some(option) = lines[0].arguments.iter().find(|argument| bears_on_ptx(argument.role)) {
        bail!("nvlink would get {}, which may bear on how it compiles PTX", show(&option.words[0]));
    }
    let ptxas = Path::new(lines[0].program).with_file_name("ptxas").into_os_string();
    ensure!(build_of(site, &ptxas)? == build_of(site, lines[0].program)?, "ptxas is of another release than nvlink");

    work.sort_by_key(|work| std::cmp::Reverse(work.image.size));
    site.progress.begin("compiling PTX", work.len());
    let results = Workers::acquire(work.len()).map(work.len(), |index| work[index].run(site, &ptxas));
    let (mut copies, mut compiled) = (HashMap::default(), HashSet::default());
    for (Work { place, .. }, result) in work.iter().zip(results) {
        let (copy, is_reused) = result.with_context(|| format!("cannot compile {}", show(names[place.1])))?;
        copies.insert(*place, copy);
        if !is_reused {
            compiled.insert(place.1);
        }
    }
    let with_copies = |(index, line): (usize, &NvlinkLine)| {
        let mut inputs = 0..;
        line.replacing(|argument| match argument.role {
            Role::Input => Some(vec![copies.get(&(index, inputs.next()?))?.into()]),
            _ => None,
        })
    };
    let modules = HashSet::from_iter(copies.keys().map(|(_, input)| input)).len();
    Ok(Some(Compiled {
        nvlinks: lines.iter().enumerate().map(with_copies).collect(),
        names: copies.iter().map(|((_, input), copy)| (copy.clone(), names[*input].into())).collect(),
        modules,
        reused: modules - compiled.len(),
    }))
}

/// The last line of a program's banner. Some builds put a newer ptxas into their toolkit, which nvlink would not use.
fn build_of(site: &Site, program: &OsStr) -> Result<Vec<u8>> {
    let banner = site.run_ok(&[program.into(), "--version".into()])?.stdout;
    Ok(banner.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default().into())
}

/// The PTX that nvlink would compile for `target`, if there is no doubt about that.
fn ptx_for<'f>(object: Elf<'f>, release: Version, target: Arch) -> Option<Image<'f>> {
    let section = Some(object).filter(|elf| elf.is_relocatable())?.section(MODULE_CODE)?.data;
    let fatbin = Fatbin::parse(section).filter(|it| it.bytes.len() == section.len() && it.unknown.is_none())?;
    let best = *fatbin.best_in(release, target)?;
    let is_rival = |image: &&Image| match image.kind {
        Kind::Ptx => image.arch.number == best.arch.number,
        Kind::Sass => image.arch.number / 10 == target.number / 10 && image.arch.number <= target.number,
        Kind::Lto | Kind::Tile => true,
    };
    (best.kind == Kind::Ptx && !best.is_debug() && fatbin.images.iter().filter(is_rival).count() == 1).then_some(best)
}

impl Work<'_> {
    /// Returns the name of the object's copy, and whether its cubin came from the cache.
    fn run(&self, site: &Site, ptxas: &OsStr) -> Result<(PathBuf, bool)> {
        let file = |ending| site.own_file(format!("ptx{}.{}.{ending}", self.place.1, self.target));
        let options = self.image.ptxas_options().context("its PTX has no options")?;
        let options = options.split(|byte| b" \0".contains(byte)).filter(|word| !word.is_empty());
        let mut command = vec![ptxas.into(), format!("-arch={}", self.target).into(), OsString::from("-m64")];
        command.extend(options.map(|word| os(word).to_owned()));
        let code = self.image.code()?;
        let text = code.split(|&byte| byte == 0).next().unwrap_or_default();
        let key = site.key_for(&command[0]).map(|mut key| {
            key.add_words(&command);
            key.add(text);
            key.finish()
        });
        fs::write(site.cwd.join(file("ptx")), text)?;
        command.extend([file("ptx").into(), "-o".into(), file("cubin").into()]);
        let outcome = Task::ptxas(command, self.target, file("cubin"), key).run(site)?;
        // nvlink has its own words for the same message.
        ensure!(outcome.succeeded && outcome.messages.is_empty(), "{}", show(os(outcome.messages.trim_ascii())));

        let mut cubin = fs::read(site.cwd.join(file("cubin")))?;
        patch::pad(&mut cubin, 8);
        let entry = [fatbin::cubin_header(self.target, &cubin, false), cubin].concat();
        fs::write(site.cwd.join(file("o")), self.object_with(&[fatbin::header(entry.len()), entry].concat())?)?;
        Ok((file("o"), outcome.is_reused))
    }

    /// A copy of the object with another fatbin, which goes at its end.
    fn object_with(&self, fatbin: &[u8]) -> Result<Vec<u8>> {
        let header = self.object.section(MODULE_CODE).context("it has no device code")?.header;
        let mut copy = self.object.data.to_vec();
        let start = patch::pad(&mut copy, 8) as u64;
        let fields = [(&header.sh_offset, start), (&header.sh_size, fatbin.len() as u64)];
        patch::apply(&mut copy, fields.map(|(field, value)| patch::field(self.object, field, value)));
        copy.extend(fatbin);
        Ok(copy)
    }
}

impl Compiled {
    /// nvlink's `messages` with the originals' names for those of the copies.
    pub(super) fn with_original_names(&self, messages: &[u8]) -> Vec<u8> {
        let originals: HashMap<_, _> =
            self.names.iter().map(|(copy, name)| (copy.as_os_str().as_bytes(), name.as_os_str().as_bytes())).collect();
        let parts = messages.split(|&byte| byte == b'\'').map(|part| originals.get(part).copied().unwrap_or(part));
        Vec::from_iter(parts).join(&b'\'')
    }
}
