// Runs cells in isolates in this tab, and moves those to a server and back.

import * as api from "./api.js";
import { h, patch } from "./dom.js";
import { bytes, sentence, visibleLines } from "./format.js";
import { Notebooks } from "./notebooks.js";
import { sandboxLink } from "./route.js";
import { badge, card, empty, muted, notice, select, theirs } from "./widgets.js";

const MAX_FILES = 200;
const MAX_PREVIEW_BYTES = 64 << 10;
const EXAMPLE = `import { writeFileSync } from "node:fs";

const squares = [1, 2, 3].map((n) => n * n);
writeFileSync("squares.json", JSON.stringify(squares));
squares`;

/** @typedef {import("./dom.js").Children} Children */
/** @typedef {import("./notebooks.js").Notebook} Notebook */

/**
 * They outlast the view, so that the reader can follow a link and come back.
 * @type {WeakMap<AbortSignal, Promise<Notebooks>>}
 */
const bySession = new WeakMap();

/** @param {import("./route.js").View} view */
export async function showPlayground({ root, signal, session, overview }) {
  const body = h("div", { class: "stack" }, h("p", { class: "loading", role: "status" }, "Loading…"));
  root.append(h("div", { class: "heading" }, h("h1", {}, "Playground"), muted("Code runs in this tab, with no network")), body);
  if (!bySession.has(session)) bySession.set(session, Notebooks.open(session, EXAMPLE));
  try {
    const notebooks = await /** @type {Promise<Notebooks>} */ (bySession.get(session));
    const side = h("div", { class: "stack" }, filesCard(notebooks, signal), serverCard(notebooks, signal, overview.value.tenant));
    body.replaceChildren(isolatesBar(notebooks, signal), h("div", { class: "playground" }, cellsCard(notebooks, signal), side));
  } catch (error) {
    bySession.delete(session);
    body.replaceChildren(h("div", { class: "card", role: "alert" }, empty("The playground cannot start", problemOf(error))));
  }
}

/** @param {unknown} error */
const problemOf = (error) => theirs(sentence(error instanceof Error ? error.message : String(error)));

/**
 * A block that scrolls can be focused, so that the keyboard can scroll it.
 * @param {string} kind
 * @param {string} text
 */
const block = (kind, text) => h("pre", { class: kind, tabindex: 0 }, visibleLines(text.replaceAll("\r\n", "\n")));

/**
 * Returns a listener that does one piece of work at a time, and shows its news.
 * @param {HTMLElement} news
 * @param {string} busy
 * @param {() => Promise<Children>} work
 */
function action(news, busy, work) {
  let isBusy = false;
  return async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    patch(news, notice("idle", busy));
    patch(news, await work().catch((error) => notice("bad", problemOf(error))));
    isBusy = false;
  };
}

/**
 * @param {Notebooks} notebooks
 * @param {AbortSignal} signal
 */
function isolatesBar(notebooks, signal) {
  const choice = h("select", { "aria-label": "Isolate" });
  const [fork, create, close] = ["Fork", "New", "Close"].map((label) => h("button", {}, label));
  const news = h("div", { "aria-live": "polite" });
  choice.addEventListener("change", () => notebooks.choose(choice.selectedIndex));
  fork.addEventListener(
    "click",
    action(news, "Forking…", () => notebooks.fork().then(() => null)),
  );
  create.addEventListener(
    "click",
    action(news, "Starting…", () => notebooks.create().then(() => null)),
  );
  close.addEventListener(
    "click",
    action(news, "Closing…", () => notebooks.close().then(() => null)),
  );
  notebooks.shown.watch(signal, (shown) => {
    patch(
      choice,
      notebooks.all.map(({ name }) => h("option", { "data-key": name }, name)),
    );
    choice.selectedIndex = notebooks.all.indexOf(shown);
  });
  return h("div", { class: "stack" }, h("div", { class: "filters isolates" }, choice, fork, create, close), news);
}

/**
 * @param {Notebooks} notebooks
 * @param {AbortSignal} signal
 */
function cellsCard(notebooks, signal) {
  const log = h("div", { role: "log", "aria-label": "Cells that have run" });
  const editor = h("textarea", { "aria-label": "Code", rows: 7, spellcheck: "false", autocapitalize: "off", autocomplete: "off" });
  editor.placeholder = "The next cell. JavaScript and TypeScript share their files, but not their variables.";
  const language = select("Language", [
    ["javascript", "JavaScript"],
    ["typescript", "TypeScript"],
  ]);
  // One button does both, so that it keeps the focus.
  const button = h("button", { class: "primary" });
  const run = () => notebooks.run(language.value === "typescript" ? "typescript" : "javascript");
  button.addEventListener("click", () => (notebooks.shown.value.running ? notebooks.shown.value.running.abort() : run()));
  editor.addEventListener("input", () => {
    notebooks.shown.value.draft = editor.value;
  });
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  });
  notebooks.shown.watch(signal, ({ cells, draft, running }) => {
    patch(log, cells.map(describeCell));
    if (editor.value !== draft) editor.value = draft;
    button.textContent = running ? "Stop" : "Run";
  });
  const bar = h("div", { class: "bar" }, language, muted("Ctrl+Enter runs it"), button);
  return h("section", { class: "card cells" }, h("h2", {}, "Cells"), log, h("div", { class: "editor" }, editor, bar));
}

