//! What holds for every format.

use wakeline_manifest::{Manifest, Options, Purpose, ReadContext, read, render, render_for_github};
use wakeline_model::decode_text;

use crate::native::FULL;
use crate::{
    AnyEngine, JOB, KEDA, STACK, converted, edit, findings, manifest, read_all, source, verdicts,
    with_prometheus,
};

const ALL: [&str; 5] = [FULL, KEDA, STACK, JOB, crate::COMPOSE];

#[track_caller]
fn assert_reads_back(read: &Manifest, text: &str) {
    let native = converted(read);
    let again = manifest(&converted(read));
    let workloads = |manifest: &Manifest| {
        manifest.workloads.iter().map(|parsed| parsed.workload.clone()).collect::<Vec<_>>()
    };
    assert!(
        !again.has_errors() && workloads(&again) == workloads(read),
        "{:?}\n{text}\n{native}",
        findings(&native)
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in ALL {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
        };
        let framed = if text == JOB {
            format!("\n# a\n/* b\n*/\n{text}")
        } else {
            format!("---\n# nothing\n---\n{text}...\n---\n")
        };
        let quoted = if text == JOB {
            text.replace("min = 1", "min = \"1\"").replace("target = 70", "target = \"70\"")
        } else {
            text.replace(": \"70\"", ": 70")
                .replace("Count: 6", "Count: '6'")
                .replace("\"true\"", "true")
                .replace("zero: true", "zero: 'true'")
        };
        let spellings: [Vec<u8>; 7] = [
            text.replace('\n', "\r\n").into(),
            format!("\u{feff}{text}").into(),
            text.trim_end().into(),
            framed.into(),
            quoted.into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        let outcome = |read: Manifest| (converted(&read), verdicts(&read));
        for bytes in spellings {
            assert_eq!(outcome(manifest(&decode_text(&bytes).unwrap())), outcome(manifest(text)));
        }
    }
    assert_eq!(decode_text(b"a\n\xe9\n").expect_err("Latin-1").line, 2);
    assert_eq!(decode_text(b"a\0:\0").expect_err("unmarked UTF-16").line, 1);
}

#[test]
fn a_chart_that_was_not_rendered_gets_one_message_that_says_so() {
    for (old, new) in [
        ("# A shop", "{{- if .Values.keda.enabled }}\n# A shop"),
        (
            "{name: shop, namespace: store}",
            "\n  name: {{ include \"shop.name\" . }}\n  namespace: {{ .Release.Namespace }}",
        ),
        ("  maxReplicaCount: 6", "  maxReplicaCount: {{ .Values.max | default 6 }}"),
        ("  triggers:\n", "  triggers:\n    {{- toYaml .Values.triggers | nindent 4 }}\n"),
        ("  advanced:\n", "  {{- with .Values.advanced }}\n  advanced:\n"),
    ] {
        assert_eq!(
            verdicts(&manifest(&edit(KEDA, old, new))),
            ["error unrendered-template"],
            "{new}"
        );
    }
    for (text, old) in [(KEDA, "  cooldownPeriod"), (STACK, "    lang")] {
        assert!(
            findings(&edit(text, old, &format!("\t{}", old.trim())))[0]
                .contains("indented with a tab")
        );
    }
}

#[test]
fn a_comment_silences_a_finding_unless_the_file_cannot_be_read() {
    let slow = edit(JOB, "kill_timeout = \"20s\"", "HERE");
    let both = "kill-timeout-exceeds-deadline, kill-timeout-above-client-cap";
    for (line, left) in [
        ("kill_timeout = \"5m\"".to_owned(), 2),
        ("kill_timeout = \"5m\" # wakeline: allow kill-timeout-above-client-cap".to_owned(), 1),
        (
            format!(
                "// wakeline: allow {both}\n# The clients are set for it.\nkill_timeout = \"5m\""
            ),
            0,
        ),
        (format!("# wakeline: allow {both}\nuser = \"a\"\nkill_timeout = \"5m\""), 2),
        (format!("kill_timeout = \"5m\"\n\n# wakeline: allow-file {both}"), 0),
        ("kill_timeout = \"soon\" # wakeline: allow invalid-value".to_owned(), 1),
    ] {
        assert_eq!(findings(&slow.replace("HERE", &line)).len(), left, "{line}");
    }
}

#[test]
fn github_gets_one_escaped_line_for_a_finding() {
    let mut finding =
        manifest("workloads: {a: {run: {command: x}, \"50%\\n::error\": 1}}").findings.remove(0);
    finding.place.file = "./a,b.yaml".into();
    let line = render_for_github(&finding);
    assert!(line.starts_with("::error file=a%2Cb.yaml,line=1,col=36,endColumn=50,title=unknown-key::unknown key `50%25%0A`%0Ahelp: "), "{line}");
}

#[test]
fn a_quoted_line_does_not_show_a_password() {
    let native = |line| format!("workloads: {{app: {{run: {{command: x}}, scale: {line}}}}}");
    for text in [
        native("{idel: 1, password: hunter2}"),
        native("{url: 'redis://u:hunter2@host'}"),
        native("{API_TOKEN=hunter2}"),
        native("{password:hunter2}"),
        edit(
            KEDA,
            "{name: GREETING, value: \"hello $(REGION)\"}",
            "{name: DB_PASSWORD, value: hunter2, value: 1}",
        ),
        edit(KEDA, "stringData: {api: swordfish}", "stringData:\n  api: a\n  api: hunter2"),
        edit(KEDA, "stringData: {api: swordfish}", "stringData:\n  api: hunter2: a"),
        edit(KEDA, "stringData: {api: swordfish}", "stringData:\n  kind: a\n  api: \"hunter2\" a"),
        "workloads:\n  private_key: |\n    a\n\thunter2".to_owned(),
        edit(KEDA, "listName: frames", "listName: frames, connection: 'Host=a;Password=hunter2'"),
    ] {
        let shown: String = manifest(&text)
            .findings
            .iter()
            .map(|finding| render(finding, Some(&source(&text)), false))
            .collect();
        assert!(shown.contains("error[") || shown.contains("warning["), "{shown}");
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_folders_other_files_are_passed_over_and_a_named_one_is_not() {
    let context = &ReadContext::default();
    let options = Options { trigger_types: &[], allow: &[], context, purpose: Purpose::Check };
    for text in [
        "",
        "{\"a\": 1, /* b */}",
        "[1]",
        "client {\n enabled = true\n}",
        "group \"default\" { targets = [] }",
        "provider: {name: aws}\nfunctions: {}",
    ] {
        let errors = |is_from_folder| {
            read(&[source(text).found_in_folder(is_from_folder)], options).has_errors()
        };
        assert_eq!((errors(true), errors(false)), (false, true), "{text}");
    }
    for text in [
        "apiVersion: v1\n\tkind: x",
        "workload: {a: {run: {}}}",
        "provider: {name: openfass}\nfunctions: {}",
    ] {
        assert!(read(&[source(text).found_in_folder(true)], options).has_errors(), "{text}");
    }
}

#[test]
fn any_text_survives_conversion() {
    for value in [
        "",
        "null",
        "~",
        "no",
        "010",
        "a: b # c",
        " a ",
        "\"'\\",
        "\n\t\r\u{7f}\u{85}\u{a0}\u{feff}𝄞",
        "*a",
        "{{ a }}",
        "a,b]",
        "-",
        "a:",
    ] {
        let value = serde_json::to_string(value)
            .unwrap()
            .replace('\u{7f}', "\\u007f")
            .replace('\u{85}', "\\u0085")
            .replace('\u{feff}', "\\ufeff");
        let text = format!(
            "workloads: {{a: {{run: {{command: [x, {value}], env: {{A: {value}}}}}}}}}\n---\nworkloads: {{a: {{namespace: b, run: {{image: i}}, route: false}}}}"
        );
        assert!(!manifest(&text).has_errors(), "{:?}", findings(&text));
        assert_reads_back(&manifest(&text), &text);
    }
}

#[test]
fn no_damage_causes_a_panic_or_a_place_outside_the_file_and_what_is_left_converts_faithfully() {
    let pieces = [
        "\n",
        "\t",
        " ",
        ": ",
        "- ",
        "[",
        "]",
        "{",
        "}",
        "'",
        "\"",
        "*limits",
        "&a ",
        "<<: ",
        "é",
        "𝄞",
        "~",
        "0",
        "-1",
        "1e99",
        "|",
        "!!str ",
        "\0",
        "? ",
        "${",
        "$(",
        "$$",
        "=",
        ".",
        "(",
        ")",
        "null",
        "4294967295",
        "0.5",
        "\u{f0000}",
        "true",
        "/",
        "",
    ];
    let rounds = std::env::var("CASES").map_or(2400, |count| count.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sound = 0;
    for original in ALL.into_iter().cycle().take(rounds) {
        let mut text = original.to_owned();
        for _ in 0..rng.usize(1..4) {
            // Half the time a whole word is replaced, so that the damage gets past the parser.
            let from = text.floor_char_boundary(rng.usize(..text.len()));
            let is_edge = |c: char| !c.is_alphanumeric();
            let range = if rng.bool() {
                from..text.floor_char_boundary(from + rng.usize(..6))
            } else {
                text[..from].trim_end_matches(|c| !is_edge(c)).len()
                    ..text[from..].find(is_edge).map_or(text.len(), |at| from + at)
            };
            text.replace_range(range, pieces[rng.usize(..pieces.len())]);
        }
        let read = read_all(
            &[&text],
            &with_prometheus(),
            if rng.bool() { Purpose::Convert } else { Purpose::Run(&AnyEngine) },
        );
        for finding in &read.findings {
            let line = text.split('\n').nth(finding.place.line - 1).expect("a line of the file");
            assert!(
                finding.place.column + finding.place.length <= line.chars().count() + 1,
                "{finding} in {text}"
            );
            assert!(render(finding, Some(&source(&text)), false).contains(&finding.code));
        }
        if !read.has_errors() {
            assert_reads_back(&read, &text);
            sound += 1;
        }
    }
    assert!(sound > rounds / 20, "only {sound} were left to convert");
}
