import { transform } from "sucrase";

/** Strips types, and keeps each line where it was. */
export function transpile(code: string): Transpiled {
  try {
    return { code: transform(code, { transforms: ["typescript"], disableESTransforms: true, keepUnusedImports: true }).code };
  } catch (error) {
    const { message, loc } = error as Error & { loc?: { line: number } };
    return { error: { message: message.replace(/ \(\d+:\d+\)$/, ""), line: loc?.line ?? 1 } };
  }
}
