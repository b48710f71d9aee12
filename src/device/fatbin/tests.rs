use super::layout::{self, Field};
use super::*;

const CODES: [&[u8]; 3] = [b"one one one one\0", b"two two\0", b"three three three three\0"];

fn of_entries(entries: &[u8]) -> Vec<u8> {
    [&header(entries.len()), entries].concat()
}

fn plain_entry(index: usize) -> Vec<u8> {
    [&ptx_header(Arch::plain(80 + index as u32), (9, 5), CODES[index].len()), CODES[index]].concat()
}

/// `CODES` in one concatenated entry, laid out as fatbinary does.
fn concatenated() -> Vec<u8> {
    let (mut table, mut offset) = (Vec::new(), 0);
    for (index, code) in CODES.iter().enumerate() {
        let mut member = ptx_header(Arch::plain(80 + index as u32), (9, 5), code.len());
        layout::PAYLOAD_OFFSET.set(&mut member, offset);
        offset += code.len() as u64;
        table.extend(member);
    }
    let mut frame = zstd::bulk::compress(&CODES.concat(), 1).unwrap();
    let (exact, size) = (frame.len() as u32, table.len() as u32);
    frame.resize(frame.len().next_multiple_of(8), 0);
    let words =
        [0x101_0100, 72 + size, frame.len() as u32, 0, exact, 64, 1, 0, 0, 0, 0x8011, 0, 0, 0, offset as u32, 0];
    let header = words.into_iter().chain([3, 8 + size]).flat_map(u32::to_le_bytes);
    of_entries(&header.chain(table).chain(frame).collect::<Vec<_>>())
}

fn codes(bytes: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let fatbin = Fatbin::parse(bytes).unwrap();
    assert_eq!((fatbin.unknown, fatbin.bytes.len()), (None, bytes.len()));
    fatbin.images.iter().map(|image| (image.arch.number, image.code().unwrap().into_owned())).collect()
}

#[test]
fn every_selection_of_images_survives_every_packing() {
    let bytes = concatenated();
    let [entry] = &Fatbin::parse(&bytes).unwrap().entries().unwrap()[..] else { panic!("one entry") };
    assert_eq!(entry.images[1].ptxas_options(), Some(&b"--compile-only  "[..]));
    for packing in [Packing::Plain, Packing::Lz4(12), Packing::Zstd(19), Packing::quick(Compression::Zstd)] {
        for selection in 0..8 {
            let is_kept = |number: u32| selection >> (number - 80) & 1 == 1;
            let doubled = |code: &[u8]| code.repeat(2);
            let new = entry.rewritten(packing, |image, code| is_kept(image.arch.number).then(|| doubled(code).into()));
            let expected = (80..).zip(CODES.map(doubled)).filter(|&(number, _)| is_kept(number));
            assert_eq!(codes(&of_entries(&new.unwrap())), expected.collect::<Vec<_>>());
        }
    }
    let plain = entry.rewritten(Packing::Plain, |_, code| Some(code.into())).unwrap();
    assert_eq!(plain, [0, 1, 2].map(plain_entry).concat());
}

#[test]
fn what_is_new_is_unknown_and_cannot_be_rewritten() {
    let cases: [(Field, u64, Unknown); 7] = [
        (layout::KIND, 0x200, Unknown::Kind(0x200)),
        (layout::ENTRY_VERSION, 0x102, Unknown::EntryVersion(0x102)),
        (layout::FLAGS, 0x11 | 1 << 40, Unknown::Flags(1 << 40)),
        (layout::FLAGS, 0x1_0011, Unknown::Flags(0x1_0000)),
        (layout::FLAGS, 0x4011, Unknown::Compression(0x4000)),
        (layout::KEY, 7, Unknown::Layout),
        (layout::KIND, layout::KIND_CUBIN, Unknown::CubinVersion(9, 5)),
    ];
    for (field, value, unknown) in cases {
        let mut entry = plain_entry(1);
        field.set(&mut entry, value);
        let bytes = of_entries(&[plain_entry(0), entry].concat());
        let fatbin = Fatbin::parse(&bytes).unwrap();
        assert_eq!((fatbin.images.len(), fatbin.entries().err()), (1, Some(unknown)));
        assert_eq!(Fatbin::unknown_in(&[concatenated(), vec![0; 8], bytes].concat()), Some(unknown));
    }
    let mut bytes = concatenated();
    layout::VERSION.set(&mut bytes, 2);
    assert!(!Fatbin::parse(&bytes).unwrap().is_empty());
    assert_eq!(Fatbin::unknown_in(&bytes), Some(Unknown::Version(2)));
    assert_eq!(Fatbin::unknown_in(&[concatenated(), b"other".into()].concat()), Some(Unknown::Layout));
    assert_eq!(Fatbin::unknown_in(&[concatenated(), vec![0; 8]].concat()), None);
}

#[test]
fn no_changed_byte_hides_an_image_or_panics() {
    let sound = concatenated();
    for (at, value) in (0..sound.len()).flat_map(|at| [1, 8, 0x80, 0xff].map(|value| (at, value))) {
        let mut bytes = sound.clone();
        bytes[at] ^= value;
        for entry in Fatbin::all_in(&bytes).flat_map(|fatbin| fatbin.entries().unwrap_or_default()) {
            let _ = entry.rewritten(Packing::Lz4(1), |_, code| Some(code.into()));
        }
        let images: usize = Fatbin::all_in(&bytes).map(|fatbin| fatbin.images.len()).sum();
        assert!(images == CODES.len() || Fatbin::unknown_in(&bytes).is_some(), "byte {at}");
    }
}
