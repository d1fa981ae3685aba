// The viewer's tile layers, and what is done when the server fails them.

import { boundsOf } from "./maps.js";
import { make, request, showError } from "./page.js";

const STATUS_MS = 2000;
const MOST_GENERATING = 2; // So that stored tiles keep their connections.
const failed = new Set();
const waiting = [];
let generating = 0;
let serverError = null;

// Leaflet's 3D transform makes each tile a layer of its own, between which a fractional zoom leaves seams.
L.GridLayer.addInitHook(function () {
  this.on("tileloadstart", ({ tile }) => {
    const { x, y } = L.DomUtil.getPosition(tile);
    tile.style.transform = `translate(${x}px, ${y}px)`;
  });
});

/** A viewer's link is new at each start, so the view has to be taken there. */
function linkBox() {
  const box = make("input", { type: "text", placeholder: "Paste the new link here", ariaLabel: "The new link" });
  const number = location.pathname.match(/\/[0-9a-f]{32}\/(\d+\/)$/)?.[1] ?? "";
  box.oninput = () =>
    /^https?:\S+\/[0-9a-f]{32}\/$/.test(box.value.trim()) && location.assign(box.value.trim() + number + location.hash);
  return box;
}

function explain() {
  const error = serverError ?? [...failed][0]?.error;
  if (error?.status === 403)
    showError(new Error("The viewer was restarted, and has printed a new link."), "", linkBox());
  else if (error?.status === 0)
    showError(error, "The tiles come back when it does. A viewer that was restarted prints a new link.", linkBox());
  else if (serverError || error?.status === 409) showError(error);
  else showError(error, "", make("button", { onclick: () => retry(() => true) }, "Try again"));
}

function retry(wanted) {
  for (const job of [...failed]) if (wanted(job.error) && failed.delete(job)) job.layer.enqueue(job);
  explain();
}

/** Ask all the time whether the server is there, and still shows that `version` of the files. */
export async function watchServer(version) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, STATUS_MS));
    try {
      if ((await request("status")).version !== version) return location.reload();
      serverError = null;
      retry(({ status }) => [0, 409].includes(status));
    } catch (error) {
      serverError = error;
      explain();
    }
  }
}

async function fetchTile(job) {
  const { tile, url, signal, layer } = job;
  try {
    const picture = await request(url, { as: "blob", signal });
    if (picture) {
      tile.src = URL.createObjectURL(picture);
      await tile.decode().catch(() => {}); // Leaflet empties the source of a tile that it drops.
      URL.revokeObjectURL(tile.src);
    }
    if (!signal.aborted) job.done(null, tile);
  } catch (error) {
    if (!signal.aborted) failed.add(Object.assign(job, { error }));
    explain();
  }
  layer.count(-1);
}

function pump() {
  while (generating < MOST_GENERATING && waiting.length) {
    generating += 1;
    fetchTile(waiting.shift()).then(() => {
      generating -= 1;
      pump();
    });
  }
}

/** Stops asking for a tile that has left the view. Fires `pending` with the number that are still to come. */
const Tiles = L.GridLayer.extend({
  pending: 0,
  options: { minZoom: -24, maxZoom: 24, updateWhenZooming: false },
  initialize(options) {
    L.setOptions(this, options);
    this.on("tileunload", ({ tile: { job } }) => {
      job.control.abort();
      if (failed.delete(job)) explain();
    });
  },
  count(change) {
    this.fire("pending", { pending: (this.pending += change) });
  },
  enqueue(job) {
    this.count(1);
    if (!this.options.slow) return fetchTile(job);
    waiting.push(job);
    setTimeout(pump);
  },
  createTile({ z, x, y }, done) {
    const [tile, control] = [make("img", { alt: "" }), new AbortController()];
    tile.job = {
      tile,
      done,
      control,
      signal: control.signal,
      layer: this,
      url: this.url.replace("{}", `${z}/${x}/${y}`),
    };
    this.enqueue(tile.job);
    return tile;
  },
  /** Show the tiles of `url` on `map`, or without one nothing. Leaflet's own redrawing would ask for a fractional zoom. */
  show(map, url) {
    if (url === this.url) return;
    this.url = url;
    this.remove();
    if (url) this.addTo(map);
  },
});

export function paneTiles(scene, index, options = {}) {
  const pane = scene.panes[index];
  const least = pane.hasOverview ? { minNativeZoom: pane.leastZoom } : { minZoom: pane.leastZoom - 0.5 };
  const place = { tileSize: scene.tilePx, bounds: boundsOf(pane.box), maxNativeZoom: pane.nativeZoom };
  return new Tiles({ slow: pane.onDemand, ...least, ...place, ...options });
}

export const overlayTiles = (scene, index, bounds) => new Tiles({ tileSize: scene.tilePx, bounds, zIndex: 10 + index });
