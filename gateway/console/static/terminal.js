// A shell in a sandbox, drawn by xterm.js.

import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { badge, empty, muted, theirs } from "./widgets.js";

const XTERM = "/console/static/xterm";
// The gateway takes twice this in one message.
const MAX_INPUT_BYTES = 32 << 10;
const NONCE = document.querySelector("script")?.nonce ?? "";

/** @typedef {typeof import("@xterm/xterm") & typeof import("@xterm/addon-fit")} Xterm */

/**
 * @param {Omit<import("./sandbox.js").Tab, "root" | "query">} tab
 * @param {boolean} isOperator
 */
export function terminalPanel({ signal, sandbox, record }, isOperator) {
  const [status, about, screen] = [h("span", { role: "status" }), h("div"), h("div", { class: "screen", hidden: true })];
  const button = h("button");
  const panel = h(
    "section",
    { class: "card console", "aria-label": "Terminal" },
    h("div", { class: "bar" }, status, button),
    about,
    screen,
  );
  /** @type {"closed" | "opening" | "open" | "absent"} */
  let state = "closed";
  let ending = "";
  /** @type {Shell | undefined} */
  let shell;

  const draw = () => {
    const obstacle = obstacleTo(record.value);
    const isIdle = state === "closed" || state === "absent";
    button.textContent = isIdle ? "Open terminal" : "Close terminal";
    button.className = isIdle ? "primary" : "";
    button.disabled = state === "absent" || (isIdle && (!record.value.data || obstacle !== ""));
    if (state === "open" && obstacle) patch(status, badge("warn", "Not answering"), muted(obstacle));
    else if (state === "open") patch(status, badge("good", "Connected"), muted("Shift+Tab leaves the terminal"));
    else if (state === "opening") patch(status, badge("idle", "Connecting"));
    else patch(status, badge("idle", "Closed"), muted(theirs(obstacle || ending)));

    screen.hidden = !shell;
    const audit = isOperator ? ["Opening one is written to the audit log, where tenant ", theirs(sandbox.tenant), " can see it."] : [];
    const absent = [
      "It was built without xterm.js, which ",
      h("code", {}, "make build"),
      " brings in. Meanwhile, use ",
      h("code", {}, "skerry sandbox shell"),
      ".",
    ];
    patch(
      about,
      state === "absent"
        ? empty("This build has no terminal", absent)
        : !shell && empty("A shell in this sandbox", "It runs as the sandbox's default user, and ends when you leave this page. ", audit),
    );
  };
  /** @type {(next: typeof state, reason?: string) => void} */
  const enter = (next, reason = "") => {
    [state, ending] = [next, reason];
    draw();
  };

  button.addEventListener("click", async () => {
    if (state !== "closed") return shell?.hangUp();
    enter("opening");
    const xterm = await loadXterm();
    if (signal.aborted) return;
    if (xterm === "absent") return enter("absent");
    if (xterm === "unreachable") return enter("closed", "The terminal's files could not be loaded. Reload the page.");
    shell?.dispose();
    screen.hidden = false;
    shell = new Shell(
      xterm,
      screen,
      sandbox.openTerminal(),
      () => {
        enter("open");
        panel.scrollIntoView({ block: "nearest" });
      },
      (reason) => enter("closed", reason),
    );
    draw();
  });
  record.watch(signal, draw);
  signal.addEventListener("abort", () => shell?.dispose());
  return panel;
}

/**
 * Says why no shell can start, or returns nothing.
 * @param {import("./live.js").Live<API.Sandbox>} record
 */
function obstacleTo({ data, error }) {
  if (error?.status === 404) return "The sandbox does not exist now.";
  if (error) return "The sandbox's state is not known now.";
  if (data?.runtime?.startsWith("isolate")) return "An isolate has no terminal. Use the template code-interpreter-v1 or base.";
  if (data?.condition === "unreachable") return "The sandbox's node is unreachable.";
  if (data?.condition === "in-transit") return "The sandbox is on its way to another node.";
  return data?.state === "paused" ? "The sandbox is paused. Resume it first." : "";
}

