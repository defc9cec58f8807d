//! The files in docs/ that are made from the code. `UPDATE=1` rewrites them.

use serde_json::{Value, json};

fn assert_current(name: &str, text: &str) {
    let path = format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "run `UPDATE=1 cargo test generated`");
}

#[test]
fn the_page_of_findings_is_current() {
    assert_current("findings.md", &wakeline_manifest::findings_page());
}

#[test]
fn the_schema_is_current_and_agrees_with_the_reader() {
    let schema = wakeline_manifest::schema(&wakeline_triggers::types());
    assert_current("wakeline.schema.json", &format!("{schema:#}\n"));
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("urn:wakeline", schema).unwrap();
    let index = compiler.compile("urn:wakeline", &mut schemas).unwrap();
    let verdicts = |file: &Value| {
        (schemas.validate(file, index).is_ok(), !crate::manifest(&file.to_string()).has_errors())
    };

    for text in [crate::native::FULL, crate::KEDA, crate::STACK, crate::JOB] {
        let file: Value =
            serde_saphyr::from_str(&crate::converted(&crate::manifest(text))).unwrap();
        assert_eq!(verdicts(&file), (true, true), "{file:#}");
    }
    let run = json!({"command": "x"});
    for workload in [
        json!({}),
        json!({"run": {}}),
        json!({"run": run, "kind": "cron"}),
        json!({"run": run, "scale": {"idel": 1}}),
        json!({"run": run, "scale": {"idle": "soon"}}),
        json!({"run": run, "scale": {"max": -1}}),
        json!({"run": run, "triggers": [{"type": "corn"}]}),
        json!({"run": run, "triggers": [{"type": "cron"}]}),
        json!({"run": run, "triggers": [{"type": "http", "listName": "a"}]}),
    ] {
        assert_eq!(verdicts(&json!({"workloads": {"a": workload}})), (false, false), "{workload}");
    }
}
