// The slide viewer's page. All that it shows follows from the settings in its address.

import { follow, setting } from "./address.js";
import { addOverlay, addPane } from "./layers.js";
import { boundsOf, Linked, pixelMap } from "./maps.js";
import { byId, isTyping, load, make, request, say } from "./page.js";
import { savePicture } from "./picture.js";
import { paneTiles, watchServer } from "./tiles.js";
import { VERDICTS } from "./verdict.js";

const scene = await load("scene");
scene.bounds = scene.panes.map((pane) => boundsOf(pane.box)).reduce((all, one) => all.extend(one));
scene.finest = Math.max(...scene.panes.map((pane) => pane.nativeZoom));
const place = setting("at", ""); // x, y and zoom; empty while the slide is fitted.
const flipped = setting("flip", -1); // The one slide that is shown while flipping.
const folded = setting("folded", matchMedia("(max-width: 900px)").matches);

const isShown = (pane, index) =>
  panes[flipped.value] ? index === flipped.value : pane.shown.value || !panes.some(({ shown }) => shown.value);

function layOut() {
  byId("flip").ariaPressed = Boolean(panes[flipped.value]);
  byId("fold").ariaPressed = !folded.value;
  byId("side").hidden = folded.value;
  const changed = panes.filter((pane, index) => pane.element.hidden === isShown(pane, index));
  for (const pane of changed) pane.element.hidden = !pane.element.hidden;
  if (changed.length) linked.layOut();
}

function toggleFlip() {
  flipped.value = panes[flipped.value] ? -1 : panes.findIndex((pane) => pane.map === linked.leader);
}

function togglePane(index) {
  if (panes[flipped.value]) flipped.value = index;
  else if (!panes[index].shown.value || panes.filter(isShown).length > 1)
    panes[index].shown.value = !panes[index].shown.value;
}

let putAway = [];
function toggleOverlays() {
  const shown = overlays.filter((overlay) => overlay.shown.value);
  for (const overlay of shown.length ? shown : putAway.length ? putAway : overlays) overlay.shown.value = !shown.length;
  putAway = shown;
}

function addOverview() {
  const still = { dragging: false, scrollWheelZoom: false, doubleClickZoom: false, boxZoom: false, touchZoom: false };
  const map = pixelMap(byId("overview"), still).on("click", ({ latlng }) =>
    linked.show(latlng, linked.leader.getZoom()),
  );
  const tiles = paneTiles(scene, 0);
  follow(() => {
    if (!folded.value) map.invalidateSize({ animate: false }).fitBounds(scene.bounds, { animate: false });
    tiles.show(map, folded.value ? null : panes[0].url());
  });
  return L.rectangle(scene.bounds, { color: "#6cb4ff", weight: 2, interactive: false }).addTo(map);
}

/** The pointer, as a `pane` and a `point` on it; null while it is elsewhere. */
let pointer, asking;
function readOut() {
  for (const pane of panes) {
    pane.cursor.hidden = !pointer || pane === pointer.pane;
    if (pointer) Object.assign(pane.cursor.style, { left: `${pointer.point.x}px`, top: `${pointer.point.y}px` });
  }
  clearTimeout(asking);
  if (!pointer) return say("readout", "");
  const { lng: x, lat: y } = pointer.pane.map.containerPointToLatLng(pointer.point);
  const where = `x ${Math.floor(x)}, y ${Math.floor(y)}`;
  say("readout", where);
  const asked = (asking = setTimeout(async () => {
    const costly = scene.overlays.flatMap(({ costly }, n) => (costly && !overlays[n].shown.value ? [["skip", n]] : []));
    const query = new URLSearchParams([["x", x], ["y", y], ...costly]);
    const found = overlays.length ? await request(`at?${query}`).catch(() => []) : [];
    const lines = found.flatMap((texts, n) => texts.map((text) => `${overlays[n].label}: ${text}`));
    if (pointer && asked === asking) say("readout", [where, ...lines].join("\n"));
  }, 80));
}

// As on scanners, 40× is 0.25 µm to a screen pixel.
const powerAt = (zoom) => (scene.mpp ? 10 / scene.mpp : 100) * 2 ** zoom;
const unit = scene.mpp ? "×" : "%";
const zoomTo = (zoom) => linked.leader.setZoom(zoom);

