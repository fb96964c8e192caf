// Loading again and again, and knowing whether what was loaded is still fresh.

const REFRESH_MS = 2000;
/** A page that takes long to load rests so many times as long, to spare the scheduler. */
const REST_FACTOR = 5;
const REST_MAX_MS = 10_000;
const LATE_MS = 3000;

export class Feed {
  /** What was last loaded, and when by the browser's clock. */
  loaded = null;
  loadedAt = 0;
  /** Why the latest load failed. */
  failure = null;
  paused = false;
  restMs = REFRESH_MS;
  #load;
  #onchange;
  #loading = new AbortController();
  #timer;
  /** Since when an answer has been wanted. */
  #dueAt = Infinity;
  #lastTook = 0;

  /** @param {(signal: AbortSignal) => Promise<any>} load @param {() => void} onchange */
  constructor(load, onchange) {
    [this.#load, this.#onchange] = [load, onchange];
    let wasLate = false;
    setInterval(() => {
      if (wasLate !== this.isLate) onchange();
      wasLate = this.isLate;
    }, 500);
    document.addEventListener('visibilitychange', () => document.hidden || this.paused || this.refresh());
  }

  get isLate() {
    return Date.now() > this.#dueAt + LATE_MS;
  }

  get isRefused() {
    return [401, 403].includes(this.failure?.status);
  }

  /** Drops a load that is under way. */
  refresh(delay = 0) {
    this.#loading.abort();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#run(), delay);
    this.#dueAt = Math.min(this.#dueAt, Date.now() + delay);
    this.#onchange();
  }

  async #run() {
    this.#loading = new AbortController();
    const [{ signal }, started] = [this.#loading, Date.now()];
    const outcome = await this.#load(signal).then((loaded) => ({ loaded }), (failure) => ({ failure }));
    if (signal.aborted) return;
    this.failure = outcome.failure ?? null;
    if (!this.failure) [this.loaded, this.loadedAt] = [outcome.loaded, started];
    if (this.isRefused) this.loaded = null;

    // One stall is no reason to rest longer.
    const took = this.failure ? 0 : Date.now() - started;
    this.restMs = Math.min(REST_MAX_MS, Math.max(REFRESH_MS, REST_FACTOR * Math.min(took, this.#lastTook)));
    this.#lastTook = took;
    const goesOn = !this.paused && !this.isRefused;
    this.#dueAt = goesOn ? Date.now() + this.restMs : Infinity;
    if (goesOn && !document.hidden) this.#timer = setTimeout(() => this.#run(), this.restMs);
    this.#onchange();
  }
}
