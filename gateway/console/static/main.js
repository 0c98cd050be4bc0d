import { storedKey, storeKey } from "./api.js";
import { showShell } from "./shell.js";
import { askForKey } from "./signin.js";
import { applyTheme } from "./theme.js";

applyTheme();
for (let reason = ""; ; storeKey("")) {
  if (!storedKey()) storeKey(await askForKey(reason));
  reason = await showShell();
}
