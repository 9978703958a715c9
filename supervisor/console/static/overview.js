// The first screen: is anything wrong, and where.

import { change, changeFor } from "./changes.js";
import { CHARTS, drawCharts } from "./charts.js";
import { h } from "./dom.js";
import { hostTable } from "./hosts.js";
import { amount, badge, card, counted, empty, stack, whole } from "./parts.js";

const KINDS = { DOWN: "Host silent", HELD: "Stuck record", PROBLEM: "Problem", UNBOUND: "Not bound", PAUSED: "Paused", LIMIT: "Limit", WAIT: "Waiting" };

function verdictOf(data, isStale) {
  const size = `${counted(data.running_hosts, "host")} at work on ${counted(data.partition_count, "partition")}`;
  if (isStale) return ["warn", "Not known just now", "All below is the last that was seen."];
  if (data.grave) return ["bad", `${counted(data.grave, "thing")} need${data.grave === 1 ? "s" : ""} attention`, `On ${data.troubled.join(", ")}`];
  if (!data.running_hosts) return ["warn", "No host is running", "None has reported for this group. Start one with kafkasup start."];
  if (data.is_paused) return ["warn", "Work is paused", "Nothing else is wrong."];
  const lags = (data.series.lag ?? []).slice(-15), isGrowing = lags.length === 15 && lags.every((lag, n) => lag != null && (n < 5 || lag > lags[n - 5]));
  return isGrowing ? ["warn", "The lag is growing", `Nothing is failing. ${size}.`] : ["good", "Nothing is wrong", `${size}.`];
}

function finding(each, view) {
  return h("li", { class: "finding", "data-id": `${each.kind} ${each.host} ${each.command || each.text.replace(/\d+/g, "")}` },
    badge(KINDS[each.kind], each.is_grave ? "bad" : "warn"),
    h("div", null, each.host && h("a", { href: `#hosts?search=${encodeURIComponent(each.host)}` }, each.host), h("p", null, each.text), stack(each.stack)),
    each.command && changeFor(each.command, view));
}

function chart([id, title, unit, lines], series) {
  const legend = lines.length > 1 && lines.map(([, name, tone]) => h("span", { class: "key", style: `--tone: var(${tone})` }, name));
  const latest = lines.map(([field, name]) => `${name} ${amount(series[field]?.at(-1))}`).join(", ");
  const hasPoints = series[lines[0][0]]?.filter((each) => each != null).length > 1;
  return card(id, h("h2", null, title, h("small", null, unit), h("span", { class: "legend" }, legend)),
    hasPoints ? h("div", { "data-chart": id, "data-id": id, role: "img", "aria-label": `${title}: ${latest}` })
      : h("p", { class: "empty unplotted" }, id === "times" ? "No call has ended since the console started." : "Collecting the first figures…"));
}

export function overview(data, view) {
  const [tone, title, text] = verdictOf(data, view.isStale), last = (name) => data.series[name]?.at(-1);
  const tile = (label, figure, href) => h("a", { class: "tile", href }, h("span", null, label), h("strong", null, figure));
  const tools = ["Pause", "Resume", "Limit", "Seek"].map((name) => change(name, { action: name.toLowerCase() }, view, { hasDetails: true }));
  return [
    h("section", { class: `card verdict ${tone}`, "data-id": "verdict" },
      h("div", { class: "heading" }, h("div", { role: "status" }, h("h1", null, title), h("p", null, text)), h("div", { class: "tools" }, tools)),
      data.findings.length > 0 && h("ul", null, data.findings.map((each) => finding(each, view))),
      data.more_findings > 0 && h("p", { class: "more" }, `And ${whole(data.more_findings)} more. `, h("a", { href: "#partitions" }, "The partitions"), " are listed worst first.")),
    h("div", { class: "tiles", "data-id": "tiles" },
      tile("Lag", amount(last("lag")), "#partitions"), tile("Done a second", amount(last("done")), "#hosts"),
      tile("Failed a second", amount(last("failed")), "#dead_letters"), tile("Open dead letters", amount(data.letters), "#dead_letters")),
    h("div", { class: "charts", "data-id": "charts" }, CHARTS.map((each) => chart(each, data.series))),
    card("hosts", h("h2", null, "Hosts", data.host_count > data.hosts.length && h("a", { href: "#hosts", class: "legend" }, `All ${whole(data.host_count)}`)),
      data.hosts.length ? hostTable(data.hosts) : empty("No host has reported.")),
  ];
}

overview.after = (data) => drawCharts(data.series);
