// The pages of state and timers, and of who did what.

import { h } from "./dom.js";
import { badge, card, choice, empty, heading, pager, table, when, whole } from "./parts.js";

export function state(data, view) {
  if (!data.names.length) return [heading("State"), card("none", empty(data.is_dev ? "kafkasup dev keeps state in its own process, and prints each change." : "This group keeps no state."))];
  const times = (row) => [
    row.window && h("p", null, `Window from ${when(row.window[0])} to ${when(row.window[1])}`),
    row.timers.map(([name, due]) => h("p", null, h("b", null, name), ` at ${when(due)}`)),
    row.expires > 0 && h("p", null, `Expires ${when(row.expires)}`),
  ];
  const value = (row) => (!row.bytes ? "–" : row.value == null ? h("span", { class: "soft" }, `${whole(row.bytes)} bytes, hidden`) : h("code", null, row.value));
  const rows = table([["Key", (row) => row.key, "long"], ["Partition", (row) => `${row.partition}`, "number"], ["Value", value, "wide"], ["Timers", times]], data.rows);
  const finder = h("form", { class: "tools", onsubmit: (event) => view.ask({ search: event.target.elements.key.value }) },
    h("input", { type: "search", name: "key", placeholder: "A key, or its start", "aria-label": "A key, or its start", value: view.query.search }), h("button", null, "Look up"));
  return [
    heading("State", choice("Which state", data.names.map((name) => [name, name]), data.name, (name) => view.ask({ name })), finder),
    card("rows", data.rows.length ? rows : empty(view.query.search ? "No key starts with that." : "This state is empty.")),
    h("p", { class: "soft" }, data.is_cut && `These are the first ${data.rows.length}. Look a key up to find others. `, "It shows what was committed when you asked."),
  ];
}

state.isSlow = "Reading the changelog…";

export function history(data, view) {
  const outcome = ({ outcome }) => (!outcome ? badge("not known") : outcome.failures.length ? [badge("failed"), ` ${outcome.failures.join(" ")}`] : badge("done", "good"));
  const rows = table([["When", (row) => when(row.at)], ["Who", (row) => row.by, "long"], ["What", (row) => row.what, "long"], ["Why", (row) => row.why, "long"], ["Outcome", outcome, "long"]], data.rows);
  return [heading("History"), card("rows", data.rows.length ? rows : empty("Nobody has given this group a command.")), pager(data, view)];
}
