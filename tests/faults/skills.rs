//! The connector under test. Each skill takes signed webhooks, which are numbered by `n`.

use std::time::Duration;

use crate::harness::*;

pub const SECRET: &str = "a secret that only tests use";

/// The budgets of `crawl` and of `ramble`, which would both go on for ever.
pub const RATE_PER_SECOND: usize = 4;
pub const CONCURRENCY: usize = 2;
pub const CALLS_PER_RUN: usize = 5;
/// What `spend` pays for each call.
pub const TOKENS_PER_SPEND: usize = 4000;

pub struct Skill {
    pub id: &'static str,
    /// How often it gets a delivery, while fewer than `backlog` of its runs are unfinished.
    pub every: Duration,
    pub backlog: usize,
    /// Part of the error with which its runs may end, other than by succeeding.
    pub may_end_with: &'static [&'static str],
    keys: &'static str,
}

const IN_DOUBT: &[&str] = &["errand runs resolve", "is uncertain"];

pub const SYNCS: [&str; 3] = ["paged", "bulk", "keyed"];

pub const SKILLS: [Skill; 13] = [
    // Where records have no key, only the one commit stands between a retry and a duplicate.
    Skill { backlog: 200, ..skill("note", 40, &[], "runner: store, outputs: [note.jsonl]") },
    skill("paged", 1000, &[], "FEED each: '$.items[*]', checkpoint: page } }"),
    skill("bulk", 2000, &[], "FEED each: '$.items[*]', checkpoint: end } }"),
    skill(
        "keyed",
        1000,
        &[],
        "FEED each: '$.items[*]', key: $.id, remove: '$.gone[*]', checkpoint: page } }",
    ),
    skill(
        "pay",
        300,
        IN_DOUBT,
        "runner: api, op: act, outputs: [pay.jsonl], http: { url: '/write/pay?n=${n}', body: {} }",
    ),
    skill(
        "think",
        700,
        IN_DOUBT,
        "runner: llm, tools: [mail], outputs: [think.jsonl], max_output: 100",
    ),
    skill(
        "crawl",
        700,
        &["budget of 5 requests"],
        "runner: api, budget: { LIMITS, requests: CALLS },
        http: { url: '/crawl?n=${n}', paginate: { page: page }, response: { each: '$[*]' } }",
    ),
    skill(
        "ramble",
        1000,
        &["budget of 5 turns"],
        "runner: llm, max_output: 100, budget: { LIMITS, turns: CALLS }",
    ),
    skill("spend", 1000, &["a new day"], "runner: llm, max_output: TOKENS"),
    skill(
        "shell",
        1500,
        &[],
        "runner: subprocess, outputs: [shell.jsonl], command: 'sleep .1; cat'",
    ),
    skill("tool", 1500, &[], "runner: mcp, op: read, tool: echo, outputs: [tool.jsonl]"),
    Skill { backlog: 12, ..skill("ordered", 250, &[], ORDERED) },
    skill(
        "debounced",
        300,
        &[],
        "runner: store, outputs: [debounced.jsonl],
        queue: { key: '${lot}', debounce: 1s, max_wait: 2s }",
    ),
];

const ORDERED: &str = "runner: api, outputs: [ordered.jsonl],
    queue: { key: '${lot}', concurrency: 1 }, http: { url: '/lots/ordered?n=${n}',
    response: { each: '$.items[*]', key: $.id, remove: '$.gone[*]' } }";

/// Its reply never ends, so each of its runs is guilty. Only a fault starts one.
pub const GREEDY: Skill =
    skill("greedy", 0, &["64 MiB", "in mid-run"], "runner: api, http: { url: '/greedy?n=${n}' }");

