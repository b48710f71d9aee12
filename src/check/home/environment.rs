//! A directory of Python packages, a conda environment, or both.

use super::requirements::CondaRecord;
use super::{Requirement, Tree};
use crate::base::limits::read_text;
use crate::base::text::{base_name, extension, show};
use crate::check::facts::is_nvidias;
use crate::formats::names::split_file_name;
use crate::toolkit::install::{glob_below, matches};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Where packages keep libraries that they, or those who depend on them, load by path before an extension needs them.
const PRELOADED: [&str; 10] = [
    "nvidia/*/lib",
    "nvidia/*/lib64",
    "nvidia/*/nvvm/lib64",
    "torch/lib",
    "tensorflow",
    "jaxlib",
    "tensorrt*_libs",
    "cu*/lib",
    "lib*/lib64",
    "lib*/lib",
];

pub(in crate::check) struct Environment {
    /// `site-packages`, or a directory like it.
    pub site: Option<PathBuf>,
    pub interpreter: Option<PathBuf>,
    /// See [`PRELOADED`].
    pub preloaded_dirs: Vec<PathBuf>,
    /// The libraries in `site`.
    pub tree: Option<Tree>,
    conda_prefix: Option<PathBuf>,
    installed: OnceLock<Vec<Installed>>,
}

struct Installed {
    name: String,
    /// Its shared libraries and extensions.
    files: HashSet<PathBuf>,
    requirements: Vec<Requirement>,
    is_condas: bool,
}

impl Installed {
    /// Whether it has brought relatives of the library `soname`, and no release of that one.
    fn does_without(&self, soname: &[u8]) -> bool {
        let (own, names) = (Requirement::parse(&self.name), || self.files.iter().map(base_name));
        let stem = |name| split_file_name(name).map(|(stem, _)| stem);
        own.holds(soname) && names().any(|name| own.holds(name)) && names().all(|name| stem(name) != stem(soname))
    }
}

/// What the directory of a file lies in.
#[derive(Default)]
struct Roots {
    site: Option<PathBuf>,
    conda_prefix: Option<PathBuf>,
}

impl Roots {
    fn above(dir: &Path) -> Self {
        let real = dir.canonicalize().unwrap_or_default();
        let find = |is_root: &dyn Fn(&Path) -> bool| {
            let root = real.ancestors().find(|above| is_root(above))?;
            // Messages name files as the user does, if that path leads there.
            let given = dir.ancestors().map(|above| if above == Path::new("") { Path::new(".") } else { above });
            let mut given = given.filter(|above| above.canonicalize().is_ok_and(|it| it == root));
            Some(given.next().unwrap_or(root).to_owned())
        };
        let is_site = |dir: &Path| matches!(base_name(dir), b"site-packages" | b"dist-packages");
        // `pip install --target` fills a directory of any name.
        let is_target = |dir: &Path| {
            let packages = ["torch/lib", "tensorflow/python", "jaxlib"];
            packages.iter().any(|it| dir.join(it).is_dir())
                || !matches(dir, "nvidia/*/lib").is_empty()
                || dir.read_dir().into_iter().flatten().flatten().any(|it| extension(&it.file_name()) == b"dist-info")
        };
        let site = find(&is_site).or_else(|| find(&is_target));
        Self { site, conda_prefix: find(&|dir| dir.join("conda-meta").is_dir()) }
    }
}

impl Environment {
    /// The innermost directory that makes `dir` part of an environment.
    pub(in crate::check) fn root_above(dir: &Path) -> Option<PathBuf> {
        let Roots { site, conda_prefix } = Roots::above(dir);
        site.or(conda_prefix)
    }

    /// The environment of a result of [`Self::root_above`].
    pub(in crate::check) fn at(root: &Path) -> Self {
        let Roots { site, conda_prefix } = Roots::above(root);
        let sites = site.iter().cloned().chain(site.as_deref().and_then(inherited_site));
        Self {
            interpreter: site.as_deref().and_then(interpreter),
            preloaded_dirs: sites.flat_map(|site| PRELOADED.map(|pattern| matches(&site, pattern))).flatten().collect(),
            tree: site.as_deref().map(Tree::below),
            site,
            conda_prefix,
            installed: OnceLock::new(),
        }
    }

