//! Telling NVIDIA's link-time stubs from real libraries, and from a project's own mocks.

use crate::formats::{Elf, Symbol};

/// What the stubs of the toolkit's libraries and of NVML print when they are called.
const MESSAGES: [&str; 2] =
    ["You are running using the stub version of", "is a stub library that is attached only for"];
/// The largest stub, NPP's, has 60 kB of code.
const MOST_CODE: usize = 500_000;
/// The driver's stub has several hundred functions.
const FEWEST_DRIVER_FUNCTIONS: usize = 100;
/// Enough for a function that only returns a constant, with its prologue.
const FUNCTION_SIZE: usize = 16;
/// The instructions that load the result of a stubbed driver call: `CUDA_ERROR_STUB_LIBRARY` (34), or
/// -1, for x86-64, aarch64 and ppc64le.
const FAILURES: [&[u8]; 6] = [
    b"\xb8\x22\0\0\0",
    b"\xb8\xff\xff\xff\xff",
    b"\x40\x04\x80\x52",
    b"\x00\x00\x80\x12",
    b"\x22\x00\x60\x38",
    b"\xff\xff\x60\x38",
];

/// Whether a shared library is one of NVIDIA's stubs, which load and then fail every call.
pub fn is_stub(elf: Elf) -> bool {
    let Some(text) = elf.section(b".text").filter(|text| text.data.len() <= MOST_CODE) else {
        return false;
    };
    let holds = |data: &[u8], part: &[u8]| memchr::memmem::find(data, part).is_some();
    let constants = elf.section(b".rodata").map_or(&[][..], |section| section.data);
    let only_fails = |symbol: &Symbol| {
        let offset = symbol.value.checked_sub(text.address()).and_then(|offset| usize::try_from(offset).ok());
        let code = offset.and_then(|offset| text.data.get(offset..)).unwrap_or_default();
        FAILURES.iter().any(|failure| holds(&code[..code.len().min(FUNCTION_SIZE)], failure))
    };
    MESSAGES.iter().any(|message| holds(constants, message.as_bytes())) || {
        let functions: Vec<_> = elf.symbols().filter(|symbol| symbol.is_defined() && symbol.is_function()).collect();
        let starts_driver = functions.iter().any(|symbol| symbol.name == b"cuInit" && only_fails(symbol));
        starts_driver && functions.into_iter().filter(only_fails).count() >= FEWEST_DRIVER_FUNCTIONS
    }
}
