// A binary heap whose items know their places, so that any can be removed.

/** @template {{ index: number }} T */
export class Heap {
  /** @type {T[]} the least is first */
  all = [];
  #compare;

  /** @param {(a: T, b: T) => number} compare */
  constructor(compare) {
    this.#compare = compare;
  }

  /** @param {T} item */
  add(item) {
    item.index = this.all.push(item) - 1;
    this.#sift(item);
  }

  /** @param {T} item need not be in the heap */
  remove(item) {
    const { all } = this;
    if (all[item.index] !== item) return;
    const last = all[all.length - 1];
    this.#swap(item, last);
    all.length--;
    if (last !== item) this.#sift(last);
  }

  /**
   * This also mends the order after an interrupt, which can lose no item.
   * @param {(item: T) => boolean} test
   */
  keepOnly(test) {
    this.all = this.all.filter(test).sort(this.#compare);
    this.all.forEach((item, index) => {
      item.index = index;
    });
  }

  /** @param {T} item */
  #sift(item) {
    const { all } = this;
    while (item.index > 0 && this.#compare(item, all[(item.index - 1) >> 1]) < 0) this.#swap(item, all[(item.index - 1) >> 1]);
    for (;;) {
      const left = all[2 * item.index + 1];
      const right = all[2 * item.index + 2];
      const least = right && this.#compare(right, left) < 0 ? right : left;
      if (!least || this.#compare(item, least) <= 0) return;
      this.#swap(item, least);
    }
  }

  /** @type {(a: T, b: T) => void} */
  #swap(a, b) {
    const { index } = a;
    a.index = b.index;
    b.index = index;
    this.all[a.index] = a;
    this.all[b.index] = b;
  }
}
