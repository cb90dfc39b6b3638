//! Puts the copies of the user's registry settings where each tool looks for them.

use std::fs;
use std::io;
use std::path::Path;

use super::{Grants, SandboxContext};
use crate::sandbox::access_plan::Visibility;
use crate::sandbox::registries::{self, Place, RegistryFile};
use crate::sandbox::toolchains::ToolchainFinder;
use crate::tree;

impl Grants {
    pub(super) fn add_registry_files(
        &mut self,
        context: &SandboxContext,
        finder: &mut ToolchainFinder,
    ) -> io::Result<()> {
        let files = registries::files(&context.confinement, context.home.as_deref());
        for (number, RegistryFile { real, place, text, certificates }) in files.into_iter().enumerate() {
            // What the checkout holds is a stranger's choice, so it grants nothing and is told no variable's value.
            if real.starts_with(&context.top) || (self.plan.shows(&real) && !self.is_hidden(&real)) {
                if let Place::Variable(name) = place {
                    self.environment.set(name, real);
                }
                continue;
            }
            let Some(text) = text else { continue };
            for store in certificates.iter().filter(|path| path.is_absolute() && !path.starts_with(&context.top)) {
                if let Some(store) =
                    finder.follow(store).filter(|it| !self.is_hidden(it) && !context.covers_too_much(it))
                {
                    self.plan.grant_reading(store);
                }
            }
            let source = context.folder.part("registries")?.join(number.to_string());
            fs::write(&source, &text)?;
            match place {
                Place::Variable(name) => {
                    self.environment.set(name, &source);
                    self.plan.set(source, Visibility::Read);
                }
                Place::InHome(name) => {
                    // A cache such as `.m2` is mounted over the private home's folder of that name.
                    let in_home = context.home.as_ref().and_then(|home| Some(tree::resolve(home.join(name).parent()?)));
                    if context.has_mounts() && in_home.is_some_and(|folder| self.plan.shows(&folder)) {
                        self.plan.set(real, Visibility::Replaced { source, writable: false });
                    }
                    self.for_home.push((name, text));
                }
            }
        }
        Ok(())
    }

    pub(super) fn write_registry_files(&self) -> io::Result<()> {
        let Some(home) = &self.private_home else { return Ok(()) };
        for (name, text) in &self.for_home {
            let copy = home.join(name);
            // A folder that is a link leads into the real home.
            if let Some(folder) = copy.parent().filter(|folder| tree::resolve(folder) == *folder) {
                fs::create_dir_all(folder).and_then(|()| tree::remove(&copy)).and_then(|()| fs::write(&copy, text))?;
            }
        }
        Ok(())
    }

    pub(super) fn is_hidden(&self, real: &Path) -> bool {
        self.hidden.iter().any(|hidden| real.starts_with(hidden))
    }
}
