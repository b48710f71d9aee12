//! The key of the registration stub's compile, apart from the two files that nvcc generates for it.
//! The compiler itself tells which programs it runs and what its headers hold.

use super::super::cache::{Answer, Key, Query};
use super::site::{Site, starts_with};
use super::{headers, stub};
use crate::base::settings::variable;
use crate::host::tool;
use blake3::Hash;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

/// The macros that name the two files which the stub includes.
const INCLUDED: [&str; 2] = ["-DFATBINFILE=", "-DREGISTERLINKBINARYFILE="];

/// Each part is worked out when it is first needed.
#[derive(Default)]
pub(super) struct StubKey {
    of_programs: OnceLock<Option<Hash>>,
    whole: OnceLock<Option<Hash>>,
}

impl StubKey {
    /// `None` if the compile has to run.
    pub(super) fn get(&self, site: &Site) -> Option<Hash> {
        let preprocess = || {
            let mut words = command(site);
            words.retain(|word| word != "-c");
            words.extend(headers::OPTIONS.map(OsString::from));
            let run = site.run_ok(&words).ok()?;
            let text = blake3::hash(&headers::without_markers(&run.stdout)).as_bytes().into();
            Some(Answer { text, files: headers::files(&run.stdout, &run.stderr, site.cwd) })
        };
        *self.whole.get_or_init(|| {
            let query = self.query(site)?;
            Some(blake3::keyed_hash(query.key.as_bytes(), &site.cache?.answer(&query, preprocess)?))
        })
    }

    /// As [`Self::get`], but `None` at once if the cache has not met this compiler with these options.
    /// It then has no result with this key.
    pub(super) fn get_if_known(&self, site: &Site) -> Option<Hash> {
        if site.cache?.has_answered(&self.query(site)?) { self.get(site) } else { None }
    }

    fn query<'s>(&self, site: &Site<'s>) -> Option<Query<'s>> {
        let key = *self.of_programs.get_or_init(|| if stub::is_plain(site) { of_programs(site) } else { None });
        let circumstances = headers::VARIABLES.map(|name| variable(name).unwrap_or_default().as_bytes().to_vec());
        Some(Query { key: key?, circumstances: circumstances.join(&0), cwd: site.cwd, private_dir: site.dir })
    }
}

/// The stub's command without its output, and with nothing in place of the generated files.
fn command(site: &Site) -> Vec<OsString> {
    let without_file = |word: &OsString| {
        let name = INCLUDED.iter().find(|name| starts_with(word, name));
        name.map_or(word.clone(), |name| format!("{name}\"/dev/null\"").into())
    };
    site.commands.stub[..site.commands.stub.len() - 2].iter().map(without_file).collect()
}

fn of_programs(site: &Site) -> Option<Hash> {
    let words = command(site);
    let mut key = site.key_for(&words[0])?;
    key.add_words(&words);

    let steps = site.run_ok(&[&words[..], &["-###".into()]].concat()).ok()?.stderr;
    let temporary = site.own_file(".").to_string_lossy().into_owned();
    for step in String::from_utf8_lossy(&steps).lines().filter(|line| line.starts_with(' ')) {
        let mut step = shell_words::split(step).ok()?.into_iter();
        // clang has a remark among its commands.
        if let Some(program) = site.commands.program(step.next()?.as_ref(), site.cwd) {
            add_tool(site, &mut key, program.into());
        }
        // These show what `-march=native`, a file of specs and clang's own configuration add.
        key.add_words(step.filter(|word| !word.starts_with(&temporary) && !word.contains("-compilation-dir")));
    }
    Some(key.finish())
}

/// A wrapper stays the same when the program behind it changes, so it is asked which that is.
fn add_tool(site: &Site, key: &mut Key, program: OsString) {
    key.add_program(site.watch.add(program.as_ref()));
    if tool::is_wrapper(program.as_ref()) {
        key.add(site.run(&[program, "--version".into()]).map(|run| run.stdout).unwrap_or_default());
    }
}
