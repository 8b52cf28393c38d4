// Each waiting job's place. When a job starts, all behind it move up, but only that one is sent.

export class Places {
  #queues = new Map(); // the keys of each queue's jobs, in order
  #places = new Map();
  #allCounted = true;

  // `places` has the queue and the present index of each job that has changed, or else null.
  update({ complete, places, all_counted: allCounted }) {
    this.#allCounted = allCounted;
    const changes = Object.entries(places);
    if (!complete && !changes.length) return;
    const former = complete ? new Map() : this.#queues;
    this.#queues = new Map([...former.keys()].map((name) => [name, []]));
    for (const [key, [name, index]] of changes.filter(([, place]) => place)) {
      if (!this.#queues.has(name)) this.#queues.set(name, []);
      this.#queues.get(name)[index] = key;
    }
    // The others have kept their order, and fill the gaps.
    for (const [name, keys] of former) {
      const queue = this.#queues.get(name);
      let index = 0;
      for (const key of keys.filter((each) => !(each in places))) {
        while (queue[index]) index++;
        queue[index] = key;
      }
    }
    this.#places.clear();
    for (const queue of this.#queues.values()) {
      queue.forEach((key, index) => this.#places.set(key, index + 1));
    }
  }

  // Infinity for a job that is not in the queue.
  of(key) {
    return this.#places.get(key) ?? Infinity;
  }

  describe(key) {
    const place = this.#places.get(key)?.toLocaleString("en");
    if (!place) return "";
    return this.#allCounted ? `place ${place}` : `place ${place} or later`;
  }
}
