//! Points the programs in a sandbox at its proxy.

use std::net::SocketAddr;

use super::doors::Doors;
use super::environment::Environment;

const PROXY_VARIABLES: [&str; 2] = ["HTTP_PROXY", "HTTPS_PROXY"];
/// Yarn 2 reads only its own. For npm and Cargo, these outrank a company's proxy in their files, which is closed.
const OF_TOOLS: [&str; 5] =
    ["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY", "npm_config_proxy", "npm_config_https_proxy", "CARGO_HTTP_PROXY"];
/// The programs' own servers are there. A service is not excepted, since that would cover the names below its own too.
const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

pub fn apply(doors: &Doors, environment: &mut Environment) {
    let Some(proxy) = doors.proxy else { return };
    // On macOS commands have no servers of their own, and loopback is reached only through the proxy.
    let direct: &[&str] = if cfg!(target_os = "linux") { &LOOPBACK } else { &[] };
    let address = format!("http://{proxy}");
    let settings = PROXY_VARIABLES.map(|name| (name, address.clone()));
    for (name, value) in settings.into_iter().chain([("NO_PROXY", direct.join(","))]) {
        // Some tools read only one case.
        environment.set(name, &value);
        environment.set(&name.to_lowercase(), &value);
        environment.withheld.retain(|withheld| !withheld.eq_ignore_ascii_case(name));
    }
    OF_TOOLS.into_iter().for_each(|name| environment.set(name, &address));
    if environment.get("NODE_USE_ENV_PROXY").is_none() {
        environment.set("NODE_USE_ENV_PROXY", "1");
    }
    // The last value of a property counts, so ours follow the job's.
    let given = environment.get("JAVA_TOOL_OPTIONS").map(|options| format!("{} ", options.display()));
    environment.set("JAVA_TOOL_OPTIONS", given.unwrap_or_default() + &java_options(proxy, direct));
}

/// Java reads no proxy variable. Maven 3.9 and 4 each read Java's properties only when told to.
fn java_options(proxy: SocketAddr, direct: &[&str]) -> String {
    let (host, port) = (proxy.ip(), proxy.port());
    let direct: Vec<_> =
        direct.iter().map(|name| if name.contains(':') { format!("[{name}]") } else { (*name).to_owned() }).collect();
    format!(
        "-Dhttp.proxyHost={host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} -Dhttps.proxyPort={port} \
         -Dhttp.nonProxyHosts={} -Daether.connector.http.useSystemProperties=true \
         -Daether.transport.apache.useSystemProperties=true",
        direct.join("|")
    )
}
