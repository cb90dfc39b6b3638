//! Plans what commands get outside the checkout: toolchains, caches, a home and a temporary folder.

mod registry_files;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::access_plan::{AccessPlan, Link, Mechanism, Visibility};
use super::caches::{self, Cache};
use super::doors::Doors;
use super::environment::Environment;
use super::folder::PrivateFolder;
use super::logins::{self, FilteredFile};
use super::toolchains::ToolchainFinder;
use super::{Confinement, SandboxError};
use crate::{secrets, tree};

const SHARED_TEMP: [&str; 2] = ["/tmp", "/var/tmp"];
const LOGS: &str = "/var/log";

#[derive(Clone)]
pub struct Grants {
    pub plan: AccessPlan,
    pub links: BTreeSet<Link>,
    /// The commands' variables, including those that point to their home, temporary folder and caches.
    pub environment: Environment,
    /// The machine's secrets and counterfoil's, wherever they lie. They need not exist.
    pub hidden: Vec<PathBuf>,
    /// The folder behind the commands' `HOME`, unless that is the real one.
    pub private_home: Option<PathBuf>,
    /// The hidden files of which commands get a copy without the logins.
    pub filtered: Vec<FilteredFile>,
    /// The number of each cache that still needs a mirror, and the mirror's place.
    mirrors: Vec<(usize, PathBuf)>,
    /// The name in the home, and the text, of each copy of registry settings.
    for_home: Vec<(&'static str, String)>,
}

/// The facts about the job and the machine that every part of the plan starts from.
pub struct SandboxContext {
    pub confinement: Confinement,
    pub mechanism: Mechanism,
    pub environment: Environment,
    pub shell: PathBuf,
    /// The top of the repository, or else the workspace.
    pub top: PathBuf,
    pub home: Option<PathBuf>,
    /// Where counterfoil looks for git: `PATH`, without the checkout.
    pub search_path: OsString,
    pub folder: PrivateFolder,
    pub doors: Doors,
}

/// The top of the checkout. A repository that holds the whole home, such as one for dotfiles, does not count.
pub fn project_top(workspace: &Path, repository: Option<&Path>, home: Option<&Path>) -> PathBuf {
    let top = repository.filter(|top| !home.is_some_and(|home| home.starts_with(top)));
    top.unwrap_or(workspace).to_owned()
}

impl SandboxContext {
    pub fn workspace(&self) -> &Path {
        &self.confinement.workspace
    }

    pub fn has_mounts(&self) -> bool {
        self.mechanism == Mechanism::Mounts
    }

    /// Whether overlay mounts can be used. If not, the home and the caches are made as they are without mounts.
    fn has_layers(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.has_mounts() && super::linux::can_hold_layers(self.folder.path());
        #[cfg(not(target_os = "linux"))]
        false
    }

    fn caches(&self) -> Vec<Cache> {
        let mut caches = caches::of_job(&self.environment, self.home.as_deref());
        // A cache inside the checkout is written like the rest of the checkout.
        caches.retain(|cache| !cache.path.starts_with(&self.top) && !self.covers_too_much(&tree::resolve(&cache.path)));
        caches
    }

    /// A stray entry in PATH must not open the whole home, the shared temporary folder or the checkout's surroundings.
    fn covers_too_much(&self, path: &Path) -> bool {
        [self.folder.path(), &self.top].into_iter().chain(self.home.as_deref()).any(|kept| kept.starts_with(path))
    }

