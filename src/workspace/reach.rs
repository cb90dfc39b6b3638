//! Lets the file tools reach what commands can: the rest of the repository, toolchains and the private folders.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use cap_std::fs::Dir;

use super::locate::resolve;
use super::{Problem, Workspace};
use crate::tree;
use crate::tree::normalise;

/// What commands see. Paths are absolute.
#[derive(Debug, Default)]
pub struct CommandReach {
    /// The deepest area that holds a path decides. Of two with the same path, the later one does.
    pub areas: Vec<Area>,
    /// Files that are named like secrets, and that commands can read all the same.
    pub shared: HashSet<PathBuf>,
    /// counterfoil's own folders, which are closed except for the areas inside them.
    pub private: Vec<PathBuf>,
    /// The files that were moved out of the commands' sight, each with its name in `holding`.
    pub moved: HashMap<PathBuf, PathBuf>,
    pub holding: Option<File>,
    /// The hooks and settings that git takes from among the checkout's files.
    pub run_by_git: Vec<PathBuf>,
    /// The real git folders, and git's other settings files, that may hold a login.
    pub git_logins: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Area {
    pub path: PathBuf,
    pub behind: Behind,
}

#[derive(Debug)]
pub enum Behind {
    Nothing,
    Itself {
        writable: bool,
    },
    /// Commands see a private folder in its place.
    Replaced {
        source: PathBuf,
        writable: bool,
    },
    /// Commands see the real folder, overlaid by this folder of what they have written.
    Layer(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
}

/// A path that a file tool may use, with a handle that reaches it.
pub struct ConfinedPath {
    /// This handle is confined to the granted folder that holds the path.
    pub workspace: Workspace,
    /// The path from that folder, free of links.
    pub relative: PathBuf,
    /// What commands call that folder. Empty for the workspace itself.
    pub shown_as: PathBuf,
}

impl CommandReach {
    fn area(&self, path: &Path) -> Option<&Area> {
        self.areas.iter().filter(|area| path.starts_with(&area.path)).max_by_key(|area| area.path.as_os_str().len())
    }

    pub(super) fn is_private(&self, path: &Path) -> bool {
        let is_open = |folder: &PathBuf| {
            self.area(path).is_some_and(|area| area.path.starts_with(folder) && !matches!(area.behind, Behind::Nothing))
        };
        self.private.iter().any(|folder| path.starts_with(folder) && !is_open(folder))
    }
}

impl Workspace {
    pub fn set_reach(&self, reach: CommandReach) {
        *self.reach.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(reach);
    }

    pub(super) fn reach(&self) -> Arc<CommandReach> {
        self.reach.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The files that were moved out of the commands' sight, from the root.
    pub fn moved_files(&self) -> Vec<PathBuf> {
        self.reach().moved.keys().filter_map(|path| Some(path.strip_prefix(&self.root).ok()?.to_owned())).collect()
    }

    /// Whether a search must leave out this path, which must be free of links.
    pub fn may_hold_git_login(&self, path: &Path) -> bool {
        let reach = self.reach();
        !reach.git_logins.is_empty() && reach.git_logins.iter().any(|place| self.root.join(path).starts_with(place))
    }

    pub fn confine_for(&self, path: &str, wanted: Use) -> Result<ConfinedPath, Problem> {
        let (reach, named) = (self.reach(), normalise(&self.root.join(path)));
        let resolved = resolve(&named)?;
        let lies_in = |places: &[PathBuf]| places.iter().any(|place| resolved.starts_with(place));
        match wanted {
            Use::Write if lies_in(&reach.run_by_git) => return Err(Problem::RunByGit),
            Use::Read if lies_in(&reach.git_logins) => return Err(Problem::GitLogin),
            _ => {}
        }
        if let Some((name, holding)) = reach.moved.get(&resolved).zip(reach.holding.as_ref()) {
            let workspace = Workspace { dir: Arc::new(Dir::from_std_file(holding.try_clone()?)), ..self.clone() };
            return Ok(ConfinedPath { workspace, relative: name.clone(), shown_as: PathBuf::new() });
        }
        let inside = self.confine(path).map(|relative| ConfinedPath {
            workspace: self.clone(),
            relative,
            shown_as: PathBuf::new(),
        });
        // A link in a private folder is not the machine's link of the same name.
        let is_private = !named.starts_with(&self.root)
            && reach.area(&named).is_some_and(|area| matches!(area.behind, Behind::Replaced { .. }));
        let seen = if is_private && inside.is_err() { &named } else { &resolved };
        let Some(Area { path: start, behind }) = reach.area(seen) else { return inside };
        let rest = seen.strip_prefix(start).unwrap_or(seen);
        let folder = match (behind, &inside) {
            (Behind::Layer(upper), Ok(_) | Err(Problem::Outside))
                if wanted == Use::Read && upper.join(rest).is_file() =>
            {
                upper
            }
            (_, Ok(_) | Err(Problem::Hidden)) => return inside,
            (Behind::Itself { writable }, _) if *writable || wanted == Use::Read => start,
            (Behind::Layer(_), _) if wanted == Use::Read => start,
            (Behind::Replaced { source, writable }, _)
                if (*writable || wanted == Use::Read) && means_private(start, source, rest) =>
            {
                source
            }
            _ => return inside,
        };
        let closed =
            reach.areas.iter().filter(|area| area.path.starts_with(start) && matches!(area.behind, Behind::Nothing));
        let hidden = closed.map(|area| area.path.clone()).chain(self.hidden.iter().cloned()).collect();
        // A single file may be granted.
        let (folder, rest, shown_as) = match (folder.parent().zip(folder.file_name()), start.parent()) {
            (Some((parent, name)), Some(shown_as)) if !folder.is_dir() => (parent, Path::new(name), shown_as),
            _ => (folder.as_path(), rest, start.as_path()),
        };
        let workspace = Workspace::open(folder, hidden).map_err(|error| error.problem)?;
        Ok(ConfinedPath {
            relative: workspace.confine(&rest.to_string_lossy())?,
            workspace,
            shown_as: shown_as.to_owned(),
        })
    }
}

/// Whether `rest` means a file in the private folder. A name that exists only in the real folder means the machine's
/// file, which is out of reach.
fn means_private(real: &Path, private: &Path, rest: &Path) -> bool {
    private.join(rest).is_file() || rest.iter().next().is_none_or(|first| !tree::is_there(&real.join(first)))
}
