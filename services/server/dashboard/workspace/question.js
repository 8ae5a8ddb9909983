import { useState } from "preact/hooks";
import { post } from "../lib/api.js";
import * as format from "../lib/format.js";
import { html } from "../lib/html.js";
import { may } from "../lib/person.js";
import { Card, Message, Notice } from "../parts/basics.js";
import { Button, Labelled } from "../parts/controls.js";

/** The roles that any number of columns can have. */
const SHARED_ROLES = ["other", "note", "fee"];

const isColumn = (/** @type {Api["QuestionField"]} */ { name }) => name.startsWith("column-");

/**
 * How an import proposes to read a statement, for a person to confirm or correct.
 * @param {{ open: Api["OpenQuestion"] }} props
 */
export function Question({ open: { run, file, question } }) {
  const { fields, headers, rows, count, total } = question;
  const proposed = Object.fromEntries(fields.map(({ name, value }) => [name, value]));
  const [values, setValues] = useState(proposed);
  const changes = Object.entries(values).filter(([name, value]) => proposed[name] !== value);
  const isChanged = changes.length > 0;
  const columns = fields
    .filter(isColumn)
    .map((field) => ({ field, at: Number(field.name.slice(7)) - 1 }));

  const select = (/** @type {Api["QuestionField"]} */ field) => {
    const choose = (/** @type {{ target: HTMLSelectElement }} */ { target: { value } }) => {
      const isExclusive = isColumn(field) && !SHARED_ROLES.includes(value);
      const rivals = columns.filter((it) => isExclusive && values[it.field.name] === value);
      const freed = Object.fromEntries(rivals.map((it) => [it.field.name, "other"]));
      setValues({ ...values, ...freed, [field.name]: value });
    };
    return html`<select class=${field.doubt ? "warn doubted" : ""} aria-label=${field.label.replaceAll("`", "")} disabled=${!may("admin")} value=${values[field.name]} onChange=${choose}>
      ${field.choices.map(({ value, label }) => html`<option value=${value}>${label}</option>`)}
    </select>`;
  };
  const answer = (/** @type {boolean} */ preview) => async () => {
    await post(`/runs/${run}/answer`, { values: Object.fromEntries(changes), preview });
    return preview
      ? `Reading ${file} again.`
      : "Later exports like this one will be read the same way.";
  };
  const doubts = fields.flatMap((field) => field.doubt ?? []);

  return html`<${Card} title="How is ${file} to be read?">
    <${Notice} tone="warn" text=${doubts.join("\n")} />
    <div class="proposal">
      ${
        columns.length > 0 &&
        html`<h3>In the file</h3>
        <div class="scroll" tabindex="0" role="group" aria-label="The first rows of ${file}"><table>
          <thead><tr>${columns.map(({ field, at }) => html`<th scope="col"><div>${headers[at] || `Column ${at + 1}`}</div>${select(field)}</th>`)}</tr></thead>
          <tbody>${rows.map(({ cells }) => html`<tr>${columns.map(({ at }) => html`<td>${cells[at]}</td>`)}</tr>`)}</tbody>
        </table></div>`
      }
      <div class="fields">
        ${fields.filter((field) => !isColumn(field) && field.choices.length > 1).map((field) => html`<${Labelled} label=${html`<${Message} text=${field.label} />`}>${select(field)}<//>`)}
      </div>
      <h3>${isChanged ? "As it was read before your changes" : "As it would be read"}</h3>
      <div class="scroll" tabindex="0" role="group" aria-label="The transactions of ${file}"><table>
        <thead><tr><th scope="col">Date</th><th scope="col" class="number">Amount</th><th scope="col" class="fill">Description</th></tr></thead>
        <tbody>${rows.map(({ date, amount, description }) => html`<tr class=${amount ? "" : "muted"}><td>${date}</td><td class="number">${amount ?? "left out"}</td><td class="fill">${description}</td></tr>`)}</tbody>
      </table></div>
      <p class="muted">${format.countedInFull(count, "transaction")} in all, with a total of ${total}. Money out is negative.</p>
    </div>
    ${
      may("admin") &&
      html`<footer class="actions">
        <${Button} label="Skip ${file}" does=${() => post(`/runs/${run}/dismiss`)}>Skip<//>
        ${isChanged && html`<${Button} label="Preview ${file}" does=${answer(true)}>Preview<//>`}
        <${Button} kind="primary" label="Import ${file}" does=${answer(false)}>Import<//>
      </footer>`
    }
  <//>`;
}
