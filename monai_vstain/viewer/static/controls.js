// The side bar's controls, each of which shows and changes one setting.

import { follow } from "./address.js";
import { make } from "./page.js";

export const rgb = (colour) => `rgb(${colour.join(" ")})`;
export const hex = (colour) => colour.map((value) => value.toString(16).padStart(2, "0")).join("");
export const named = ({ name, short }, className = "") =>
  make("span", { className: `clip ${className}`, title: name }, short);

export function coloured(className, background) {
  const element = make("span", { className });
  element.style.background = background;
  return element;
}

function bound(input, setting, event, read, show) {
  input.addEventListener(event, () => (setting.value = read()));
  let shown;
  follow(() => setting.value !== shown && show((shown = setting.value)));
  return input;
}

export function checkbox(setting, ...label) {
  const input = make("input", { type: "checkbox" });
  bound(
    input,
    setting,
    "change",
    () => input.checked,
    (on) => (input.checked = on),
  );
  return make("label", { className: "row" }, input, ...label);
}

function numeric(setting, event, properties) {
  const input = make("input", properties);
  const read = () => (Number.isFinite(input.valueAsNumber) ? input.valueAsNumber : setting.value);
  return bound(input, setting, event, read, (value) => (input.value = value));
}

/** A slider, and a box in which any value can be typed. */
export function slider(setting, text, range, about = text) {
  const track = numeric(setting, "change", { type: "range", ...range, ariaLabel: `${about}, slider` });
  const box = numeric(setting, "change", { type: "number", step: "any", ariaLabel: about });
  track.oninput = () => (box.value = track.value);
  return make("div", { className: "slider faint" }, make("span", {}, text), track, box);
}

export function hue(setting, about) {
  const input = make("input", { type: "color", ariaLabel: about });
  return bound(
    input,
    setting,
    "change",
    () => input.value.slice(1),
    (value) => (input.value = `#${value}`),
  );
}

export function menu(setting, about, options) {
  const select = make("select", { ariaLabel: about }, ...options.map((text) => make("option", {}, text)));
  return bound(
    select,
    setting,
    "change",
    () => select.selectedIndex,
    (index) => (select.selectedIndex = index),
  );
}
