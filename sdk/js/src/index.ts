// Skerry's sandboxes on a server, for Node.js. Isolates that need no server are in skerry/isolate.

export type { Context, Execution, ExecutionError, OutputMessage, Result } from "@e2b/code-interpreter";
export {
  AuthenticationError,
  CommandExitError,
  InvalidArgumentError,
  NotFoundError,
  RateLimitError,
  SandboxError,
  ServiceBusyError,
  TimeoutError,
} from "e2b";
export { type CellOptions, type CreateOptions, type ForkOptions, Sandbox } from "./sandbox/sandbox.js";
export type { Connection, Step, StepFile, Timeline } from "./sandbox/timeline.js";
export { CellInterruptedError } from "./sandbox/toolcell.js";
export type { Json, Schema } from "./schema.js";
export { describeTools, type Tool, type Tools } from "./tools.js";