/** @param {import("./notebooks.js").Cell} cell */
const describeCell = ({ key, code, output, isCut, state }) =>
  h(
    "article",
    { "data-key": key },
    block("code", code),
    output.map(({ kind, text }) => block(kind, text)),
    isCut && muted("The rest of its output is not shown."),
    state === "running" && badge("idle", "Running"),
  );

/**
 * @param {Notebooks} notebooks
 * @param {AbortSignal} signal
 */
function filesCard(notebooks, signal) {
  const [list, preview] = [h("div"), h("div")];
  let chosen = "";
  let latest = 0;
  const draw = async () => {
    const turn = ++latest;
    const { files } = notebooks.shown.value.isolate;
    // A closed isolate has none to show.
    const all = (await files.list("/", { depth: Number.POSITIVE_INFINITY }).catch(() => [])).filter(({ type }) => type === "file");
    const data = await files.read(chosen, { format: "bytes" }).catch(() => undefined);
    if (turn !== latest) return;
    const items = all.slice(0, MAX_FILES).map(({ path, size }) => {
      const attributes = { class: "quiet id", value: path, "aria-pressed": String(path === chosen) };
      return h("li", { "data-key": path }, h("button", attributes, theirs(path)), muted(bytes(size)));
    });
    const more = all.length > MAX_FILES && h("p", { class: "muted" }, `And ${all.length - MAX_FILES} more.`);
    patch(list, all.length > 0 ? [h("ul", {}, items), more] : h("p", { class: "muted" }, "None yet. A cell can write them with node:fs."));
    const isCut = data && data.length > MAX_PREVIEW_BYTES;
    const cut = isCut && h("p", { class: "muted" }, `Only its first ${bytes(MAX_PREVIEW_BYTES)} are shown.`);
    patch(preview, data && block("contents", new TextDecoder().decode(data.subarray(0, MAX_PREVIEW_BYTES))), cut);
  };
  list.addEventListener("click", ({ target }) => {
    const path = target instanceof Element ? target.closest("button")?.value : undefined;
    if (path === undefined) return;
    chosen = path === chosen ? "" : path;
    draw();
  });
  /** @type {Notebook | undefined} */
  let drawn;
  notebooks.shown.watch(signal, (shown) => {
    if (shown !== drawn || !shown.running) draw();
    drawn = shown;
  });
  return card("Files", h("div", { class: "files" }, list, preview));
}

/**
 * @param {Notebooks} notebooks
 * @param {AbortSignal} signal
 * @param {string | undefined} ownTenant is undefined for the operator, who has to name one
 */
function serverCard(notebooks, signal, ownTenant) {
  const field = { class: "id", required: true, spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
  const [tenant, id] = [h("input", { ...field, value: ownTenant ?? "default" }), h("input", field)];
  const [send, news] = [h("button", {}, "Send to a server"), h("div", { "aria-live": "polite" })];
  const bring = h("form", {}, h("label", {}, "Sandbox ID", id), h("button", {}, "Bring back"));
  const sendShown = async () => {
    const [notebook, owner] = [notebooks.shown.value, tenant.value.trim()];
    const { sandboxID } = await api.importIsolate(owner, new Blob([await notebook.isolate.snapshot()]));
    notebook.sentTo = id.value = sandboxID;
    const link = h("a", { class: "id", href: sandboxLink({ tenant: owner, sandboxID }) }, sandboxID);
    return notice("good", "A copy runs as ", link, ". It has no network, and lives for 15 minutes.");
  };
  const bringBack = async () => {
    const sandboxID = id.value.trim();
    await notebooks.restore(await new api.Sandbox(tenant.value.trim(), sandboxID).exportIsolate(), sandboxID);
    return notice("good", "A copy of ", theirs(sandboxID), " now runs in this tab.");
  };
  send.addEventListener("click", action(news, "Sending…", sendShown));
  bring.addEventListener("submit", action(news, "Bringing it back…", bringBack));
  notebooks.shown.watch(signal, ({ sentTo }) => {
    id.value ||= sentTo ?? "";
  });
  const about = h("p", { class: "muted" }, "An isolate moves with its variables and its files.");
  const owner = ownTenant === undefined && h("label", {}, "Tenant", tenant);
  return card("Server", h("div", { class: "server" }, about, owner, send, bring, news));
}