    /// A package that should have brought the library `soname` which `user` needs, after the package that requires it.
    pub(in crate::check) fn promise_of(&self, soname: &[u8], user: &Path) -> Option<(&str, &str)> {
        let (installed, user) = (self.installed.get_or_init(|| self.read_records()), user.canonicalize().ok()?);
        // NCCL's package is installed as promised, even if it has never had a libnccl_ep.
        if is_nvidias(soname) && installed.iter().any(|package| package.does_without(soname)) {
            return None;
        }
        installed.iter().find_map(|package| {
            // conda has metapackages, which require what the files of another package need.
            let counts = |requirement: &Requirement| {
                package.files.contains(&user)
                    || package.is_condas && installed.iter().all(|other| other.name != requirement.name)
            };
            let mut requirements = package.requirements.iter().filter(|it| !it.is_optional && it.holds(soname));
            Some((package.name.as_str(), requirements.find(|it| counts(it))?.name.as_str()))
        })
    }

    fn read_records(&self) -> Vec<Installed> {
        let read = |file: PathBuf| read_text(&file).ok().flatten().unwrap_or_default();
        let libraries = |base: &Path, files: &mut dyn Iterator<Item = &str>| {
            let paths = files.filter(|file| file.contains(".so")).map(|file| base.join(file));
            paths.map(|path| path.canonicalize().unwrap_or(path)).collect()
        };
        let mut installed = Vec::new();
        if let Some(site) = &self.site {
            for dir in matches(site, "*.dist-info") {
                let record = String::from_utf8_lossy(&read(dir.join("RECORD"))).into_owned();
                installed.push(Installed {
                    name: show(dir.file_stem().unwrap_or_default()),
                    files: libraries(site, &mut record.lines().filter_map(|line| line.split(',').next())),
                    requirements: Requirement::of_wheel(&read(dir.join("METADATA"))),
                    is_condas: false,
                });
            }
        }
        if let Some(prefix) = &self.conda_prefix {
            for file in glob_below(prefix, "conda-meta/*.json") {
                let Ok(record) = serde_json::from_slice::<CondaRecord>(&read(file)) else { continue };
                installed.push(Installed {
                    files: libraries(prefix, &mut record.files.iter().map(String::as_str)),
                    requirements: record.requirements(),
                    name: record.name,
                    is_condas: true,
                });
            }
        }
        installed
    }
}

/// Splits `PREFIX/lib/python3.12/site-packages` into `PREFIX` and `python3.12`.
fn prefix_and_python(site: &Path) -> Option<(PathBuf, PathBuf)> {
    let split = |site: &Path| {
        let python = site.parent().filter(|dir| base_name(dir).starts_with(b"python"))?;
        Some((python.parent()?.parent()?.to_owned(), python.file_name()?.into()))
    };
    split(site).or_else(|| split(&site.canonicalize().ok()?))
}

fn interpreter(site: &Path) -> Option<PathBuf> {
    let (prefix, python) = prefix_and_python(site)?;
    let mut programs =
        [&python, Path::new("python3"), Path::new("python")].map(|it| prefix.join("bin").join(it)).into_iter();
    let program = programs.find(|program| program.is_file())?;
    // The loader takes $ORIGIN from the real path of a program.
    if program.is_symlink() { program.canonicalize().ok() } else { Some(program) }
}

/// The packages of the base installation, if a virtual environment is set to see them.
fn inherited_site(site: &Path) -> Option<PathBuf> {
    let (prefix, python) = prefix_and_python(site)?;
    let settings = String::from_utf8(read_text(&prefix.join("pyvenv.cfg")).ok()??).ok()?;
    let value = |name| settings.lines().filter_map(|it| it.split_once('=')).find(|(key, _)| key.trim() == name);
    if value("include-system-site-packages")?.1.trim() != "true" {
        return None;
    }
    Some(Path::new(value("home")?.1.trim()).with_file_name("lib").join(python).join("site-packages"))
}
