use super::{folder, skills};

#[track_caller]
fn check(frontmatters: &[&str], code: &str, advice: &str) {
    let found = skills(frontmatters).diagnostics;
    assert!(
        found.iter().any(|found| found.code == code
            && found.message.contains(advice)
            && found.line.is_some()),
        "{found:#?}"
    );
}

#[test]
fn each_mistake_is_named_with_its_remedy() {
    let api = |http: &str| {
        format!(
            "{{ runner: api, auth: [KEY], inputs: [{{ name: id }}], outputs: [a.jsonl], http: {{ {http} }} }}"
        )
    };
    let response =
        |block: &str| api(&format!("url: 'https://example.com', response: {{ {block} }}"));
    let incident = |keys: &str| format!("runner: store\ntrigger: incident\n{keys}");
    let record = |keys: &str| format!("runner: store\ntrigger: record(items)\n{keys}");
    let browser =
        |step: &str| format!("{{ runner: browser, auth: [KEY], steps: [{{ goto: /a }}, {step}] }}");
    for (frontmatter, code, advice) in [
        ("runner: apy".into(), "invalid-value", "Did you mean `api`?"),
        ("runner: browser".into(), "missing-key", "`steps` is missing"),
        (browser("{ clik: a }"), "invalid-step", "Did you mean `click`?"),
        (browser("{ click: a, wait: b }"), "invalid-step", "one action"),
        (browser("{ click: null }"), "invalid-step", "needs quotes"),
        (browser("{ fill: a }"), "missing-key", "`value` is missing"),
        (browser("{ wait: 5s }"), "invalid-value", "not a time"),
        (browser("{ click: '${env.KEY}' }"), "credential-out-of-place", "remove it here"),
        (browser("{ extract: tr, optional: true }"), "invalid-value", "with `empty`"),
        (browser("{ download: a }"), "missing-key", "either `import`"),
        ("{ runner: browser, steps: [{ click: a }] }".into(), "missing-key", "begin with a `goto`"),
        (incident("incident: { kinds: [failures] }"), "invalid-value", "Did you mean `failure`?"),
        (incident("incident: { from: [a/b@c] }"), "invalid-name", "b@c"),
        (incident("inputs: [{ name: to, required: true }]"), "missing-input", "read `payload`"),
        (incident("outputs: [{ path: a.json, kind: replace }]"), "invalid-trigger", "`after`"),
        ("runner: store\nqueue: { rate: 1/s }".into(), "missing-key", "`budget.rate`"),
        ("runner: store\nqueue: { max_wait: 1m }".into(), "missing-key", "`debounce: 30s`"),
        ("runner: store\nqueue: { debounce: 2m, max_wait: 1m }".into(), "invalid-value", "as long"),
        ("runner: store\nqueue: { key: '${payload.a}' }".into(), "invalid-template", "an input"),
        (record(""), "unknown-dataset", "stores the dataset `items`"),
        (record("record: { on: [add] }"), "invalid-value", "`added`"),
        (record("record: { on: added, fields: a }"), "unknown-key", "lacks `updated`"),
        (record("record: { fields: ['a[0]'] }"), "invalid-value", "is not a field"),
        (record("record: { inputs: { id: $.key } }"), "unknown-input", "not one of the `inputs`"),
        (record("record: { batch: { size: 1001 } }"), "invalid-value", "from 1 to 1000"),
        (record("inputs: [{ name: id, required: true }]"), "missing-input", "`record.inputs`"),
        (record("outputs: [a.jsonl]\nrecords: { dataset: items }"), "trigger-loop", "`dataset`"),
        ("runner: store\ntrigger: record(a/b/c)".into(), "invalid-trigger", "Name a dataset"),
        ("runner: store\nrecord: {}".into(), "unknown-key", "lacks `trigger: record"),
        ("runner: store\nincident: {}".into(), "unknown-key", "lacks `trigger: incident`"),
        (
            "runner: import\ntrigger: watch(/etc/*)".into(),
            "invalid-trigger",
            "only the connector's inbox",
        ),
        (
            "runner: import\ntrigger: watch(inbox/../*)".into(),
            "invalid-trigger",
            "only the connector's inbox",
        ),
        (
            "runner: import\ntrigger: watch(inbox/failed/*)".into(),
            "invalid-trigger",
            "Errand's own",
        ),
        ("runner: import\ntrigger: webhook".into(), "invalid-trigger", "needs a file"),
        (
            "runner: store\ntrigger: watch(inbox/*)".into(),
            "invalid-trigger",
            "only `runner: import`",
        ),
        ("runner: import\nimport: { date_order: dym }".into(), "invalid-value", "`dmy`"),
        (
            "runner: import\nimport: { columns: { a: { sign: minus } } }".into(),
            "invalid-value",
            "only a number",
        ),
        (
            "runner: import\nimport: { columns: { a: { type: decimal, sign: { by: b } } } }".into(),
            "invalid-value",
            "`b` is not in `columns`",
        ),
        ("runner: import\nimport: { identity: [a] }".into(), "invalid-value", "not in `columns`"),
        ("http: { url: x }".into(), "missing-key", "`runner` is missing"),
        ("runner: store\nrunner: api".into(), "syntax", "given twice"),
        ("http: { url: ${x} }".into(), "syntax", "Put quotes around"),
        ("inputs:\n\u{a0}\u{a0}- name: a".into(), "syntax", "non-breaking"),
        ("runner: store\ntrigger: cron(0 0 30 2 *)".into(), "invalid-cron", "never fires"),
        ("runner: store\ntrigger: cron(0 0 0 * * *)".into(), "invalid-cron", "takes five"),
        ("runner: store\nauth: [ERRAND_KEY]".into(), "invalid-credential", "Errand's own"),
        ("runner: store\nauth: [auth/../key]".into(), "invalid-credential", "no `.` or `..`"),
        ("runner: store\noutputs: [../x]".into(), "invalid-output", "no `.` or `..`"),
        (
            "runner: store\noutputs: [<acount>.jsonl]".into(),
            "invalid-output",
            "neither an input nor a date",
        ),
        ("runner: store\nbudget: { timeout: soon }".into(), "invalid-value", "30s, 10m"),
        (
            "runner: store\ntrigger: webhook\nwebhook: { verify: github }".into(),
            "missing-key",
            "`secret` is missing",
        ),
        (
            "runner: store\ntrigger: webhook\ninputs: [{ name: a, required: true }]".into(),
            "missing-input",
            "webhook.inputs",
        ),
        (
            "runner: store\ntrigger: cron(* * * * *)\ninputs: [{ name: a, required: true }]".into(),
            "missing-input",
            "for_each",
        ),
        ("runner: subprocess\ncommand: echo ${HOME}".into(), "invalid-template", "$${HOME}"),
        (
            "runner: subprocess\ncommand: x\noutputs: [f]\nrecords: { download: f }".into(),
            "invalid-value",
            "only the api runner",
        ),
        (api("url: /relative"), "invalid-url", "base_url"),
        (api("url: 'https://example.com/${idd}'"), "invalid-template", "Did you mean `id`?"),
        (api("url: 'https://example.com/${id'"), "invalid-template", "never closed"),
        (
            api("url: 'https://example.com/${file:/etc/passwd}'"),
            "invalid-credential",
            "outside auth/",
        ),
        (api("url: 'https://example.com/${config.x}'"), "unknown-setting", "`config`"),
        (
            api("url: 'https://${id}.example.com/${env.KEY}'"),
            "credential-to-any-host",
            "cannot come from an input",
        ),
        (response("map: env.KEY"), "credential-out-of-place", "only requests"),
        (response("each: $.next-page"), "invalid-expression", "$['next-page']"),
        (response("map: 'include \"x\"; .'"), "invalid-expression", "is not jq"),
        (response("map: $ENV"), "invalid-expression", "is not defined"),
        (response("append_to: b.jsonl"), "outside-outputs", "add it to `outputs`"),
        (response("key: $.id, cursor: { max: $.at }"), "unpaged-high-water", "add `paginate`"),
        (
            api("url: 'https://example.com', paginate: { page: p }, response: { each: '$[?@.a]' }"),
            "filter-in-each",
            "`map: select",
        ),
        (response("remove: $.gone"), "missing-key", "`key`"),
        (response("key: $.id, snapshot: true"), "shared-partition", "<id>"),
    ] {
        let frontmatter: String = frontmatter;
        check(&[&frontmatter], code, advice);
    }
}

