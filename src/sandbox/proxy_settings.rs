//! Points the programs in a sandbox at its proxy.

use super::doors::Doors;
use super::environment::Environment;

const PROXY_VARIABLES: [&str; 2] = ["HTTP_PROXY", "HTTPS_PROXY"];
/// The programs' own servers are there.
const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

pub fn apply(doors: &Doors, environment: &mut Environment) {
    let Some(proxy) = doors.proxy else { return };
    // On macOS commands have no servers of their own, and loopback is reached only through the proxy.
    let direct = LOOPBACK
        .into_iter()
        .filter(|_| cfg!(target_os = "linux"))
        .chain(doors.services.iter().map(|name| name.trim_matches(['[', ']'])));
    let settings = PROXY_VARIABLES.map(|name| (name, format!("http://{proxy}")));
    for (name, value) in settings.into_iter().chain([("NO_PROXY", direct.collect::<Vec<_>>().join(","))]) {
        // Some tools read only one case.
        environment.set(name, &value);
        environment.set(&name.to_lowercase(), &value);
        environment.withheld.retain(|withheld| !withheld.eq_ignore_ascii_case(name));
    }
}
