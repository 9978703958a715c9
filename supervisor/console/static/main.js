// Shows the page that the address names, and keeps it fresh.

import { h, show } from "./dom.js";
import { hosts, partitions } from "./hosts.js";
import { dead_letters } from "./letters.js";
import { overview } from "./overview.js";
import { badge, banner, empty } from "./parts.js";
import { history, state } from "./records.js";
import { read } from "./server.js";

const PAGES = new Map(Object.entries({ overview, hosts, partitions, dead_letters, state, history }));
const EVERY_MS = 2000, OLD_AFTER_S = 8;
const main = document.getElementById("page");
let name, data, failure, timer, asked = 0, isWaiting = false;

const view = {
  about: {},
  query: {},
  picked: new Set(),
  isStale: false,
  draw,
  ask(changes) {
    Object.assign(view.query, changes);
    window.history.replaceState(null, "", `#${name}?${new URLSearchParams(view.query)}`);
    refresh();
  },
  changed() {
    view.picked.clear();
    refresh();
  },
};

function staleness({ error, is_loaded, age_s }) {
  if (failure?.isCutOff) return `${failure.message} Trying again.`;
  if (is_loaded && (error || age_s > OLD_AFTER_S)) return `${error || "Kafka does not answer."} What you see is ${Math.round(age_s)} s old.`;
  return error;
}

function drawTop() {
  const { group, allows_changes, is_loaded } = view.about;
  const tab = (each) => h("a", { href: `#${each}`, "aria-current": each === name && "page" }, each[0].toUpperCase() + each.slice(1).replace("_", " "));
  show(document.getElementById("top"),
    h("div", { class: "brand" }, h("img", { src: "static/icon.svg", alt: "" }), h("span", null, "kafkasup"), h("b", null, group)),
    h("nav", { "aria-label": "Pages" }, [...PAGES.keys()].map(tab)),
    h("div", { class: "tools" }, group && !allows_changes && badge("read-only", ""), view.isStale ? badge("cut off", "bad") : is_loaded && badge("live", "good")));
  document.title = group ? `${group} · kafkasup` : "kafkasup";
}

function draw() {
  const page = PAGES.get(name), stale = staleness(view.about), { notice, lag_error, is_loaded } = view.about;
  view.isStale = Boolean(stale);
  drawTop();
  const isReady = data && (is_loaded || page.isSlow);
  show(main,
    banner("bad", stale || failure?.message),
    banner("warn", notice || (!stale && lag_error && `The lag is not known. ${lag_error}`)),
    isReady ? page(data, view) : !stale && !failure && empty(page.isSlow ?? "Asking Kafka…"),
    isReady && isWaiting && page.isSlow && empty(page.isSlow));
  if (isReady) page.after?.(data);
}

async function refresh() {
  const own = ++asked, isSlow = PAGES.get(name).isSlow;
  clearTimeout(timer);
  isWaiting = true;
  if (isSlow) draw();
  const [answer, error] = await read(name, view.query).then((found) => [found], (raised) => [data, raised]);
  if (own !== asked) return;
  [data, failure, isWaiting, view.about] = [answer, error, false, answer?.about ?? view.about];
  draw();
  if (!isSlow || failure?.isCutOff) timer = setTimeout(refresh, view.about.is_loaded ? EVERY_MS : 300);
}

function follow() {
  const [wanted, query] = location.hash.slice(1).split("?");
  [name, data, failure] = [PAGES.has(wanted) ? wanted : "overview", null, null];
  view.query = Object.fromEntries(new URLSearchParams(query));
  view.picked.clear();
  main.replaceChildren();
  draw();
  refresh();
}

// The cookie has the token by now. It must not stay in the address, which people copy.
window.history.replaceState(null, "", location.pathname + location.hash);
window.addEventListener("hashchange", () => (follow(), main.focus({ preventScroll: true })));
follow();
