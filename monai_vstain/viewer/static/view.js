// The slide viewer's page.

import { boundsOf, byId, Linked, make, makePane, pixelMap, request } from "./maps.js";
import { overlayTiles, overlayUrl, paneTiles, paneUrl, retile } from "./tiles.js";

const scene = await (await request("scene")).json();
const bounds = scene.panes.map((pane) => boundsOf(pane.box)).reduce((all, one) => all.extend(one));
const finest = Math.max(...scene.panes.map((pane) => pane.nativeZoom));
const rgb = (colour) => `rgb(${colour.join(" ")})`;
let flipping = false;

function note(text) {
  const notes = byId("notes");
  if (![...notes.children].some((child) => child.textContent === text))
    notes.append(make("p", { className: "note" }, text));
  notes.hidden = false;
}

function coloured(className, background) {
  const element = make("span", { className });
  element.style.background = background;
  return element;
}

function checkbox(checked, onchange, ...label) {
  const input = make("input", { type: "checkbox", checked, onchange: () => onchange(input.checked) });
  return [input, make("label", { className: "row" }, input, ...label)];
}

function slider(text, min, max, value, oninput) {
  const input = make("input", {
    type: "range",
    min,
    max,
    step: 0.05,
    value,
    oninput: () => oninput(Number(input.value)),
  });
  return make("label", { className: "row faint" }, text, input);
}

/** Leaflet only knows that a tile failed; ask again for the reason. An empty answer is no failure. */
function reportFailures(layer) {
  return layer.on("tileerror", ({ error, tile }) => {
    if (error instanceof Error) note(error.message);
    else if (tile.src.startsWith("http")) request(tile.src).catch((cause) => note(cause.message));
  });
}

function addPane(about, index) {
  const pane = makePane(byId("panes"), () => scene.mpp, { maxZoom: finest + 3 });
  const badge = () => about.origin && make("span", { className: "badge", title: `By ${about.origin}` }, "Generated");
  const name = () => make("span", { className: "clip", title: about.name }, about.name);
  const caption = make("div", { className: "caption row" }, badge(), name());
  if (about.scanUpTo !== null) {
    const real = caption.appendChild(make("span", { className: "faint clip" }, "at this zoom, the scan itself"));
    pane.map.on("zoomend", () => (real.hidden = Math.round(pane.map.getZoom()) > about.scanUpTo));
  }
  pane.cursor = make("div", { className: "cursor", hidden: true });
  pane.element.append(caption, pane.cursor);
  pane.element.classList.toggle("generated", Boolean(about.origin));
  pane.tiles = reportFailures(paneTiles(scene, index, { className: "slide" }));
  pane.tiles.on("pending", ({ pending }) => caption.classList.toggle("busy", pending > 0));

  let label;
  [pane.switch, label] = checkbox(true, (on) => showPane(index, on), name(), badge());
  const detail = make("div", { className: "detail stack" });
  for (const channel of about.channels) {
    const change = (on) => {
      channel.shown = on;
      retile(pane.tiles, paneUrl(scene, index), pane.map);
    };
    const text = make("span", { className: "clip" }, channel.name);
    detail.append(checkbox(channel.shown, change, coloured("swatch", rgb(channel.colour)), text)[1]);
  }
  if (index === 0 || about.channels.length) {
    detail.append(slider("Brightness", -2, 2, 0, (stops) => pane.element.style.setProperty("--gain", 2 ** stops)));
  }
  byId("slides").append(label, ...(detail.children.length ? [detail] : []));
  return pane;
}

/** Where a view is too wide to generate, show the input faintly, and offer the way in. */
function addBackdrop({ map, element }, about) {
  const zoomIn = () => linked.leader.setZoom(about.leastZoom);
  const button = make("button", { className: "main", onclick: zoomIn }, "Zoom in to generate");
  const message = make(
    "div",
    { className: "message stack" },
    button,
    make("span", { className: "faint" }, "This is the input."),
  );
  const input = paneTiles(scene, 0, { opacity: 0.4, className: "backdrop", zIndex: 0 }).addTo(map);
  element.append(message);
  map.on("zoomend", () => {
    message.hidden = Math.round(map.getZoom()) >= about.leastZoom;
    input.setOpacity(message.hidden ? 0 : 0.4);
  });
  map.fire("zoomend");
}

function showPane(index, on) {
  panes.forEach((pane, n) => (pane.switch.checked = n === index ? on : pane.switch.checked && !flipping));
  if (!panes.some((pane) => pane.switch.checked)) panes[index].switch.checked = true;
  layOut();
}

function layOut() {
  const count = panes.filter((pane) => pane.switch.checked).length;
  for (const pane of panes) pane.element.hidden = !pane.switch.checked;
  byId("panes").style.gridTemplateColumns = `repeat(${count === 4 ? 2 : Math.min(count, 3)}, minmax(0, 1fr))`;
  linked.resize();
}

function toggleFlip() {
  flipping = !flipping;
  byId("flip").ariaPressed = flipping;
  for (const pane of panes) pane.switch.checked = !flipping || pane.map === linked.leader;
  layOut();
}

