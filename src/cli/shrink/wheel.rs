//! A copy of a wheel in which the binaries are shrunk. Other members keep their compressed bytes.

use super::file::{Job, Outcome, Task, is_binary, progress};
use crate::base::text::{extension, show};
use crate::formats::File;
use crate::host::jobs::Workers;
use crate::host::scratch::Scratch;
use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufWriter, Cursor, Read, Write};
use std::path::Path;
use zip::{ZipArchive, ZipWriter};

type Wheel<'a> = ZipArchive<Cursor<&'a [u8]>>;

pub(super) fn is_wheel(path: &Path) -> bool {
    extension(path.as_os_str()) == b"whl"
}

/// Copies the wheel at `path` to `draft`. A dry run counts the members' unpacked bytes.
pub(super) fn shrink(job: &Job, path: &Path, draft: &Path) -> Result<Outcome> {
    let file = File::open(path)?;
    let wheel = ZipArchive::new(Cursor::new(file.data())).context("it is not a zip file")?;
    ensure!(!wheel.has_duplicate_names(), "it has two members of one name");
    let record = find_record(&wheel)?;
    let scratch = Scratch::default();
    let (indices, tasks): (Vec<_>, Vec<_>) = unpack(&wheel, path, scratch.path()?)?.into_iter().unzip();
    file.release(file.data());

    let (mut outcome, mut changed) = (Outcome::default(), Vec::new());
    for ((index, task), (of_file, is_written)) in indices.into_iter().zip(&tasks).zip(job.each(&tasks)?) {
        if is_written {
            changed.push((index, task.to.as_path()));
        }
        outcome.add(of_file);
    }
    if job.is_dry {
        outcome.before = wheel.decompressed_size().map_or(outcome.before, |size| size as u64);
        return Ok(outcome);
    }
    if changed.is_empty() {
        fs::write(draft, file.data())?;
    } else {
        pack(&wheel, record, &changed, draft)?;
    }
    Ok(Outcome { before: file.data().len() as u64, after: fs::metadata(draft)?.len(), ..outcome })
}

/// The number of the member that lists all others with their hashes.
fn find_record(wheel: &Wheel) -> Result<usize> {
    let mut found = Vec::new();
    for (index, name) in wheel.file_names_raw().enumerate() {
        match name.split(|&byte| byte == b'/').collect::<Vec<_>>()[..] {
            [dir, b"RECORD"] if dir.ends_with(b".dist-info") => found.push(index),
            [dir, b"RECORD.jws" | b"RECORD.p7s"] if dir.ends_with(b".dist-info") => {
                bail!("it is signed, and the signature would no longer hold")
            }
            _ => {}
        }
    }
    let [record] = found[..] else { bail!("it has {} RECORD files, and a wheel has one", found.len()) };
    Ok(record)
}

/// Writes the binaries into `dir` under their numbers, so that no member's name becomes a path.
fn unpack(wheel: &Wheel, path: &Path, dir: &Path) -> Result<Vec<(usize, Task)>> {
    let bar = progress("unpacking", wheel.decompressed_size().unwrap_or(0) as u64);
    let unpack_one = |index: usize| -> Result<_> {
        let mut wheel = wheel.clone();
        let name = path.join(wheel.by_index_raw(index)?.name()?.trim_start_matches('/'));
        let (size, from) = (wheel.by_index_raw(index)?.size(), dir.join(index.to_string()));
        let mut copy = || {
            if !is_binary(wheel.by_index(index)?)? {
                bar.inc(size);
                return Ok(false);
            }
            let mut contents = bar.wrap_read(wheel.by_index(index)?.take(size.saturating_add(1)));
            ensure!(io::copy(&mut contents, &mut fs::File::create(&from)?)? == size, "its size is not the stated one");
            Ok(true)
        };
        let is_unpacked = copy().with_context(|| format!("cannot unpack {}", show(&name)))?;
        Ok(is_unpacked.then(|| (index, Task { name, to: from.with_extension("new"), from, size })))
    };
    let tasks = Workers::acquire(wheel.len()).map(wheel.len(), unpack_one);
    tasks.into_iter().filter_map(Result::transpose).collect()
}

/// Writes the wheel with the files `changed` in place of its members of those numbers.
fn pack(wheel: &Wheel, record: usize, changed: &[(usize, &Path)], draft: &Path) -> Result<()> {
    let bar = progress("packing", changed.iter().map(|(_, path)| fs::metadata(path).map_or(0, |it| it.len())).sum());
    // Each goes into a zip file of its own first, so that they are compressed side by side.
    let compress = |task: usize| -> Result<_> {
        let ((index, path), mut wheel) = (changed[task], wheel.clone());
        let (old, new) = (wheel.by_index_raw(index)?, File::open(path)?);
        let mut zip = ZipWriter::new(BufWriter::new(fs::File::create(path.with_extension("zip"))?));
        zip.start_file(old.name()?, old.options())?;
        let mut hash = Sha256::new();
        for part in new.data().chunks(1 << 20) {
            hash.update(part);
            zip.write_all(part)?;
            new.release(part);
            bar.inc(part.len() as u64);
        }
        zip.finish()?.flush()?;
        let row = [format!("sha256={}", URL_SAFE_NO_PAD.encode(hash.finalize())), new.data().len().to_string()];
        Ok((old.name()?.as_bytes().to_vec(), row))
    };
    let rows = Workers::acquire(changed.len()).map(changed.len(), compress).into_iter().collect::<Result<_>>()?;

    let (mut wheel, changed) = (wheel.clone(), BTreeMap::from_iter(changed.iter().copied()));
    let mut zip = ZipWriter::new(BufWriter::new(fs::File::create(draft)?));
    zip.set_raw_comment(wheel.comment().into())?;
    for index in 0..wheel.len() {
        if let Some(path) = changed.get(&index) {
            zip.raw_copy_file(ZipArchive::new(fs::File::open(path.with_extension("zip"))?)?.by_index_raw(0)?)?;
        } else if index == record {
            let old = wheel.by_index(index)?;
            zip.start_file(old.name()?, old.options())?;
            write_record(old, &rows, &mut zip).context("its RECORD is damaged")?;
        } else {
            zip.raw_copy_file(wheel.by_index_raw(index)?)?;
        }
    }
    Ok(zip.finish()?.flush()?)
}

/// Copies RECORD, with the hashes and sizes that `rows` has for some paths.
fn write_record(old: impl Read, rows: &BTreeMap<Vec<u8>, [String; 2]>, out: impl Write) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(out);
    for row in csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(old).byte_records() {
        let row = row?;
        match rows.get_key_value(row.get(0).unwrap_or_default()) {
            Some((path, [hash, size])) => writer.write_record([path, hash.as_bytes(), size.as_bytes()])?,
            None => writer.write_byte_record(&row)?,
        }
    }
    Ok(writer.flush()?)
}
