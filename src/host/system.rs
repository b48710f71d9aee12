//! The directories in which a machine keeps its libraries: this one, or one whose files lie in a sysroot.

use super::Target;
use crate::base::text::path;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

/// How deep `include` is followed in ld.so.conf.
const MAX_INCLUDE_DEPTH: u8 = 4;
/// As many as Linux follows in one path.
const MAX_SYMBOLIC_LINKS: usize = 40;

/// Debian's directory name for this machine's libraries.
pub(crate) fn multiarch() -> String {
    Target::HOST.multiarch()
}

/// The directories that the loader searches without being told.
pub(crate) fn system_dirs() -> &'static [PathBuf] {
    static DIRS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| System::new(Path::new("/"), Target::HOST).configured_dirs());
    &DIRS
}

/// The machine that a file is meant for. Its methods speak of paths as that machine does.
pub(crate) struct System {
    /// `None` for this machine's own files.
    sysroot: Option<PathBuf>,
    target: Target,
}

impl System {
    /// An empty `root` is this machine's.
    pub(crate) fn new(root: &Path, target: Target) -> Self {
        let is_own = root.components().all(|component| component == Component::RootDir);
        Self { sysroot: (!is_own).then(|| root.to_owned()), target }
    }

    /// Whether it is the machine that cudald runs on.
    pub(crate) fn is_host(&self) -> bool {
        self.sysroot.is_none() && self.target == Target::HOST
    }

    /// Where its absolute `path` lies on this machine.
    pub(crate) fn locate(&self, path: &Path) -> PathBuf {
        match (&self.sysroot, path.strip_prefix("/")) {
            (Some(root), Ok(below)) => root.join(below),
            _ => path.to_owned(),
        }
    }

    /// Follows the symbolic links of a path in the sysroot, where an absolute one starts at the sysroot.
    /// A path that this machine follows to the same file is returned as it is.
    pub(crate) fn follow_links(&self, located: &Path) -> PathBuf {
        let Some((root, below)) = self.sysroot.as_ref().and_then(|root| Some((root, located.strip_prefix(root).ok()?)))
        else {
            return located.to_owned();
        };
        let (mut done, mut rest, mut links, mut has_absolute) = (PathBuf::new(), below.to_owned(), 0, false);
        while let Some(first) = rest.components().next() {
            let mut after: PathBuf = rest.components().skip(1).collect();
            match first {
                Component::RootDir => (done, has_absolute) = (PathBuf::new(), true),
                Component::ParentDir => _ = done.pop(),
                Component::Normal(name) => match root.join(&done).join(name).read_link() {
                    Ok(target) if links < MAX_SYMBOLIC_LINKS => (after, links) = (target.join(after), links + 1),
                    _ => done.push(name),
                },
                _ => {}
            }
            rest = after;
        }
        if has_absolute { root.join(done) } else { located.to_owned() }
    }

    fn read(&self, file: &Path) -> Vec<u8> {
        super::read_file(&self.follow_links(file)).unwrap_or_default()
    }

    /// The directories that are built into its loader.
    pub(crate) fn default_dirs(&self) -> Vec<PathBuf> {
        let multiarch = self.target.multiarch();
        let mut dirs = Vec::from(["/lib", "/usr/lib"].map(|dir| Path::new(dir).join(&multiarch)));
        dirs.extend(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(PathBuf::from));
        if self.sysroot.is_none() && !self.is_host() {
            // Where Debian's cross compilers keep the target's libraries.
            dirs.push(Path::new("/usr").join(multiarch).join("lib"));
        }
        dirs
    }

