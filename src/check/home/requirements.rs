//! What wheels and conda packages depend on, and which libraries such a dependency brings.

use crate::base::text::{is_among, path};
use crate::base::version::leading_number;
use crate::check::facts::is_nvidias;
use crate::device::libraries;
use serde::Deserialize;

/// The words of package names that differ from the names of their libraries, in lower case.
const LIBRARIES_BY_WORD: [(&str, &str); 17] = [
    ("runtime", "cudart"),
    ("cublas", "cublaslt nvblas"),
    ("cufft", "cufftw"),
    ("cusolver", "cusolvermg"),
    ("cutensor", "cutensormg"),
    ("cupti", "nvperf"),
    ("nvcc", "nvvm"),
    ("nvtx", "nvtoolsext"),
    ("npp", "nppc npps nppial nppicc nppidei nppif nppig nppim nppist nppisu nppitc"),
    ("tensorrt", "nvinfer nvonnxparser"),
    ("torch", "c10 shm caffe2"),
    ("pytorch", "torch c10 shm caffe2"),
    ("stdcxx", "stdc++"),
    ("gcc", "gomp atomic quadmath"),
    ("openmp", "gomp"),
    ("zlib", "z"),
    ("cudatoolkit", "cudart cublas cublaslt cufft curand cusolver cusparse nvrtc nvjpeg nvtoolsext nvvm"),
];

/// One dependency of a package.
#[derive(Clone)]
pub(in crate::check) struct Requirement {
    /// In lower case, with a wheel's extras: `cuda-toolkit[cudart]`.
    pub name: String,
    /// It is installed only with an extra.
    pub is_optional: bool,
}

/// A conda package's `info/index.json`, or its record in an environment.
#[derive(Deserialize)]
pub(super) struct CondaRecord {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    depends: Vec<String>,
    #[serde(default)]
    pub files: Vec<String>,
}

impl CondaRecord {
    pub(super) fn requirements(&self) -> Vec<Requirement> {
        self.depends.iter().map(|spec| Requirement::parse(spec)).collect()
    }
}

impl Requirement {
    /// Those in a wheel's `METADATA`.
    pub(in crate::check) fn of_wheel(metadata: &[u8]) -> Vec<Self> {
        let text = String::from_utf8_lossy(metadata);
        let headers = text.lines().take_while(|line| !line.is_empty());
        headers.filter_map(|line| line.strip_prefix("Requires-Dist:")).map(Self::parse).collect()
    }

    /// Those in a conda package's `info/index.json`.
    pub(in crate::check) fn of_conda(index: &[u8]) -> serde_json::Result<Vec<Self>> {
        Ok(serde_json::from_slice::<CondaRecord>(index)?.requirements())
    }

    pub(super) fn parse(spec: &str) -> Self {
        let (wanted, marker) = spec.split_once(';').unwrap_or((spec, ""));
        let wanted = wanted.trim();
        let end_of_name = || wanted.find(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter));
        let end = wanted.find(']').map(|at| at + 1).or_else(end_of_name).unwrap_or(wanted.len());
        Self { name: wanted[..end].to_ascii_lowercase(), is_optional: marker.contains("extra") }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let words = self.name.split(|letter: char| !letter.is_ascii_alphanumeric());
        words.map(|word| word.strip_prefix("lib").unwrap_or(word)).filter(|word| !word.is_empty())
    }

    /// Whether its name says that it holds the library `soname`.
    pub(in crate::check) fn holds(&self, soname: &[u8]) -> bool {
        let name = soname.strip_prefix(b"lib").unwrap_or(soname).to_ascii_lowercase();
        // libcudnn_ops.so.9 is cuDNN's, and libpython3.12.so is Python's.
        let first_word = name.split(|byte| b"._-".contains(byte)).next().unwrap_or_default();
        let without_number =
            &first_word[..first_word.iter().rposition(|it| !it.is_ascii_digit()).map_or(0, |at| at + 1)];
        let is_of_cuda = self.words().any(|word| word == "cuda");
        let names = |word: &str| {
            let mut aliases =
                LIBRARIES_BY_WORD.iter().filter(|(key, _)| *key == word && (is_of_cuda || word != "runtime"));
            !matches!(word, "cuda" | "nvidia") && [first_word, without_number].contains(&word.as_bytes())
                || aliases.any(|(_, libraries)| is_among(first_word, libraries))
        };
        self.words().any(names) && !self.is_for_another_cuda(soname)
    }

    /// Whether `soname` is there once it is installed. PyTorch depends on NVIDIA's libraries in turn, and loads them.
    pub(in crate::check) fn brings(&self, soname: &[u8]) -> bool {
        self.holds(soname) || matches!(self.name.as_str(), "torch" | "pytorch") && is_nvidias(soname)
    }

    /// `nvidia-cublas-cu12` has no libcublas.so.13.
    fn is_for_another_cuda(&self, soname: &[u8]) -> bool {
        let own = self.words().find_map(|word| word.strip_prefix("cu")?.parse::<u32>().ok());
        let number = soname.split(|&byte| byte == b'.').find_map(leading_number);
        libraries::of_file(path(soname)).is_some_and(|library| library.is_numbered_as_cuda())
            && own.zip(number).is_some_and(|(own, (major, _))| own != major)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_holds_the_libraries_of_its_name() {
        let cases = [
            ("nvidia-cuda-runtime-cu12 (>=12.1)", "libcudart.so.12", true),
            ("nvidia-cuda-runtime-cu12", "libcudart.so.13", false),
            ("cuda-toolkit[cublas, nvjitlink]==13.*; os_name == 'posix'", "libnvJitLink.so.13", true),
            ("nvidia_cudnn_cu13==9.1", "libcudnn_ops.so.9", true),
            ("nvidia-cusparse", "libcusparseLt.so.0", false),
            ("cuda-version >=12", "libcuda.so.1", false),
            ("libstdcxx-ng >=14", "libstdc++.so.6", true),
            ("libgcc >=14", "libgcc_s.so.1", true),
            ("python >=3.12", "libpython3.12.so.1.0", true),
            ("torch", "libc10_cuda.so", true),
            ("onnx-runtime", "libcudart.so.12", false),
        ];
        for (spec, soname, expected) in cases {
            assert_eq!(Requirement::parse(spec).holds(soname.as_bytes()), expected, "{spec} {soname}");
        }
    }
}
