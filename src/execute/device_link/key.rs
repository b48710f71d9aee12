//! Cache keys: everything that the bytes of a device link depend on, by content.

use crate::base::Arch;
use crate::base::settings::Engine;
use crate::device::fatbin::{Fatbin, Kind};
use crate::device::module::{LINKED_CODE, MODULE_CODE, MODULE_IDS};
use crate::formats::{Contents, Elf, File, Store};
use crate::host::{process, tool};
use crate::plan::{DeviceJob, Origin, Recipe};
use crate::toolkit::Toolkit;
use crate::toolkit::compiler::HostCompiler;
use crate::toolkit::listing::Commands;
use anyhow::Result;
use blake3::{Hash, Hasher};
use object::elf::EM_CUDA;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How much of each end of a program goes into its fingerprint.
const PROGRAM_SAMPLE: usize = 64 * 1024;

#[derive(Clone)]
pub(super) struct Key(Hasher);

/// The one architecture that an nvlink run is for.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub target: Arch,
    pub lto: bool,
}

impl Key {
    /// The key of `job`; `None` if its result depends on more than cudald can see.
    pub(super) fn of(job: &DeviceJob, engine: Engine, is_thin: bool) -> Result<Option<Hash>> {
        let key = match &job.origin {
            Origin::Injected(recipe) => Self::of_recipe(job, recipe)?,
            Origin::Requested(request) => Self::of_commands(job, &request.commands),
        };
        Ok(key.map(|mut key| {
            key.add([engine as u8, u8::from(is_thin)]);
            key.add(job.target.name());
            key.finish()
        }))
    }

    /// A recipe names its architectures and runs without nvcc's variables, so its line fixes its commands.
    fn of_recipe(job: &DeviceJob, recipe: &Recipe) -> Result<Option<Self>> {
        if recipe.options.iter().any(|option| option.as_bytes().contains(&b'/')) {
            return Ok(None);
        }
        let mut key = Self::new(job.toolkit);
        key.add_compiler(&HostCompiler::for_target(job.target)?.program, &[]);
        recipe.nvcc_command(job, Path::new("")).iter().for_each(|word| key.add(word.as_bytes()));
        for module in &job.modules {
            key.add(module.id);
            key.add(module.fatbin.bytes);
            key.add([u8::from(recipe.exported.contains(&module.id))]);
            if recipe.keep_only_launched.is_some() {
                key.add_object(module.elf, None);
            }
        }
        recipe.keep_only_launched.iter().flatten().for_each(|kernel| key.add(kernel));
        key.add_inputs(&recipe.device_runtime, &Store::default(), None);
        Ok(Some(key))
    }

    /// The commands that nvcc has listed, and the files that they open.
    fn of_commands(job: &DeviceJob, commands: &Commands) -> Option<Self> {
        let mut key = Self::new(job.toolkit);
        key.add_compiler(&commands.program(commands.stub.first()?, Path::new(""))?, &commands.settings);
        let stub = &commands.stub[..commands.stub.len() - 1];
        key.add_words(commands.nvlinks.iter().flatten().chain(&commands.fatbinary).chain(stub));
        if commands.have_debug_stub() {
            key.add(std::env::current_dir().ok()?.as_os_str().as_bytes());
        }
        key.add_inputs(commands.inputs().opened(), &Store::default(), None);
        Some(key)
    }

    /// Starts with the tools: the toolkit and cudald itself.
    pub(super) fn new(toolkit: &Toolkit) -> Self {
        let mut key = Self(Hasher::new());
        key.add(env!("CARGO_PKG_VERSION"));
        key.add(&toolkit.banner);
        let programs = ["nvlink", "fatbinary", "crt/link.stub"].map(|name| toolkit.program(name));
        for program in programs.iter().flatten() {
            key.add_program(program);
        }
        key
    }

    /// Adds one field. Its length goes in too, so that fields cannot run together.
    pub(super) fn add(&mut self, field: impl AsRef<[u8]>) {
        let field = field.as_ref();
        self.0.update(&field.len().to_le_bytes()).update(field);
    }

