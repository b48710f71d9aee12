//! The cache keys of a device link: all that its tools read, by content, and the identity of each tool.

use super::super::cache::Key;
use super::site::Site;
use super::{pack, stub};
use crate::base::settings::variable;
use crate::device::fatbin::{Fatbin, Image, Kind};
use crate::device::module::{LINKED_CODE, MODULE_CODE, MODULE_IDS, WRAPPERS};
use crate::formats::{Contents, Elf, Store};
use crate::host::jobs::Workers;
use crate::plan::{DeviceJob, Origin};
use crate::toolkit::nvlink::{NvlinkLine, Role, Selection};
use blake3::Hash;
use object::elf::EM_CUDA;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The variables that nvlink, libnvvm and ptxas read, apart from the search path.
const VARIABLES: [&str; 5] =
    ["LIBNVVM_NVVM_VERSION", "NV_NVVM_VERSION", "NVVM_IR_VER_CHK", "LLVM_OVERRIDE_PRODUCER", "CAN_FINALIZE_DEBUG"];

/// The keys of a device link as nvcc lists it. There are none without a cache.
pub(super) struct Keys {
    /// One for each nvlink command.
    pub nvlinks: Vec<Option<Hash>>,
    /// Whether the cache may have the finished object.
    pub may_be_stored: bool,
}

impl Keys {
    pub(super) fn of(site: &Site) -> Self {
        let commands = &site.commands.nvlinks;
        if site.cache.is_none() {
            return Self { nvlinks: vec![None; commands.len()], may_be_stored: false };
        }
        // The first task asks the host compiler about itself, while the others read the inputs.
        let store = Store::default();
        let key_of = |task: usize| match task.checked_sub(1) {
            None => site.stub_key.get_if_known(site),
            Some(index) => site.nvlink_key_with(&commands[index], &store),
        };
        let mut keys = Workers::acquire(commands.len() + 1).map(commands.len() + 1, key_of);
        Self { may_be_stored: keys.remove(0).is_some(), nvlinks: keys }
    }

    /// That of the finished object; `None` also if the stub's compile has to run. `method` tells apart
    /// the ways of linking that give other bytes.
    pub(super) fn whole(&self, site: &Site, job: &DeviceJob, method: &str) -> Option<Hash> {
        let mut key = Key::new("device link");
        key.add(method);
        for part in self.nvlinks.iter().chain(&[site.stub_key.get(site), pack::key(site, &site.commands.fatbinary)]) {
            key.add(part.as_ref()?.as_bytes());
        }
        if stub::has_debug_information(site) {
            key.add_words([std::env::current_dir().ok()?.into(), std::env::var_os("PWD").unwrap_or_default()]);
        }
        if let Origin::Injected(recipe) = &job.origin {
            key.add(recipe.exported.join(&0));
            recipe.keep_only_launched.iter().flatten().for_each(|kernel| key.add(kernel));
        }
        Some(key.finish())
    }
}

impl Site<'_> {
    /// Starts the key for a run of `program`; `None` without a cache.
    pub(super) fn key_for(&self, program: &OsStr) -> Option<Key> {
        self.cache?;
        let mut key = Key::new("run");
        key.add(&self.toolkit.banner);
        key.add_words(VARIABLES.map(|name| variable(name).unwrap_or_default()));
        key.add_program(self.watch.add(&self.commands.program(program, self.cwd)?));
        Some(key)
    }

    /// The key of an nvlink command. Of each module it holds only the code that nvlink takes for that architecture.
    pub(super) fn nvlink_key(&self, command: &[OsString]) -> Option<Hash> {
        self.nvlink_key_with(command, &Store::default())
    }

    fn nvlink_key_with(&self, command: &[OsString], store: &Store) -> Option<Hash> {
        let line = NvlinkLine::parse(command);
        let mut key = self.key_for(line.program)?;
        for argument in &line.arguments {
            let file = self.cwd.join(argument.path());
            match argument.role {
                Role::Output | Role::ModuleList | Role::ReportArch => {}
                Role::OptionsFile => key.add(std::fs::read(self.watch.add(&file)).ok()?),
                // The names of cudald's own files change from run to run.
                Role::Input | Role::NvvmDir if file.starts_with(self.dir) => {}
                _ => key.add_words(argument.words),
            }
            if argument.role == Role::NvvmDir {
                key.add_program(self.watch.add(&file.join("lib64/libnvvm.so")));
            }
        }
        for file in line.inputs(self.cwd).opened_if(|place| self.watch.add(place).exists()) {
            self.add_input(&mut key, &file, store, line.selection())?;
        }
        Some(key.finish())
    }

    /// Adds what nvlink reads of an object or an archive, which leaves out the host code.
    fn add_input(&self, key: &mut Key, path: &Path, store: &Store, selection: Option<Selection>) -> Option<()> {
        let file = store.open(self.watch.add(path)).ok()?;
        match file.contents() {
            Contents::Object(elf) => add_object(key, elf, selection),
            Contents::Archive(archive) => {
                for member in archive.members(store) {
                    let member = member?;
                    // The member of a thin archive has been opened by now, so the watch comes late for it.
                    if let Some(path) = member.own_path() {
                        let modified = self.watch.add(&path).metadata().ok()?.modified().ok()?;
                        if modified != store.open(&path).ok()?.modified {
                            return None;
                        }
                    }
                    key.add(member.name());
                    match Elf::parse(member.data) {
                        Some(elf) => add_object(key, elf, selection),
                        None => key.add(member.data),
                    }
                }
            }
            Contents::Shared(elf) if elf.machine() != EM_CUDA => key.add(elf.machine().to_le_bytes()),
            _ => key.add(file.data()),
        }
        key.add("end of input");
        Some(())
    }
}

/// Adds an object's device code and its lists of what the host code launches.
fn add_object(key: &mut Key, elf: Elf, selection: Option<Selection>) {
    if elf.machine() == EM_CUDA {
        return key.add(elf.data);
    }
    key.add(elf.machine().to_le_bytes());
    for section in elf.sections() {
        let is_read = [MODULE_CODE, MODULE_IDS].contains(&section.name) || section.name.starts_with(b".nvHR");
        if is_read || [LINKED_CODE, WRAPPERS].contains(&section.name) {
            key.add(section.name);
        }
        match selection {
            Some(selection) if section.name == MODULE_CODE => {
                let taken = entries_for(section.data, selection);
                taken.unwrap_or(vec![section.data]).into_iter().for_each(|entry| key.add(entry));
            }
            _ if is_read => key.add(section.data),
            _ => {}
        }
    }
    key.add("end of object");
}

/// The entries of a module that nvlink may take. `None`, for all, unless there is code for exactly the target.
fn entries_for(section: &[u8], Selection { target, lto }: Selection) -> Option<Vec<&[u8]>> {
    let fatbin = Fatbin::parse(section).filter(|first| first.bytes.len() == section.len())?;
    let wanted = if lto { Kind::Lto } else { Kind::Sass };
    fatbin.images.iter().find(|image| image.kind == wanted && image.arch == target)?;
    let mut entries = fatbin.entries().ok()?;
    let may_take =
        |image: &Image| image.kind == Kind::Tile || image.arch.number == target.number && (lto || image.kind == wanted);
    entries.retain(|entry| entry.images.iter().any(may_take));
    Some(entries.into_iter().map(|entry| entry.bytes).collect())
}