#[test]
fn neighbours_are_checked_against_each_other() {
    let cursor = "{ runner: api, http: { url: 'https://example.com/?c=${meta:cursors/a}', response: { cursor: $.c } } }";
    check(&[cursor, cursor], "cursor-clash", "shared: true");
    check(&["id: a", "id: a"], "duplicate-skill", "also has the id");
    check(
        &["{ runner: store, after: s1 }", "{ runner: store, after: s0 }"],
        "after-cycle",
        "break the circle",
    );
    check(&["{ runner: store, after: s9 }"], "unknown-skill", "no skill here");
    check(
        &["runner: store", "{ runner: store, after: s0, inputs: [{ name: a, required: true }] }"],
        "missing-input",
        "cannot pass on",
    );
    assert_eq!(
        skills(&["runner: store", "runner: ["]).skills.len(),
        1,
        "a broken skill spares its neighbour"
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    const CLEAN: &str = "---\nrunner: store\ndescription: Größe\n---\nText\n";
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        format!("\n{}", CLEAN.replace('\n', "  \n")),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let folder =
            folder(&[("skills/a.md", &bytes), ("skills/.a.md.swp", b"\0"), ("skills/a.md~", b"")]);
        assert_eq!(
            (&folder.diagnostics[..], folder.skills[0].0.skill.description.as_str()),
            (&[][..], "Größe")
        );
    }
    let latin = folder(&[("skills/a.md", b"---\ndescription: Gr\xf6\xdfe\n---\n")]);
    assert_eq!(latin.diagnostics[0].message, "line 2 is not UTF-8 text; save the file as UTF-8");
}

