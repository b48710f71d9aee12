//! The attributes of a cubin's `.nv.info` sections, and which of their words are numbers of symbols.

pub(super) const SHT_INFO: u32 = 0x7000_0000;

/// The format whose value follows the attribute's four bytes, and has the length that they give.
const SIZED: u8 = 4;
const HEADER: usize = 4;
/// The bank of parameters, the sizes of frame and stack, and the count of registers.
const START_WITH_SYMBOL: [u8; 5] = [0x0a, 0x11, 0x12, 0x23, 0x2f];
const EXTERNS: u8 = 0x0f;
/// Launch bounds, parameters, offsets of instructions, workarounds, versions and annotations.
const WITHOUT_SYMBOL: [u8; 26] = [
    0x05, 0x10, 0x17, 0x1c, 0x1d, 0x1e, 0x25, 0x27, 0x28, 0x29, 0x2d, 0x2e, 0x31, 0x34, 0x36, 0x37, 0x39, 0x3d, 0x3f,
    0x40, 0x44, 0x45, 0x46, 0x47, 0x55, 0x66,
];

/// One attribute, in three parts.
pub(super) struct Attribute {
    pub header: [u8; HEADER],
    pub symbols: Vec<usize>,
    pub rest: Vec<u8>,
}

/// `None` if one is damaged, or is unknown and so may name a symbol.
pub(super) fn attributes(mut data: &[u8]) -> Option<Vec<Attribute>> {
    let mut all = Vec::new();
    while !data.is_empty() {
        let (&header @ [format, kind, low, high], after) = data.split_first_chunk()?;
        let length = if format == SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
        let value;
        (value, data) = after.split_at_checked(length)?;
        let symbols = match kind {
            _ if format != SIZED || WITHOUT_SYMBOL.contains(&kind) => 0,
            _ if START_WITH_SYMBOL.contains(&kind) => size_of::<u32>(),
            EXTERNS if length.is_multiple_of(size_of::<u32>()) => length,
            _ => return None,
        };
        let (symbols, rest) = value.split_at_checked(symbols)?;
        let symbols = symbols.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize).collect();
        all.push(Attribute { header, symbols, rest: rest.into() });
    }
    Some(all)
}

impl Attribute {
    /// Its bytes with other numbers of symbols; `None` if one of those has gone.
    pub(super) fn renumbered(&self, number: impl Fn(usize) -> Option<u32>) -> Option<Vec<u8>> {
        let mut bytes = self.header.to_vec();
        for &symbol in &self.symbols {
            bytes.extend(number(symbol)?.to_le_bytes());
        }
        bytes.extend(&self.rest);
        Some(bytes)
    }
}
