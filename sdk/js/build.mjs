// Builds dist. npm runs this when the package is installed from its folder, where it installs nothing
// first. So it fetches its own tools. It needs Go, which makes the engine's fresh memory as a server does.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

process.chdir(dirname(fileURLToPath(import.meta.url)));
const QUICKJS = "node_modules/quickjs-wasi";
const ENGINE_SOURCES = "../../node/worker/quickjs";

// An outer npm passes its own settings, such as --global, in variables.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_config_(global|prefix|local_prefix|dry_run)$/i.test(name)),
);
const run = (program, ...args) =>
  execFileSync(program, args, { env, stdio: ["ignore", 2, 2], shell: program === "npm" && process.platform === "win32" });

const filesIn = (dir) =>
  readdirSync(dir, { recursive: true })
    .map((name) => join(dir, name))
    .filter((file) => statSync(file).isFile())
    .sort();

/** Calls make, unless dir has been made of the same inputs. */
async function once(dir, inputs, make) {
  const digest = inputs.reduce((hash, file) => hash.update(file).update(readFileSync(file)), createHash("sha256")).digest("hex");
  const stamp = join(dir, ".inputs");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return;
  rmSync(dir, { recursive: true, force: true });
  mkdirSync(dir);
  await make();
  writeFileSync(stamp, digest);
}

/** Writes state.bin and layout.json beside the engine's files, which Go takes in the layout of deploy/engines. */
function makeFreshState() {
  mkdirSync(".engine/extensions");
  copyFileSync(`${QUICKJS}/quickjs.wasm`, ".engine/quickjs.wasm");
  for (const file of filesIn(`${QUICKJS}/extensions`)) copyFileSync(file, `.engine/extensions/${basename(file)}`);
  run("go", "run", `${ENGINE_SOURCES}/fresh`, ".engine", ".engine");
}

/** Makes the modules of src/generated.d.ts. */
function enginePlugin() {
  const layout = JSON.parse(readFileSync(".engine/layout.json", "utf8"));
  const packed = (file) => gzipSync(readFileSync(file)).toString("base64");
  const modules = {
    "skerry:engine-name": () => ({ ENGINE: layout.engine }),
    "skerry:engine": () => ({
      layout,
      wasm: packed(".engine/quickjs.wasm"),
      freshState: packed(".engine/state.bin"),
      extensions: Object.fromEntries(layout.extensions.map(({ name }) => [name, packed(`.engine/extensions/${name}.so`)])),
    }),
  };
  return {
    name: "engine",
    setup(build) {
      build.onResolve({ filter: /^skerry:/ }, ({ path }) => ({ path, namespace: "engine" }));
      build.onLoad({ filter: /./, namespace: "engine" }, ({ path }) => ({ contents: JSON.stringify(modules[path]()), loader: "json" }));
    },
  };
}

/** Gives the licences of the packages that a bundle has in it. */
function licences(metafile) {
  const packages = new Set(Object.keys(metafile.inputs).flatMap((file) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []));
  const engine =
    "quickjs-wasi is a build of QuickJS-NG (MIT) with wasi-libc (MIT or Apache-2.0), Ada (MIT or Apache-2.0) and Mbed TLS (Apache-2.0).";
  const texts = [...packages]
    .sort()
    .map((dir) => `======== ${dir.slice("node_modules/".length)}\n\n${readFileSync(`${dir}/LICENSE`, "utf8")}`);
  return [`worker.js contains these packages. ${engine}\n`, ...texts].join("\n");
}

async function bundle() {
  const { build } = await import("esbuild");
  const common = { bundle: true, target: "es2022", format: "esm", plugins: [enginePlugin()], logLevel: "warning" };
  const isolate = { ...common, entryPoints: ["src/isolate/index.ts"], external: ["./worker-source.js"] };
  const [worker] = await Promise.all([
    build({ ...common, entryPoints: ["src/worker/main.ts"], outfile: "dist/worker.js", format: "iife", minify: true, metafile: true }),
    build({ ...isolate, outfile: "dist/isolate.js", platform: "browser" }),
    build({ ...isolate, outfile: "dist/isolate-node.js", platform: "node" }),
    build({ ...common, entryPoints: ["src/index.ts"], outfile: "dist/index.js", platform: "node", packages: "external" }),
  ]);
  writeFileSync("dist/worker-source.js", `export default ${JSON.stringify(readFileSync("dist/worker.js", "utf8"))};\n`);
  writeFileSync("dist/LICENSES.txt", licences(worker.metafile));
  run(process.execPath, "node_modules/typescript/bin/tsc");
}

await once("node_modules", ["package-lock.json"], () =>
  run("npm", "ci", "--include=dev", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"),
);
const engineSources = filesIn(ENGINE_SOURCES).filter((file) => !/_test\.go$|testdata/.test(file));
await once(".engine", ["package-lock.json", ...engineSources], makeFreshState);
await once("dist", ["build.mjs", "package-lock.json", "tsconfig.json", ...filesIn(".engine"), ...filesIn("src")], bundle);
