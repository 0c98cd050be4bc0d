// Points the official SDK at a deployment. Left to itself, it would call E2B's hosts.

import {
  AuthenticationError,
  type ConnectionConfig,
  type ConnectionOpts,
  InvalidArgumentError,
  NotFoundError,
  RateLimitError,
  SandboxError,
  ServiceBusyError,
} from "e2b";

// The server allows 5 minutes for saving a sandbox, and as long for restoring it.
const REQUEST_TIMEOUT_MS = 660_000;
const E2B_HOST = /(^|\.)e2b(-\w+)?\.(app|dev|pro)$/;

const variable = (name: string) => process.env[name]?.trim() || undefined;

function required(option: string, given: string | undefined, variables: string[]): string {
  const value = given?.trim() || variables.map(variable).find(Boolean);
  if (value) return value;
  const ways = `pass ${option}, set ${variables.join(" or ")}, or use the env file that \`skerry serve\` and \`skerry dev\` write`;
  throw new InvalidArgumentError(`Skerry needs its ${option}: ${ways}`);
}

function gatewayAt(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol) || url.href !== `${url.origin}/`) {
    throw new InvalidArgumentError(`apiUrl must be a gateway's, with no path, such as https://skerry.example; ${text} is not`);
  }
  if (E2B_HOST.test(url.hostname)) throw new InvalidArgumentError(`${text} is E2B's, not a Skerry gateway: pass apiUrl or set SKERRY_URL`);
  return url;
}

/** Gives DOMAIN, for the names PORT-ID.DOMAIN of a sandbox's ports. */
const domainOf = (url: URL) => url.host.replace(/^(127\.0\.0\.1|\[::1\])(?=:|$)/, "localhost").replace(/^api\./, "");

/** Fills in what the options leave out. */
export function forSkerry<T extends ConnectionOpts>(opts: T | undefined): T {
  const url = gatewayAt(required("apiUrl", opts?.apiUrl, ["SKERRY_URL", "E2B_API_URL"]));
  // E2B's variables may be for E2B itself, or another deployment, whose key this must not see.
  const isSame = variable("E2B_API_URL")?.replace(/\/$/, "") === url.origin;
  return {
    ...(opts as T),
    apiUrl: url.origin,
    apiKey: required("apiKey", opts?.apiKey, isSame ? ["SKERRY_API_KEY", "E2B_API_KEY"] : ["SKERRY_API_KEY"]),
    sandboxUrl: opts?.sandboxUrl ?? url.origin,
    domain: opts?.domain ?? ((isSame && variable("E2B_DOMAIN")) || domainOf(url)),
    requestTimeoutMs: opts?.requestTimeoutMs ?? REQUEST_TIMEOUT_MS,
    debug: false,
  };
}

const ERRORS: Record<number, (new (message: string) => Error) | undefined> = {
  400: InvalidArgumentError,
  401: AuthenticationError,
  404: NotFoundError,
  429: RateLimitError,
  503: ServiceBusyError,
};

/** Gives the official SDK's error for a refusal. */
export const errorFor = (status: number, message: string): Error =>
  Object.assign(new (ERRORS[status] ?? SandboxError)(`${status}: ${message}`), { statusCode: status });

/** Returns the response, or throws its refusal. */
export async function succeeded(response: Response): Promise<Response> {
  if (response.ok) return response;
  const text = await response.text();
  const isJSON = response.headers.get("Content-Type")?.startsWith("application/json");
  throw errorFor(response.status, (isJSON && JSON.parse(text).message) || text.trim());
}

/** Calls a route below /sandboxes/ID. With a body, it is a POST. */
export async function callAPI(config: ConnectionConfig, sandboxId: string, route: string, body?: object): Promise<Response> {
  const response = await fetch(`${config.apiUrl}/sandboxes/${encodeURIComponent(sandboxId)}${route}`, {
    method: body ? "POST" : "GET",
    headers: { ...config.headers, "X-API-Key": config.apiKey ?? "", "Content-Type": "application/json" },
    body: JSON.stringify(body),
    redirect: "error", // it would take the key along
    signal: config.getSignal(),
  });
  return succeeded(response);
}