    /// A wrapper stays the same when the compiler behind it changes, so it is asked which that is.
    pub(super) fn add_compiler(&mut self, program: &Path, environment: &[(OsString, OsString)]) {
        self.add_program(program);
        if tool::is_wrapper(program) {
            let answer = process::ask(process::helper(program).arg("--version").envs(environment.iter().cloned()));
            self.add(answer.map(|run| run.stdout).unwrap_or_default());
        }
    }

    /// Hashing all of nvlink would cost more than a cached link does. Its size and both of its
    /// ends, with the headers, symbols and section table, tell builds apart.
    fn add_program(&mut self, path: &Path) {
        if let Ok(file) = File::open(path) {
            let (data, sample) = (file.data(), PROGRAM_SAMPLE.min(file.data().len()));
            self.add(data.len().to_le_bytes());
            self.add(&data[..sample]);
            self.add(&data[data.len() - sample..]);
        }
    }

    /// Adds the words of a command, without the names that change from run to run.
    pub(super) fn add_words<'w>(&mut self, words: impl IntoIterator<Item = &'w OsString>) {
        words.into_iter().for_each(|word| self.add(without_temporary_name(word.as_bytes())));
        self.add("end of command");
    }

    /// Adds what nvlink reads of objects and archives, which leaves out the host code.
    pub(super) fn add_inputs(
        &mut self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        store: &Store,
        selection: Option<Selection>,
    ) {
        for path in paths {
            match store.open(path.as_ref()).map(|file| (file, file.contents())) {
                Ok((_, Contents::Object(elf))) => self.add_object(elf, selection),
                Ok((_, Contents::Archive(archive))) => {
                    for member in archive.members(store) {
                        match member.and_then(|member| Elf::parse(member.data)) {
                            Some(elf) => self.add_object(elf, selection),
                            None => self.add("other member"),
                        }
                    }
                }
                Ok((_, Contents::Shared(elf))) if elf.machine() != EM_CUDA => self.add("shared library"),
                Ok((file, _)) => self.add(file.data()),
                Err(_) => {}
            }
            self.add("end of input");
        }
    }

    /// Adds an object's device code and its lists of what the host code launches.
    fn add_object(&mut self, elf: Elf, selection: Option<Selection>) {
        if elf.machine() == EM_CUDA {
            return self.add(elf.data);
        }
        for section in elf.sections() {
            let is_code = section.name == MODULE_CODE;
            if is_code || section.name == MODULE_IDS || section.name.starts_with(b".nvHR") {
                self.add(section.name);
                let sole = || Fatbin::parse(section.data).filter(|first| first.bytes.len() == section.data.len());
                match selection.filter(|_| is_code).and_then(|selection| Some((sole()?, selection))) {
                    Some((fatbin, selection)) => self.add_fatbin(&fatbin, selection),
                    None => self.add(section.data),
                }
            } else if section.name == LINKED_CODE {
                self.add(section.name);
            }
        }
        self.add("end of object");
    }

    /// Where there is code for exactly the target, nvlink takes that and the other architectures do not matter.
    pub(super) fn add_fatbin(&mut self, fatbin: &Fatbin, Selection { target, lto }: Selection) {
        let wanted = if lto { Kind::Lto } else { Kind::Sass };
        let is_exact = fatbin.images.iter().any(|image| image.kind == wanted && image.arch == target);
        let (true, Ok(entries)) = (is_exact, fatbin.entries()) else { return self.add(fatbin.bytes) };
        for entry in entries {
            if entry.images.iter().any(|image| image.arch.number == target.number && (lto || image.kind == wanted)) {
                self.add(entry.bytes);
            }
        }
    }

    pub(super) fn finish(&self) -> Hash {
        self.0.finalize()
    }
}

/// nvcc names a temporary file after its process and its output, and puts it last in a word.
fn without_temporary_name(word: &[u8]) -> &[u8] {
    let is_temporary = memchr::memmem::find(word, b"/tmpxft_").is_some();
    if is_temporary { word.split(|&byte| byte == b'/').next().unwrap_or_default() } else { word }
}
