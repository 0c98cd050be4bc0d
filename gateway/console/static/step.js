// One step of a timeline: what went in, what came out, what it changed, and a way to fork from it.

import { Refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { bytes, count, duration, milliseconds, plural, sentence, visibleLines } from "./format.js";
import { contactTable } from "./history.js";
import { follow, turns } from "./live.js";
import { sandboxLink, stepLink } from "./route.js";
import { badge, empty, loaded, muted, notice, table, theirs, when } from "./widgets.js";

const FORK_SECONDS = 15 * 60;
const MAX_DIFF_CHARACTERS = 500_000;
// A step that has been read changes only when the list says so.
const REREAD_MS = 60_000;

/** @typedef {import("./api.js").Sandbox} Sandbox */
/** @typedef {import("./dom.js").Children} Children */

/** @type {Record<string, string | undefined>} */
const OMITTED = {
  binary: "It is binary",
  "too-large": "It is too large",
  "in-git": "It is in a .git directory",
  "diff-full": "The diff is full",
  "not-kept": "Its earlier contents were not kept",
};

/** @param {API.Step} step */
export function outcomeBadge({ kind, status, exitCode }) {
  if (status === "ok") return badge("good", "OK");
  if (status === "failed") return badge("bad", exitCode && ["command", "terminal", "exit"].includes(kind) ? `Exit ${exitCode}` : "Failed");
  return status === "running" ? badge("idle", "Had not ended") : badge("warn", "Interrupted");
}

/**
 * @param {object} pane
 * @param {HTMLElement} pane.root
 * @param {AbortSignal} pane.signal
 * @param {Sandbox} pane.sandbox
 * @param {import("./live.js").Shared<import("./timeline.js").Outline>} pane.outline
 * @param {number} number
 */
export function showStep({ root, signal, sandbox, outline }, number) {
  const [title, forked, body] = [h("h2"), h("div"), h("div")];
  const button = h("button", { class: "primary" }, "Fork from here");
  root.replaceChildren(h("div", { class: "bar" }, title, button), forked, body);
  let isForking = false;
  button.addEventListener("click", async () => {
    if (isForking) return;
    isForking = true;
    patch(forked, notice("idle", "Forking…"));
    patch(forked, await fork(sandbox, number));
    isForking = false;
  });

  const nextTurn = turns(signal);
  /** @type {string | undefined} */
  let seen;
  outline.watch(signal, ({ steps }) => {
    const brief = steps.find(({ step }) => step === number);
    const text = JSON.stringify(brief ?? null);
    if (text === seen) return;
    seen = text;
    patch(title, `Step ${number} `, brief && outcomeBadge(brief));
    button.disabled = number !== 0 && !brief?.checkpoint;
    if (number === 0) return patch(body, empty("Before the first step", "A fork from here has none of the steps' changes."));
    const load = async () => {
      const step = await sandbox.step(number);
      return { step, diff: step.fileCount > 0 ? await sandbox.diff(number) : "" };
    };
    /** @param {import("./live.js").Live<{step: API.Step, diff: string}>} live */
    const show = (live) =>
      patch(
        body,
        loaded(live, ({ step, diff }) => describe(sandbox, step, diff)),
      );
    follow(nextTurn(), load, show, brief?.endedAt ? REREAD_MS : undefined);
  });
}

/**
 * Returns the news of a fork.
 * @param {Sandbox} sandbox
 * @param {number} step
 */
async function fork(sandbox, step) {
  try {
    const { sandboxID } = await sandbox.fork(step, FORK_SECONDS);
    const child = h("a", { class: "id", href: sandboxLink({ tenant: sandbox.tenant, sandboxID }, "timeline") }, sandboxID);
    return notice("good", "Started ", child, `. It lives for ${duration(FORK_SECONDS)}, unless its timeout is changed.`);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const outcome = error.status === 0 ? "It is not known whether a fork has started; see the tab Forks. " : "The fork has failed. ";
    return notice("bad", outcome, theirs(sentence(error.message)));
  }
}

/**
 * @param {string} heading
 * @param {Children} content
 */
const part = (heading, content) => Boolean(content) && h("section", { "data-key": heading }, h("h3", {}, heading), content);

/**
 * A block that scrolls can be focused, so that the keyboard can scroll it.
 * @param {string | undefined} text
 */
const block = (text) => text && h("pre", { tabindex: 0 }, visibleLines(text.replaceAll("\r\n", "\n")));

/**
 * @param {Sandbox} sandbox
 * @param {API.Step} step
 * @param {string} diff
 */
function describe(sandbox, step, diff) {
  const linkTo = (/** @type {number} */ other) => h("a", { href: stepLink(sandbox, other) }, `step ${other}`);
  const facts = [
    theirs([step.language, step.kind].filter(Boolean).join(" ")),
    when(step.startedAt),
    step.endedAt && `took ${milliseconds(Date.parse(step.endedAt) - Date.parse(step.startedAt))}`,
    step.user && h("span", {}, "as ", theirs(step.user)),
    step.cwd && h("span", {}, "in ", theirs(step.cwd)),
    step.variables && h("span", {}, "with ", theirs(step.variables.join(", "))),
    h("span", {}, "follows ", linkTo(step.parent)),
    step.startedIn !== undefined && h("span", {}, "belongs to the command of ", linkTo(step.startedIn)),
  ].filter(Boolean);
  const overlaps = step.overlaps?.flatMap((other, i) => [i > 0 && ", ", linkTo(other)]);
  const unlisted = step.fileCount - step.files.length;
  return [
    h(
      "p",
      { class: "muted about" },
      facts.flatMap((fact, i) => [i > 0 && " · ", fact]),
    ),
    !step.checkpoint && notice("warn", "It has no checkpoint, so it cannot be forked. ", theirs(sentence(step.checkpointNote ?? ""))),
    !step.onBranch && notice("idle", "It has been undone: the sandbox's present state does not come from it."),
    overlaps && notice("idle", "It overlaps ", overlaps, ", which may have some of its changes."),
    step.truncated && notice("idle", `Cut at a bound: ${step.truncated.join(", ")}.`),
    step.filesError && notice("warn", "Its changed files are not known. ", theirs(sentence(step.filesError))),
    part("Input", block(step.input)),
    part("Stdout", block(step.stdout)),
    part("Stderr", block(step.stderr)),
    part("Results", block(step.results?.join("\n"))),
    part("Error", block(step.error)),
    part("Connections", step.connections.length > 0 && contactTable(step.connections)),
    part("Also running when it ended", block(step.running?.join("\n"))),
    part("Files", step.fileCount > 0 && [fileTable(step.files), unlisted > 0 && notice("idle", `And ${plural(unlisted, "more file")}.`)]),
    part("Diff", diff && diffBlock(diff)),
  ];
}

/** @param {API.StepFile[]} files */
const fileTable = (files) =>
  table(files, (file) => file.path, [
    ["Path", (file) => [theirs(file.path), file.from && muted(" from ", theirs(file.from))], "wrap id"],
    ["Change", (file) => theirs(file.change)],
    ["Size", (file) => (file.type === "file" ? bytes(file.size) : muted(theirs(file.type))), "number"],
    files.some((file) => file.omitted) && ["Not in the diff", (file) => file.omitted && theirs(OMITTED[file.omitted] ?? file.omitted)],
  ]);

/** @param {string} diff */
function diffBlock(diff) {
  /** @type {{kind: string, text: string}[]} */
  const runs = [];
  let isInHeader = true;
  for (const line of diff.slice(0, MAX_DIFF_CHARACTERS).split(/(?<=\n)/)) {
    // A line of a file's contents has a mark before it, and so never starts like these.
    if (line.startsWith("diff ")) isInHeader = true;
    if (line.startsWith("@@")) isInHeader = false;
    const kind = isInHeader ? "header" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same");
    const last = runs.at(-1);
    if (last?.kind === kind) last.text += line;
    else runs.push({ kind, text: line });
  }
  const cut = `Only its first ${count(MAX_DIFF_CHARACTERS)} characters are shown. For all, use `;
  return [
    diff.length > MAX_DIFF_CHARACTERS && notice("idle", cut, h("code", {}, "skerry timeline diff"), "."),
    h(
      "pre",
      { class: "diff", tabindex: 0 },
      runs.map(({ kind, text }) => h("span", { class: kind }, visibleLines(text))),
    ),
  ];
}
