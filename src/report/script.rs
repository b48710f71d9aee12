//! The steps of artifacts as bash commands. `execute::steps` runs the same ones.

use crate::base::text::{os, quote};
use crate::formats::{Archive, Source, Store};
use crate::plan::{Origin, Planned, Shrinking, Step};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The commands that make the files which a rewritten line names.
#[derive(Clone, Default)]
pub(crate) struct Script {
    /// The directory that the script calls `$work`.
    pub work: Option<PathBuf>,
    pub lines: Vec<String>,
}

impl Script {
    /// One word of a command.
    pub(crate) fn word(&self, word: impl AsRef<OsStr>) -> String {
        let word = word.as_ref().as_bytes();
        let work = self.work.as_ref().map(|work| work.as_os_str().as_bytes());
        let Some((at, work)) = work.and_then(|work| Some((memchr::memmem::find(word, work)?, work))) else {
            return quote(os(word));
        };
        let part = |part: &[u8]| if part.is_empty() { String::new() } else { quote(os(part)) };
        format!("{}\"$work\"{}", part(&word[..at]), part(&word[at + work.len()..]))
    }

    /// A whole command.
    pub(crate) fn command(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        words.into_iter().map(|word| self.word(word)).collect::<Vec<_>>().join(" ")
    }

    /// Adds the commands that make an artifact.
    pub(crate) fn add(&mut self, planned: &Planned) {
        self.lines.push(format!("mkdir -p {}", self.word(&planned.dir)));
        planned.artifact.steps.iter().for_each(|step| self.add_step(step, &planned.dir));
    }

    fn add_step(&mut self, step: &Step, dir: &Path) {
        let place = |name: &Path| self.word(dir.join(name));
        let lines = match step {
            Step::MakeDir(name) => vec![format!("mkdir -p {}", place(name))],
            Step::Symlink { target, link } => vec![self.symlink(target, &dir.join(link))],
            Step::Write { contents, to } => vec![format!("{} > {}", printf(contents), place(to))],
            Step::Extract { source, to } => vec![match source.own_path() {
                Some(path) => self.symlink(&path, &dir.join(to)),
                None => format!("{} > {}", self.print_member(source), place(to)),
            }],
            Step::Bundle { members, to } => {
                let offsets: Vec<_> = members.iter().filter_map(|it| Some(it.member?.offset.to_string())).collect();
                let archive = self.command(members.first().map(|member| &member.file.path));
                vec![format!("cudald shrink --step --members={} -- {archive} {}", offsets.join(","), place(to))]
            }
            Step::ExtractModule { module, to } => {
                let words = [module.source.file.path.as_os_str(), os(module.id)];
                vec![format!("cudald extract -- {} {}", self.command(words), place(to))]
            }
            Step::Patch { file, patches, to } => {
                let patch = |(offset, bytes): &(usize, Vec<u8>)| {
                    format!("{} | dd of={} bs=1 seek={offset} conv=notrunc status=none", printf(bytes), place(to))
                };
                let copy = format!("cat < {} > {}", self.word(&file.path), place(to));
                std::iter::once(copy).chain(patches.iter().map(patch)).collect()
            }
            Step::Run { command, .. } => vec![format!("(cd {} && {})", self.word(dir), self.command(command))],
            Step::Shrink { file, shrinking: Shrinking { policy, around, members, linked, folds }, to } => {
                let joined = |name: &str, items: Vec<String>| {
                    (!items.is_empty()).then(|| format!(" --{name}={}", items.join(",")))
                };
                let options = [
                    policy.compress.then(|| " --compress".to_owned()),
                    joined("arch", policy.gpus.iter().map(ToString::to_string).collect()),
                    joined("remove", policy.remove.iter().map(|removal| removal.name().to_owned()).collect()),
                    joined("tables", around.unused_by_host.iter().map(|name| quote(os(name))).collect()),
                    joined("linked-for", around.linked_for.iter().map(ToString::to_string).collect()),
                    joined("members", members.iter().map(ToString::to_string).collect()),
                    joined("linked", linked.iter().map(ToString::to_string).collect()),
                    joined("folds", folds.iter().map(|(member, fold)| format!("{member}={fold}")).collect()),
                ];
                let options: String = options.into_iter().flatten().collect();
                vec![format!("cudald shrink --step{options} -- {} {}", self.word(&file.path), place(to))]
            }
            Step::DeviceLink(job) => match &job.origin {
                Origin::Injected(recipe) => match job.nvcc_call(recipe) {
                    Ok(call) => {
                        call.staging.iter().for_each(|step| self.add_step(step, dir));
                        vec![format!("(cd {} && {})", self.word(dir), self.command(call.command))]
                    }
                    Err(error) => vec![format!("printf '%s\\n' {} >&2; exit 1", quote(format!("{error:#}")))],
                },
                Origin::Requested(request) => {
                    vec![format!("{} -o {}", self.command(&request.nvcc_command), self.word(request.commands.output()))]
                }
            },
        };
        self.lines.extend(lines);
    }

    fn symlink(&self, target: &Path, link: &Path) -> String {
        format!("ln -s {} {}", self.word(std::path::absolute(target).unwrap_or(target.into())), self.word(link))
    }

    /// `ar` cannot tell two members of one name apart, and a search of a large archive for each
    /// member would take too long.
    fn print_member(&self, source: &Source) -> String {
        const MAX_MEMBERS: usize = 200;
        let store = Store::default();
        let members = Archive::parse(source.file).into_iter().flat_map(|archive| archive.members(&store));
        let names: Vec<_> = members.take(MAX_MEMBERS).flatten().map(|member| member.name()).collect();
        let archive = self.word(&source.file.path);
        if names.len() < MAX_MEMBERS && names.iter().filter(|name| **name == source.name()).count() == 1 {
            return format!("ar p -- {archive} {}", self.word(os(source.name())));
        }
        let (offset, length) = (source.offset(), source.data.len());
        format!("dd if={archive} iflag=skip_bytes,count_bytes skip={offset} count={length} status=none")
    }
}

/// The command that prints `bytes`.
fn printf(bytes: &[u8]) -> String {
    if !bytes.contains(&0) {
        return format!("printf %s {}", quote(os(bytes)));
    }
    format!("printf '{}'", bytes.iter().map(|byte| format!("\\{byte:o}")).collect::<String>())
}
