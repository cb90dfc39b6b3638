//! Paths, arguments, rules and calls that many tests use. Paths are from the workspace.

use serde_json::json;

use super::Reply;

pub const CONFIG: &str = "../home/.config/counterfoil/config.toml";
pub const HOOKS: &str = "../home/.config/counterfoil/hooks.json";
pub const DATA: &str = "../home/.local/share/counterfoil";
pub const PROJECT: &str = ".counterfoil/config.toml";
pub const EDIT: [&str; 2] = ["--policy", "edit"];

pub fn read(path: &str) -> Reply {
    Reply::call("read", json!({"path": path}))
}

pub fn write(path: &str, content: &str) -> Reply {
    Reply::call("write", json!({"path": path, "content": content}))
}

pub fn rule(decision: &str, tool: &str) -> String {
    format!("[[permissions.rules]]\ntool = '{tool}'\ndecision = '{decision}'\n")
}