    pub fn hidden(&self) -> Result<Vec<PathBuf>, SandboxError> {
        let (Confinement { workspace, environment, .. }, home) = (&self.confinement, self.home.as_deref());
        let mut hidden: Vec<_> =
            self.confinement.hidden.iter().map(|path| tree::resolve(&workspace.join(path))).collect();
        if let Some(folder) = hidden.iter().find(|folder| workspace.starts_with(folder)) {
            return Err(SandboxError::HiddenWorkspace(folder.clone()));
        }
        let stores = secrets::stores(home).filter_map(|path| path.canonicalize().ok());
        let stores = stores.chain(self.caches().into_iter().flat_map(|cache| cache.secrets()));
        let of_job = environment.iter().flat_map(|(name, value)| secrets::named_by(&name.to_string_lossy(), value));
        // A variable may name a device, such as /dev/null, or a folder that holds the workspace.
        let can_hide =
            |path: &PathBuf| !workspace.starts_with(path) && (path.is_file() || path.is_dir() || !path.exists());
        hidden.extend(stores.chain(of_job.map(|path| tree::resolve(&workspace.join(path)))).filter(can_hide));
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(hidden)
    }
}

impl Grants {
    /// Grants the least with which a shell starts, to try a mechanism out.
    pub fn for_trial(context: &SandboxContext) -> io::Result<Grants> {
        let (mut plan, mut finder) = (AccessPlan::default(), ToolchainFinder::default());
        let prefix = finder.follow(&context.shell).and_then(|shell| Some(shell.parent()?.parent()?.to_owned()));
        let reading = finder.system().into_iter().chain(prefix).chain([context.workspace().to_owned()]);
        reading.for_each(|path| plan.grant_reading(path));
        let environment = context.environment.clone();
        Ok(Grants {
            plan,
            links: finder.links,
            environment,
            hidden: Vec::new(),
            private_home: None,
            filtered: Vec::new(),
            mirrors: Vec::new(),
            for_home: Vec::new(),
        })
    }

    /// Changes nothing outside the private folder. `workspace` is how commands see the workspace.
    pub fn new(context: &SandboxContext, workspace: Visibility) -> Result<Grants, SandboxError> {
        let SandboxContext { confinement, environment, top, home, .. } = context;
        let (mut plan, mut finder, hidden) = (AccessPlan::default(), ToolchainFinder::default(), context.hidden()?);
        let mut follow_all =
            |paths: &[PathBuf]| paths.iter().filter_map(|path| finder.follow(path)).collect::<Vec<_>>();
        let (extra_write, extra_read) = (follow_all(&confinement.extra_write), follow_all(&confinement.extra_read));
        extra_write.into_iter().for_each(|path| plan.set(path, Visibility::Write));
        let hides_checkout = workspace == Visibility::Hidden;
        plan.set(context.workspace(), workspace);

        let mut reading = finder.of_job(environment, home.as_deref(), top);
        reading.retain(|path| !context.covers_too_much(path));
        reading.extend(finder.system().into_iter().chain(extra_read).chain([top.clone()]));
        reading.sort();
        reading.into_iter().for_each(|path| plan.grant_reading(path));
        // Virtual environments and build folders may hold the names by which the job knows these.
        let named = confinement.environment.iter().filter(|(name, _)| name == "PWD" || name == "HOME");
        named.for_each(|(_, path)| drop(finder.follow(Path::new(path))));
        hidden.iter().for_each(|path| plan.hide(path.clone()));
        plan.hide(context.folder.path().to_owned());
        if hides_checkout {
            plan.hide(top.clone());
        }

        let (links, environment) = (BTreeSet::new(), environment.clone());
        let mut grants = Grants {
            plan,
            links,
            environment,
            hidden,
            private_home: None,
            filtered: Vec::new(),
            mirrors: Vec::new(),
            for_home: Vec::new(),
        };
        grants.add_temp(context)?;
        grants.add_logs(context)?;
        let has_layers = context.has_layers();
        grants.add_home(context, has_layers)?;
        grants.hide_logins(context);
        grants.add_caches(context, &mut finder, has_layers)?;
        grants.add_filtered(context)?;
        grants.add_registry_files(context, &mut finder)?;
        grants.point_java(context);
        grants.links = finder.links;
        Ok(grants)
    }

    fn add_temp(&mut self, context: &SandboxContext) -> io::Result<()> {
        let mut temp = context.folder.part("tmp")?;
        for shared in SHARED_TEMP.map(Path::new).into_iter().filter(|_| context.has_mounts()) {
            // If the operator has granted the machine's own folder, commands get that one.
            if !self.plan.shows(shared) {
                let source = context.folder.part(&shared.to_string_lossy()[1..])?;
                temp = if source == temp { shared.to_owned() } else { temp };
                self.plan.set(shared, Visibility::Replaced { source, writable: true });
            }
        }
        if temp.starts_with(context.folder.path()) {
            self.plan.set(&temp, Visibility::Write);
        }
        // Python and Node read all three variables. Other tools read only the first.
        ["TMPDIR", "TMP", "TEMP"].into_iter().for_each(|name| self.environment.set(name, &temp));
        Ok(())
    }

