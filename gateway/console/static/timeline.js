// A sandbox's timeline: the list of its steps, beside the one that is chosen. That is in the URL.

import { h, patch } from "./dom.js";
import { plural } from "./format.js";
import { follow, Shared, turns } from "./live.js";
import { stepLink } from "./route.js";
import { outcomeBadge, showStep } from "./step.js";
import { empty, loaded, muted, theirs } from "./widgets.js";

const PAGE_STEPS = 2000;
// A long timeline whose current step is the same is read again only after this long for each step.
const REREAD_MS_PER_STEP = 10;
// A key that is held down passes over steps without loading them.
const SETTLE_MS = 120;
const PAGE_ROWS = 10;

/** @typedef {{steps: API.Step[], current: number}} Outline */

/** @param {import("./sandbox.js").Tab} tab */
export function showTimeline({ root, signal, sandbox, query }) {
  const [state, heading, detail] = [h("div"), h("h2"), h("section", { class: "card step", "aria-label": "The chosen step" })];
  const list = new StepList();
  const panes = h("div", { class: "timeline", hidden: true }, h("section", { class: "card" }, heading, list.element), detail);
  root.append(state, panes);

  /** @type {Shared<Outline>} */
  const outline = new Shared({ steps: /** @type {API.Step[]} */ ([]), current: 0 });
  const nextTurn = turns(signal);
  /** @type {number | undefined} */
  let shown;
  const showChosen = () => {
    const named = query.value.get("step") ?? "";
    const step = /^\d{1,15}$/.test(named) ? Number(named) : (shown ?? outline.value.current);
    if (panes.hidden || step === shown) return;
    shown = step;
    list.choose(step);
    showStep({ root: detail, signal: nextTurn(), sandbox, outline }, step);
  };
  query.watch(signal, showChosen);

  let settling = 0;
  list.onChoice = (step) => {
    clearTimeout(settling);
    settling = setTimeout(() => signal.aborted || location.replace(stepLink(sandbox, step)), SETTLE_MS);
  };

  follow(signal, outlineReader(sandbox), (live) => {
    const { data, error } = live;
    if (error?.status === 409) return patch(state, h("section", { class: "card" }, isOff()));
    patch(state, (!data || error) && loaded(live, () => null));
    panes.hidden = !data;
    panes.classList.toggle("stale", Boolean(error));
    if (!data || data === outline.value) return;
    patch(heading, plural(data.steps.length, "step"), " ", muted("↑ and ↓ go through them"));
    list.show(data);
    outline.set(data);
    showChosen();
  });
}

const isOff = () =>
  empty(
    "This sandbox has no timeline",
    "Create one with the metadata ",
    h("code", {}, "skerry.timeline=on"),
    ", and its steps appear here.",
  );

/**
 * Returns a function that reads all steps in brief. It gives the same object while nothing has changed.
 * @param {import("./api.js").Sandbox} sandbox
 */
function outlineReader(sandbox) {
  /** @type {Outline | undefined} */
  let last;
  let readAt = 0;
  return async () => {
    const isRecent = last && performance.now() - readAt < last.steps.length * REREAD_MS_PER_STEP;
    if (last && isRecent && (await sandbox.steps(1)).current === last.current) return last;
    let page = await sandbox.steps(PAGE_STEPS);
    const steps = page.steps;
    while (page.nextToken) {
      page = await sandbox.steps(PAGE_STEPS, page.nextToken);
      steps.push(...page.steps);
    }
    readAt = performance.now();
    const read = { steps, current: page.current };
    if (!last || JSON.stringify(read) !== JSON.stringify(last)) last = read;
    return last;
  };
}

/** A list box, which is one stop for Tab however many steps it has. */
class StepList {
  element = h("ul", { role: "listbox", tabindex: 0, "aria-label": "Steps" });
  /** @type {(step: number) => void} is called when the reader has chosen one */
  onChoice = () => {};
  /** @type {number[]} */
  #numbers = [];
  #chosen = -1;

  constructor() {
    this.element.addEventListener("click", ({ target }) => {
      const row = target instanceof Element && target.closest("[role=option]");
      if (row) this.#pick(Number(row.getAttribute("data-key")));
    });
    this.element.addEventListener("keydown", (event) => {
      const at = this.#numbers.indexOf(this.#chosen);
      /** @type {Record<string, number | undefined>} */
      const moves = { ArrowUp: at - 1, ArrowDown: at + 1, PageUp: at - PAGE_ROWS, PageDown: at + PAGE_ROWS, Home: 0, End: Infinity };
      const to = moves[event.key];
      if (to === undefined || event.altKey) return;
      event.preventDefault();
      this.#pick(this.#numbers[Math.max(0, Math.min(to, this.#numbers.length - 1))]);
    });
  }

  /** @param {Outline} outline */
  show({ steps, current }) {
    this.#numbers = [0, ...steps.map(({ step }) => step)];
    /** @type {(step: number, className: string | false, ...children: import("./dom.js").Children[]) => HTMLElement} */
    const row = (step, className, ...children) =>
      h(
        "li",
        { id: `step-${step}`, "data-key": step, role: "option", class: className, "aria-selected": String(step === this.#chosen) },
        h("b", {}, step),
        ...children,
      );
    const here = (/** @type {number} */ step) => step === current && h("span", { class: "tag found" }, "current");
    patch(
      this.element,
      row(0, false, muted("Before the first step"), h("small", {}, here(0))),
      steps.map((step, i) => {
        const isBranch = step.parent !== this.#numbers[i];
        const notes = [
          step.kind,
          step.fileCount > 0 && plural(step.fileCount, "file"),
          isBranch && `follows ${step.parent}`,
          !step.onBranch && "undone",
          !step.checkpoint && "no checkpoint",
        ];
        return row(
          step.step,
          [isBranch && "branch", !step.onBranch && "undone"].filter(Boolean).join(" "),
          h("span", { class: "id" }, theirs(step.input.trim().replace(/\s+/g, " "))),
          h("small", {}, here(step.step), step.status !== "ok" && outcomeBadge(step), muted(notes.filter(Boolean).join(" · "))),
        );
      }),
    );
  }

  /** @param {number} step */
  choose(step) {
    this.#chosen = step;
    this.element.querySelector("[aria-selected=true]")?.setAttribute("aria-selected", "false");
    const row = this.element.querySelector(`#step-${step}`);
    if (!(row instanceof HTMLElement)) return this.element.removeAttribute("aria-activedescendant");
    row.setAttribute("aria-selected", "true");
    this.element.setAttribute("aria-activedescendant", row.id);
    // Unlike scrollIntoView, this leaves the page where it is.
    const least = row.offsetTop + row.offsetHeight - this.element.clientHeight;
    this.element.scrollTop = Math.min(row.offsetTop, Math.max(least, this.element.scrollTop));
  }

  /** @param {number} step */
  #pick(step) {
    this.choose(step);
    this.onChoice(step);
  }
}
