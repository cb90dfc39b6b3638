//! The mirrors and repositories of Maven's `settings.xml`, without its servers, proxies and properties.

use std::sync::LazyLock;

use regex::Regex;

use super::addresses::compiled;
use super::formats::Kept;

/// Matches the paths of the elements that are kept.
static KEPT: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r"(?x)^settings(/mirrors(/mirror(/(id|url|mirrorOf|layout|mirrorOfLayouts|blocked))?)?
        |/activeProfiles(/activeProfile)?
        |/profiles(/profile(/id
            |/activation(/activeByDefault|/jdk|/os(/(name|family|arch|version))?|/file(/(exists|missing))?|/property(/(name|value))?)?
            |/(repositories|pluginRepositories)(/(repository|pluginRepository)
                (/(id|url|layout)|/(releases|snapshots)(/(enabled|updatePolicy|checksumPolicy))?)?)?
        )?)?)?$",
    )
});
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"(?s)<!--.*?-->|<!\[CDATA\[(?<raw>.*?)\]\]>|<[?!][^>]*>|<(?<end>/)?(?<name>[^\s/>]+)(?:"[^"]*"|'[^']*'|[^>"'])*>|(?<text>[^<]+)"#,
    )
});

pub fn of_settings(xml: &str, kept: &mut Kept) -> Option<String> {
    let (mut copy, mut path, mut text) = (String::new(), Vec::new(), String::new());
    let escaped = |raw: &str| raw.replace('&', "&amp;").replace('<', "&lt;");
    for piece in PIECE.captures_iter(xml) {
        text.extend(piece.name("raw").map(|raw| escaped(raw.as_str())));
        text.extend(piece.name("text").map(|plain| plain.as_str()));
        let Some(name) = piece.name("name").map(|name| name.as_str()).filter(|_| !piece[0].ends_with("/>")) else {
            continue;
        };
        if piece.name("end").is_none() {
            path.push(name);
            copy.extend(KEPT.is_match(&path.join("/")).then(|| format!("\n<{name}>")));
        } else {
            copy.extend(KEPT.is_match(&path.join("/")).then(|| format!("{}</{name}>", kept.value(name, &text))));
            path.pop().filter(|opened| *opened == name)?;
        }
        text.clear();
    }
    (path.is_empty() && copy.contains("<url>")).then(|| format!("{}\n", copy.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::super::addresses::JobValues;
    use super::*;

    #[test]
    fn mirrors_and_repositories_are_kept() {
        let given = "<?xml version='1.0'?><settings xmlns='a>b'><servers><server><id>X</id></server></servers><offline/>
            <mirrors><!-- <mirror>X</mirror> --><mirror><url><![CDATA[https://me:X@a.test/m2?a&X]]></url><mirrorOf>*,!own</mirrorOf>
            </mirror></mirrors><profiles><profile><properties><url>X</url></properties><repositories><repository>
            <url>https://b.test</url></repository></repositories></profile></profiles></settings>";
        let wanted = "<settings><mirrors><mirror><url>https://a.test/m2</url><mirrorOf>*,!own</mirrorOf></mirror></mirrors>\
            <profiles><profile><repositories><repository><url>https://b.test</url></repository></repositories></profile>\
            </profiles></settings>";
        let mut kept = Kept { values: &JobValues::default(), certificates: Vec::new() };
        assert_eq!(of_settings(given, &mut kept).unwrap().replace('\n', ""), wanted);
        assert_eq!(of_settings(&given.replace("</servers>", ""), &mut kept), None);
    }
}
