// Leaflet maps in pixels that move as one, and their layout.

import { make } from "./page.js";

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

/** A pane with a caption and a scale bar. `mpp()` gives µm per pixel, or null. */
export function makePane(parent, mpp, options) {
  const [surface, length, bar] = [make("div"), make("span"), make("div")];
  const [caption, scale] = [
    make("div", { className: "caption row" }),
    make("div", { className: "scale" }, length, bar),
  ];
  const element = make("section", { className: "pane" }, surface, caption, scale);
  parent.append(element);
  const map = pixelMap(surface, { trackResize: false, ...options });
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
  return { element, map, caption, scale, rescale };
}

/** Panes that show the same place, and share `container`. The one that the user last touched leads. */
export class Linked {
  /** Fitting an image enlarges it to no more than `finestFit`. */
  constructor(container, panes, finestFit = Infinity) {
    const maps = panes.map((pane) => pane.map);
    Object.assign(this, { container, panes, maps, finestFit, leader: maps[0], fitted: null });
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
    new ResizeObserver(() => this.layOut()).observe(container);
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

  /** Arrange the panes that are shown so that each is as large as can be. Keeps the place, or else the fit. */
  layOut() {
    const [centre, zoom] = [this.leader.getCenter(), this.leader.getZoom()];
    const wasFitted = this.isFitted;
    const count = this.panes.filter((pane) => !pane.element.hidden).length;
    const { clientWidth, clientHeight } = this.container;
    const shape = this.bounds
      ? (this.bounds.getEast() - this.bounds.getWest()) / (this.bounds.getNorth() - this.bounds.getSouth())
      : 1;
    const wanted = 0.8 * Math.min(Math.max(shape, 0.6), 1.3); // Side by side is easier to compare.
    const side = (columns) => Math.min(clientWidth / columns / wanted, clientHeight / Math.ceil(count / columns));
    const columns = this.panes.slice(0, count).reduce((best, _, n) => (side(n + 1) >= side(best) ? n + 1 : best), 1);
    this.container.style.gridTemplateColumns = `repeat(${columns}, minmax(0, 1fr))`;
    this.aligning = true;
    for (const map of this.maps) map.invalidateSize({ animate: false });
    if (!this.leader.getSize().x) this.leader = this.followers()[0] ?? this.leader;
    this.aligning = false;
    if (wasFitted) this.fitAgain();
    else this.show(centre, zoom);
  }

  get isFitted() {
    const { fitted, leader } = this;
    const offset = fitted && leader.project(leader.getCenter()).distanceTo(leader.project(this.bounds.getCenter()));
    return Boolean(fitted) && Math.abs(fitted.zoom - leader.getZoom()) < 1e-3 && offset < 2;
  }

  /** Show all of `bounds`, and let no one zoom far out from that. */
  fit(bounds = this.bounds) {
    Object.assign(this, { bounds, fitted: null });
    this.layOut();
    this.fitAgain();
  }

  fitAgain() {
    const { bounds } = this;
    const size = this.leader.getSize();
    const [width, height] = [bounds.getEast() - bounds.getWest(), bounds.getNorth() - bounds.getSouth()];
    const zoom = Math.min(Math.log2(Math.max(Math.min(size.x / width, size.y / height), 1e-6)), this.finestFit);
    for (const map of this.maps) map.options.minZoom = Math.min(zoom - 1, 0);
    this.show(bounds.getCenter(), zoom);
    this.fitted = { zoom: this.leader.getZoom() };
  }

  show(centre, zoom) {
    this.leader.setView(centre, zoom, { animate: false });
    this.align();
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