function addZooms() {
  const powers = (scene.mpp ? [5, 10, 20, 40] : [25, 50, 100, 200, 800]).filter(
    (power) => power <= powerAt(scene.finest + 1.1),
  );
  const button = (power) => make("button", { onclick: () => zoomTo(Math.log2(power / powerAt(0))) }, power + unit);
  byId("zooms").append(make("button", { onclick: () => linked.fit() }, "Fit"), ...powers.map(button));
}

let placeShown;
function moved() {
  const [{ lng: x, lat: y }, zoom] = [linked.leader.getCenter(), linked.leader.getZoom()];
  frame.setBounds(linked.leader.getBounds());
  say("where", Number(powerAt(zoom).toPrecision(3)) + unit);
  place.value = placeShown = linked.isFitted ? "" : `${x.toFixed(1)},${y.toFixed(1)},${zoom.toFixed(3)}`;
}

function goToPlace() {
  if (place.value === placeShown) return;
  const [x, y, zoom] = (placeShown = place.value).split(",").map(parseFloat);
  if ([x, y, zoom].every(Number.isFinite)) linked.show([y, x], zoom);
  else linked.fit();
}

function save() {
  const labels = ({ short, origin, verdict, aligned }) =>
    [
      origin && ["GENERATED IMAGE, not a real scan", true],
      verdict && [VERDICTS[verdict.level], verdict.level !== "ok"],
      !aligned && ["Alignment in doubt", true],
      [short, false],
    ].filter(Boolean);
  const shown = panes.map((pane, n) => [pane, labels(scene.panes[n])]).filter(([pane]) => !pane.element.hidden);
  const legend = overlays.flatMap((overlay) => (overlay.shown.value ? overlay.key() : []));
  savePicture(byId("panes"), shown, [...legend, ["Research software, not a medical device."]], "view.png");
}

document.title = byId("title").title = scene.panes[0].name;
say("title", scene.panes[0].short);
byId("list").hidden = !scene.inCohort;
byId("notes").append(...scene.notes.map((text) => make("p", { className: "note" }, text)));
say("noted", scene.notes.length && `${scene.notes.length} ${scene.notes.length > 1 ? "notes" : "note"}`);
const panes = [];
for (const about of scene.panes) panes.push(Object.assign(addPane(scene, about, panes.length, panes[0]), { zoomTo }));
const linked = new Linked(byId("panes"), panes);
follow(layOut);
linked.fit(scene.bounds);
follow(goToPlace);
follow(() => panes.forEach((pane) => pane.draw()));
const frame = addOverview();
const overlays = scene.overlays.map((about, index) => addOverlay(scene, about, index, panes));
for (const pane of panes) {
  const point = (event) => (pointer = event && { pane, point: event.containerPoint });
  pane.map
    .on("mousemove", point)
    .on("mouseout", () => point(null))
    .on("mousemove mouseout move", readOut);
  pane.map.on("moveend", () => pane.map === linked.leader && queueMicrotask(moved));
}
byId("overlays").hidden = !overlays.length;
byId("flip").hidden = panes.length < 2;
byId("flip").onclick = toggleFlip;
byId("fold").onclick = () => (folded.value = !folded.value);
byId("save").onclick = save;
byId("slides").addEventListener("click", (event) => {
  const index = [...byId("slides").querySelectorAll(".slide-controls > label input")].indexOf(event.target);
  if (index < 0 || !panes[flipped.value]) return;
  event.preventDefault();
  togglePane(index);
});
addZooms();
moved();
watchServer(scene.version);

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || isTyping(event.target)) return;
  if (event.key.startsWith("Arrow") && event.target.matches("select, [type=range]")) return;
  const index = Number(event.key) - 1;
  const actions = { f: () => linked.fit(), v: toggleFlip, o: toggleOverlays, s: () => byId("fold").click() };
  const action = panes[index] ? () => togglePane(index) : actions[event.key.toLowerCase()];
  action?.();
  if (action || linked.steer(event.key)) event.preventDefault();
});
