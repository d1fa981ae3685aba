// A reader's page. It moves on only once the server has stored the answer.

import { boundsOf, byId, Linked, make, makePane, request } from "./maps.js";
import { Sheet } from "./sheet.js";

const study = await (await request("study")).json();
let trial, sheet, linked, panes, onGo;
let busy = false;

/** Counts while the image is in view. */
const clock = {
  spent: 0,
  since: null,
  start() {
    this.since ??= performance.now();
  },
  stop() {
    if (this.since !== null) this.spent += performance.now() - this.since;
    this.since = null;
    return this.spent / 1000;
  },
};

function curtain(heading, words, small, button, action) {
  clock.stop();
  Object.entries({ heading, words, small, go: button }).forEach(([id, text]) => (byId(id).textContent = text ?? ""));
  byId("go").hidden = !button;
  onGo = action;
  byId("curtain").hidden = false;
  refresh();
}

function resume() {
  byId("curtain").hidden = true;
  refresh();
  sheet.activate(sheet.active);
  clock.start();
  if (document.hidden) pause();
}

function pause() {
  const small = "Your answers so far are saved. You can close this page, and go on later by the same link.";
  if (byId("curtain").hidden) curtain("Paused", study.instructions, small, "Go on (Enter)", resume);
}

function refresh() {
  const covered = !byId("curtain").hidden;
  byId("sheet").inert = byId("pause").disabled = covered;
  byId("next").disabled = busy || !sheet?.complete;
  byId("back").disabled = busy || !trial?.position || trial.position < study.answered;
  byId("progress").value = study.answered;
  byId("count").textContent = covered
    ? `${study.answered} of ${study.total} done`
    : `${trial.position + 1} of ${study.total}`;
}

function fit() {
  const zoom = Math.min(linked.fitting(trial.bounds), 1);
  for (const { map } of panes) map.setMinZoom(-24);
  linked.show(trial.bounds.getCenter(), zoom);
  for (const { map } of panes) map.options.minZoom = zoom - 1;
}

function display(images) {
  panes ??= images.map(() => {
    const pane = makePane(byId("panes"), () => trial.mpp, { maxZoom: 3 });
    pane.caption = pane.element.appendChild(make("div", { className: "caption" }));
    return pane;
  });
  byId("panes").style.gridTemplateColumns = `repeat(${panes.length}, minmax(0, 1fr))`;
  linked ??= new Linked(panes.map((pane) => pane.map));
  linked.resize();
  trial.bounds = boundsOf([0, 0, images[0].naturalWidth, images[0].naturalHeight]);
  panes.forEach((pane, side) => {
    if (pane.image) URL.revokeObjectURL(pane.image.remove().getElement().src);
    pane.image = L.imageOverlay(images[side], trial.bounds).addTo(pane.map);
    pane.caption.textContent = trial.captions[side];
    pane.caption.hidden = !trial.captions[side];
    pane.rescale();
  });
  fit();
}

async function fetchImage(url) {
  const image = make("img", { src: URL.createObjectURL(await (await request(url)).blob()) });
  await image.decode();
  return image;
}

async function open(position) {
  if (position >= study.total) {
    const revise = study.timed ? [] : ["Change my last answer", () => exclusively(open, position - 1)];
    curtain("Thank you", "All your answers are saved. You can close this page.", "", ...revise);
    return;
  }
  try {
    const about = await (await request(`trial/${position}`)).json();
    const images = await Promise.all(about.captions.map((_, side) => fetchImage(`trial/${position}/${side}`)));
    trial = { position, ...about };
    display(images);
  } catch (error) {
    const again = error.status === 409 ? () => location.reload() : () => exclusively(open, position);
    curtain("The image did not load", error.message, "Your answers so far are saved.", "Try again (Enter)", again);
    return;
  }
  sheet = new Sheet(byId("questions"), study.questions, trial.judged, trial.earlier?.choices, refresh);
  byId("comment").value = trial.earlier?.comment ?? "";
  byId("shown").textContent = trial.shown.map(([column, text]) => `${column}: ${text}`).join(" · ");
  byId("shown").hidden = !trial.shown.length;
  byId("problem").hidden = true;
  clock.stop();
  clock.spent = 0;
  resume();
}

async function save() {
  const body = JSON.stringify({ choices: sheet.choices, comment: byId("comment").value, seconds: clock.stop() });
  const options = { method: trial.earlier ? "PUT" : "POST", headers: { "Content-Type": "application/json" }, body };
  try {
    study.answered = (await (await request(`trial/${trial.position}`, options)).json()).answered;
  } catch (error) {
    byId("problem").textContent = `This answer is not saved yet. ${error.message} Keep this page open, and try again.`;
    byId("problem").hidden = false;
    if (error.status === 409)
      curtain("This answer was not saved", error.message, "", "Reload (Enter)", () => location.reload());
    return;
  }
  await open(study.answered);
}

/** One request at a time, so that a second Enter cannot answer an image that was never seen. */
async function exclusively(action, ...values) {
  if (busy) return;
  busy = true;
  refresh();
  try {
    await action(...values);
  } finally {
    busy = false;
    refresh();
  }
}

function pressed(event) {
  const { key, target } = event;
  if (!byId("curtain").hidden) {
    const offered = key === "Enter" && byId("go").textContent.endsWith("(Enter)");
    if (offered) onGo();
    return offered;
  }
  if (busy) return false;
  if (key === "Enter" && !event.shiftKey && !(target.matches("button") && target.id !== "next")) {
    if (sheet.complete) byId("next").click();
    else sheet.activateFirstOpen();
    return true;
  }
  if (target.matches("textarea, select")) {
    if (key === "Escape") target.blur();
    return false;
  }
  const action = /^\d$/.test(key)
    ? () => sheet.press(Number(key))
    : {
        backspace: () => sheet.activate(sheet.active - 1),
        " ": !target.matches("button") && (() => sheet.activate(sheet.active + 1)),
        b: () => study.timed || byId("back").click(),
        c: () => byId("comment").focus(),
        f: fit,
        p: pause,
      }[key.toLowerCase()];
  if (action) action();
  return Boolean(action) || linked.steer(key);
}

document.title = byId("title").textContent = study.title;
byId("reader").textContent = study.reader;
byId("simulated").hidden = !study.simulated;
byId("progress").max = study.total;
byId("comment").maxLength = study.maxComment;
byId("back").hidden = study.timed;
byId("back").onclick = () => exclusively(open, trial.position - 1);
byId("next").onclick = () => exclusively(save);
byId("pause").onclick = pause;
byId("go").onclick = () => onGo();
document.addEventListener("visibilitychange", () => document.hidden && pause());
document.addEventListener("keydown", (event) => {
  const held = event.repeat && /^(Enter|\d)$/.test(event.key);
  if (event.ctrlKey || event.metaKey || event.altKey || (held && event.target.matches("textarea"))) return;
  if (held || pressed(event)) event.preventDefault();
});

const advice = [
  "Each answer is saved as you go, so you can stop at any time and come back by the same link.",
  study.timed && "The time that you take for each image is measured; it stops while you pause. Answers are final.",
];
if (study.answered === study.total) open(study.total);
else {
  const button = study.answered ? `Go on with ${study.answered + 1} of ${study.total} (Enter)` : "Start (Enter)";
  curtain(study.title, study.instructions, advice.filter(Boolean).join("\n"), button, () =>
    exclusively(open, study.answered),
  );
}
