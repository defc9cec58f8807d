//! The keys of Traefik's routers and middlewares. Traefik refuses a whole document over one key or value
//! that it cannot read, and carries on with a stale one, so nothing unknown may get into ours.

/// The type of the value at a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Text,
    List,
    Boolean,
    Integer,
    Duration,
    /// A map whose keys are the user's own.
    Map,
    /// A section, which has keys of its own in [`SECTIONS`].
    Section,
}

/// The keys of each section, in lower case. A key's last character gives its shape, as in [`shape`].
#[rustfmt::skip]
const SECTIONS: &[(&str, &str)] = &[
    ("routers", "rule rulesyntax service priority# entrypoints, middlewares, tls/ observability/"),
    ("routers.tls", "options certresolver domains/"),
    ("domains", "main sans,"),
    ("observability", "accesslogs? metrics? tracing? traceverbosity"),
    ("middlewares", "addprefix/ basicauth/ buffering/ chain/ circuitbreaker/ compress/ contenttype/ digestauth/ \
        errors/ forwardauth/ grpcweb/ headers/ inflightreq/ ipallowlist/ ipwhitelist/ passtlsclientcert/ plugin* \
        ratelimit/ redirectregex/ redirectscheme/ replacepath/ replacepathregex/ retry/ stripprefix/ stripprefixregex/"),
    ("addprefix", "prefix"),
    ("basicauth digestauth", "users, usersfile realm headerfield removeheader?"),
    ("buffering", "maxrequestbodybytes# memrequestbodybytes# maxresponsebodybytes# memresponsebodybytes# retryexpression"),
    ("chain", "middlewares,"),
    ("circuitbreaker", "expression checkperiod~ fallbackduration~ recoveryduration~ responsecode#"),
    ("compress", "encodings, defaultencoding includedcontenttypes, excludedcontenttypes, minresponsebodybytes#"),
    ("contenttype", "autodetect?"),
    ("errors", "status, service query statusrewrites* errorrequestheaders,"),
    ("forwardauth", "address tls/ trustforwardheader? authrequestheaders, authresponseheaders, authresponseheadersregex \
        addauthcookiestoresponse, headerfield forwardbody? maxbodysize# maxresponsebodysize# preservelocationheader? \
        preserverequestmethod? authsigninurl"),
    ("forwardauth.tls", "ca cert key caoptional? insecureskipverify?"),
    ("tls", "ca cert key insecureskipverify?"),
    ("grpcweb", "alloworigins,"),
    ("headers", "customrequestheaders* customresponseheaders* accesscontrolallowcredentials? accesscontrolallowheaders, \
        accesscontrolallowmethods, accesscontrolalloworiginlist, accesscontrolalloworiginlistregex, accesscontrolmaxage# \
        accesscontrolexposeheaders, addvaryheader? allowedhosts, hostsproxyheaders, sslproxyheaders* stsseconds# \
        stsincludesubdomains? stspreload? forcestsheader? framedeny? customframeoptionsvalue contenttypenosniff? \
        browserxssfilter? custombrowserxssvalue contentsecuritypolicy contentsecuritypolicyreportonly publickey \
        referrerpolicy permissionspolicy featurepolicy isdevelopment? sslredirect? ssltemporaryredirect? sslhost \
        sslforcehost?"),
    ("inflightreq", "amount# sourcecriterion/"),
    ("sourcecriterion", "ipstrategy/ requestheadername requesthost?"),
    ("ipstrategy", "depth# excludedips, ipv6subnet#"),
    ("ipallowlist", "sourcerange, ipstrategy/ rejectstatuscode#"),
    ("ipwhitelist", "sourcerange, ipstrategy/"),
    ("passtlsclientcert", "pem? info/"),
    ("info", "notafter? notbefore? sans? serialnumber? subject/ issuer/"),
    ("subject", "commonname? country? domaincomponent? locality? organization? organizationalunit? province? serialnumber?"),
    ("issuer", "commonname? country? domaincomponent? locality? organization? province? serialnumber?"),
    ("ratelimit", "average# burst# period~ sourcecriterion/ redis/"),
    ("redis", "endpoints, username password db# tls/ poolsize# minidleconns# maxactiveconns# dialtimeout~ readtimeout~ \
        writetimeout~"),
    ("redirectregex", "regex replacement permanent?"),
    ("redirectscheme", "scheme port permanent?"),
    ("replacepath", "path"),
    ("replacepathregex", "regex replacement"),
    ("retry", "attempts# initialinterval~ timeout~ status, maxrequestbodybytes# disableretryonnetworkerror? \
        retrynonidempotentmethod?"),
    ("stripprefix", "prefixes, forceslash?"),
    ("stripprefixregex", "regex,"),
];

pub(crate) fn shape(section: &str, key: &str) -> Option<Shape> {
    let (_, keys) =
        SECTIONS.iter().find(|(names, _)| names.split(' ').any(|name| name == section))?;
    keys.split(' ').find_map(|known| match known.strip_prefix(key)? {
        "" => Some(Shape::Text),
        "," => Some(Shape::List),
        "?" => Some(Shape::Boolean),
        "#" => Some(Shape::Integer),
        "~" => Some(Shape::Duration),
        "*" => Some(Shape::Map),
        "/" => Some(Shape::Section),
        _ => None,
    })
}

/// Returns the name of the section under `key`.
pub(crate) fn subsection<'k>(section: &str, key: &'k str) -> &'k str {
    let is_special = |name: &&str| name.split_once('.') == Some((section, key));
    SECTIONS.iter().map(|(name, _)| *name).find(is_special).unwrap_or(key)
}

/// Returns whether `true` alone turns the section on.
pub(crate) fn may_be_empty(section: &str) -> bool {
    ["routers.tls", "compress", "contenttype", "ipstrategy"].contains(&section)
}

/// Returns every path below `section`, each with a value of its shape.
#[cfg(test)]
pub(crate) fn examples(section: &str) -> Vec<(String, &'static str)> {
    let keys = SECTIONS.iter().filter(|(names, _)| names.split(' ').any(|name| name == section));
    let keys = keys
        .flat_map(|(_, keys)| keys.split(' '))
        .map(|key| key.trim_end_matches(|c: char| !c.is_alphanumeric()));
    let examples_of_key = |key: &str| match shape(section, key).unwrap() {
        Shape::Section => {
            let step = if key == "domains" { "domains[0]" } else { key };
            examples(subsection(section, key))
                .into_iter()
                .map(|(path, value)| (format!("{step}.{path}"), value))
                .collect()
        }
        Shape::Map => {
            vec![(format!("{key}.{}", if key == "plugin" { "a.b" } else { "500" }), "200")]
        }
        Shape::Text => vec![(key.to_owned(), "a")],
        Shape::List => vec![(key.to_owned(), "a,b")],
        Shape::Boolean => vec![(key.to_owned(), "true")],
        Shape::Integer => vec![(key.to_owned(), "20000000")],
        Shape::Duration => vec![(key.to_owned(), "1.5s")],
    };
    keys.flat_map(examples_of_key).collect()
}
