import type { StartThread, Thread } from "./runner.js";

let workerURL: Promise<string> | undefined;

/** A blob: URL works with every bundler and from any origin, and leaves no file to copy. */
async function defaultWorker(): Promise<Worker> {
  workerURL ??= import("./worker-source.js").then(({ default: source }) =>
    URL.createObjectURL(new Blob([source], { type: "text/javascript" })),
  );
  try {
    return new Worker(await workerURL);
  } catch (error) {
    workerURL = undefined;
    throw error;
  }
}

export async function startThread(own: (() => Worker) | undefined, ...[onMessage, onError]: Parameters<StartThread>): Promise<Thread> {
  const worker = own ? own() : await defaultWorker();
  worker.addEventListener("message", ({ data }) => onMessage(data));
  worker.addEventListener("error", (event) => {
    event.preventDefault();
    const advice = "it could not be loaded. If the page's content security policy forbids it, see the option worker";
    onError(new Error(`the isolate's worker has failed: ${event.message ?? advice}`));
  });
  return { post: (turn) => worker.postMessage(turn), terminate: () => worker.terminate() };
}
