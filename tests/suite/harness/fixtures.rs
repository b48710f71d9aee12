//! Compiled inputs. Each is made once, and kept in cargo's `target/tmp` from run to run.

use super::example::text_of;
use super::{Bench, project_dir};
use std::fs;
use std::path::{Path, PathBuf};

impl Bench {
    /// A directory in which `script` has run beside `sources`, which are names with their text.
    ///
    /// Tests share it, so they only read it. It is found again by the script, the sources and the
    /// test's toolkit, so the script may depend on nothing else that changes: not on cudald.
    #[track_caller]
    pub fn fixture(&self, sources: &[(&str, &str)], script: &str) -> PathBuf {
        let uses_toolkit = ["nvcc", "CUDA", "cuobjdump", "fatbinary", "nvlink", "ptxas", "clang"];
        let toolkit = uses_toolkit.iter().any(|word| script.contains(word)).then_some(&self.cuda.root);
        let key = blake3::hash(format!("{sources:?} {script:?} {toolkit:?}").as_bytes()).to_hex();
        let store = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures");
        let (dir, done) = (store.join(&key[..24]), store.join(format!("{}.done", &key[..24])));
        if done.exists() {
            return dir;
        }
        fs::create_dir_all(&store).unwrap();
        let lock = fs::File::create(dir.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        if !done.exists() {
            let _ = fs::remove_dir_all(&dir);
            fs::create_dir(&dir).unwrap();
            for (name, text) in sources {
                self.write(dir.join(name), text);
            }
            self.ok(&format!("cd {}\n{script}", shell_words::quote(dir.to_str().unwrap())));
            fs::write(done, "").unwrap();
        }
        dir
    }

    /// Copies `output` of [`Self::fixture`] to the same path in the working directory.
    #[track_caller]
    pub fn built(&self, output: &str, sources: &[(&str, &str)], script: &str) {
        self.copy_in(&self.fixture(sources, script).join(output), output);
    }

    /// Copies a file to `name` in the working directory.
    pub fn copy_in(&self, file: &Path, name: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::copy(file, path).unwrap();
    }

    /// Compiles some of `tests/cuda/NAME.cu` to `NAME.o`, as relocatable device code for sm_80.
    pub fn rdc(&self, names: &str) {
        self.nvcc(names, "-dc -arch=sm_80");
    }

    /// As [`Self::rdc`], with other flags.
    pub fn nvcc(&self, names: &str, flags: &str) {
        for name in names.split(' ') {
            self.nvcc_text(name, &text_of(&format!("tests/cuda/{name}.cu")), flags);
        }
    }

    /// Compiles `source` to `NAME.o`. It may include the files of `tests/cuda`.
    pub fn nvcc_text(&self, name: &str, source: &str, flags: &str) {
        let file = format!("{name}.cu");
        let included = included_by(source);
        let mut sources: Vec<_> = included.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        sources.push((&file, source));
        // A module's id hashes its source's path. This one is the same in every checkout.
        let origin = blake3::hash(format!("{flags} {source}").as_bytes()).to_hex();
        let nvcc = format!("nvcc -Xcompiler -fPIC -Xcudafe --orig_src_path_name=/{}/{file}", &origin[..8]);
        let dir = self.fixture(&sources, &format!("{nvcc} -I \"$PROJECT/tests/cuda\" {flags} {file} -o out.o"));
        self.copy_in(&dir.join("out.o"), &format!("{name}.o"));
    }

    /// Saves `source` as `file`, and compiles it with gcc to an object of the same stem.
    pub fn host(&self, file: &str, source: &str) {
        self.write(file, source);
        let compile = format!("gcc -fPIC -I \"$CUDA_INCLUDE\" -c {file}");
        if source.contains("#include \"") || source.contains(".incbin") {
            self.ok(&compile);
        } else {
            let object = Path::new(Path::new(file).file_name().unwrap()).with_extension("o");
            self.built(object.to_str().unwrap(), &[(file, source)], &compile);
        }
    }

    /// Compiles some of `tests/cuda/NAME.c` to `NAME.o`.
    pub fn gcc(&self, names: &str) {
        for name in names.split(' ') {
            let (file, source) = (format!("{name}.c"), text_of(&format!("tests/cuda/{name}.c")));
            let compile = format!("gcc -fPIC -I \"$CUDA_INCLUDE\" -c {file}");
            self.built(&format!("{name}.o"), &[(&file, &source)], &compile);
        }
    }
}

/// The files of `tests/cuda` that `source` includes, however indirectly, with their text.
fn included_by(source: &str) -> Vec<(String, String)> {
    let names = source.lines().filter_map(|line| line.trim().strip_prefix("#include \"")?.split('"').next());
    let mut files = Vec::new();
    for name in names {
        let Ok(text) = fs::read_to_string(project_dir().join("tests/cuda").join(name)) else { continue };
        files.extend(included_by(&text));
        files.push((name.to_owned(), text));
    }
    files
}
