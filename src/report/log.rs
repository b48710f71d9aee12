//! `CUDALD_LOG`: one line of JSON for each rewritten link.

use crate::base::text::unicode;
use crate::plan::Plan;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const FORMAT_VERSION: u32 = 1;

pub(super) fn append(path: &Path, record: &Value) -> io::Result<()> {
    let mut options = OpenOptions::new();
    // Without O_NONBLOCK, a pipe that nobody reads would hang the link.
    options.read(true).append(true).create(true).custom_flags(libc::O_NONBLOCK);
    let mut file = options.open(path)?;
    // Appends to a network file system are not atomic by themselves.
    let _ = file.lock();
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    let separator = if last == [b'\n'] { "" } else { "\n" };
    let written = file.write_all(format!("{separator}{record}\n").as_bytes());
    written.inspect_err(|_| _ = file.set_len(length))
}

pub(super) fn record(plan: &Plan, is_audit: bool) -> Value {
    let command = |args: &[OsString]| -> Vec<String> { plan.tool.iter().chain(args).map(unicode).collect() };
    let rewrites = plan.rewrites.iter().map(|rewrite| {
        let mut fields = rewrite.evidence.clone();
        fields.insert("rule".into(), rewrite.rule.into());
        fields.insert("summary".into(), rewrite.headline().into());
        fields
    });
    let mut record = json!({
        "version": FORMAT_VERSION,
        "cwd": unicode(std::env::current_dir().unwrap_or_default()),
        "output": unicode(&plan.output),
        "original": command(&plan.original),
        "rewritten": command(&plan.args),
        "rewrites": rewrites.collect::<Vec<_>>(),
    });
    if is_audit {
        record["audit"] = true.into();
    }
    record
}
