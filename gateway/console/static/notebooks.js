// The playground's isolates, each with the cells that it has run.

import { Shared } from "./live.js";

const SDK = "/console/static/sdk";
const MAX_NOTEBOOKS = 20;
const MAX_CELLS = 100;
const MAX_OUTPUT_CHARACTERS = 100_000;
const MAX_OUTPUT_BLOCKS = 200;

/** @typedef {import("skerry/isolate").Isolate} Isolate */

/**
 * @typedef {object} Cell
 * @property {number} key
 * @property {string} code
 * @property {{kind: "stdout" | "stderr" | "result" | "error", text: string}[]} output
 * @property {boolean} isCut
 * @property {"running" | "done"} state
 */

/**
 * @typedef {object} Notebook
 * @property {string} name
 * @property {Isolate} isolate
 * @property {Cell[]} cells
 * @property {string} draft is the code in the editor
 * @property {AbortController} [running]
 * @property {string} [sentTo] is the ID of its latest copy on a server
 */

// The page's policy allows this one trusted type, and it makes nothing but the worker's URL.
const rules = { createScriptURL: (/** @type {string} */ _) => `${SDK}/worker.js` };
const trusted = /** @type {{trustedTypes?: {createPolicy<Rules>(name: string, rules: Rules): Rules}}} */ (globalThis).trustedTypes;
const policy = trusted?.createPolicy("isolate-worker", rules) ?? rules;
const OPTIONS = { worker: () => new Worker(policy.createScriptURL("")) };

export class Notebooks {
  /** @type {Notebook[]} */
  all = [];
  #names = 0;
  #keys = 0;
  #isRedrawDue = false;

  /**
   * @param {AbortSignal} session closes them all
   * @param {string} draft
   */
  static async open(session, draft) {
    /** @type {typeof import("skerry/isolate")} */
    const sdk = await import(`${SDK}/isolate.js`).catch(() => {
      throw new Error("its files could not be loaded. A gateway has them only if make build has built it");
    });
    const notebooks = new Notebooks(sdk, await sdk.Isolate.create(OPTIONS), draft);
    session.addEventListener("abort", () => {
      for (const { isolate } of notebooks.all) isolate.close();
    });
    return notebooks;
  }

  /**
   * @param {typeof import("skerry/isolate")} sdk
   * @param {Isolate} isolate
   * @param {string} draft
   */
  constructor(sdk, isolate, draft) {
    this.sdk = sdk;
    /** The one that the reader has chosen. It is set again whenever it changes. */
    this.shown = new Shared(Object.assign(this.#add(isolate, ""), { draft }));
  }

  /** @param {number} index */
  choose(index) {
    this.shown.set(this.all[index]);
  }

  async create() {
    this.#checkRoom();
    this.shown.set(this.#add(await this.sdk.Isolate.create(OPTIONS), ""));
  }

  async fork() {
    this.#checkRoom();
    const source = this.shown.value;
    const [isolate] = await source.isolate.fork();
    const cells = source.cells.filter(({ state }) => state === "done");
    this.shown.set(
      Object.assign(this.#add(isolate, `, a fork of ${source.name.split(",")[0].toLowerCase()}`), { cells, draft: source.draft }),
    );
  }

  /**
   * @param {Blob} snapshot
   * @param {string} sandboxID
   */
  async restore(snapshot, sandboxID) {
    this.#checkRoom();
    this.shown.set(this.#add(await this.sdk.Isolate.restore(snapshot, OPTIONS), `, from ${sandboxID}`));
  }

  /** Closes the one that is shown. A new one takes the place of the last. */
  async close() {
    const closed = this.shown.value;
    if (this.all.length === 1) await this.create();
    const index = this.all.indexOf(closed);
    this.all.splice(index, 1);
    closed.isolate.close();
    this.choose(Math.max(0, index - 1));
  }

  /**
   * Runs the draft of the one that is shown.
   * @param {"javascript" | "typescript"} language
   */
  async run(language) {
    const notebook = this.shown.value;
    if (notebook.running || notebook.draft.trim() === "") return;
    /** @type {Cell} */
    const cell = { key: ++this.#keys, code: notebook.draft, output: [], isCut: false, state: "running" };
    const running = new AbortController();
    Object.assign(notebook, { running, draft: "", cells: [...notebook.cells, cell].slice(-MAX_CELLS) });
    this.shown.set(notebook);

    let room = MAX_OUTPUT_CHARACTERS;
    /** @type {(kind: Cell["output"][number]["kind"], whole: string) => void} */
    const print = (kind, whole) => {
      const isStream = kind === "stdout" || kind === "stderr";
      const last = cell.output.at(-1);
      if (last?.kind !== kind && cell.output.length >= MAX_OUTPUT_BLOCKS) room = 0;
      const text = whole.slice(0, isStream ? room : MAX_OUTPUT_CHARACTERS);
      cell.isCut ||= text.length < whole.length;
      if (text === "") return;
      room = Math.max(0, room - text.length);
      if (last?.kind === kind) last.text += text;
      else cell.output.push({ kind, text });
      this.#redrawSoon();
    };
    try {
      await notebook.isolate.runCode(cell.code, {
        language,
        timeoutMs: 0,
        signal: running.signal,
        onStdout: ({ line }) => print("stdout", line),
        onStderr: ({ line }) => print("stderr", line),
        onResult: ({ text = "" }) => print("result", text),
        onError: ({ traceback }) => print("error", traceback),
      });
    } catch (error) {
      print("error", String(error));
    }
    cell.state = "done";
    notebook.running = undefined;
    // What has failed is likely to be mended.
    if (cell.output.at(-1)?.kind === "error") notebook.draft ||= cell.code;
    this.shown.set(this.shown.value);
  }

  #redrawSoon() {
    if (this.#isRedrawDue) return;
    this.#isRedrawDue = true;
    requestAnimationFrame(() => {
      this.#isRedrawDue = false;
      this.shown.set(this.shown.value);
    });
  }

  #checkRoom() {
    if (this.all.length >= MAX_NOTEBOOKS) throw new Error(`the playground holds ${MAX_NOTEBOOKS} isolates; close one`);
  }

  /**
   * @param {Isolate} isolate
   * @param {string} origin
   */
  #add(isolate, origin) {
    /** @type {Notebook} */
    const notebook = { name: `Isolate ${++this.#names}${origin}`, isolate, cells: [], draft: "" };
    this.all.push(notebook);
    return notebook;
  }
}
