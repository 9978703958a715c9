// The pages of hosts with their workers, and of partitions.

import { change } from "./changes.js";
import { h } from "./dom.js";
import { amount, badge, card, counted, empty, heading, pager, search, stack, table, whole } from "./parts.js";

const stateOf = (host) => (host.is_troubled && host.state === "running" ? badge("in trouble", "bad") : badge(host.state));
const sharesOf = (host) => Object.entries(host.shares).map(([topic, rate]) => `${amount(rate)}/s${topic === "*" ? "" : ` of ${topic}`}`).join(", ");
const link = (page, name, text = name) => h("a", { href: `#${page}?search=${encodeURIComponent(name)}` }, text);

export function hostTable(hosts) {
  const limit = hosts.some(sharesOf) ? [["Share of the limit", (host) => sharesOf(host) || "–", "number"]] : [];
  return table([
    ["Host", (host) => link("hosts", host.name)],
    ["State", stateOf],
    ["Release", (host) => host.release ?? "–"],
    ["Workers", (host) => (host.version ? `${host.running} of ${host.worker_count}` : "–"), "number"],
    ["Busy threads", (host) => (host.version ? `${host.busy} of ${host.threads}` : "–"), "number"],
    ["Partitions", (host) => whole(host.partitions), "number"],
    ["Done a second", (host) => amount(host.rate), "number"],
    ...limit,
  ], hosts, (host) => host.name);
}

const WORKERS = [
  ["Slot", (worker) => `${worker.slot}`],
  ["State", (worker) => badge(worker.state)],
  ["Busy threads", (worker) => `${worker.busy} of ${worker.threads}`, "number"],
  ["Memory", (worker) => `${whole(worker.memory / 2 ** 20)} MB`, "number"],
  ["Processed", (worker) => whole(worker.processed), "number"],
  ["Restarts", (worker) => whole(worker.restarts), "number"],
  ["Last exit", (worker) => worker.last_exit, "wide"],
];

export function hosts(data, view) {
  const cards = data.rows.map((host) => card(host.name,
    h("h2", null, host.name, stateOf(host), h("span", { class: "legend" }, link("partitions", host.name, counted(host.partitions, "partition")))),
    host.version && h("p", { class: "soft" }, `Release ${host.release}, kafkasup ${host.version}. ${amount(host.rate)} records a second.`, sharesOf(host) && ` Its share of the limit is ${sharesOf(host)}.`),
    host.workers.length ? table(WORKERS, host.workers) : empty(host.state === "silent" ? "It has stopped reporting." : "It does not report. The group's commands do not bind it.")));
  const none = empty(view.query.search ? "No host has that in its name." : "No host has reported.");
  return [heading("Hosts", search("Find a host", view)), cards.length ? cards : card("none", none), pager(data, view)];
}

export function partitions(data, view) {
  const name = (row) => `${row.topic}[${row.number}]`, what = (row) => `${row.topic}:${row.number}`;
  const state = (row) => row.line?.is_paused ? badge("paused") : row.line?.held ? badge(...(row.line.held.is_waiting_as_asked ? ["waiting"] : ["stuck", "bad"])) : row.host ? badge("running") : badge("no owner");
  const buttons = (row) => [
    row.line?.held?.may_skip && change("Skip", { action: "skip", what: row.line.held.record }, view, { label: `Skip ${row.line.held.record}` }),
    ...[row.line?.is_paused ? "Resume" : "Pause", "Seek"].map((text) => change(text, { action: text.toLowerCase(), what: what(row) }, view, { label: `${text} ${name(row)}`, hasDetails: text === "Seek" })),
  ];
  const rows = table([
    ["Partition", name],
    ["State", state],
    ["Host", (row) => (row.host ? [link("hosts", row.host), row.line && ` slot ${row.line.slot}`] : "–")],
    ["Lag", (row) => whole(row.lag), "number"],
    ["Committed", (row) => whole(row.committed), "number"],
    ["Held by", (row) => row.line?.held && [row.line.held.text, stack(row.line.held.stack)], "wide"],
    ...(view.about.allows_changes ? [[h("span", { class: "unseen" }, "Commands"), buttons, "buttons"]] : []),
  ], data.rows, what);
  const none = empty(view.query.search ? "No partition or host matches." : "No host has said which topics the group reads.");
  return [heading("Partitions", search("Find a topic or a host", view)), card("rows", data.rows.length ? rows : none), pager(data, view)];
}
