//! Files that a rewritten line names and that cudald has to make, each as a list of steps.
//!
//! Execution runs the steps, and the dry run prints them. Every artifact gets a directory of its
//! own, to which the paths in its steps are relative.

use super::DeviceJob;
use crate::base::text::{base_name, os, path};
use crate::device::Module;
use crate::device::fold::registration::Fold;
use crate::device::shrink::{Policy, Surroundings};
use crate::formats::patch::Patch;
use crate::formats::{File, Source, archive_writer};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

/// The directory of an artifact that holds a smaller copy.
const SHRUNK: &str = "shrunk";

/// One action in the making of an artifact.
pub(crate) enum Step<'a> {
    MakeDir(PathBuf),
    Symlink {
        target: PathBuf,
        link: PathBuf,
    },
    Write {
        contents: Vec<u8>,
        to: PathBuf,
    },
    /// Gives an object or an archive member a file of its own.
    Extract {
        source: Source<'a>,
        to: PathBuf,
    },
    /// Writes some members of one archive as an archive of their own.
    Bundle {
        members: Vec<Source<'a>>,
        to: PathBuf,
    },
    /// Writes one module of a file that holds more, as an object for nvlink.
    ExtractModule {
        module: Box<Module<'a>>,
        to: PathBuf,
    },
    Patch {
        file: &'a File,
        patches: Vec<Patch>,
        to: PathBuf,
    },
    /// Runs a program. `purpose` completes "cannot …".
    Run {
        purpose: String,
        command: Vec<OsString>,
    },
    DeviceLink(Box<DeviceJob<'a>>),
    /// Writes a copy of an object, or of some members of an archive, with less device code.
    Shrink {
        file: &'a File,
        shrinking: Shrinking,
        to: PathBuf,
    },
}

/// Which parts of a file go into a smaller copy, and what is done to them.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Shrinking {
    pub policy: Policy,
    pub around: Surroundings,
    /// The offsets of the members to copy, in order; none for an object.
    pub members: Vec<u64>,
    /// The members, or 0 for an object, whose relocatable code no listed GPU can need.
    pub linked: Vec<u64>,
    /// The members, or 0 for an object, that lose or keep kernels of which there are copies.
    pub folds: BTreeMap<u64, Fold>,
}

impl Shrinking {
    pub(crate) fn fold_of(&self, source: &Source) -> Option<&Fold> {
        self.folds.get(&source.member_offset())
    }
}

/// A file that does not exist yet.
pub(crate) struct Artifact<'a> {
    /// What messages call it, since its path is a temporary one.
    pub label: PathBuf,
    /// The user's files that it is made from, for the dependency file.
    pub replaces: Vec<PathBuf>,
    pub steps: Vec<Step<'a>>,
    /// Where the steps leave it.
    pub output: PathBuf,
    /// What the argument that names it starts with, such as `@`.
    pub prefix: &'static str,
    /// An object with the symbols that the result of a [`Step::Run`] will have. Without one,
    /// planning waits until the step has run.
    pub prediction: Option<Vec<u8>>,
}

/// A file keeps its name, which some linkers write into the output.
fn file_name(name: &[u8]) -> PathBuf {
    let name = Some(base_name(path(name))).filter(|name| !name.is_empty());
    os(name.unwrap_or(b"member.o")).into()
}

/// The files that hold the bytes of `source`.
fn files_of(source: &Source) -> Vec<PathBuf> {
    std::iter::once(source.file.name().to_owned()).chain(source.member.and_then(|_| source.own_path())).collect()
}

impl<'a> Artifact<'a> {
    pub(crate) fn new(label: impl Into<PathBuf>, output: impl Into<PathBuf>, steps: Vec<Step<'a>>) -> Self {
        Self { label: label.into(), replaces: Vec::new(), steps, output: output.into(), prefix: "", prediction: None }
    }

    /// A file with these contents.
    pub(crate) fn written(label: &str, name: &str, contents: Vec<u8>) -> Self {
        Self::new(label, name, vec![Step::Write { contents, to: name.into() }])
    }

    /// An archive member as a file of its own.
    pub(crate) fn extracted(source: Source<'a>) -> Self {
        Self::renamed(source, file_name(source.name()))
    }

    /// Some members of the archive `file`, as an archive of the same name.
    pub(crate) fn bundled(file: &File, members: Vec<Source<'a>>) -> Self {
        let (name, replaces) = (file_name(base_name(&file.path)), members.iter().flat_map(files_of).collect());
        Self { replaces, ..Self::new(file.name(), name.clone(), vec![Step::Bundle { members, to: name }]) }
    }

    /// The bytes of `source` under another name.
    pub(crate) fn renamed(source: Source<'a>, name: PathBuf) -> Self {
        let steps = vec![Step::Extract { source, to: name.clone() }];
        Self { replaces: files_of(&source), ..Self::new(source.label(), name, steps) }
    }