function addOverlay(about, index) {
  const layers = panes.map(() => reportFailures(overlayTiles(scene, index, bounds)));
  const legend = make("div", { className: "stack" });
  const showView = (view) => {
    const { legend: entries, ramp } = about.views[view];
    const entry = ([text, colour]) =>
      make(
        "div",
        { className: "row" },
        coloured("swatch", rgb(colour)),
        make("span", { className: "clip", title: text }, text),
      );
    legend.replaceChildren(...entries.slice(0, 20).map(entry));
    const gradient = ramp && coloured("ramp", `linear-gradient(to right, ${ramp.colours.map(rgb)})`);
    if (ramp) legend.append(make("div", { className: "row faint" }, ramp.low, gradient, ramp.high));
    layers.forEach((layer, n) => retile(layer, overlayUrl(index, view), panes[n].map));
  };
  const options = about.views.map((view) => make("option", {}, view.title));
  const select = make("select", { ariaLabel: "Colour by", onchange: () => showView(select.selectedIndex) }, ...options);
  const detail = make(
    "div",
    { className: "detail stack" },
    make("span", { className: "faint" }, about.summary),
    options.length > 1 && select,
    legend,
    slider("Opacity", 0, 1, 1, (value) => layers.forEach((layer) => layer.setOpacity(value))),
  );
  const show = (on) => {
    detail.hidden = !on;
    layers.forEach((layer, n) => (on ? layer.addTo(panes[n].map) : layer.remove()));
  };
  const file = make("span", { className: "faint clip", title: about.name }, about.name);
  const [input, label] = checkbox(about.title === "Trust" || scene.overlays.length === 1, show, about.title, file);
  byId("overlays").append(label, detail);
  showView(0);
  show(input.checked);
  return input;
}

let putAway = [];
function toggleOverlays() {
  const shown = overlays.filter((input) => input.checked);
  for (const input of shown.length ? shown : putAway.length ? putAway : overlays) input.click();
  putAway = shown;
}

function addOverview() {
  const still = { dragging: false, scrollWheelZoom: false, doubleClickZoom: false, boxZoom: false, touchZoom: false };
  const map = pixelMap(byId("overview"), still).fitBounds(bounds, { animate: false });
  paneTiles(scene, 0).addTo(map);
  map.on("click", ({ latlng }) => linked.show(latlng, linked.leader.getZoom()));
  return L.rectangle(bounds, { color: "#6cb4ff", weight: 2, interactive: false }).addTo(map);
}

let pointing;
function point(from, event) {
  for (const pane of panes) {
    pane.cursor.hidden = !event || pane === from;
    if (event)
      Object.assign(pane.cursor.style, { left: `${event.containerPoint.x}px`, top: `${event.containerPoint.y}px` });
  }
  clearTimeout(pointing);
  byId("readout").hidden = !event || !byId("readout").textContent;
  if (!event) return;
  const { lng: x, lat: y } = event.latlng;
  pointing = setTimeout(async () => {
    const found = overlays.length ? await (await request(`at?${new URLSearchParams({ x, y })}`)).json() : [];
    const label = ({ title, name }) => (scene.overlays.filter((o) => o.title === title).length > 1 ? name : title);
    const lines = found.flatMap((texts, n) => texts.map((text) => `${label(scene.overlays[n])}: ${text}`));
    byId("readout").textContent = [`x ${Math.floor(x)}, y ${Math.floor(y)}`, ...lines].join("\n");
    byId("readout").hidden = !byId("panes").matches(":hover");
  }, 80);
}

// As on scanners, 40× is 0.25 µm to a screen pixel.
const powerAt = (zoom) => (scene.mpp ? 10 / scene.mpp : 100) * 2 ** zoom;
const unit = scene.mpp ? "×" : "%";
const fit = () => linked.show(bounds.getCenter(), linked.fitting(bounds));

function addZooms() {
  const powers = (scene.mpp ? [5, 10, 20, 40] : [25, 50, 100, 200, 800]).filter(
    (power) => power <= powerAt(finest + 1.1),
  );
  const button = (power) =>
    make("button", { onclick: () => linked.leader.setZoom(Math.log2(power / powerAt(0))) }, power + unit);
  byId("zooms").append(make("button", { onclick: fit }, "Fit"), ...powers.map(button));
}

function moved() {
  const [{ lng: x, lat: y }, zoom] = [linked.leader.getCenter(), linked.leader.getZoom()];
  frame.setBounds(linked.leader.getBounds());
  byId("where").textContent = Number(powerAt(zoom).toPrecision(3)) + unit;
  history.replaceState(null, "", `#${x.toFixed(1)},${y.toFixed(1)},${zoom.toFixed(3)}`);
}

function goToAddress() {
  const [x, y, zoom] = location.hash.slice(1).split(",").map(parseFloat);
  if ([x, y, zoom].every(Number.isFinite)) linked.show([y, x], zoom);
  else fit();
}

document.title = byId("title").textContent = scene.panes[0].name;
scene.notes.forEach(note);
const panes = scene.panes.map(addPane);
const linked = new Linked(panes.map((pane) => pane.map));
layOut();
goToAddress();
const frame = addOverview();
const widest = Math.min(linked.fitting(bounds) - 1, linked.leader.getZoom(), 0);
panes.forEach((pane, index) => {
  pane.map.setMinZoom(widest).on("moveend", () => pane.map === linked.leader && moved());
  pane.map.on("mousemove", (event) => point(pane, event)).on("mouseout", () => point(pane));
  pane.tiles.addTo(pane.map);
  if (!scene.panes[index].hasOverview) addBackdrop(pane, scene.panes[index]);
});
const overlays = scene.overlays.map(addOverlay);
byId("overlays").hidden = !overlays.length;
byId("flip").hidden = panes.length < 2;
byId("flip").onclick = toggleFlip;
addZooms();
moved();

window.addEventListener("hashchange", goToAddress);
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key.startsWith("Arrow") && event.target.matches("select, [type=range]")) return;
  const pane = panes[Number(event.key) - 1];
  const action = pane
    ? () => pane.switch.click()
    : { f: fit, v: toggleFlip, o: toggleOverlays }[event.key.toLowerCase()];
  action?.();
  if (action || linked.steer(event.key)) event.preventDefault();
});