/** @returns {Promise<Xterm | "absent" | "unreachable">} */
async function loadXterm() {
  try {
    if ((await fetch(`${XTERM}/LICENSE.txt`)).status === 404) return "absent";
    const modules = await Promise.all([import(`${XTERM}/xterm.js`), import(`${XTERM}/addon-fit.js`), loadStyles()]);
    return { ...modules[0], ...modules[1] };
  } catch {
    return "unreachable";
  }
}

function loadStyles() {
  if (document.getElementById("xterm-styles")) return Promise.resolve();
  const styles = h("link", { id: "xterm-styles", rel: "stylesheet", href: `${XTERM}/xterm.css`, nonce: NONCE });
  document.head.prepend(styles); // ours go after it
  return new Promise((resolve, reject) => {
    styles.addEventListener("load", resolve);
    styles.addEventListener("error", reject);
  });
}

/**
 * xterm.js makes style elements as it opens, and has no option for their nonce.
 * @param {() => void} open
 */
function withNonce(open) {
  const create = document.createElement;
  /** @param {string} tag */
  document.createElement = (tag) => Object.assign(create.call(document, tag), tag === "style" && { nonce: NONCE });
  try {
    open();
  } finally {
    Reflect.deleteProperty(document, "createElement");
  }
}

/** One shell's screen and socket. The screen stays when the shell has ended. */
class Shell {
  #terminal;
  #socket;
  #resizes;
  #reason = "The connection to the gateway was lost.";

  /**
   * @param {Xterm} xterm
   * @param {HTMLElement} screen
   * @param {WebSocket} socket
   * @param {() => void} onOpen
   * @param {(reason: string) => void} onEnd
   */
  constructor({ Terminal, FitAddon }, screen, socket, onOpen, onEnd) {
    const { fontFamily, backgroundColor, color } = getComputedStyle(screen);
    const terminal = new Terminal({
      fontFamily,
      fontSize: 13,
      lineHeight: 1.2,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
      theme: { background: backgroundColor, foreground: color },
      linkHandler: { activate() {} }, // what a sandbox prints must not lead anywhere
    });
    const fit = new FitAddon();
    terminal.loadAddon(fit);
    withNonce(() => terminal.open(screen));
    // Tab is the shell's only while there is one.
    terminal.attachCustomKeyEventHandler((event) => event.key !== "Tab" || (!event.shiftKey && socket.readyState === WebSocket.OPEN));
    terminal.focus();
    this.#terminal = terminal;
    this.#socket = socket;
    this.#resizes = new ResizeObserver(() => screen.clientWidth > 0 && fit.fit());
    this.#resizes.observe(screen);

    const sendSize = () => this.#send(JSON.stringify({ columns: terminal.cols, rows: terminal.rows }));
    terminal.onResize(sendSize);
    terminal.onData((text) => this.#type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.#type(Uint8Array.from(text, (c) => c.charCodeAt(0))));

    socket.binaryType = "arraybuffer";
    socket.addEventListener("open", sendSize);
    socket.addEventListener("message", onOpen, { once: true });
    socket.addEventListener("message", ({ data }) => {
      if (typeof data === "string") this.#reason = sentence(JSON.parse(data).reason);
      // The gateway holds output back until it is drawn, so that a flood cannot fill this page.
      else terminal.write(new Uint8Array(data), () => this.#send(JSON.stringify({ drawn: data.byteLength })));
    });
    socket.addEventListener("close", () => onEnd(this.#reason));
  }

  /** @param {string | Uint8Array} message */
  #send(message) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  /** @param {Uint8Array} input */
  #type(input) {
    for (let at = 0; at < input.length; at += MAX_INPUT_BYTES) this.#send(input.subarray(at, at + MAX_INPUT_BYTES));
  }

  hangUp() {
    this.#reason = "";
    this.#socket.close();
  }

  dispose() {
    this.hangUp();
    this.#resizes.disconnect();
    this.#terminal.dispose();
  }
}
