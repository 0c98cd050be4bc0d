// The tree of forks that a sandbox is part of.

import * as api from "./api.js";
import { h, patch } from "./dom.js";
import { follow } from "./live.js";
import { sandboxLink } from "./route.js";
import { missingNotice, stateBadge } from "./sandboxes.js";
import { badge, empty, loaded, muted, notice, when } from "./widgets.js";

const MAX_RELATIVES = 500;
// A sandbox that has this many ancestors may have dropped some after the first.
const MAX_ANCESTORS = 16;

/** @param {import("./sandbox.js").Tab} tab */
export function showForks({ root, signal, sandbox, record }) {
  root.className = "card";
  patch(
    root,
    loaded({}, () => null),
  );
  /** @type {string | undefined} */
  let founder;
  const load = async () => {
    founder ??= await founderOf(sandbox, record.value.data);
    return api.sandboxes({ tenant: sandbox.tenant, founder: founder ?? sandbox.id, limit: MAX_RELATIVES });
  };
  let isFollowing = false;
  record.watch(signal, ({ data, error }) => {
    if (isFollowing || (!data && !error)) return;
    isFollowing = true;
    follow(signal, load, (live) => {
      const show = (/** @type {API.SandboxPage} */ page) => [missingNotice(page), tree(page, sandbox, record.value.data)];
      patch(root, loaded(live, show));
    });
  });
}

/**
 * Finds the first of a sandbox's line. Once it has ended, only its descendants can tell.
 * @param {api.Sandbox} sandbox
 * @param {API.Sandbox | undefined} known
 */
async function founderOf({ tenant, id }, known) {
  const witness = known ?? (await api.sandboxes({ tenant, founder: id, limit: 1 })).sandboxes.at(0);
  return witness && (witness.ancestors?.[0] ?? id);
}

/**
 * @param {API.SandboxPage} page
 * @param {api.Sandbox} current
 * @param {API.Sandbox | undefined} known is the current one, as it was last seen
 */
function tree(page, current, known) {
  const living = new Map(page.sandboxes.map((s) => [s.sandboxID, s]));
  // Those that have ended are known only as others' ancestors.
  /** @type {Map<string, {id: string, isDirect: boolean}>} */
  const parents = new Map();
  for (const s of [...page.sandboxes.toReversed(), ...(known ? [known] : [])]) {
    const line = [...(s.ancestors ?? []), s.sandboxID];
    line.slice(1).forEach((id, i) => {
      const isDirect = i > 0 || line.length <= MAX_ANCESTORS;
      if (isDirect || !parents.has(id)) parents.set(id, { id: line[i], isDirect });
    });
  }
  const isWhole = !page.nextToken && !page.missingRegions;
  if (parents.size === 0) {
    if (!isWhole) return empty("No forks are known", "The tree is filled in as soon as the regions answer.");
    if (!known) return empty("No forks are left", "No sandbox that exists now descends from this one, and its own parent is not known.");
    return empty(
      "No forks exist now",
      "Copies made with ",
      h("code", {}, "skerry sandbox fork"),
      " or an SDK appear here while they exist.",
    );
  }

  /** @type {(id: string) => HTMLElement} */
  const branch = (id) => {
    const s = living.get(id);
    const children = [...parents].filter(([, parent]) => parent.id === id).map(([child]) => branch(child));
    const label = [
      h("a", { class: s ? "id" : "id muted", href: sandboxLink({ tenant: current.tenant, sandboxID: id }, "forks") }, id),
      s ? stateBadge(s) : badge("idle", isWhole ? "Ended" : "Not listed"),
      s && muted(`${s.clientID} · `, when(s.startedAt)),
      parents.get(id)?.isDirect === false && muted("There may be forks in between"),
    ];
    return h(
      "li",
      { "data-key": id },
      h("div", { "aria-current": id === current.id && "true" }, label),
      children.length > 0 && h("ul", {}, children),
    );
  };
  const founders = new Set([...parents.values()].map(({ id }) => id).filter((id) => !parents.has(id)));
  return h(
    "div",
    {},
    page.nextToken && notice("idle", `Only the newest ${MAX_RELATIVES} are shown.`),
    h("ul", { class: "tree" }, [...founders].map(branch)),
  );
}
