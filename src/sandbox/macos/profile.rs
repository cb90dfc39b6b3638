//! Turns a plan into a Seatbelt profile. Paths reach it as parameters only, so no file name is ever read as code.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::sandbox::access_plan::{AccessPlan, DEVICES, Visibility};

// A rule that names an operation outranks one that covers it with `*`, so a denial repeats its grant's very words.
pub const READ: &str = "file-read* file-clone process-exec";
pub const WRITE: &str = "file-write* file-link";
/// Moving, replacing or cloning a folder would carry what it holds away from the rules on its path.
pub const MOVE: &str = "file-write-create file-write-unlink file-clone";
const DEVICE: &str = "file-read* file-write-data";
const SOCKET: &str = "network-bind network-inbound network-outbound";

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Allow,
    Deny,
}

/// Of the rules that match an operation on a path, the last one decides.
pub struct SeatbeltRule {
    pub effect: Effect,
    pub operations: &'static str,
    pub path: PathBuf,
    /// Whether it also covers all that lies below `path`.
    pub tree: bool,
}

/// Unix sockets work in `temp`, where none is the host's.
pub fn rules(plan: &AccessPlan, temp: &Path) -> Vec<SeatbeltRule> {
    let rule = |effect, operations, path: &Path| SeatbeltRule { effect, operations, path: path.to_owned(), tree: true };
    let mut rules: Vec<_> =
        DEVICES.iter().map(|name| rule(Effect::Allow, DEVICE, &Path::new("/dev").join(name))).collect();
    for (path, visibility) in plan.entries() {
        let reading = if *visibility == Visibility::Hidden { Effect::Deny } else { Effect::Allow };
        let writing = if visibility.is_writable() { Effect::Allow } else { Effect::Deny };
        rules.extend([rule(reading, READ, path), rule(writing, WRITE, path)]);
    }
    rules.extend(
        plan.movable_ancestors().into_iter().map(|path| SeatbeltRule { tree: false, ..rule(Effect::Deny, MOVE, path) }),
    );
    rules.push(rule(Effect::Allow, SOCKET, temp));
    rules
}

/// What `sandbox-exec` takes before the program. Only this sandbox may look up the service named `mark`.
pub fn arguments(plan: &AccessPlan, temp: &Path, network: bool, proxy_port: Option<u16>, mark: &str) -> Vec<OsString> {
    let mut text = include_str!("base.sb").to_owned();
    if network {
        text += include_str!("network.sb");
    }
    text.extend(proxy_port.map(|port| format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n")));
    let mut arguments = vec!["-D".into(), format!("MARK={mark}").into()];
    for (index, SeatbeltRule { effect, operations, path, tree }) in rules(plan, temp).into_iter().enumerate() {
        let effect = if effect == Effect::Allow { "allow" } else { "deny" };
        let filter = if tree { "subpath" } else { "literal" };
        text += &format!("({effect} {operations} ({filter} (param \"P{index}\")))\n");
        let mut definition = OsString::from(format!("P{index}="));
        // Seatbelt refuses a trailing slash.
        definition.push(path.components().as_path());
        arguments.extend(["-D".into(), definition]);
    }
    arguments.extend(["-p".into(), text.into(), "--".into()]);
    arguments
}
