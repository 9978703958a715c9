// The dialog of a change: it asks for details, says what will happen, and only then does it.

import { h } from "./dom.js";
import { post } from "./server.js";

const dialog = document.getElementById("dialog");
const PLACES = ["what", "Topics or partitions", "Empty for all. For example: orders, or orders:0-3"];
const FIELDS = {
  pause: [PLACES],
  resume: [PLACES],
  limit: [["rate", "Records a second, for the whole group", "A number, or none"], ["what", "Topic", "Empty for all together"]],
  seek: [PLACES, ["to", "Where to", "earliest, latest, an offset, an ISO time, or such as -2h"], ["state", "What becomes of their state", "keep or reset. Empty if they have none"]],
};
const titleOf = (wish) => wish.action[0].toUpperCase() + wish.action.slice(1);
const closer = (text) => h("button", { type: "button", autofocus: text === "Close", onclick: () => dialog.close() }, text);
const field = ([name, label, hint], value) => h("label", null, label, h("input", { name, value, autocomplete: "off", maxlength: 1000 }), h("small", null, hint));
const said = (lines, kind) => lines.length > 0 && h("div", { class: `said ${kind}` }, lines.map((line) => h("p", { class: line.includes("  ") && "columns" }, line)));
let turn = 0;

dialog.addEventListener("close", () => turn++);

export function openDialog(title, body, buttons = [closer("Close")], onsubmit = () => {}) {
  const submit = (event) => onsubmit(Object.fromEntries(new FormData(event.target)));
  dialog.replaceChildren(h("form", { onsubmit: submit }, h("h2", { id: "dialog-title" }, title), body, h("footer", null, buttons)));
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("input, [autofocus], button")?.focus();
  return ++turn;
}

// Shows `waiting`, and gives the answer unless the dialog has been closed meanwhile.
export async function waitFor(title, waiting, promise, ...buttons) {
  const own = openDialog(title, h("p", { class: "empty", role: "status" }, waiting));
  try {
    const answer = await promise;
    return own === turn ? answer : null;
  } catch (error) {
    if (own === turn) openDialog(title, h("p", { class: "banner bad", role: "alert" }, error.message), [...buttons, closer("Close")]);
    return null;
  }
}

function askForDetails(wish, view) {
  const next = h("button", { class: "primary" }, "Next");
  const fields = FIELDS[wish.action].map((each) => field(each, wish[each[0]]));
  openDialog(titleOf(wish), fields, [closer("Cancel"), next], (values) => confirm({ ...wish, ...values }, view, true));
}

async function confirm(wish, view, hasDetails) {
  const title = titleOf(wish), back = hasDetails && h("button", { type: "button", onclick: () => askForDetails(wish, view) }, "Back");
  const plan = await waitFor(title, "Finding out what would happen…", post("plan", wish), back);
  if (!plan) return;
  const body = [said(plan.lines, "plan"), field(["reason", "Why", "The history keeps this, with your name."])];
  openDialog(`${title}?`, body, [closer("Cancel"), h("button", { class: "primary" }, title)], async ({ reason }) => {
    const outcome = await waitFor(title, "Waiting for the answer. Closing this does not stop it.", post("confirm", { plan: plan.plan, reason }));
    if (outcome) openDialog(outcome.failures.length ? `${title}: not all went well` : `${title}: done`, [said(outcome.lines, ""), said(outcome.failures, "banner bad")]);
    view.changed();
  });
}

export function change(text, wish, view, { hasDetails = false, kind, label, disabled } = {}) {
  const onclick = () => (hasDetails ? askForDetails(wish, view) : confirm(wish, view, false));
  return view.about.allows_changes && h("button", { type: "button", class: kind, "aria-label": label, disabled, onclick }, text);
}

// For a command as a finding names it, such as "skip orders:3:1207".
export function changeFor(command, view) {
  const [action, ...words] = command.split(" ");
  if (!view.about.allows_changes) return h("code", null, `kafkasup ${command}`);
  if (action === "limit") return change("Lift the limit", { action, rate: "none", what: words[1] ?? "" }, view);
  const text = action === "resume" ? "Resume" : words[0] === "--all-failing" ? "Skip all that fails" : "Skip this record";
  return change(text, { action, what: words.join(" ") }, view);
}