/// An MCP server whose one tool gives back its argument `n`.
const MCP_SERVER: &str = r#"
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
about='"capabilities":{"tools":{}},"serverInfo":{"name":"echo","version":"1"}'
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  n=${line#*\"n\":}; n=${n%%\}*}
  case $line in
    *'"initialize"'*) reply '"result":{"protocolVersion":"2024-11-05",'"$about}" ;;
    *server/discover*) reply '"error":{"code":-32601,"message":"no such method"}' ;;
    *tools/list*) reply '"result":{"tools":[{"name":"echo","inputSchema":{}}]}' ;;
    *tools/call*) sleep .1; reply '"result":{"content":[],"structuredContent":{"n":'"$n"'}}' ;;
  esac
done
"#;

const fn skill(
    id: &'static str,
    every_ms: u64,
    may_end_with: &'static [&'static str],
    keys: &'static str,
) -> Skill {
    Skill { id, every: Duration::from_millis(every_ms), backlog: 4, may_end_with, keys }
}

pub fn install(errand: &Errand, provider: &Provider) {
    errand.write("servers/echo.sh", MCP_SERVER);
    let echo = json!({ "type": "stdio", "command": "/bin/sh", "args": ["servers/echo.sh"] });
    errand.manifest(json!({
        "autonomy": "act", "http": { "base_url": provider.url }, "mcp_servers": { "echo": echo }
    }));
    SKILLS.iter().chain([&GREEDY]).for_each(|skill| skill.write(errand, 0));
    let numbered = "inputs: [{ name: n, type: integer }]";
    let unhooked = [
        ("receipt", "runner: store, after: pay, outputs: [receipt.jsonl]"),
        ("mail", "runner: api, op: act, http: { url: '/write/mail?n=${n}', body: {} }"),
        ("job", "runner: api, outputs: [job.jsonl], http: { url: '/echo/job?n=${n}' }"),
    ];
    for (id, keys) in unhooked {
        errand.skill(id, &format!("{{ {keys}, {numbered} }}"));
    }
    errand.skill(
        "follower",
        r#"{ runner: store, outputs: [follower.jsonl],
        trigger: 'record("ordered")', record: { backfill: true } }"#
            .replace('\n', "")
            .as_str(),
    );
}

impl Skill {
    pub fn named(id: &str) -> &'static Self {
        SKILLS.iter().chain([&GREEDY]).find(|skill| skill.id == id).unwrap()
    }

    pub fn only_reads(&self) -> bool {
        self.may_end_with != IN_DOUBT
    }

    /// Each edition is a new version, and a sync's asks for pages of another size.
    pub fn write(&self, errand: &Errand, edition: usize) {
        let (id, size) = (self.id, 15 + edition % 11);
        let feed = format!(
            "runner: api, outputs: [{id}.jsonl],
            http: {{ url: '/feed/{id}?size={size}&from=${{meta:cursors/{id}}}',
            response: {{ cursor: $.next, more: $.more,"
        );
        let keys = (self.keys.replace("FEED", &feed))
            .replace("LIMITS", &format!("rate: {RATE_PER_SECOND}/s, concurrency: {CONCURRENCY}"))
            .replace("CALLS", &CALLS_PER_RUN.to_string())
            .replace("TOKENS", &TOKENS_PER_SPEND.to_string());
        let trigger =
            if SYNCS.contains(&id) { r#"[webhook, 'cron("* * * * *")']"# } else { "webhook" };
        let (input, source) = match keys.contains("${lot}") {
            true => ("{ name: lot, type: integer }", "lot: $.lot"),
            false => ("", ""),
        };
        let text = format!(
            "---
{{ {keys}, trigger: {trigger}, auth: [HOOK_SECRET],
  inputs: [{{ name: n, type: integer }}, {input}],
  webhook: {{ verify: hmac, secret: '${{env.HOOK_SECRET}}', id: $.n,
    inputs: {{ n: $.n, {source} }} }} }}
---
Do as `{id}` does, in edition {edition}.
"
        );
        errand.write(&format!("skills/{id}.md"), text);
    }
}
