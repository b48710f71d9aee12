//! The one table of settings. `--help` and the manual page print it, and a test holds the reference to it.

use super::{AUDIT, CACHE_DIR, DRY_RUN, Engine, LOG, LibraryForm, Removal, Settings, TRACE};
use crate::base::Arch;
use crate::base::text::{list, nearest, parse_size, show};
use anyhow::{Context, Result, anyhow};
use std::ffi::OsStr;
use std::path::absolute;

/// One environment variable.
pub(crate) struct Setting {
    pub name: &'static str,
    /// An example of a value, or a placeholder.
    pub value: &'static str,
    pub help: &'static str,
    /// Parsed in place of an absent or mistyped value; empty if the field's zero value serves.
    pub(super) default: &'static str,
    /// It says which device code the output has, so a mistake in it stops a link that has some.
    pub(super) chooses_code: bool,
    pub(super) parse: Parser,
}

type Parser = fn(&mut Settings, &OsStr) -> Result<()>;

const fn row(name: &'static str, value: &'static str, help: &'static str, parse: Parser) -> Setting {
    Setting { name, value, help, default: "", chooses_code: false, parse }
}

pub(crate) static TABLE: &[Setting] = &[
    row(DRY_RUN, "1", "As --dry-run", |it, value| switch(&mut it.dry_run, value)),
    row(AUDIT, "1", "Runs each link as without cudald, and reports what would change", |it, value| {
        switch(&mut it.audit, value)
    }),
    row(TRACE, "FILTER", "Prints decisions and commands on stderr; debug shows all", |it, value| {
        let filter = show(value);
        let filter = match SWITCH.iter().find(|(word, _)| filter.eq_ignore_ascii_case(word)) {
            Some((_, false)) => return Ok(()),
            Some((_, true)) => "debug",
            None => &filter,
        };
        it.trace = Some(filter.parse().map_err(|error| anyhow!("{error}; debug shows all"))?);
        Ok(())
    }),
    row(LOG, "FILE", "Appends a line of JSON for each rewritten link", |it, value| {
        store(&mut it.log, Some(absolute(value)?))
    }),
    row("CUDALD_TOOLKIT", "DIR", "Uses this toolkit and no other", |it, value| {
        store(&mut it.toolkit, Some(absolute(value)?))
    }),
    row("CUDALD_DISABLE", "RULE,...", "Turns rules off; all passes everything through", |it, value| {
        store(&mut it.disabled, items(&show(value)).map(str::to_owned).collect())
    }),
    Setting {
        default: "direct",
        ..row("CUDALD_ENGINE", "nvcc", "Does device links with nvcc -dlink; the default is direct", |it, value| {
            store(&mut it.engine, choice(value, &[("direct", Engine::Direct), ("nvcc", Engine::Nvcc)])?)
        })
    },
    row("CUDALD_LTO", "thin", "Does device LTO in parts, side by side and cached one by one", |it, value| {
        let is_off = choice(value, &SWITCH).is_ok_and(|is_on| !is_on);
        store(&mut it.thin_lto, !is_off && choice(value, &[("thin", true), ("full", false)])?)
    }),
    row("CUDALD_COMPRESS", "1", "Compresses the output's device code", |it, value| switch(&mut it.compress, value)),
    Setting {
        chooses_code: true,
        ..row("CUDALD_ARCH", "sm_86,sm_90", "Keeps only the device code that serves these GPUs", |it, value| {
            store(&mut it.gpus, items(&show(value)).map(gpu).collect::<Result<_>>()?)
        })
    },
    Setting {
        chooses_code: true,
        ..row(
            "CUDALD_REMOVE",
            "unused,debug,duplicates",
            "Leaves that device code and data out of the output",
            |it, value| store(&mut it.remove, items(&show(value)).map(removal).collect::<Result<_>>()?),
        )
    },
    row("CUDALD_LIBRARIES", "FORM", "Adds libraries as shared or as static ones", |it, value| {
        let forms = [("shared", LibraryForm::Shared), ("static", LibraryForm::Static)];
        store(&mut it.libraries, Some(choice(value, &forms)?))
    }),
    row("CUDALD_RUN_PATH", "0", "Adds no run path, for outputs that get packaged", |it, value| {
        let mut is_on = true;
        let parsed = switch(&mut is_on, value);
        it.omits_run_path = !is_on;
        parsed
    }),
    row(CACHE_DIR, "DIR", "Keeps the cache here, not in $XDG_CACHE_HOME/cudald or ~/.cache/cudald", |it, value| {
        store(&mut it.cache_dir, Some(absolute(value)?))
    }),
    Setting {
        default: "2G",
        ..row(
            "CUDALD_CACHE_SIZE",
            "2G",
            "Limits the cache, in bytes or with K, M or G; 0 stores nothing",
            |it, value| store(&mut it.cache_size, size(&show(value))?),
        )
    },
];

