import { LRUCache } from "lru-cache";
import type { Backend } from "../backend.ts";

/** Each change to a Secret opens a new login, so the oldest logins have to be closed. */
const MOST_LOGINS = 32;

/** Opened back ends, by address and login. `Shared` is what every login at one address shares, such as its limiter. */
export class Pool<Shared, Opened extends Pick<Backend, "close">> {
  readonly #share: () => Shared;
  readonly #addresses = new Map<string, { shared: Shared; logins: LRUCache<string, Opened> }>();

  constructor(share: () => Shared) {
    this.#share = share;
  }

  open(address: string, login: object, connect: (shared: Shared) => Opened): Opened {
    const entry = this.#addresses.get(address) ?? {
      shared: this.#share(),
      logins: new LRUCache<string, Opened>({
        max: MOST_LOGINS,
        dispose: (opened) => void opened.close?.().catch(() => undefined),
      }),
    };
    this.#addresses.set(address, entry);
    const key = JSON.stringify(login);
    const opened = entry.logins.get(key) ?? connect(entry.shared);
    entry.logins.set(key, opened);
    return opened;
  }

  async close(): Promise<void> {
    const all = [...this.#addresses.values()].flatMap(({ logins }) => [...logins.values()]);
    await Promise.allSettled(all.map(async (opened) => opened.close?.()));
  }
}
