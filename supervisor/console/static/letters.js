// Dead letters, grouped by error.

import { change, openDialog, waitFor } from "./changes.js";
import { h } from "./dom.js";
import { badge, banner, card, choice, counted, empty, heading, pager, search, table, when, whole } from "./parts.js";
import { read } from "./server.js";

const STATES = [["open", "Open"], ["replayed", "Replayed"], ["discarded", "Discarded"], ["all", "All"]];

async function showLetter(id) {
  const letter = await waitFor(id, "Reading it…", read("letter", { id }));
  if (!letter) return;
  const part = (title, text) => text != null && text !== "" && [h("h3", null, title), h("pre", { tabindex: 0 }, text)];
  openDialog(`Dead letter ${id}`, [
    h("p", { class: "soft" }, `Written ${when(letter.at)}`, letter.attempts != null && `, after ${counted(letter.attempts, "attempt")}`),
    part("Key", letter.key ?? "(null)"),
    letter.about.shows_values ? [
      part("Headers", letter.headers.map(([name, value]) => `${name}: ${value}`).join("\n")),
      letter.decoded != null ? part("Value, as the app decodes it", letter.decoded) : part("Value", letter.value ?? "(null)"),
      banner("warn", letter.undecoded),
    ] : h("p", { class: "soft" }, "Its value and headers are hidden. --show-values would show them."),
    part("Error", letter.trace || `${letter.error}: ${letter.message}`),
  ]);
}

export function dead_letters(data, view) {
  const { search: words = "", state = "open", error = "" } = view.query, picked = view.picked;
  const pick = (ids, isOn) => (ids.forEach((id) => (isOn ? picked.add(id) : picked.delete(id))), view.draw());
  const box = (label, ids) => h("input", { type: "checkbox", "aria-label": label, checked: ids.every((id) => picked.has(id)), onchange: (event) => pick(ids, event.target.checked) });
  const wish = picked.size ? { ids: [...picked] } : { search: words, state, error };
  const which = picked.size ? `${whole(picked.size)} selected` : `all ${whole(data.total)}`, disabled = !picked.size && (!data.total || !["open", "all"].includes(state));
  const group = (name, count) => h("button", { class: "chip", "aria-pressed": `${name === error}`, onclick: () => view.ask({ error: name === error ? "" : name, page: 0 }) }, name, h("b", null, whole(count)));
  const rows = table([
    ...(view.about.allows_changes ? [[box("Select this page", data.rows.map((row) => row.id)), (row) => box(`Select ${row.id}`, [row.id]), "box"]] : []),
    ["Record", (row) => h("button", { class: "link", onclick: () => showLetter(row.id) }, row.id)],
    ["Written", (row) => when(row.at)],
    ["State", (row) => badge(row.state)],
    ["Key", (row) => row.key ?? "–", "long"],
    ["Error", (row) => [h("b", null, row.error), ` ${row.message}`], "wide"],
  ], data.rows, (row) => row.id);
  const none = !data.is_loaded ? "Reading the dead-letter topics…" : !data.all ? "This group has no dead letters." : words || error ? "No dead letter matches." : `No dead letter is ${state}.`;
  return [
    heading("Dead letters", search("Search ids, keys and errors", view), choice("Which", STATES, state, (value) => view.ask({ state: value, page: 0 })),
      change(`Replay ${which}`, { action: "replay", ...wish }, view, { disabled }), change(`Discard ${which}`, { action: "discard", ...wish }, view, { disabled })),
    banner("bad", data.error && `The list may be out of date. ${data.error}`),
    banner("warn", data.is_cut ? `Only the latest ${whole(data.all)} are listed. kafkasup dlq list has all.` : !data.is_loaded && data.all > 0 && `Still reading: ${whole(data.all)} so far.`),
    h("div", { class: "chips", "data-id": "errors", role: "group", "aria-label": "By error" },
      data.errors.map(([name, count]) => group(name, count)), error && !data.errors.some(([name]) => name === error) && group(error, data.total),
      data.more_errors > 0 && h("span", { class: "soft" }, `and ${counted(data.more_errors, "rarer error")}`)),
    card("rows", data.rows.length ? rows : empty(none)),
    pager(data, view),
  ];
}
