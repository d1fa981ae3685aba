// What the viewer and the study share: building elements, and Leaflet maps in pixels that move as one.

export const byId = (id) => document.getElementById(id);

/** An element. Strings among `children` become text nodes, so users' text is never read as markup. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** A successful response. Otherwise throws an error with the server's own words and its `status`. */
export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

const PIXELS = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });

export const boundsOf = ([x, y, width, height]) => L.latLngBounds([y, x], [y + height, x + width]);

/** A map on which `lng` is x and `lat` is y, and a pixel is 2 ** zoom screen pixels. */
export function pixelMap(element, options = {}) {
  const plain = {
    attributionControl: false,
    zoomControl: false,
    keyboard: false,
    inertia: false,
    fadeAnimation: false,
  };
  return L.map(element, { crs: PIXELS, zoomSnap: 0, minZoom: -24, ...plain, ...options }).setView([0, 0], 0);
}

/** A pane with a scale bar. `mpp()` gives µm per pixel, or null. */
export function makePane(parent, mpp, options) {
  const [surface, length, bar] = [make("div"), make("span"), make("div")];
  const element = make("section", { className: "pane" }, surface, make("div", { className: "scale" }, length, bar));
  parent.append(element);
  const map = pixelMap(surface, options);
  const rescale = () => {
    const perPixel = (mpp() ?? 1) / 2 ** map.getZoom();
    const decade = 10 ** Math.floor(Math.log10(130 * perPixel));
    const span = [5, 2, 1].map((step) => step * decade).find((value) => value <= 130 * perPixel);
    const [value, unit] = !mpp() ? [span, "px"] : span >= 1000 ? [span / 1000, "mm"] : [span, "µm"];
    length.textContent = `${Number(value.toPrecision(1))} ${unit}`;
    bar.style.width = `${span / perPixel}px`;
  };
  map.on("zoomend", rescale);
  rescale();
  return { element, map, rescale };
}

/** Maps that show the same place. The one that the user last touched leads. */
export class Linked {
  constructor(maps) {
    this.maps = maps;
    this.leader = maps[0];
    this.zooming = new Set();
    for (const map of maps) {
      for (const type of ["pointerdown", "wheel"]) {
        map.getContainer().addEventListener(type, () => (this.leader = map), { capture: true, passive: true });
      }
      map.on("zoomanim", ({ center, zoom }) => {
        this.zooming.add(map);
        if (map === this.leader) this.followers().forEach((other) => other.setView(center, zoom, { animate: true }));
      });
      map.on("zoomend", () => this.zooming.delete(map));
      map.on("move moveend", (event) => (map === this.leader || event.type === "moveend") && this.align());
    }
  }

  followers() {
    return this.maps.filter((map) => map !== this.leader && map.getSize().x > 0);
  }

  align() {
    if (this.aligning || this.zooming.has(this.leader)) return;
    this.aligning = true;
    const [centre, zoom] = [this.leader.getCenter(), this.leader.getZoom()];
    for (const map of this.followers()) if (!this.zooming.has(map)) map.setView(centre, zoom, { animate: false });
    this.aligning = false;
  }

  /** Follow a change of layout, keeping the place. */
  resize() {
    const [centre, zoom] = [this.leader.getCenter(), this.leader.getZoom()];
    this.aligning = true;
    for (const map of this.maps) map.invalidateSize({ animate: false });
    if (!this.leader.getSize().x) this.leader = this.followers()[0] ?? this.leader;
    this.aligning = false;
    this.show(centre, zoom);
  }

  show(centre, zoom) {
    this.leader.setView(centre, zoom, { animate: false });
    this.align();
  }

  /** The zoom at which `bounds` fill a pane. */
  fitting(bounds) {
    const size = this.leader.getSize();
    const [width, height] = [bounds.getEast() - bounds.getWest(), bounds.getNorth() - bounds.getSouth()];
    return Math.log2(Math.max(Math.min(size.x / width, size.y / height), 1e-6));
  }

  /** Zoom by + and -, and pan by the arrow keys. Returns whether `key` is one of those. */
  steer(key) {
    const zoom = { "+": 1, "=": 1, "-": -1 }[key];
    const pan = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key];
    if (zoom) this.leader.setZoom(Math.round(this.leader.getZoom()) + zoom);
    if (pan) this.leader.panBy(L.point(pan).multiplyBy(150), { duration: 0.12 });
    return Boolean(zoom || pan);
  }
}
