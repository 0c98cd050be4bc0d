// Calls the gateway. The key stays in this tab's storage, and is never in a cookie or a URL.

const STORED_KEY = "skerry.key";
// A call about a sandbox waits while that is moving. The overview waits for nothing, so it
// soon shows that the gateway is gone.
const TIMEOUT_MS = 35_000;
const OVERVIEW_TIMEOUT_MS = 5000;
export const LOG_ENTRIES = 200;

/** @typedef {Record<string, string | number | null | undefined>} Query */

/** A Refusal has the status 0 if the gateway gave no answer. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const storedKey = () => sessionStorage.getItem(STORED_KEY) ?? "";

/** @param {string} key is empty to sign out */
export function storeKey(key) {
  if (key) sessionStorage.setItem(STORED_KEY, key);
  else sessionStorage.clear();
}

/**
 * Leaves out what is empty.
 * @param {Query} query
 */
export function queryString(query) {
  const text = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []))).toString();
  return text && `?${text}`;
}

/**
 * @template Reply
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<Reply>}
 */
async function get(path, query = {}, key = storedKey(), timeoutMs = TIMEOUT_MS) {
  let response;
  try {
    response = await fetch(path + queryString(query), {
      headers: { "X-API-Key": key },
      redirect: "error", // it would take the key along
      signal: AbortSignal.timeout(timeoutMs),
    });
    if (response.ok) return await response.json();
  } catch {
    throw new Refusal(0, "the gateway does not answer");
  }
  const body = await response.json().catch(() => null);
  if (typeof body?.message === "string") throw new Refusal(response.status, body.message);
  throw new Refusal(0, `a proxy has answered ${response.status} in place of the gateway`);
}

/** @type {(key?: string) => Promise<API.Overview>} */
export const overview = (key) => get("/console/api/overview", {}, key, OVERVIEW_TIMEOUT_MS);

/** @type {(minutes: number) => Promise<API.Trends>} */
export const trends = (minutes) => get("/console/api/trends", { minutes });

/** @type {(query: Query) => Promise<API.SandboxPage>} */
export const sandboxes = (query) => get("/console/api/sandboxes", query);

/** @type {() => Promise<API.Drill[]>} */
export const drills = () => get("/admin/drills");

/** @type {(id: string) => Promise<API.Drill>} */
export const drill = (id) => get(`/admin/drills/${encodeURIComponent(id)}`);

/** The calls about one sandbox. */
export class Sandbox {
  /**
   * @param {string} tenant
   * @param {string} id
   */
  constructor(tenant, id) {
    this.tenant = tenant;
    this.id = id;
    this.path = `/console/api/sandboxes/${encodeURIComponent(id)}`;
  }

  /** @type {() => Promise<API.Sandbox>} */
  describe = () => get(this.path, { tenant: this.tenant });

  /** @type {() => Promise<API.Metric[]>} */
  metrics = () => get(`${this.path}/metrics`, { tenant: this.tenant });

  /** @type {() => Promise<API.EgressLog>} */
  egress = () => get(`${this.path}/egress`, { tenant: this.tenant });

  /** @type {() => Promise<API.Event[]>} */
  events = () => get(`${this.path}/events`, { tenant: this.tenant });

  /** @type {() => Promise<API.Logs>} */
  logs = () => get(`${this.path}/logs`, { tenant: this.tenant, direction: "backward", limit: LOG_ENTRIES });

  /** Looks for anything that a sandbox which is gone has left behind. Without that, it may never have existed. */
  async hasLeftTraces() {
    const traces = await Promise.allSettled([
      this.logs().then(({ logs }) => logs.length > 0),
      sandboxes({ tenant: this.tenant, founder: this.id, limit: 1 }).then((page) => page.sandboxes.length > 0),
    ]);
    return traces.some((trace) => trace.status === "fulfilled" && trace.value);
  }

  openTerminal() {
    const url = `${location.origin.replace(/^http/, "ws")}${this.path}/terminal${queryString({ tenant: this.tenant })}`;
    return new WebSocket(url, ["skerry.terminal.v1", `skerry.key.${storedKey()}`]);
  }
}