    /// A server's tools expect the folder that its package made for logs. Commands get empty ones of the same names.
    fn add_logs(&mut self, context: &SandboxContext) -> io::Result<()> {
        let logs = Path::new(LOGS);
        if context.has_mounts()
            && self.plan.deciding(logs).is_none()
            && self.plan.below(logs).next().is_none()
            && tree::resolve(logs) == logs
        {
            let source = context.folder.part("logs")?;
            for folder in tree::children(logs).filter(|path| path.is_dir()) {
                fs::create_dir_all(source.join(folder.file_name().unwrap_or_default()))?;
            }
            self.plan.set(logs, Visibility::Replaced { source, writable: true });
        }
        Ok(())
    }

    /// Hides the tools' settings files that hold a login, unless the operator names one in `read` or lets commands
    /// write it.
    fn hide_logins(&mut self, context: &SandboxContext) {
        let caches = context.caches();
        let found =
            caches.iter().flat_map(Cache::settings_with_logins).chain(context.home.as_deref().and_then(logins::of_go));
        let found = found.chain(self.logins_of_other_tools(context, &caches));
        let is_named = |real: &Path| context.confinement.extra_read.iter().any(|path| tree::resolve(path) == real);
        self.filtered = found
            .filter(|FilteredFile { real, .. }| !(self.plan.writes(real) || is_named(real) || self.is_hidden(real)))
            .collect();
        for FilteredFile { real, .. } in &self.filtered {
            self.plan.hide(real.clone());
            self.hidden.push(real.clone());
        }
    }

    fn logins_of_other_tools(&self, context: &SandboxContext, caches: &[Cache]) -> Vec<FilteredFile> {
        let on_path = context.environment.paths("PATH").filter(|folder| folder.ends_with("bin"));
        let prefixes = on_path.filter_map(|folder| Some(folder.parent()?.to_owned()));
        let tools = caches.iter().map(|cache| cache.path.clone()).chain(context.environment.toolchain_locations());
        let mut found = logins::of_other_tools(tools.chain(prefixes), context.home.as_deref());
        let is_cached = |real: &Path| caches.iter().any(|cache| real.starts_with(tree::resolve(&cache.path)));
        found.retain(|FilteredFile { real, .. }| {
            !real.starts_with(&context.top) && (self.plan.shows(real) || is_cached(real))
        });
        found
    }

    fn add_filtered(&mut self, context: &SandboxContext) -> io::Result<()> {
        for (number, file @ FilteredFile { real, text, .. }) in self.filtered.iter().enumerate() {
            let source = context.folder.part("filtered")?.join(number.to_string());
            fs::write(&source, text)?;
            if let Some((variable, value)) = file.redirection(&source) {
                self.environment.set(variable, value);
                self.plan.set(&source, Visibility::Read);
            }
            if context.has_mounts() {
                self.plan.set(real, Visibility::Replaced { source, writable: false });
            }
        }
        Ok(())
    }

    fn filtered_in<'a>(&'a self, cache: &'a Cache) -> impl Iterator<Item = &'a FilteredFile> {
        self.filtered.iter().filter(|file| file.named.starts_with(&cache.path))
    }

    fn add_home(&mut self, context: &SandboxContext, has_layers: bool) -> io::Result<()> {
        let private = context.folder.part("home")?;
        match &context.home {
            Some(home) if self.plan.writes(home) => return Ok(()),
            Some(home) if has_layers && !self.plan.shows(home) && home.parent().is_some() => {
                self.plan.set(home, Visibility::Replaced { source: private.clone(), writable: true });
            }
            _ => {
                self.plan.set(&private, Visibility::Write);
                self.environment.set("HOME", &private);
            }
        }
        self.private_home = Some(private);
        Ok(())
    }

    /// The private home's path, if commands see it there and not mounted over the real home.
    fn relocated_home(&self) -> Option<&Path> {
        self.private_home.as_deref().filter(|private| self.plan.writes(private))
    }

