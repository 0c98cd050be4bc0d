// The steps of a sandbox's timeline.

import type { ConnectionConfig } from "e2b";
import { callAPI } from "./connection.js";

// With a limit, a page has a bounded size.
const PAGE_STEPS = 2000;

/** A path that a step has changed. */
export interface StepFile {
  path: string;
  change: "added" | "changed" | "removed" | "renamed";
  type: "file" | "directory" | "symlink" | "other";
  /** The path before a rename. */
  from?: string;
  size: number;
  /** In octal. */
  mode: string;
  /** Why the step's diff lacks its contents. */
  omitted?: string;
}

/** A host that a step has looked up, or tried to reach. */
export interface Connection {
  protocol: string;
  name?: string;
  address?: string;
  port?: number;
  allowed: boolean;
  rule: string;
  /** Why it failed, though it was allowed. */
  problem?: string;
  count: number;
}

/** One call into a sandbox, and what has changed since its parent. Times are in ISO 8601. */
export interface Step {
  step: number;
  /** 0 is the state before the first step. */
  parent: number;
  kind: string;
  status: "ok" | "failed" | "running" | "interrupted";
  startedAt: string;
  endedAt?: string;
  input: string;
  language?: string;
  context?: string;
  user?: string;
  cwd?: string;
  /** Only their names. */
  variables?: string[];
  pid?: number;
  /** The step that started the command which an input or an exit belongs to. */
  startedIn?: number;
  stdout: string;
  stderr: string;
  results?: string[];
  error?: string;
  exitCode?: number;
  files: StepFile[];
  /** Also counts those that files has no room for. */
  fileCount: number;
  filesError?: string;
  connections: Connection[];
  overlaps?: number[];
  running?: string[];
  /** The fields that were cut at a bound. */
  truncated?: string[];
  /** Whether it can be rewound to, or forked from. */
  checkpoint: boolean;
  checkpointNote?: string;
  /** False if a rewind has left it behind. */
  onBranch: boolean;
}

/** Steps, oldest first, and the one that the sandbox's state follows. Their numbers may have gaps, so they are not indexes. */
export type Timeline = Step[] & { current: number };

export function numberOf(step: number | Step): number {
  const number = typeof step === "object" ? step?.step : step;
  if (!Number.isSafeInteger(number) || number < 0) throw new TypeError(`a step is a Step or its number, not ${number}`);
  return number;
}

export async function readTimeline(config: ConnectionConfig, sandboxId: string): Promise<Timeline> {
  const timeline = Object.assign([] as Step[], { current: 0 });
  const query = new URLSearchParams({ limit: String(PAGE_STEPS) });
  for (;;) {
    const response = await callAPI(config, sandboxId, `/timeline?${query}`);
    timeline.push(...((await response.json()) as Step[]));
    timeline.current = Number(response.headers.get("Skerry-Step"));
    const token = response.headers.get("X-Next-Token");
    if (!token) return timeline;
    query.set("nextToken", token);
  }
}

export async function readDiff(config: ConnectionConfig, sandboxId: string, step: number | Step): Promise<Uint8Array> {
  const response = await callAPI(config, sandboxId, `/timeline/${numberOf(step)}/diff`);
  return new Uint8Array(await response.arrayBuffer());
}
