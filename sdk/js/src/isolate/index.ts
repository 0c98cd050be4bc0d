// Isolates that need no server: in a browser, or in Node.js.

export type { Execution, ExecutionError, OutputMessage, Result } from "../execution.js";
export type { Json, Schema } from "../schema.js";
export { describeTools, type Tool, type Tools } from "../tools.js";
export type { CellOptions } from "./cell.js";
export type { ContextInfo } from "./context.js";
export type { EntryInfo, Files } from "./files.js";
export { FileError } from "./filetree.js";
export { Isolate, type IsolateOptions, type Limits } from "./isolate.js";
export type { FetchPolicy } from "./network.js";
export { SnapshotError } from "./snapshot.js";
