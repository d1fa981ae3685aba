// The viewer's tile layers.

import { boundsOf, make, request } from "./maps.js";

// Leaflet's 3D transform makes each tile a layer of its own, between which a fractional zoom leaves seams.
L.GridLayer.addInitHook(function () {
  this.on("tileloadstart", ({ tile }) => {
    const { x, y } = L.DomUtil.getPosition(tile);
    tile.style.transform = `translate(${x}px, ${y}px)`;
  });
});

const waiting = [];
let running = 0;

/** Generate two tiles at a time, so that stored ones keep their connections, and skip those that left the view. */
function pump() {
  while (running < 2 && waiting.length) {
    const { tile, url, done, count } = waiting.shift();
    if (!tile.isConnected) {
      count(-1);
      continue;
    }
    running += 1;
    request(url)
      .then(async (response) => {
        if (response.status === 204) return;
        tile.src = URL.createObjectURL(await response.blob());
        await tile.decode().catch(() => {}); // Leaflet empties the source of a tile that it drops.
      })
      .then(
        () => done(null, tile),
        (error) => done(error, tile),
      )
      .finally(() => {
        URL.revokeObjectURL(tile.src);
        count(-1);
        running -= 1;
        pump();
      });
  }
}

/** Fires `pending` with the number of its tiles that are still to come. */
const GeneratedTiles = L.TileLayer.extend({
  pending: 0,
  createTile(coords, done) {
    const tile = make("img", { alt: "" });
    const count = (change) => this.fire("pending", { pending: (this.pending += change) });
    count(1);
    waiting.push({ tile, url: this.getTileUrl(coords), done, count });
    setTimeout(pump);
    return tile;
  },
});

/** Point a layer at other tiles. Leaflet's own redrawing would ask for a fractional zoom. */
export function retile(layer, url, map) {
  layer.setUrl(url, true);
  if (map.hasLayer(layer)) layer.remove().addTo(map);
}

const COMMON = { minZoom: -24, maxZoom: 24, updateWhenZooming: false };

export function paneUrl(scene, index) {
  const { channels } = scene.panes[index];
  const shown = channels.flatMap((channel, n) => (channel.shown ? [`&channel=${n}`] : []));
  return `pane/${index}/{z}/{x}/{y}${channels.length ? `?some${shown.join("")}` : ""}`;
}

export function paneTiles(scene, index, options = {}) {
  const pane = scene.panes[index];
  const least = pane.hasOverview ? { minNativeZoom: pane.leastZoom } : { minZoom: pane.leastZoom - 0.5 };
  const Tiles = pane.onDemand ? GeneratedTiles : L.TileLayer;
  const place = { tileSize: scene.tilePx, bounds: boundsOf(pane.box) };
  return new Tiles(paneUrl(scene, index), {
    ...COMMON,
    maxNativeZoom: pane.nativeZoom,
    ...least,
    ...place,
    ...options,
  });
}

export const overlayUrl = (index, view) => `overlay/${index}/${view}/{z}/{x}/{y}`;

export function overlayTiles(scene, index, bounds) {
  return L.tileLayer(overlayUrl(index, 0), { ...COMMON, tileSize: scene.tilePx, bounds, zIndex: 10 + index });
}
