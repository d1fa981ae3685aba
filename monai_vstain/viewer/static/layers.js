// What the viewer draws: slides and overlays, each with its settings and its part of the side bar.

import { follow, setting } from "./address.js";
import { checkbox, coloured, hex, hue, menu, named, rgb, slider } from "./controls.js";
import { makePane } from "./maps.js";
import { byId, make } from "./page.js";
import { overlayTiles, paneTiles } from "./tiles.js";
import { verdictBadge, verdictCard } from "./verdict.js";

const SHARE = { min: 0, max: 1, step: 0.05 };

/** Adds the controls of a slide's channels to `parent`, and returns what gives the address of its tiles. */
function addChannels(parent, about, index) {
  const rounded = (value) => (about.integers ? Math.round(value) : Number(value.toPrecision(4)));
  const channels = about.channels.map((channel, n) => {
    const starts = {
      on: channel.shown,
      black: rounded(channel.black),
      white: rounded(channel.white),
      hue: hex(channel.colour),
    };
    const own = Object.fromEntries(
      Object.entries(starts).map(([key, start]) => [key, setting(`s${index}c${n}.${key}`, start)]),
    );
    const span = Math.max(starts.white - starts.black, about.integers ? 1 : 1e-6);
    const max = about.rgb && starts.white === 255 ? 255 : rounded(starts.white + 2 * span);
    const range = { min: Math.min(0, starts.black), max, step: about.integers ? 1 : rounded(span / 100) };
    const levels = make(
      "div",
      { className: "stack tight" },
      slider(own.black, "Black", range, `Black point of ${channel.name}`),
      slider(own.white, "White", range, `White point of ${channel.name}`),
    );
    const label = checkbox(own.on, make("span", { className: "clip grow" }, channel.name));
    parent.append(make("div", { className: "row channel" }, label, hue(own.hue, `Hue of ${channel.name}`)), levels);
    follow(() => (levels.hidden = !own.on.value));
    return own;
  });
  const all = channels.flatMap(Object.values);
  const reset = parent.appendChild(make("button", { onclick: () => all.forEach((one) => one.reset()) }, "Reset"));
  follow(() => (reset.hidden = !all.some((one) => one.isChanged)));
  const query = ({ on, black, white, hue }, n) =>
    on.value ? `&c=${encodeURIComponent([n, black.value, white.value, hue.value])}` : "";
  return () => `pane/${index}/{}${all.some((one) => one.isChanged) ? `?levels${channels.map(query).join("")}` : ""}`;
}

/** The input stays in grey under what is generated on demand. Where a view is too wide for that, offer the way in. */
function addBackdrop(scene, pane, about, input) {
  const backdrop = paneTiles(scene, 0, { opacity: 0.45, className: "backdrop", zIndex: 0 });
  const zoomIn = make(
    "button",
    { className: "main", onclick: () => pane.zoomTo(about.leastZoom) },
    "Zoom in to generate",
  );
  const progress = make("span", { role: "status" });
  const message = make(
    "div",
    { className: "message stack" },
    zoomIn,
    progress,
    make("span", { className: "faint" }, "Grey is the input."),
  );
  const update = () => {
    zoomIn.hidden = about.hasOverview || Math.round(pane.map.getZoom()) >= about.leastZoom;
    progress.textContent = `Generating; tiles to come: ${pane.tiles.pending}`;
    progress.hidden = !pane.tiles.pending;
    message.classList.toggle("busy", !progress.hidden);
    message.hidden = zoomIn.hidden && progress.hidden;
  };
  pane.element.append(message);
  pane.map.on("zoomend", update);
  pane.tiles.on("pending", update);
  update();
  return () => backdrop.show(pane.map, input.url());
}

