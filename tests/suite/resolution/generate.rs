//! Random links, in the notation of [`super::case`]. Few names are shared by many files, so
//! that most symbols have rivals.

use cudald::testing::Flavor;
use fastrand::Rng;

/// The last is reached through the sysroot.
const DIRS: [&str; 3] = ["one", "two", "root/lib"];

/// The case for `seed`, without the syntax that `flavor` does not have.
pub fn case(seed: u64, flavor: Flavor) -> String {
    let mut rng = Rng::with_seed(seed);
    let names = rng.usize(2..7);
    let mut generator = Generator { rng, flavor, names, lines: Vec::new(), libraries: Vec::new(), serial: 0 };
    generator.link();
    generator.lines.join("\n")
}

struct Generator {
    rng: Rng,
    flavor: Flavor,
    /// How many functions there are. Variables are half as many.
    names: usize,
    lines: Vec<String>,
    /// The directory, stem and extension of each.
    libraries: Vec<(&'static str, String, &'static str)>,
    serial: usize,
}

impl Generator {
    fn percent(&mut self, chance: u32) -> bool {
        self.rng.u32(0..100) < chance
    }

    fn pick<'a>(&mut self, words: &'a str) -> &'a str {
        self.rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
    }

    fn some(&mut self, count: std::ops::Range<usize>, mut make: impl FnMut(&mut Self) -> String) -> String {
        (0..self.rng.usize(count)).map(|_| make(self)).collect::<Vec<_>>().join(" ")
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{}", self.serial)
    }

    fn name(&mut self) -> String {
        match self.rng.u32(0..100) {
            0..62 => format!("f{}", self.rng.usize(0..self.names)),
            62..92 => format!("d{}", self.rng.usize(0..self.names / 2)),
            _ => self.pick("__wrap_f0 __wrap_f0 __real_f0 _start").into(),
        }
    }

    fn symbols(&mut self, in_shared: bool) -> String {
        let mut seen = Vec::new();
        let has_versions = in_shared && self.percent(30);
        self.some(1..5, |this| {
            let name = this.name();
            if seen.contains(&name) {
                return String::new();
            }
            seen.push(name.clone());
            let letter = this.pick(match name.as_str() {
                "__real_f0" => "U",
                _ if !name.starts_with('d') => "T T T T W U U U U w",
                _ if in_shared => "D D B V U U w",
                _ => "D D B V C C C U U U w",
            });
            let hidden = if !in_shared && this.percent(4) { "h" } else { "" };
            let version = match has_versions && this.percent(70) {
                false => "",
                true if "Uw".contains(letter) || this.percent(25) => "@V",
                true => "@@V",
            };
            format!("{letter}{hidden}:{name}{version}")
        })
    }

    fn object(&mut self, kind: &str, dir: &str) -> String {
        let (path, symbols) = (format!("{dir}{}.o", self.fresh("o")), self.symbols(false));
        self.lines.push(format!("{kind} {path} {symbols}"));
        path
    }

    /// Sometimes under the name of an earlier one, so that the search has a choice.
    fn new_library(&mut self) {
        let dir = self.rng.choice(DIRS).unwrap();
        let earlier = self.rng.choice(self.libraries.clone());
        let stem = earlier.filter(|_| self.percent(25)).map_or_else(|| self.fresh("x"), |library| library.1);
        let kind = self.pick("archive archive archive archive thin shared shared shared shared script");
        let extension = if matches!(kind, "archive" | "thin") { "a" } else { "so" };
        let library = (dir, stem.clone(), extension);
        if self.libraries.contains(&library) || kind == "script" && self.libraries.iter().any(|it| it.1 == stem) {
            return;
        }
        let contents = match kind {
            "shared" => self.shared(&stem),
            "script" => self.script(dir),
            _ => self.some(1..5, |this| this.object("member", "")),
        };
        self.lines.push(format!("{kind} {dir}/lib{stem}.{extension} {contents}"));
        self.libraries.push(library);
    }

    fn shared(&mut self, stem: &str) -> String {
        let soname = if self.percent(85) { format!("soname=lib{stem}.so") } else { String::new() };
        let others: Vec<_> = self.libraries.iter().filter(|it| it.2 == "so" && it.1 != stem).cloned().collect();
        let needed = others.iter().filter(|_| self.percent(25)).map(|it| format!("needed=lib{}.so ", it.1));
        format!("{soname} {}{}", needed.collect::<String>(), self.symbols(true))
    }

    fn script(&mut self, dir: &str) -> String {
        self.some(1..3, |this| {
            let (name, other) = (this.name(), this.name());
            match this.rng.u32(0..20) {
                0 if this.flavor != Flavor::Mold => format!("EXTERN ( {name} )"),
                1 if name != other => format!("{name} = {other} ;"),
                2 if this.flavor != Flavor::Mold => format!("PROVIDE ( {name} = 16 ) ;"),
                _ => {
                    let inputs = this.some(1..4, |this| match this.script_input(dir) {
                        input if this.percent(20) => format!("AS_NEEDED ( {input} )"),
                        input => input,
                    });
                    format!("{} ( {inputs} )", this.pick("INPUT GROUP"))
                }
            }
        })
    }

    fn script_input(&mut self, home: &str) -> String {
        let (dir, file, stem) = match self.rng.choice(self.libraries.clone()).filter(|_| self.percent(85)) {
            Some((dir, stem, extension)) => (dir, format!("lib{stem}.{extension}"), Some(stem)),
            None => (home, self.object("object", &format!("{home}/"))[home.len() + 1..].to_owned(), None),
        };
        match (self.rng.u32(0..3), stem) {
            (0, Some(stem)) => format!("-l{stem}"),
            (1, _) if home == DIRS[2] && dir == home => format!("/lib/{file}"),
            (1, _) if home != DIRS[2] => format!("%/{dir}/{file}"),
            _ => file,
        }
    }

    fn library(&mut self) -> String {
        let (dir, stem, extension) = self.rng.choice(self.libraries.clone()).unwrap();
        match self.rng.u32(0..10) {
            0..4 => format!("-l{stem}"),
            4 => format!("-l:lib{stem}.{extension}"),
            5 if self.libraries.iter().any(|it| it.1 == stem && it.2 == "a") => {
                format!("-Bstatic -l{stem} -Bdynamic")
            }
            6 if self.lines.iter().any(|line| line.starts_with(&format!("script {dir}/lib{stem}.{extension}"))) => {
                format!("-T%/{dir}/lib{stem}.{extension}")
            }
            _ => format!("%/{dir}/lib{stem}.{extension}"),
        }
    }

    fn input(&mut self, in_group: bool) -> String {
        match self.rng.u32(0..100) {
            0..16 => format!("%/{}", self.object("object", "")),
            16..24 if !in_group => format!("--start-group {} --end-group", self.some(1..5, |this| this.input(true))),
            24..30 => {
                let objects = self.some(1..4, |this| format!("%/{}", this.object("object", "")));
                let is_known = self.flavor != Flavor::Bfd && (!in_group || self.flavor == Flavor::Mold);
                if is_known { format!("--start-lib {objects} --end-lib") } else { objects }
            }
            30..38 => self.pick("--as-needed --as-needed --no-as-needed").into(),
            38..42 => format!("--whole-archive {} --no-whole-archive", self.input(in_group)),
            42..47 => {
                let flag = self.pick("--as-needed --no-as-needed --whole-archive");
                format!("--push-state {flag} {} --pop-state", self.some(1..3, |this| this.input(in_group)))
            }
            47..54 => self.option(),
            _ => self.library(),
        }
    }

    fn option(&mut self) -> String {
        let (name, other) = (self.name(), self.name());
        match self.rng.u32(0..10) {
            0..4 => format!("-u {name}"),
            4..7 => "--wrap=f0".into(),
            7 => format!("-e {name}"),
            8 if name != other => format!("--defsym={name}={other}"),
            _ => format!("--defsym={name}=16"),
        }
    }

    fn link(&mut self) {
        let count = self.rng.usize(2..8);
        while self.libraries.len() < count {
            self.new_library();
        }
        if self.percent(10) {
            self.lines.push("shared foreign/libx1.so foreign T:f0\nlink -L%/foreign".into());
        }
        let mut dirs = ["-L%/one", "-L%/two", self.pick("-L=/lib -L%/root/lib")];
        self.rng.shuffle(&mut dirs);
        let kind = self.pick("-shared -shared -pie -no-pie");
        let as_needed = self.pick("--as-needed --as-needed --no-as-needed");
        self.lines.push(format!("link {kind} --sysroot=%/root {} {as_needed}", dirs.join(" ")));
        if self.percent(25) {
            self.lines.push("link --allow-shlib-undefined".into());
        }
        let mut inputs: Vec<_> = (0..self.rng.usize(2..9)).map(|_| self.input(false)).collect();
        let main = format!("%/{}", self.object("object", ""));
        let place = if self.percent(75) { 0 } else { self.rng.usize(0..inputs.len()) };
        inputs.insert(place, main);
        self.lines.extend(inputs.iter().map(|input| format!("link {input}")));
    }
}
