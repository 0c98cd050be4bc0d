// The modules that build.mjs makes of the engine's files.

declare module "skerry:engine-name" {
  export const ENGINE: string;
}

declare module "skerry:engine" {
  export const layout: Layout;
  /** Each is in gzip, and then in base64. */
  export const wasm: string;
  export const freshState: string;
  export const extensions: Record<string, string>;
}