#[test]
fn a_manifest_problem_has_its_line() {
    let problem = |text: &str| {
        folder(&[("manifest.json", text.as_bytes())]).diagnostics.remove(0).to_string()
    };
    assert!(
        problem("{\n\t\"budget\": {\n\t\t\"rate\": \"fast\"\n\t}\n}")
            .starts_with("manifest.json:3: budget.rate: `fast` is not a rate")
    );
    assert!(problem("{\n\"id\": \"demo\",\n}").starts_with("manifest.json:3: not valid JSON"));
    assert!(problem(r#"{"schema": 2}"#).contains("upgrade to an Errand that reads schema 2"));
}

#[test]
fn a_firing_of_too_many_runs_is_refused_in_either_form() {
    let many =
        serde_json::json!({ "sets": vec![crate::Object::new(); 100_001], "some": vec![0; 317] });
    for for_each in ["${config.sets}", "{ a: '${config.some}', b: '${config.some}' }"] {
        let skill =
            format!("---\ninputs: [{{ name: a }}, {{ name: b }}]\nfor_each: {for_each}\n---");
        let manifest = br#"{"config": {"sets": [], "some": []}}"#;
        let folder = folder(&[("manifest.json", manifest), ("skills/a.md", skill.as_bytes())]);
        let refused = folder.skills[0].0.skill.firing_inputs(many.as_object().unwrap(), &[]);
        assert!(refused.err().unwrap().0.contains("more than 100000 runs"));
    }
}

#[test]
fn a_long_value_is_cut_short_in_a_message() {
    let folder = skills(&[&format!("timezone: {}", "a".repeat(100_000))]);
    assert_eq!(folder.diagnostics[0].message.chars().count(), 2001);
}

#[test]
fn input_past_a_limit_is_refused() {
    let aliases: String = (1..40).map(|n| format!("\na{n}: &a{n} [*a{0}, *a{0}]", n - 1)).collect();
    check(&[&format!("a0: &a0 x{aliases}")], "syntax", "more than 4 MiB");
    check(&[&format!("a: {}{}", "[".repeat(40), "]".repeat(40))], "syntax", "nested more than 32");
    check(
        &[&format!("runner: subprocess\ncommand: '{}{}'", "${meta:".repeat(50), "}".repeat(50))],
        "invalid-template",
        "nest at most 8",
    );
    check(
        &[&format!("runner: store\nrecords: {{ each: '${}' }}", "[?@".repeat(50))],
        "invalid-expression",
        "nest 8 deep",
    );
    check(
        &[&format!("runner: store\nrecords: {{ each: '{}' }}", "(".repeat(20_000))],
        "invalid-expression",
        "16 KiB",
    );
    assert!(
        folder(&[("skills/a.md", &vec![b' '; 2 << 20])]).diagnostics[0]
            .message
            .contains("larger than 1024 KiB")
    );
}
