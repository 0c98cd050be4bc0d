import { overview, Refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { notice } from "./widgets.js";

export const brand = () =>
  h("span", { class: "brand" }, h("img", { src: "/console/static/icon.svg", alt: "", width: 24, height: 24 }), "Skerry");

/**
 * Shows the form until it is given a key that the gateway accepts.
 * @param {string} reason why the reader is back here, or empty
 * @returns {Promise<string>}
 */
export function askForKey(reason) {
  const input = h("input", { id: "key", type: "password", autocomplete: "off", spellcheck: "false", required: true });
  const button = h("button", { class: "primary" }, "Sign in");
  const problem = h("div", { role: "alert" }, reason && notice("warn", reason));
  const form = h(
    "form",
    { class: "card" },
    h("h1", {}, "Sign in to the console"),
    h(
      "p",
      { class: "muted" },
      "The operator's ",
      h("code", {}, "SKERRY_ADMIN_KEY"),
      " shows everything. An API key shows its tenant's sandboxes.",
    ),
    h("label", { for: "key" }, "Key"),
    input,
    problem,
    button,
    isSecureContext
      ? h("small", { class: "muted" }, "The key is kept in this tab until you close it.")
      : notice("warn", "This connection is not encrypted, so others on the network can read the key."),
  );
  document.title = "Sign in · Skerry";
  document.body.replaceChildren(h("main", { class: "signin" }, brand(), form));
  input.focus();

  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const key = input.value.trim();
      button.disabled = true;
      const refusal = await check(key);
      button.disabled = false;
      if (!refusal) return resolve(key);
      patch(problem, notice("bad", refusal));
      input.select();
    });
  });
}

/**
 * @param {string} key
 * @returns {Promise<string>} what is wrong, or nothing
 */
async function check(key) {
  if (!/^\w+$/.test(key)) return "That is not a key. One starts with e2b_ or skerry_admin_, and has only letters and digits after that.";
  try {
    await overview(key);
    return "";
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return error.status === 401 ? "That key is wrong, or has been revoked." : sentence(error.message);
  }
}
