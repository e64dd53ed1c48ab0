// The native API. A watch is read with fetch, because EventSource cannot send a token.

export function setToken(secret) {
  sessionStorage.setItem("token", secret);
}

async function send(method, path, query, signal) {
  const secret = sessionStorage.getItem("token");
  const headers = secret ? { authorization: `Bearer ${secret}` } : {};
  const url = `api/v1/${path}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { method, headers, signal, cache: "no-store" });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}

export async function call(method, path, query = {}) {
  const response = await send(method, path, query, AbortSignal.timeout(30_000));
  return response.status === 204 ? null : response.json();
}

/** Calls `onChange` with every service, by its name in lower case, until the stream ends. */
export async function watch(namespace, signal, onChange) {
  const response = await send("GET", "watch", { namespace, all: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const [services, isStale] = [new Map(), response.headers.has("waypost-stale")];
  let [awaited, unread] = [Number(response.headers.get("waypost-initial-events")), ""];
  for (;;) {
    if (awaited <= 0) onChange(services, isStale);
    // The server sends at least a comment every 5 s.
    const silence = setTimeout(() => reader.cancel(), 15_000);
    const { value, done } = await reader.read().finally(() => clearTimeout(silence));
    if (done) return;
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((it) => it.startsWith("data: "))) {
      const snapshot = JSON.parse(line.slice("data: ".length));
      if (snapshot.instances.length) services.set(snapshot.service.toLowerCase(), snapshot);
      else services.delete(snapshot.service.toLowerCase());
      awaited -= 1;
    }
  }
}
