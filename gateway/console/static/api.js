// Calls the gateway. The key stays in this tab's storage, and is never in a cookie or a URL.

const STORED_KEY = "skerry.key";
// A call about a sandbox waits while that is moving. The overview waits for nothing, so it
// soon shows that the gateway is gone.
const TIMEOUT_MS = 35_000;
const OVERVIEW_TIMEOUT_MS = 5000;
// The gateway allows 5 minutes for a restore.
const FORK_TIMEOUT_MS = 330_000;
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
 * @param {string} url
 * @param {(response: Response) => Promise<Reply>} read is given a response that is a success
 * @param {{key?: string, timeoutMs?: number, body?: object}} options with a body, it is a POST
 */
async function call(url, read, { key = storedKey(), timeoutMs = TIMEOUT_MS, body } = {}) {
  let response;
  try {
    response = await fetch(url, {
      method: body ? "POST" : "GET",
      headers: { "X-API-Key": key },
      body: body instanceof Blob ? body : JSON.stringify(body),
      redirect: "error", // it would take the key along
      signal: AbortSignal.timeout(timeoutMs),
    });
    if (response.ok) return await read(response);
  } catch {
    throw new Refusal(0, "the gateway does not answer");
  }
  const refusal = await response.json().catch(() => null);
  if (typeof refusal?.message === "string") throw new Refusal(response.status, refusal.message);
  throw new Refusal(0, `a proxy has answered ${response.status} in place of the gateway`);
}

/** @param {Response} response */
const readJSON = (response) => response.json();

/** @type {<Reply>(path: string, query?: Query) => Promise<Reply>} */
const get = (path, query = {}) => call(path + queryString(query), readJSON);

/** @type {(key?: string) => Promise<API.Overview>} */
export const overview = (key) => call("/console/api/overview", readJSON, { key, timeoutMs: OVERVIEW_TIMEOUT_MS });

/** @type {(minutes: number) => Promise<API.Trends>} */
export const trends = (minutes) => get("/console/api/trends", { minutes });

/** @type {(query: Query) => Promise<API.SandboxPage>} */
export const sandboxes = (query) => get("/console/api/sandboxes", query);

/** @type {() => Promise<API.Drill[]>} */
export const drills = () => get("/admin/drills");

/** @type {(id: string) => Promise<API.Drill>} */
export const drill = (id) => get(`/admin/drills/${encodeURIComponent(id)}`);

/** @type {(tenant: string, snapshot: Blob) => Promise<API.ForkedSandbox>} */
export const importIsolate = (tenant, snapshot) =>
  call(`/console/api/isolates${queryString({ tenant })}`, readJSON, { body: snapshot, timeoutMs: FORK_TIMEOUT_MS });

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

  /**
   * Gives a page of steps in brief, and the step that the sandbox's state follows.
   * @type {(limit: number, nextToken?: string) => Promise<{steps: API.Step[], current: number, nextToken?: string}>}
   */
  steps = (limit, nextToken) =>
    call(`${this.path}/timeline${queryString({ tenant: this.tenant, brief: "true", limit, nextToken })}`, async (response) => ({
      steps: await response.json(),
      current: Number(response.headers.get("Skerry-Step")),
      nextToken: response.headers.get("X-Next-Token") ?? undefined,
    }));

  /** @type {(step: number) => Promise<API.Step>} */
  step = (step) => get(`${this.path}/timeline/${step}`, { tenant: this.tenant });

  /** @type {(step: number) => Promise<string>} */
  diff = (step) => call(`${this.path}/timeline/${step}/diff${queryString({ tenant: this.tenant })}`, (response) => response.text());

  /** @type {(step: number, timeout: number) => Promise<API.ForkedSandbox>} */
  fork = (step, timeout) =>
    call(`${this.path}/fork${queryString({ tenant: this.tenant })}`, readJSON, { body: { step, timeout }, timeoutMs: FORK_TIMEOUT_MS });

  /** @type {() => Promise<Blob>} */
  exportIsolate = () =>
    call(`${this.path}/export${queryString({ tenant: this.tenant })}`, (response) => response.blob(), {
      body: new Blob(),
      timeoutMs: FORK_TIMEOUT_MS,
    });

  /** Looks for anything that a sandbox which is gone has left behind. Without that, it may never have existed. */
  async hasLeftTraces() {
    const traces = await Promise.allSettled([
      this.logs().then(({ logs }) => logs.length > 0),
      this.steps(1).then(() => true),
      sandboxes({ tenant: this.tenant, founder: this.id, limit: 1 }).then((page) => page.sandboxes.length > 0),
    ]);
    return traces.some((trace) => trace.status === "fulfilled" && trace.value);
  }

  openTerminal() {
    const url = `${location.origin.replace(/^http/, "ws")}${this.path}/terminal${queryString({ tenant: this.tenant })}`;
    return new WebSocket(url, ["skerry.terminal.v1", `skerry.key.${storedKey()}`]);
  }
}
