// Saving what the panes show as a PNG file.

import { make } from "./page.js";

const LINE_PX = 20;
const FONT = '13px system-ui, "Liberation Sans", sans-serif';

function drawPane(context, { element, scale }, labels) {
  const box = element.getBoundingClientRect();
  context.save();
  context.beginPath();
  context.rect(box.x, box.y, box.width, box.height);
  context.clip();
  const order = (tile) => Number(tile.closest(".leaflet-layer").style.zIndex);
  for (const tile of [...element.querySelectorAll("img.leaflet-tile[src]")].sort((a, b) => order(a) - order(b))) {
    const { opacity, filter } = getComputedStyle(tile.closest(".leaflet-layer"));
    const { left, top, right, bottom } = tile.getBoundingClientRect();
    const [x, y] = [Math.round(left), Math.round(top)];
    Object.assign(context, { globalAlpha: opacity, filter });
    if (tile.naturalWidth) context.drawImage(tile, x, y, Math.round(right) - x, Math.round(bottom) - y);
  }
  Object.assign(context, { globalAlpha: 1, filter: "none" });

  const label = (text, y, background, colour, least = 0) => {
    context.fillStyle = background;
    context.fillRect(box.x + 8, y, Math.max(least, context.measureText(text).width) + 12, LINE_PX);
    context.fillStyle = colour;
    context.fillText(text, box.x + 14, y + 14, box.width - 28);
  };
  labels.forEach(([text, warns], n) =>
    label(text, box.y + 8 + n * LINE_PX, ...(warns ? ["#ffc247", "#000"] : ["#000", "#fff"])),
  );
  const length = parseFloat(scale.lastChild.style.width);
  label("", box.bottom - 8 - LINE_PX, "#000", "#fff", length);
  context.fillRect(box.x + 14, box.bottom - 18, length, 4);
  label(scale.textContent, box.bottom - 20 - LINE_PX, "#000", "#fff", length);
  if (element.matches(".generated")) {
    Object.assign(context, { strokeStyle: "#ffc247", lineWidth: 6 });
    context.strokeRect(box.x, box.y, box.width, box.height);
  }
  context.restore();
}

/** `panes` are pairs of a pane and its labels, each (text, whether it warns). `legend` holds (text, colour). */
export function savePicture(container, panes, legend, name) {
  const { x, y, width, height } = container.getBoundingClientRect();
  const size = [width, height + LINE_PX * legend.length + 8].map((side) => Math.round(side * devicePixelRatio));
  const canvas = make("canvas", { width: size[0], height: size[1] });
  const context = canvas.getContext("2d");
  context.fillRect(0, 0, ...size);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = FONT;
  legend.forEach(([text, colour], n) => {
    context.fillStyle = colour ?? "#000";
    context.fillRect(8, height + 8 + n * LINE_PX, 11, 11);
    context.fillStyle = "#fff";
    context.fillText(text, colour ? 26 : 8, height + 18 + n * LINE_PX, width - 34);
  });
  context.translate(-x, -y);
  for (const [pane, labels] of panes) drawPane(context, pane, labels);
  canvas.toBlob((blob) => make("a", { href: URL.createObjectURL(blob), download: name }).click());
}