    /// The directories of ld.so.conf, then the default ones.
    pub(crate) fn configured_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = Vec::new();
        self.read_configuration(&self.locate(Path::new("/etc/ld.so.conf")), MAX_INCLUDE_DEPTH, &mut dirs);
        dirs.extend(self.default_dirs());
        dirs
    }

    fn read_configuration(&self, file: &Path, depth: u8, dirs: &mut Vec<PathBuf>) {
        for line in String::from_utf8_lossy(&self.read(file)).lines() {
            let line = line.split('#').next().unwrap_or_default().trim();
            match line.strip_prefix("include ").map(str::trim) {
                Some(pattern) if depth > 0 => {
                    let base =
                        if pattern.starts_with('/') { self.locate(Path::new("/")) } else { file.with_file_name("") };
                    let base = PathBuf::from(glob::Pattern::escape(&base.to_string_lossy()));
                    let pattern = base.join(pattern.trim_start_matches('/'));
                    for included in glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten() {
                        self.read_configuration(&included, depth - 1, dirs);
                    }
                }
                None if line.starts_with('/') => dirs.push(line.into()),
                _ => {}
            }
        }
    }

    /// The sonames and paths in ld.so.cache, in its order; `None` without one.
    pub(crate) fn cached_libraries(&self) -> Option<Vec<(PathBuf, PathBuf)>> {
        parse_cache(&self.read(&self.locate(Path::new("/etc/ld.so.cache"))))
    }

    /// What its loader makes of `$LIB`: the directory of its C library, below the root or /usr.
    pub(crate) fn lib_token(&self) -> String {
        let is_home = |lib: &String| {
            let mut dirs = ["/usr", "/"].into_iter().map(|base| self.locate(&Path::new(base).join(lib)));
            // Arch Linux has lib64 as a mere link to lib.
            dirs.any(|dir| !dir.is_symlink() && self.follow_links(&dir.join("libc.so.6")).exists())
        };
        let debian = format!("lib/{}", self.target.multiarch());
        [debian.clone(), "lib64".into(), "lib".into()].into_iter().find(is_home).unwrap_or(debian)
    }

    /// What its loader makes of `$PLATFORM`.
    pub(crate) fn platform_token(&self) -> &'static str {
        let is_intel = || memchr::memmem::find(&self.read(Path::new("/proc/cpuinfo")), b"GenuineIntel").is_some();
        if self.capability_levels().contains(&"x86-64-v3") && is_intel() { "haswell" } else { self.target.name() }
    }

    /// The directories below `glibc-hwcaps` that its loader tries, best first. Only this machine's are known.
    pub(crate) fn capability_levels(&self) -> &'static [&'static str] {
        #[cfg(target_arch = "x86_64")]
        if self.is_host() {
            use std::arch::is_x86_feature_detected as has;
            let supported = [has!("avx512vl"), has!("avx2") && has!("bmi2"), has!("sse4.2")];
            return &["x86-64-v4", "x86-64-v3", "x86-64-v2"][supported.iter().take_while(|&&has| !has).count()..];
        }
        &[]
    }
}

/// Reads the format of glibc 2.2 and later. Before 2.32 it follows a table in the older one.
fn parse_cache(file: &[u8]) -> Option<Vec<(PathBuf, PathBuf)>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER_SIZE: usize = 48;
    const ENTRY_SIZE: usize = 24;
    const SONAME: usize = 4;
    const PATH: usize = 8;
    let cache = &file[memchr::memmem::find(file, MAGIC)?..];
    let word = |bytes: &[u8], offset: usize| Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize);
    let text = |entry, field| Some(path(cache.get(word(entry, field)?..)?.split(|&byte| byte == 0).next()?).to_owned());
    let entries = cache.get(HEADER_SIZE..)?.chunks_exact(ENTRY_SIZE).take(word(cache, MAGIC.len())?);
    entries.map(|entry| Some((text(entry, SONAME)?, text(entry, PATH)?))).collect()
}

/// Whether `dir` holds the system's or the host compiler's libraries, whatever else it holds.
pub(crate) fn is_system_dir(dir: &Path) -> bool {
    let Ok(real) = dir.canonicalize() else {
        return false;
    };
    let below_root = real.strip_prefix("/usr").or(real.strip_prefix("/")).unwrap_or(&real);
    let general = [format!("lib/{}", multiarch()), "lib".into(), "lib64".into()];
    general.iter().any(|general| below_root == Path::new(general)) || below_root.starts_with("lib/gcc")
}
