// Checks a tool's arguments, since the code that sends them is not trusted.

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

/** A JSON Schema. Keywords other than those named here are passed on to the cell, and are not enforced. */
export interface Schema {
  type?: string | readonly string[];
  enum?: readonly unknown[];
  anyOf?: readonly Schema[];
  items?: Schema | boolean;
  properties?: Readonly<Record<string, Schema | boolean>>;
  required?: readonly string[];
  additionalProperties?: Schema | boolean;
  [keyword: string]: unknown;
}

export const isObject = (value: unknown): value is Record<string, Json> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function kindOf(value: Json): string {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return Number.isInteger(value) ? "integer" : typeof value;
}

/** Throws a TypeError unless value fits. */
export function check(value: Json, schema: Schema | boolean, where: string): void {
  if (schema === true) return;
  if (schema === false) throw new TypeError(`${where.slice(0, 200)} is not expected`);
  const kind = kindOf(value);
  const wanted = [schema.type ?? kind].flat();
  if (!wanted.includes(kind) && !(kind === "integer" && wanted.includes("number"))) {
    throw new TypeError(`${where} must be of type ${wanted.join(" or ")}, and is of type ${kind}`);
  }
  if (schema.enum && !schema.enum.some((choice) => JSON.stringify(choice) === JSON.stringify(value))) {
    throw new TypeError(`${where} must be one of ${JSON.stringify(schema.enum)}`);
  }
  if (schema.anyOf) checkAny(value, schema.anyOf, where);
  if (Array.isArray(value)) {
    for (const [i, item] of value.entries()) check(item, schema.items ?? true, `${where}[${i}]`);
  }
  if (isObject(value)) checkProperties(value, schema, where && `${where}.`);
}

function checkProperties(value: Record<string, Json>, { properties = {}, required = [], additionalProperties }: Schema, prefix: string) {
  for (const [name, item] of Object.entries(value)) {
    check(item, Object.hasOwn(properties, name) ? properties[name] : (additionalProperties ?? true), prefix + name);
  }
  const missing = required.find((name) => !Object.hasOwn(value, name));
  if (missing !== undefined) throw new TypeError(`${prefix}${missing} is required`);
}

function checkAny(value: Json, choices: readonly Schema[], where: string) {
  const reasons = [];
  for (const choice of choices) {
    try {
      return check(value, choice, where);
    } catch (error) {
      reasons.push((error as Error).message);
    }
  }
  throw new TypeError(reasons.join("; or "));
}
