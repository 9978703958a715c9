// Builds the page from nodes. All data goes in as text, and nothing here parses HTML.

const handlers = new WeakMap();

export function h(tag, attributes, ...children) {
  const node = document.createElement(tag), own = {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) own[name.slice(2)] = value;
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  handlers.set(node, own);
  node.append(...children.flat(Infinity).filter((each) => each != null && each !== false && each !== ""));
  return node;
}

for (const kind of ["click", "input", "change", "submit"]) {
  document.addEventListener(kind, (event) => {
    if (kind === "submit") event.preventDefault();
    event.composedPath().map((node) => handlers.get(node)?.[kind]).find(Boolean)?.(event);
  });
}

// Changes only what differs, so that focus, selected text and open details outlast each refresh.
export function show(parent, ...children) {
  mergeChildren(parent, h("div", null, ...children));
}

function mergeChildren(old, fresh) {
  const wanted = [...fresh.childNodes], ids = new Set(wanted.map((node) => node.dataset?.id));
  for (const node of [...old.children]) if (node.dataset.id && !ids.has(node.dataset.id)) node.remove();
  wanted.forEach((node, place) => {
    const id = node.dataset?.id, here = old.childNodes[place] ?? null;
    const known = id ? [...old.children].find((each) => each.dataset.id === id) : !here?.dataset?.id && here;
    if (!known || known.nodeName !== node.nodeName) return old.insertBefore(node, here);
    if (known !== here) old.insertBefore(known, here);
    merge(known, node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function merge(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if ("chart" in old.dataset) return;
  handlers.set(old, handlers.get(fresh));
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.type === "checkbox") old.checked = fresh.checked;
  mergeChildren(old, fresh);
}
