//! What the name of a file suggests.

use crate::base::text::{base_name, path};

/// Splits `libx.so.1` into `x` and `so.1`, and `libx.alt.a` into `x.alt` and `a`.
pub(crate) fn split_file_name(file_name: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = file_name.strip_prefix(b"lib")?;
    let mut splits = memchr::memchr_iter(b'.', rest).map(|dot| (&rest[..dot], &rest[dot + 1..]));
    splits.find(|&(_, ending)| ending == b"a" || ending == b"so" || ending.starts_with(b"so."))
}

/// Whether `file_name` is one of the objects that a compiler driver puts around a link.
pub(crate) fn is_startup_file(file_name: &[u8]) -> bool {
    matches!(
        file_name.strip_suffix(b".o").unwrap_or_default(),
        b"crt1"
            | b"Scrt1"
            | b"rcrt1"
            | b"gcrt1"
            | b"crti"
            | b"crtn"
            | b"crtfastmath"
            | b"crtbegin"
            | b"crtbeginS"
            | b"crtbeginT"
            | b"crtend"
            | b"crtendS"
    )
}

pub(crate) fn is_system_file(file_name: &[u8]) -> bool {
    let library = split_file_name(base_name(path(file_name)));
    is_startup_file(file_name)
        || file_name.starts_with(b"ld-linux")
        || library.is_some_and(|(name, _)| is_system_library(name))
}

pub(crate) fn is_system_library(name: &[u8]) -> bool {
    matches!(
        name,
        b"c" | b"m"
            | b"dl"
            | b"rt"
            | b"pthread"
            | b"util"
            | b"gcc"
            | b"gcc_s"
            | b"gcc_eh"
            | b"stdc++"
            | b"c++"
            | b"c++abi"
            | b"gfortran"
            | b"quadmath"
            | b"gomp"
            | b"atomic"
    )
}
