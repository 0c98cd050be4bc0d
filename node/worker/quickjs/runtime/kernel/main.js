// The kernel's side of the ABI.
//
// An interrupt can end the kernel's code at any call or jump, and runs no `finally`. So what has to be undone is
// written down before it is done, and Runtime.stop undoes it.
import * as cells from "./cells.js";
import * as environment from "./environment.js";
import * as files from "./files.js";
import * as loop from "./loop.js";
import * as modules from "./modules.js";
import { print, reportUncaught } from "./output.js";
import { connect, library } from "./outside.js";
import { HELPERS } from "./rewrite.js";
import * as scope from "./scope.js";
import * as services from "./services.js";

const AGAIN = -2;

/** @type {Map<unknown, unknown>} the reasons of rejected promises that nothing handles yet */
const rejections = new Map();

/** @type {Runtime} */
const runtime = {
  event(json, payload) {
    /** @type {HostEvent} */
    const event = JSON.parse(json);
    files.mayHaveChanged();
    switch (event.type) {
      case "cell":
        return cells.begin(event, /** @type {string} */ (payload));
      case "tool":
      case "fetch":
        return loop.finishCall(event, payload);
      case "timer":
        return loop.releaseTimers();
      case "cancel":
        return cells.abort("Interrupted", "the cell was interrupted");
      case "copy":
        environment.startClock();
        return loop.failCalls({ name: "CellEnded", message: "the sandbox was copied or moved while the call waited; it may have run" });
    }
  },

  idle() {
    cells.advance(rejections);
    if (rejections.size > 0) {
      const reasons = [...rejections.values()];
      rejections.clear();
      for (const reason of reasons) reportUncaught(reason);
    }
    return loop.runTimer() || cells.finishIfDone() || cells.takeRanCode() ? AGAIN : runtime.wait();
  },

  wait() {
    const due = Math.min(loop.nextDue(), cells.lingersUntil());
    return due === Infinity ? -1 : Math.max(0, due - Date.now());
  },

  stop(name, message) {
    rejections.clear();
    modules.forgetHalfLoaded();
    loop.stop();
    if (cells.isRunning()) cells.abort(name, message);
    else print(2, `Background work was stopped: ${name}: ${message}\n`);
  },

  resolve: modules.resolve,
  load: modules.load,

  rejection(promise, reason, handled) {
    if (handled) rejections.delete(promise);
    else rejections.set(promise, reason);
  },
};

/**
 * @param {Host} host
 * @param {Record<string, unknown>} lexicals
 * @param {(kernel: Kernel) => Library} installLibrary
 */
export function start(host, lexicals, installLibrary) {
  connect(host, installLibrary({ ...services }), lexicals);
  const helpers = { __proto__: null, declared: scope.declared, pick: modules.pick, meta: modules.meta, exports: modules.exportsOf };
  Object.defineProperty(library.global, HELPERS, { value: Object.freeze(helpers) });
  return runtime;
}
