// The part of node:crypto that Web Crypto can serve.
import { concat, toBytes, wrap } from "./buffer.js";
import { kernel, refusing, unsupported } from "./kernel.js";
import { queueMicrotask } from "./timers.js";

const { subtle } = crypto;
const MAX_RANDOM_BYTES = 65536; // of one getRandomValues

/** @param {string} name */
function hashName(name) {
  const [, bits] = /^sha-?(1|256|384|512)$/i.exec(name) ?? [];
  if (!bits) throw unsupported(`hash ${name}, only sha1, sha256, sha384 and sha512`);
  return `SHA-${bits}`;
}

class Hash {
  /** @type {Uint8Array[]} */
  #parts = [];
  #compute;

  /** @param {(data: Uint8Array<ArrayBuffer>) => Promise<ArrayBuffer>} compute */
  constructor(compute) {
    this.#compute = compute;
  }

  /** @type {(data: unknown, encoding?: string) => Hash} */
  update(data, encoding) {
    this.#parts.push(new Uint8Array(toBytes(data, encoding)));
    return this;
  }

  /** @param {string} [encoding] */
  digest(encoding) {
    const digest = wrap(new Uint8Array(kernel.settledValue(this.#compute(concat(this.#parts)))));
    return encoding ? digest.toString(encoding) : digest;
  }
}

/** @param {number} size */
function randomBytes(size) {
  const bytes = new Uint8Array(size);
  for (let i = 0; i < size; i += MAX_RANDOM_BYTES) crypto.getRandomValues(bytes.subarray(i, i + MAX_RANDOM_BYTES));
  return wrap(bytes);
}

/** @type {(first: number, second?: number) => number} */
function randomInt(first, second) {
  const [least, end] = second === undefined ? [0, first] : [first, second];
  const range = end - least;
  if (!Number.isInteger(range) || range < 1 || range > 2 ** 48) throw new RangeError("The range must have from 1 to 2**48 integers");
  for (;;) {
    const drawn = randomBytes(6).reduce((number, byte) => number * 256 + byte, 0);
    if (drawn < 2 ** 48 - (2 ** 48 % range)) return least + (drawn % range);
  }
}

export const nodeCrypto = {
  webcrypto: crypto,
  subtle,
  getRandomValues: crypto.getRandomValues.bind(crypto),
  randomUUID: crypto.randomUUID.bind(crypto),
  /** @type {(size: number, done?: Function) => unknown} */
  randomBytes: (size, done) => (done ? queueMicrotask(() => done(null, randomBytes(size))) : randomBytes(size)),
  randomInt,
  /** @param {string} name */
  createHash(name) {
    const hash = hashName(name);
    return new Hash((data) => subtle.digest(hash, data));
  },
  /** @type {(name: string, secret: unknown) => Hash} */
  createHmac(name, secret) {
    // HMAC pads its key with zeros, and Web Crypto refuses an empty one.
    const bytes = toBytes(secret);
    const raw = bytes.length > 0 ? new Uint8Array(bytes) : new Uint8Array(1);
    const key = kernel.settledValue(subtle.importKey("raw", raw, { name: "HMAC", hash: hashName(name) }, false, ["sign"]));
    return new Hash((data) => subtle.sign("HMAC", key, data));
  },
  ...refusing(
    "crypto",
    `createCipheriv createDecipheriv createPrivateKey createPublicKey createSign createVerify generateKeyPair generateKeyPairSync hash
    pbkdf2 pbkdf2Sync randomFillSync scrypt scryptSync sign timingSafeEqual verify`,
  ),
};
