//! Turns grants into a Landlock ruleset.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use landlock::{ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::fs::{FileType, Mode, OFlags};

use super::checked;
use crate::sandbox::grants::Grants;

/// The first version that lets a file move to another folder (Linux 5.19).
pub const RENAME_ABI: i32 = 2;
/// The first version that governs truncation (Linux 6.2).
pub const TRUNCATE_ABI: i32 = 3;
/// The first version that keeps signals inside the sandbox (Linux 6.12), and the newest that we use.
pub const SIGNAL_ABI: i32 = 6;

const USES_OF_A_RULESET: u32 = 16;

/// The version to enforce, or why there is none.
pub fn usable_abi() -> Result<i32, String> {
    const ASK_VERSION: libc::c_long = 1;
    // SAFETY: with this flag the call takes a null pointer and only returns a number.
    match checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION) }) {
        Ok(abi) => Ok((abi as i32).min(SIGNAL_ABI)),
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            Err("Landlock is switched off in this kernel (see the `lsm=` boot parameter)".to_owned())
        }
        Err(error) => Err(format!("this kernel or container does not offer Landlock ({error})")),
    }
}

pub fn of_grants(grants: &Grants, version: i32) -> Rules {
    let abi = ABI::from(version);
    let (read, all) = (AccessFs::from_read(abi), AccessFs::from_all(abi));
    let mut rules = Rules {
        abi,
        handled: all,
        scopes_signals: version >= SIGNAL_ABI,
        granted: Vec::new(),
        current: Mutex::default(),
    };

    let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    rules.allow(&grants.temp, write);
    if grants.workspace_writable {
        rules.allow(&grants.workspace, write);
    }
    for device in &grants.devices {
        rules.allow(device, all);
    }
    for root in &grants.write {
        rules.allow_except(root, write, if grants.opens_part(root) { &grants.hidden } else { &grants.unwritable });
    }
    for root in grants.read.iter().chain(&grants.write) {
        if !grants.hidden.iter().any(|hidden| root.starts_with(hidden)) {
            rules.allow_except(root, read, &grants.hidden);
            if holds_any(root, &grants.hidden) {
                rules.allow(root, AccessFs::ReadDir.into());
            }
        }
    }
    rules
}

/// Forbids only reading the `hidden` files.
pub fn hiding(hidden: &[PathBuf], version: i32) -> io::Result<OwnedFd> {
    let abi = ABI::from(version);
    // Moving a file to another folder is refused unless it is granted.
    let access = (AccessFs::ReadFile | AccessFs::Refer) & AccessFs::from_all(abi);
    let mut rules =
        Rules { abi, handled: access, scopes_signals: false, granted: Vec::new(), current: Mutex::default() };
    rules.allow_except(Path::new("/"), access, hidden);
    if version >= RENAME_ABI {
        rules.allow(Path::new("/"), AccessFs::Refer.into());
    }
    rules.ruleset()
}

fn holds_any(root: &Path, paths: &[PathBuf]) -> bool {
    paths.iter().any(|path| path.starts_with(root))
}

pub struct Rules {
    abi: ABI,
    handled: BitFlags<AccessFs>,
    scopes_signals: bool,
    /// Each path, with the device and inode that it had.
    granted: Vec<(PathBuf, (u64, u64), BitFlags<AccessFs>)>,
    current: Mutex<Option<(Arc<OwnedFd>, u32)>>,
}

impl Rules {
    /// Each command's mounts add rules to it, which slow every later command's start. So it is replaced now and then.
    pub fn for_command(&self) -> io::Result<Arc<OwnedFd>> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let (ruleset, uses) = match current.take().filter(|(_, uses)| *uses < USES_OF_A_RULESET) {
            Some(usable) => usable,
            None => (Arc::new(self.ruleset()?), 0),
        };
        *current = Some((ruleset.clone(), uses + 1));
        Ok(ruleset)
    }

    /// A path that now leads elsewhere is granted nothing.
    fn ruleset(&self) -> io::Result<OwnedFd> {
        // A hard requirement makes any right that the kernel would not enforce an error.
        let mut empty = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(self.handled);
        if self.scopes_signals {
            empty = empty.and_then(|ruleset| ruleset.scope(Scope::Signal));
        }
        let ruleset = Option::from(empty.and_then(Ruleset::create).map_err(io::Error::other)?);
        let ruleset = ruleset.ok_or_else(|| io::Error::other("the kernel made no Landlock ruleset"))?;
        for (path, identity, access) in &self.granted {
            let Ok(file) = rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
            else {
                continue;
            };
            let found = rustix::fs::fstat(&file)?;
            let access = match FileType::from_raw_mode(found.st_mode) {
                _ if (found.st_dev, found.st_ino) != *identity => continue,
                FileType::Symlink => continue,
                FileType::Directory => *access,
                _ => *access & AccessFs::from_file(self.abi),
            };
            add(&ruleset, &file, access)?;
        }
        Ok(ruleset)
    }

    /// Landlock cannot take a path out of a granted tree, so a tree that holds one is granted entry by entry.
    fn allow_except(&mut self, root: &Path, access: BitFlags<AccessFs>, excluded: &[PathBuf]) {
        if excluded.iter().any(|path| root.starts_with(path)) {
            return;
        }
        if !holds_any(root, excluded) {
            return self.allow(root, access);
        }
        let excluded: Vec<_> = excluded.iter().filter(|path| path.starts_with(root)).cloned().collect();
        let entries = std::fs::read_dir(root).into_iter().flatten().flatten();
        entries.for_each(|entry| self.allow_except(&entry.path(), access, &excluded));
    }

    /// A link, or a path that cannot be opened, is granted nothing.
    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) {
        let found = rustix::fs::lstat(path).ok();
        self.granted.extend(found.map(|found| (path.to_owned(), (found.st_dev, found.st_ino), access)));
    }
}

/// The library cannot add to a ruleset that it has handed over.
pub fn add(ruleset: &OwnedFd, file: &OwnedFd, access: BitFlags<AccessFs>) -> io::Result<()> {
    #[repr(C, packed)]
    struct PathBeneath(u64, i32);
    const PATH_BENEATH: usize = 1;
    let rule = PathBeneath(access.bits(), file.as_raw_fd());
    // SAFETY: the rule has the kernel's layout and outlives the call.
    checked(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), PATH_BENEATH, &rule, 0_usize) })
        .map(drop)
}