const SWITCH: [(&str, bool); 8] = [
    ("1", true),
    ("true", true),
    ("yes", true),
    ("on", true),
    ("0", false),
    ("false", false),
    ("no", false),
    ("off", false),
];

pub(crate) const KNOWN_GPUS: [u32; 24] =
    [35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 107, 110, 120, 121];

fn store<T>(field: &mut T, value: T) -> Result<()> {
    *field = value;
    Ok(())
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ';', ' ']).filter(|item| !item.is_empty())
}

/// Whatever is not one of the words for "off" turns a switch on.
fn switch(field: &mut bool, value: &OsStr) -> Result<()> {
    *field = true;
    let is_on =
        choice(&value.to_ascii_lowercase(), &SWITCH).map_err(|cause| anyhow!("it counts as on, but {cause}"))?;
    store(field, is_on)
}

fn choice<T: Copy>(value: &OsStr, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(word, _)| value == *word).map(|&(_, meaning)| meaning);
    let words = || choices.iter().map(|(word, _)| *word);
    found.with_context(|| format!("its values are {}; did you mean {}?", list(words()), nearest(&show(value), words())))
}

pub(crate) fn removal(name: &str) -> Result<Removal> {
    choice(name.as_ref(), &Removal::ALL.map(|removal| (removal.name(), removal)))
}

/// `86` and `8.6` mean `sm_86`.
pub(crate) fn gpu(name: &str) -> Result<Arch> {
    let number = name.replace('.', "").parse::<Arch>().ok().map(|arch| arch.number);
    number.filter(|number| KNOWN_GPUS.contains(number)).map(Arch::plain).with_context(|| {
        let known = KNOWN_GPUS.map(|number| Arch::plain(number).to_string());
        let meant = nearest(&name.replace(['o', 'O'], "0"), known.iter().map(String::as_str));
        format!("{name} is no GPU that cudald knows; did you mean {meant}?")
    })
}

fn size(text: &str) -> Result<u64> {
    parse_size(text).with_context(|| {
        let digits: String = text.chars().take_while(char::is_ascii_digit).collect();
        let unit = text.to_uppercase().chars().find(|letter| "KMG".contains(*letter)).unwrap_or('G');
        format!("that is no size; did you mean {}{unit}?", if digits.is_empty() { "2" } else { &digits })
    })
}

#[cfg(test)]
mod tests {
    /// The reference may add links and code spans, and no other word.
    #[test]
    fn the_reference_has_this_table() {
        let plain = |row: &str| {
            let mut parts = row.split("](");
            let first = parts.next().unwrap_or_default().to_owned();
            let text = parts.fold(first, |text, part| text + part.split_once(')').map_or(part, |(_, rest)| rest));
            text.replace(['`', '['], "")
        };
        let reference = include_str!("../../../docs/reference.md").lines();
        let documented: Vec<_> = reference.filter(|line| line.starts_with("| `CUDALD_")).map(plain).collect();
        let rows = super::TABLE.iter().map(|it| format!("| {}={} | {} |", it.name, it.value, it.help));
        assert_eq!(documented, rows.collect::<Vec<_>>());
    }
}