/** A slide's pane. `draw()` brings its tiles up to date with its settings. */
export function addPane(scene, about, index, input) {
  const pane = makePane(byId("panes"), () => scene.mpp, { maxZoom: scene.finest + 3 });
  const generated = () =>
    about.origin && make("span", { className: "badge", title: `By ${about.origin}` }, "Generated");
  const unaligned = !about.aligned && make("span", { className: "badge review" }, "Alignment in doubt");
  pane.caption.append(
    ...[generated(), about.verdict && verdictBadge(about.verdict), unaligned, named(about)].filter(Boolean),
  );
  if (about.scanUpTo !== null) {
    const real = pane.caption.appendChild(make("span", { className: "faint clip" }, "at this zoom, the scan itself"));
    pane.map.on("zoomend", () => (real.hidden = Math.round(pane.map.getZoom()) > about.scanUpTo));
  }
  pane.cursor = pane.element.appendChild(make("div", { className: "cursor", hidden: true }));
  pane.element.classList.toggle("generated", Boolean(about.origin));
  pane.tiles = paneTiles(scene, index, { className: "slide" });
  pane.shown = setting(`s${index}`, true);
  if (about.verdict) byId("verdicts").append(verdictCard(about.verdict, named(about)));

  const channels = make("div", { className: "stack" });
  pane.url = addChannels(channels, about, index);
  const detail = make("details", { className: "detail", open: !about.rgb }, make("summary", {}, "Channels"), channels);
  byId("slides").append(
    make("div", { className: "slide-controls" }, checkbox(pane.shown, named(about), generated()), detail),
  );
  const drawBackdrop = about.onDemand && addBackdrop(scene, pane, about, input);
  pane.draw = () => {
    pane.tiles.show(pane.map, pane.url());
    if (drawBackdrop) drawBackdrop();
  };
  return pane;
}

export function addOverlay(scene, about, index, panes) {
  const layers = panes.map(() => overlayTiles(scene, index, scene.bounds));
  const shown = setting(`o${index}`, about.title === "Trust" || scene.overlays.length === 1);
  const [view, least, opacity] = Object.entries({ view: 0, least: 0, opacity: 1 }).map(([key, start]) =>
    setting(`o${index}.${key}`, start),
  );
  const chosen = () => about.views[view.value] ?? about.views[0];
  const legend = make("div", { className: "stack tight" });
  const detail = make(
    "div",
    { className: "detail stack" },
    named(about, "faint"),
    make("span", { className: "faint" }, about.summary),
    about.views.length > 1 &&
      menu(
        view,
        "Colour by",
        about.views.map(({ title }) => title),
      ),
    legend,
    about.filter && make("span", { className: "faint" }, about.filter),
    about.filter && slider(least, "", SHARE, about.filter),
    slider(opacity, "Opacity", SHARE),
  );
  const alike = scene.overlays.filter(({ title }) => title === about.title).length > 1;
  byId("overlays").append(checkbox(shown, about.title, alike && named(about, "faint")), detail);
  follow(() => {
    const { legend: entries, ramp } = chosen();
    const entry = ([text, colour]) =>
      make("div", { className: "row" }, coloured("swatch", rgb(colour)), make("span", {}, text));
    legend.replaceChildren(...entries.slice(0, 20).map(entry));
    const gradient = ramp && coloured("ramp", `linear-gradient(to right, ${ramp.colours.map(rgb)})`);
    if (ramp) legend.append(make("div", { className: "row faint" }, ramp.low, gradient, ramp.high));
    detail.hidden = !shown.value;
    const url = shown.value ? `overlay/${index}/${about.views.indexOf(chosen())}/{}?least=${least.value}` : null;
    layers.forEach((layer, n) => layer.setOpacity(opacity.value).show(panes[n].map, url));
  });
  const label = alike ? about.name : about.title;
  const key = () => {
    const { legend: entries, ramp, title } = chosen();
    const ends = ramp
      ? [
          [`${title}: ${ramp.low}`, ramp.colours[0]],
          [`${title}: ${ramp.high}`, ramp.colours.at(-1)],
        ]
      : [];
    const filter = least.value ? ` (${about.filter} ${least.value})` : "";
    return [...entries.slice(0, 8), ...ends].map(([text, colour]) => [`${label}${filter}. ${text}`, rgb(colour)]);
  };
  return { shown, label, key };
}
