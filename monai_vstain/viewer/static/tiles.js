// The viewer's tile layers.

import { boundsOf, make, request } from "./maps.js";

const waiting = [];
let running = 0;

/** Generate two tiles at a time, so that stored ones keep their connections, and skip those that left the view. */
function pump() {
  while (running < 2 && waiting.length) {
    const { tile, url, done } = waiting.shift();
    if (!tile.isConnected) continue;
    running += 1;
    request(url)
      .then(async (response) => {
        if (response.status === 204) return;
        tile.src = URL.createObjectURL(await response.blob());
        await tile.decode().catch(() => {}); // Leaflet empties the source of a tile that it drops.
      })
      .then(() => done(null, tile), (error) => done(error, tile))
      .finally(() => {
        URL.revokeObjectURL(tile.src);
        running -= 1;
        pump();
      });
  }
}

const GeneratedTiles = L.TileLayer.extend({
  createTile(coords, done) {
    const tile = make("img", { alt: "" });
    waiting.push({ tile, url: this.getTileUrl(coords), done });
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
  return new Tiles(paneUrl(scene, index), { ...COMMON, maxNativeZoom: pane.nativeZoom, ...least, ...place, ...options });
}

export const overlayUrl = (index, view) => `overlay/${index}/${view}/{z}/{x}/{y}`;

export function overlayTiles(scene, index, bounds) {
  return L.tileLayer(overlayUrl(index, 0), { ...COMMON, tileSize: scene.tilePx, bounds, zIndex: 10 + index });
}