    /// A copy of a file with some bytes changed.
    pub(crate) fn patched(file: &'a File, patches: Vec<Patch>) -> Self {
        let name = file_name(base_name(&file.path));
        let steps = vec![Step::Patch { file, patches, to: name.clone() }];
        Self { replaces: vec![file.name().to_owned()], ..Self::new(file.name(), name, steps) }
    }

    /// An `-flto` object as machine code. `command` is completed by `-o OUTPUT INPUT`.
    pub(crate) fn compiled(source: Source<'a>, mut command: Vec<OsString>) -> Self {
        let name = file_name(source.name());
        let (input, output) = (Path::new("in").join(&name), Path::new("out").join(&name));
        command.extend(["-o".into(), output.clone().into(), input.clone().into()]);
        let steps = vec![
            Step::MakeDir("in".into()),
            Step::MakeDir("out".into()),
            Step::Extract { source, to: input },
            Step::Run { purpose: format!("compile the -flto object {}", source.label()), command },
        ];
        Self { replaces: files_of(&source), ..Self::new(source.label(), output, steps) }
    }

    /// A smaller copy of `file`.
    pub(crate) fn shrunk(file: &'a File, shrinking: Shrinking) -> Self {
        let name = Path::new(SHRUNK).join(file_name(base_name(&file.path)));
        let steps = vec![Step::MakeDir(SHRUNK.into()), Step::Shrink { file, shrinking, to: name.clone() }];
        Self { replaces: vec![file.name().to_owned()], ..Self::new(file.name(), name, steps) }
    }

    /// The file that it is a smaller copy of, and how it is made.
    pub(crate) fn shrinks(&self) -> Option<(&'a File, &Shrinking)> {
        let Step::Shrink { file, shrinking, .. } = self.steps.last()? else { return None };
        Some((file, shrinking))
    }

    pub(crate) fn device_link(job: DeviceJob<'a>) -> Self {
        let replaces = job.modules.iter().flat_map(|module| files_of(&module.source)).collect();
        let steps = vec![Step::DeviceLink(Box::new(job))];
        Self { replaces, ..Self::new("the device link", super::recipe::OUTPUT, steps) }
    }

    /// The same for equal artifacts, so that none is made twice when a link is planned again.
    pub(crate) fn identity(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.steps)
    }

    /// The device link that it is, if it is one.
    pub(crate) fn job(&self) -> Option<&DeviceJob<'a>> {
        self.steps.iter().find_map(|step| if let Step::DeviceLink(job) = step { Some(&**job) } else { None })
    }

    /// Whether only making it shows exactly what it holds.
    pub(crate) fn is_computed(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Run { .. } | Step::DeviceLink(_)))
    }

    /// What planning reads in its place; `None` if that cannot be told beforehand.
    pub(crate) fn preview(&self) -> io::Result<Option<File>> {
        let bytes = match self.steps.last() {
            // It has the same symbols, and rules are to judge the device code that the user gave.
            Some(Step::Shrink { file, .. }) => return file.patched(&[]).map(Some),
            Some(Step::Patch { file, patches, .. }) => return file.patched(patches).map(Some),
            Some(Step::Extract { source, .. }) => match source.own_path() {
                Some(path) if !source.file.is_artifact() => return File::open(&path).map(Some),
                _ => Some(source.data.to_vec()),
            },
            Some(Step::Bundle { members, .. }) => {
                let mut archive = io::Cursor::new(Vec::new());
                archive_writer::copy(&mut archive, members)?;
                Some(archive.into_inner())
            }
            Some(Step::Write { contents, .. }) => Some(contents.clone()),
            Some(Step::DeviceLink(job)) => Some(job.preview().map_err(io::Error::other)?),
            _ => self.prediction.clone(),
        };
        Ok(bytes.map(|bytes| File::in_memory(&self.output, bytes)))
    }
}

impl Hash for Step<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::MakeDir(dir) => dir.hash(state),
            Self::Symlink { target, link } => (target, link).hash(state),
            Self::Write { contents, to } => (contents, to).hash(state),
            Self::Extract { source, to } => (source.place(), to).hash(state),
            Self::Bundle { members, to } => (Vec::from_iter(members.iter().map(Source::place)), to).hash(state),
            Self::ExtractModule { module, to } => (module.id, to).hash(state),
            Self::Patch { file, patches, to } => (&file.path, patches, to).hash(state),
            Self::Run { command, .. } => command.hash(state),
            Self::Shrink { file, shrinking, to } => (&file.path, shrinking, to).hash(state),
            Self::DeviceLink(job) => job.hash(state),
        }
    }
}
