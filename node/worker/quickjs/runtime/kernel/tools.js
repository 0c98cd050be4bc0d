// Gives a cell functions that run in its client.
import { toJSON } from "./json.js";
import * as loop from "./loop.js";
import { host, library } from "./outside.js";
import * as scope from "./scope.js";

const MAX_ARGUMENT_BYTES = 8 << 20;

/** @type {object | undefined} stands for the tools of the running cell */
let offer;

/** @param {NonNullable<CellEvent["tools"]>} tools */
export function lend(tools) {
  const own = {};
  offer = own;
  for (const { name, description = "" } of tools) {
    const tool = library.newTool(name, description, (positional, settle) => {
      if (offer === own) return call(name, positional, settle);
      const advice = "Give it to this cell too, and call it by its name";
      settle({ name: "CellEnded", message: `this tool was given to an earlier cell, and has not run. ${advice}` });
    });
    scope.lend(name, tool);
  }
}

export function takeBack() {
  if (!offer) return;
  scope.takeBack();
  offer = undefined;
}

/** Fails the calls that outlast their cell, and reports whether there were any. */
export const failWaiting = () => loop.failCalls({ name: "CellEnded", message: "its cell has ended; the tool may have run" }, "tool");

/**
 * @param {string} name
 * @param {unknown[]} given
 * @param {Settle} settle
 */
function call(name, given, settle) {
  const positional = Array.prototype.toSpliced.call(given, 0, 0); // a copy in this realm
  while (positional.length > 0 && positional.at(-1) === undefined) positional.pop();
  let json;
  try {
    json = toJSON(positional, MAX_ARGUMENT_BYTES);
  } catch (error) {
    return settle({ name: "TypeError", message: `an argument is not JSON: ${/** @type {Error} */ (error)?.message}` });
  }
  if (json === undefined || (json.length > MAX_ARGUMENT_BYTES / 3 && library.byteLength(json) > MAX_ARGUMENT_BYTES)) {
    return settle({ name: "TooLarge", message: "its arguments are over 8 MiB as JSON; pass a file's path" });
  }
  host.callTool(loop.addCall("tool", settle), name, json);
}
