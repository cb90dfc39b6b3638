//! Plans what a server sees: what commands get outside the checkout, its own program, and its grants.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::config::ServerWorkspace;
use crate::sandbox::access_plan::Visibility;
use crate::sandbox::grants::{Grants, SandboxContext};
use crate::sandbox::program::Program;
use crate::sandbox::repositories::Repositories;
use crate::sandbox::scan::CheckoutScan;
use crate::sandbox::{SandboxError, caches};
use crate::text::among;
use crate::tree;

/// These may find the server's package in their cache.
const NODE_LAUNCHERS: &str = "npx npm pnpx pnpm yarn";

/// Refuses the grants that would lead round the rules for commands.
pub fn check_grants(context: &SandboxContext) -> Result<(), String> {
    for path in context.confinement.extra_read.iter().chain(&context.confinement.extra_write) {
        let problem = if leads_into_checkout(path, context) {
            "is in the checkout; a server can only read there, with `sandbox.workspace = \"read\"`"
        } else if context.folder.path().starts_with(tree::resolve(path)) {
            // The commands' private folder will be made beside this one.
            "holds every temporary folder that is left for the sandboxes' own files; name narrower folders"
        } else {
            continue;
        };
        return Err(format!("its `sandbox.read` or `sandbox.write` names {path:?}, which {problem}"));
    }
    Ok(())
}

/// A link in the checkout is a stranger's choice, so a path that passes through one counts too.
fn leads_into_checkout(path: &Path, context: &SandboxContext) -> bool {
    path.ancestors().any(|way| tree::resolve(way).starts_with(&context.top))
}

/// The program's full path. A `PATH` that the server declares takes the place of the job's.
pub fn find(program: &Program, context: &mut SandboxContext) -> Result<PathBuf, String> {
    if let Some((name, path)) = program.variables.iter().find(|(name, _)| name == "PATH") {
        context.environment.set(name, path);
    }
    let name = program.path.to_string_lossy();
    let found = context.environment.find_program(&name);
    found.ok_or_else(|| format!("cannot run {name} (no such program); install it outside the workspace"))
}

pub fn grants(
    context: &mut SandboxContext,
    program: &Program,
    workspace: ServerWorkspace,
) -> Result<Grants, SandboxError> {
    let reads_workspace = workspace == ServerWorkspace::Read;
    let mut grants =
        with_own_program(context, program, if reads_workspace { Visibility::Read } else { Visibility::Hidden })?;
    let scan = if reads_workspace { CheckoutScan::of(context, &grants.hidden)? } else { CheckoutScan::default() };
    let git = Repositories::find(context, &scan, &grants.plan).guarded;
    if !git.with_logins.is_empty() {
        grants.environment.set("GIT_CONFIG_NOSYSTEM", "1");
    }
    let sockets = scan.sockets.into_iter().filter(|_| context.has_mounts());
    for path in scan.hidden.into_iter().chain(git.withheld).chain(git.with_logins).chain(sockets) {
        grants.plan.hide(path.clone());
        grants.hidden.push(path);
    }
    // A folder that the server writes may hold these.
    let protected = context.confinement.protected.iter().map(|path| tree::resolve(&context.workspace().join(path)));
    for path in [context.top.clone()].into_iter().chain(protected) {
        if grants.plan.writes(&path) {
            grants.plan.set(path, Visibility::Read);
        }
    }
    let is_node = program.path.file_name().is_some_and(|name| among(NODE_LAUNCHERS, &name.to_string_lossy()));
    let manifests = BTreeSet::from_iter(caches::manifest_named("package.json").filter(|_| is_node));
    grants.fill_home_and_caches(context, &manifests)?;
    Ok(grants)
}

/// Adds the program and its script, each with the packages beside it. A `bin` folder counts as a toolchain.
fn with_own_program(
    context: &mut SandboxContext,
    program: &Program,
    workspace: Visibility,
) -> Result<Grants, SandboxError> {
    let script = program.args.iter().map(Path::new).find(|path| path.is_absolute() && path.is_file());
    let named =
        [program.path.as_path()].into_iter().chain(script).flat_map(|path| [path.to_owned(), tree::resolve(path)]);
    let files: Vec<_> = named.filter(|path| !leads_into_checkout(path, context)).collect();
    let packages = files.iter().filter_map(|file| file.ancestors().filter(|way| way.ends_with("node_modules")).last());
    context.confinement.extra_read.extend(packages.map(Path::to_owned).chain(files.iter().cloned()));

    let path = context.environment.get("PATH").unwrap_or_default().to_owned();
    let bins = files.iter().filter_map(|file| file.parent()).filter(|folder| folder.ends_with("bin"));
    let wider = std::env::join_paths(std::env::split_paths(&path).chain(bins.map(Path::to_owned)));
    context.environment.set("PATH", wider.unwrap_or_else(|_| path.clone()));
    let mut grants = Grants::new(context, workspace)?;
    grants.environment.set("PATH", path);
    Ok(grants)
}
