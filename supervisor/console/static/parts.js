// What several pages are made of.

import { h } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const TONES = { running: "good", replayed: "good", silent: "bad", backoff: "bad", failed: "bad", discarded: "", new: "" };

export const whole = (number) => (number == null ? "–" : Math.round(number).toLocaleString("en"));
export const amount = (number) => (number == null ? "–" : number < 10 ? `${+number.toFixed(1)}` : number < 1e5 ? whole(number) : compact.format(number));
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const when = (ms) => new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const badge = (text, tone = TONES[text] ?? "warn") => h("span", { class: `badge ${tone}` }, text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const banner = (tone, text) => text && h("p", { class: `banner ${tone}`, role: "status", "data-id": `banner ${tone}` }, text);
export const card = (id, ...children) => h("section", { class: "card", "data-id": id }, children);
export const heading = (title, ...tools) => h("div", { class: "heading", "data-id": "heading" }, h("h1", null, title), h("div", { class: "tools" }, tools));
export const stack = (frames) => frames?.length > 0 && h("details", null, h("summary", null, `In ${frames.at(-1).split(" (")[0]}: show the stack`), h("pre", null, frames.join("\n")));

// Each column is [title, the cell of a row, its class]. On a narrow screen a row becomes a card with those titles.
export function table(columns, rows, idOf) {
  const cells = (row) => columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": typeof title === "string" && title }, cell(row)));
  return h("table", null,
    h("thead", null, h("tr", null, columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title)))),
    h("tbody", null, rows.map((row, place) => h("tr", { "data-id": idOf?.(row) ?? `row ${place}` }, cells(row)))));
}

export function pager({ page, size, total }, view) {
  const step = (text, to, isEnd) => h("button", { disabled: isEnd, onclick: () => view.ask({ page: to }) }, text);
  return total > size && h("div", { class: "pager" },
    `${whole(page * size + 1)}–${whole(Math.min(total, (page + 1) * size))} of ${whole(total)}`,
    step("Previous", page - 1, page === 0), step("Next", page + 1, (page + 1) * size >= total));
}

export function search(label, view) {
  const oninput = (event) => view.ask({ search: event.target.value, page: 0 });
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: view.query.search ?? "", oninput, "data-id": "search" });
}

export function choice(label, options, chosen, onchange) {
  return h("select", { "aria-label": label, onchange: (event) => onchange(event.target.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}
