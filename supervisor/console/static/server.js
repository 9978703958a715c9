// Talks to the console's server. A refusal becomes an Error with the server's words.

async function ask(path, options) {
  const answer = await fetch(`api/${path}`, options).catch(() => {
    throw Object.assign(new Error("The console's server does not answer."), { isCutOff: true });
  });
  const isJson = answer.headers.get("content-type")?.startsWith("application/json");
  if (!isJson) throw Object.assign(new Error(await answer.text()), { isCutOff: true });
  const data = await answer.json();
  if (!answer.ok) throw new Error(data.refusal);
  return data;
}

export const read = (name, query) => ask(`${name}?${new URLSearchParams(query)}`);
export const post = (name, body) => ask(name, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
