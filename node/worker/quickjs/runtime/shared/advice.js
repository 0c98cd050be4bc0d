// Words the refusal of what only a Linux sandbox can do.

/** @param {string} what */
export const notInIsolate = (what) => `an isolate has no ${what}; use the template code-interpreter-v1, which has Node.js`;
