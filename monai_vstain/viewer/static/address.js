// The viewer's state. It is kept in the address, so that a reload or a copied link shows the same view.

const listeners = [];
let values = new URLSearchParams(location.hash.slice(1));
let writing;

function write() {
  history.replaceState(null, "", `#${values}`.replaceAll("%2C", ","));
}

/** One value of the view, of the type of `start`. The address holds it only while it differs from that. */
export function setting(key, start) {
  return {
    get value() {
      const text = values.get(key);
      if (text === null) return start;
      if (typeof start === "number") return Number.isFinite(parseFloat(text)) ? parseFloat(text) : start;
      return typeof start === "boolean" ? text === "1" : text;
    },
    set value(value) {
      if (value === this.value) return;
      if (value === start) values.delete(key);
      else values.set(key, typeof value === "boolean" ? Number(value) : value);
      writing ??= Promise.resolve().then(() => {
        writing = null;
        write();
        listeners.forEach((listener) => listener());
      });
    },
    reset() {
      this.value = start;
    },
    get isChanged() {
      return this.value !== start;
    },
  };
}

/** Call `listener` now, and whenever a setting has changed. */
export function follow(listener) {
  listeners.push(listener);
  listener();
}

window.addEventListener("hashchange", () => {
  values = new URLSearchParams(location.hash.slice(1));
  listeners.forEach((listener) => listener());
});