    fn add_caches(
        &mut self,
        context: &SandboxContext,
        finder: &mut ToolchainFinder,
        has_layers: bool,
    ) -> io::Result<()> {
        for (number, cache) in context.caches().iter().enumerate() {
            let real = finder.follow(&cache.path).filter(|real| real.is_dir());
            if self.plan.writes(real.as_ref().unwrap_or(&cache.path)) {
                continue;
            }
            let own_place = context.folder.path().join(format!("caches/{number}"));
            let in_home = context.home.as_ref().and_then(|home| cache.path.strip_prefix(home).ok());
            let in_home = self.relocated_home().zip(in_home).map(|(private, name)| private.join(name));
            if let Some(real) = &real {
                let layered = has_layers && !self.hidden.iter().any(|hidden| hidden == real);
                self.plan.set(
                    real,
                    if layered { Visibility::Layered { layer: own_place.clone() } } else { Visibility::Read },
                );
                // Granting the cache has exposed the secrets inside it, so they must be hidden again.
                let inside = self.hidden.iter().filter(|hidden| hidden.starts_with(real));
                inside.for_each(|hidden| self.plan.hide(hidden.clone()));
                if layered {
                    continue;
                }
            }
            let can_fetch = context.confinement.network || context.doors.proxy.is_some();
            let can_stay = real.is_some() && !can_fetch && self.filtered_in(cache).next().is_none();
            if let Some((variable, path)) = cache.in_place().filter(|_| can_stay) {
                // A variable of the job's own comes before the folder in the home.
                if cache.variable.is_some() || self.environment.get(variable).is_none() {
                    self.environment.set(variable, path);
                }
                continue;
            }
            match (cache.variable, in_home) {
                (Some(variable), _) => {
                    self.plan.set(context.folder.part(&format!("caches/{number}"))?, Visibility::Write);
                    self.environment.set(variable, &own_place);
                    self.mirrors.push((number, own_place));
                }
                (None, place) => self.mirrors.extend(place.map(|place| (number, place))),
            }
        }
        Ok(())
    }

    /// Java takes neither its home nor its temporary folder from the environment.
    fn point_java(&mut self, context: &SandboxContext) {
        let moved = [("user.home", "HOME"), ("java.io.tmpdir", "TMPDIR")].into_iter().filter_map(|(property, name)| {
            let path = Path::new(self.environment.get(name)?);
            // The account's home may not be the job's, and a tool that fetches must find its settings and its cache.
            let is_needed = path.starts_with(context.folder.path()) || context.doors.proxy.is_some();
            is_needed.then(|| format!("\"-D{property}={}\"", path.display()))
        });
        let given = self.environment.get("JAVA_TOOL_OPTIONS").map(|options| options.to_string_lossy().into_owned());
        let options: Vec<_> = moved.chain(given).collect();
        if !options.is_empty() {
            self.environment.set("JAVA_TOOL_OPTIONS", options.join(" "));
        }
    }

    /// Fills a home that lies at a path of its own, and the caches' mirrors, with links to what commands may read.
    pub fn fill_home_and_caches(&self, context: &SandboxContext, manifests: &BTreeSet<&str>) -> io::Result<()> {
        let caches = context.caches();
        let is_hidden = |path: &Path| self.hidden.iter().any(|hidden| hidden == path);
        for (cache, place) in self.mirrors.iter().filter_map(|(number, place)| Some((caches.get(*number)?, place))) {
            cache.mirror(place, manifests, &is_hidden).map_err(tree::about(place))?;
            for FilteredFile { named, text, .. } in self.filtered_in(cache) {
                let copy = place.join(named.strip_prefix(&cache.path).map_err(io::Error::other)?);
                let folder = copy.parent().unwrap_or(place);
                // A link to the real file, or to its folder, may lie there.
                if folder.is_symlink() {
                    fs::remove_file(folder)?;
                }
                fs::create_dir_all(folder).and_then(|()| tree::remove(&copy)).and_then(|()| fs::write(&copy, text))?;
            }
        }
        self.link_into_home(context)?;
        self.write_registry_files()
    }

    fn link_into_home(&self, context: &SandboxContext) -> io::Result<()> {
        let Some((home, private)) = context.home.as_ref().zip(self.relocated_home()) else { return Ok(()) };
        let granted = self
            .plan
            .below(home)
            .filter(|(_, visibility)| **visibility != Visibility::Hidden)
            .map(|(path, _)| path.to_owned());
        let whole = self.plan.shows(home).then(|| tree::children(home)).into_iter().flatten();
        for path in granted.chain(whole).filter(|path| !path.ends_with(".gitconfig") && !private.starts_with(path)) {
            let place = private.join(path.strip_prefix(home).map_err(io::Error::other)?);
            // A path that leads through an earlier link would write into the real home.
            if !tree::is_there(&place) && tree::resolve(&place) == place {
                fs::create_dir_all(place.parent().unwrap_or(private))?;
                symlink(path, place)?;
            }
        }
        Ok(())
    }
}
