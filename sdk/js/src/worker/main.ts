// The worker. It has only a copy of the state, and reaches nothing but its page.

import { FileTree } from "../isolate/filetree.js";
import { maxStateBytes, type Turn, TurnError, undone, type WorkerMessage } from "../isolate/protocol.js";
import { Engine } from "./engine.js";
import { RunningTurn } from "./turn.js";

const engines = new Map<string, Engine>();
let files: FileTree;

const post = (message: WorkerMessage) => postMessage(message);

async function run(turn: Turn) {
  if (Array.isArray(turn.files)) files.apply(turn.files);
  else files = new FileTree(turn.files.capacity, turn.files.root);
  const engine = turn.pages ? await Engine.restore(turn.pages) : (engines.get(turn.context) as Engine);
  engines.set(turn.context, engine);
  post({ type: "running" });
  const end = new RunningTurn(engine, files, turn.limits, post).run(turn.events);
  if (engine.stateBytes > maxStateBytes(turn.limits.memoryBytes))
    throw new TurnError("MemoryError", undone("the context has run out of memory"));
  post({ type: "end", ...end, pages: engine.changedPages(), files: files.takeChanges() });
}

function explain(error: unknown): TurnError {
  if (error instanceof TurnError) return error;
  // Some of the engine's recursions fill the browser's own stack before they reach their limit.
  const name = error instanceof RangeError && /call stack/.test(error.message) ? "RangeError" : "EngineError";
  return new TurnError(name, undone(`the engine has failed (${error})`));
}

addEventListener("message", ({ data }) =>
  run(data).catch((error) => {
    const { name, message } = explain(error);
    post({ type: "failed", name, message });
  }),
);
