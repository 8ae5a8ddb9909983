import { useState } from "preact/hooks";
import { post, withQuery } from "../lib/api.js";
import * as format from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { here } from "../lib/router.js";
import { Card, Empty, Heading, loaded } from "../parts/basics.js";
import { Button, Filter, Pager } from "../parts/controls.js";
import { canCancel, canRetry, RunsTable } from "../parts/runs.js";

const STATES = [
  "queued",
  "running",
  "awaiting_approval",
  "succeeded",
  "failed",
  "cancelled",
  "uncertain",
];
const TRIGGERS = [
  "schedule",
  "webhook",
  "watch",
  "record",
  "after",
  "incident",
  "cli",
  "api",
  "sql",
  "agent",
  "mcp",
  "run",
  "hook",
];

/** @type {(action: string, runs: Api["RunLine"][]) => Promise<string>} */
async function inBulk(action, runs) {
  const outcomes = /** @type {{ error: string | null }[]} */ (
    await post("/runs", { action, ids: runs.map((run) => run.id) })
  );
  const refused = outcomes.filter((outcome) => outcome.error);
  const done = `${action === "retry" ? "Queued" : "Cancelled"} ${format.counted(outcomes.length - refused.length, "run")}.`;
  if (refused.length > 0)
    throw new Error(`${done} ${refused.length} stayed as they were: ${refused[0]?.error}`);
  return done;
}

/** @param {{ query: URLSearchParams, connectors: Live<Api["InstanceStatus"][]> }} props */
export function Runs({ query, connectors }) {
  const connector = query.get("connector");
  const runs = /** @type {Live<Api["RunLine"][]>} */ (
    useLive(withQuery("/runs", Object.fromEntries(query)))
  );
  const skills = /** @type {Live<Api["SkillCard"][]>} */ (
    useLive(connector && `/connectors/${encodeURIComponent(connector.replace(/@$/, ""))}/skills`, {
      once: true,
    })
  );
  const [ids, setIds] = useState(/** @type {string[]} */ ([]));
  const listed = runs.data ?? [];
  const chosen = listed.filter((run) => ids.includes(run.id));
  const retriable = chosen.filter((run) => canRetry(run) && !run.rejected);
  const isAll = chosen.length === listed.length;
  const lead = [
    html`<input type="checkbox" aria-label="Select all" checked=${isAll} onChange=${() => setIds(isAll ? [] : listed.map((run) => run.id))} />`,
    (/** @type {Api["RunLine"]} */ { id }) => {
      const toggle = () =>
        setIds(ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id]);
      return html`<input type="checkbox" aria-label="Select run ${id}" checked=${ids.includes(id)} onChange=${toggle} />`;
    },
  ];
  /** @type {(label: string, runs: Api["RunLine"][]) => Content} */
  const bulk = (label, runs) => html`
    <${Button} disabled=${runs.length === 0} does=${() => inBulk(label.toLowerCase(), runs).finally(() => setIds([]))}>
      ${label}${runs.length > 0 && ` ${runs.length}`}
    <//>`;
  const empty =
    query.size > 0
      ? html`<${Empty} title="No runs match"><a class="button" href="/runs">Clear the filters</a><//>`
      : html`<${Empty} title="No runs yet" text="A run is one execution of a skill."><a class="button primary" href="/connectors">Choose a connector</a><//>`;
  return html`
    <${Heading} title="Runs">${bulk("Retry", retriable)}${bulk("Cancel", chosen.filter(canCancel))}<//>
    <div class="actions">
      <${Filter} name="state" all="Any state" choices=${STATES} query=${query} />
      <${Filter} name="connector" all="Any connector" choices=${connectors.data?.map(({ id }) => id) ?? []} resets=${{ skill: null }} query=${query} />
      ${connector && html`<${Filter} name="skill" all="Any skill" choices=${skills.data?.map(({ skill }) => skill) ?? []} query=${query} />`}
      <${Filter} name="trigger" all="Any trigger" choices=${TRIGGERS} query=${query} />
      ${query.has("open") && html`<a class="button" href=${here({ open: null, before: null })}>Not only open failures</a>`}
    </div>
    <${Card}>
      ${loaded(runs, (runs) => (runs.length ? html`<${RunsTable} runs=${runs} lead=${lead} /><${Pager} rows=${runs} query=${query} />` : empty))}
    <//>`;
}
