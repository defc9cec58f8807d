//! Tests of the guard's decisions, which open no connection.

use super::*;

fn guard(listed: &[&str]) -> Guard {
    Guard {
        listed: listed.iter().map(|host| host.parse().unwrap()).collect(),
        listen: "0.0.0.0:7000".parse().unwrap(),
    }
}

fn url(text: &str) -> Url {
    Url::of(&text.parse().unwrap()).unwrap()
}

fn check(listed: &[&str], text: &str, resolved: &str) -> Destination {
    let own = ["11.22.33.44/24", "2600:1:2:3::4/128"].map(|network| network.parse().unwrap());
    let resolved: Vec<_> = resolved.split(' ').map(|address| address.parse().unwrap()).collect();
    guard(listed).check(&url(text), &resolved, &own)
}

fn to(address: &str) -> Destination {
    Destination::Remote(vec![address.parse().unwrap()])
}

#[test]
fn an_address_that_is_not_public_is_refused_however_it_is_spelt() {
    let addresses = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 \
        100.100.100.200 168.63.129.16 192.0.0.192 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 \
        ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::1 2001::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    for address in addresses.split_whitespace() {
        assert_eq!(check(&[], "http://hook.test/", address), Destination::Refused, "{address}");
    }
}

#[test]
fn this_machine_and_its_neighbours_are_refused_though_their_addresses_are_public() {
    for address in ["11.22.33.44", "11.22.33.1", "2600:1:2:3::4", "2600:1:2:ff::9"] {
        assert_eq!(check(&[], "http://hook.test/", address), Destination::Refused, "{address}");
    }
    assert_eq!(check(&[], "http://hook.test/", "11.22.34.1"), to("11.22.34.1:80"));
    assert_eq!(check(&["11.22.33.1"], "http://hook.test/", "11.22.33.1"), to("11.22.33.1:80"));
    assert_eq!(check(&[], "http://hook.test:7000/function/a", "11.22.33.44"), Destination::Local);
}

#[test]
fn only_the_public_addresses_of_a_name_are_used() {
    assert_eq!(check(&[], "https://hook.test/", "10.0.0.1 172.32.0.1 ::1"), to("172.32.0.1:443"));
    assert_eq!(check(&[], "http://hook.test:81/", "2600::1"), to("[2600::1]:81"));
    assert_eq!(check(&[], "http://hook.test/", "64:ff9b::11.0.0.1"), to("[64:ff9b::b00:1]:80"));
}

#[test]
fn a_listed_host_is_reached_and_its_neighbours_are_not() {
    let listed = ["Hook.test:81", "*.inner.test", "10.1.0.0/16", "[fd00::1]:82"];
    for (text, resolved, is_reached) in [
        ("http://HOOK.test.:81/", "10.0.0.1", true),
        ("http://hook.test/", "10.0.0.1", false),
        ("http://hook.test:81@other.test:81/", "10.0.0.1", false),
        ("http://a.b.inner.test/", "10.0.0.1", true),
        ("http://winner.test/", "10.0.0.1", false),
        ("http://other.test/", "::ffff:10.1.2.3", true),
        ("http://10.1.0.1.other.test/", "10.2.0.1", false),
        ("http://[fd00::1]:82/", "fd00::1", true),
        ("http://[fd00::1]:83/", "fd00::1", false),
    ] {
        assert_eq!(check(&listed, text, resolved) != Destination::Refused, is_reached, "{text}");
    }
    for text in ["", "*", "http://a.test", "a.test:x", "a@b.test", "*.10.0.0.1", "10.0.0.0/33"] {
        assert!(text.parse::<ListedHost>().is_err(), "{text}");
    }
}

#[test]
fn of_this_gateway_only_the_functions_are_reached() {
    assert_eq!(check(&[], "http://localhost:7000/function/a", "::1 127.0.0.1"), Destination::Local);
    assert_eq!(
        check(&[], "http://localhost:7000/system/functions", "127.0.0.1"),
        Destination::Refused
    );
    assert_eq!(check(&[], "http://localhost:7001/function/a", "127.0.0.1"), Destination::Refused);
    assert_eq!(check(&[], "http://10.0.0.1:7000/function/a", "10.0.0.1"), Destination::Refused);
    for (text, is_local) in [
        ("https://Faas.test/async-function/a", true),
        ("https://faas.test:9080/function/a", false),
        ("https://faas.test/system/secrets", false),
        ("http://gateway.openfaas:8080/function/a", true),
        ("http://gateway:8080/function/a", false),
    ] {
        assert_eq!(
            guard(&["gateway"]).is_local_by_name(&url(text), "faas.test"),
            is_local,
            "{text}"
        );
    }
}

#[test]
fn only_an_http_url_with_a_host_is_one() {
    for text in ["/function/a", "ftp://a.test/", "a.test:80", "http://a.test:99999/", "http://:80/"]
    {
        assert!(text.parse().ok().and_then(|uri| Url::of(&uri)).is_none(), "{text}");
    }
}
