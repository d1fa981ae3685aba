// A reader's page. All that it shows follows from `state`, and it moves on only once the server has the answer.

import { boundsOf, Linked, makePane } from "./maps.js";
import { byId, isTyping, load, make, request, say } from "./page.js";
import { Sheet } from "./sheet.js";

const SAVE_MS = 30000;
const study = await load("study");
let sheet, linked, panes;

const state = {
  trial: null, // The one on the sheet; null before the start and after the end.
  started: false,
  paused: false,
  busy: null, // "saving" or "loading": one request at a time, so a second Enter cannot answer an unseen image.
  saveError: null,
  loadError: null,
};

/** What was entered but is not known to be stored, by position. `sent` marks one that the server may have. */
const drafts = {
  key: `vstain-${study.draftKey}`,
  all: {},
  kept: true,
  access(action) {
    try {
      action(localStorage);
    } catch {
      this.kept = false; // The browser's storage is full or switched off.
    }
  },
  restore() {
    this.access((storage) => (this.all = JSON.parse(storage.getItem(this.key)) ?? {}));
  },
  set(position, draft) {
    this.restore(); // Another window may have written too.
    if (draft) this.all[position] = draft;
    else delete this.all[position];
    this.access((storage) => storage.setItem(this.key, JSON.stringify(this.all)));
  },
};

/** Counts while the image is in view and can be answered. */
const clock = {
  spent: 0,
  since: null,
  run(running) {
    if (this.since !== null) this.spent += performance.now() - this.since;
    this.since = running ? performance.now() : null;
  },
};

const entered = () => ({ choices: sheet.choices, comment: byId("comment").value });
const textOf = ({ choices, comment }) => JSON.stringify([choices, comment.trim()]);
const wasSent = () => Boolean(drafts.all[state.trial?.position]?.sent);
const isLocked = () => Boolean(state.busy) || (study.timed && wasSent());

function keepDraft() {
  const changed = wasSent() || textOf(entered()) !== textOf(state.trial.earlier ?? state.trial.blank);
  drafts.set(state.trial.position, changed && { ...entered(), sent: wasSent() });
  update();
}

/** What is true of the reader's work at this moment. */
function savedOrNot() {
  if (state.busy === "saving") return "Your last answer is still being saved; keep this page open.";
  if (!Object.keys(drafts.all).length) return "Your answers so far are saved. You can go on later by the same link.";
  const where = drafts.kept ? "This browser keeps it until you go on by the same link." : "Keep this page open.";
  return `What you entered last is not saved yet. ${where}`;
}

/** What covers the images, if anything does. */
function curtain() {
  const { started, trial, paused, loadError } = state;
  if (loadError) {
    const go = loadError.status === 409 ? () => location.reload() : () => open(loadError.position);
    return { heading: "Cannot go on", words: loadError.message, small: savedOrNot(), button: "Try again (Enter)", go };
  }
  if (!started) {
    const timing = "The time that you take for each image is measured; it stops while you pause. Answers are final.";
    const small = `You can stop at any time, and come back by the same link. ${study.timed ? timing : ""}`;
    const button = first ? `Go on with ${first + 1} of ${study.total} (Enter)` : "Start (Enter)";
    return { heading: study.title, words: study.instructions, small, button, go: () => open(first) };
  }
  if (!trial) {
    const revise = !study.timed && { button: "Change my last answer", go: () => open(study.total - 1) };
    return { heading: "Thank you", words: "All your answers are saved. You can close this page.", ...revise };
  }
  const go = () => update({ paused: false });
  return paused && { heading: "Paused", words: study.instructions, small: savedOrNot(), button: "Go on (Enter)", go };
}

function update(changes) {
  const { trial, busy, saveError } = Object.assign(state, changes);
  const cover = curtain();
  byId("curtain").hidden = !cover;
  for (const id of ["heading", "words", "small", "button"]) say(id, cover?.[id]);
  byId("sheet").inert = byId("pause").disabled = Boolean(cover);
  byId("questions").inert = byId("comment").disabled = isLocked();
  byId("next").disabled = busy || !sheet?.complete;
  byId("next").firstChild.textContent = busy === "saving" ? "Saving… " : wasSent() ? "Send again " : "Save and go on ";
  byId("back").disabled = busy || wasSent() || !trial?.position || trial.position < study.answered;
  const final = study.timed ? "It is final, so it is locked; send it again." : "Send it again.";
  say("problem", !busy && wasSent() && `This answer is not saved yet. ${saveError?.message ?? ""} ${final}`);
  byId("progress").value = study.answered;
  say("count", cover ? `${study.answered} of ${study.total} done` : `${trial.position + 1} of ${study.total}`);
  clock.run(!cover && !isLocked());
}

function display(trial, images) {
  panes ??= images.map(() => makePane(byId("panes"), () => state.trial?.mpp, { maxZoom: 3 }));
  linked ??= new Linked(byId("panes"), panes, 1);
  const bounds = boundsOf([0, 0, images[0].naturalWidth, images[0].naturalHeight]);
  panes.forEach((pane, side) => {
    if (pane.image) URL.revokeObjectURL(pane.image.remove().getElement().src);
    pane.image = L.imageOverlay(images[side], bounds).addTo(pane.map);
    Object.assign(pane.caption, { textContent: trial.captions[side], hidden: !trial.captions[side] });
    pane.rescale();
  });
  linked.fit(bounds);
  const { choices, comment } = drafts.all[trial.position] ?? trial.earlier ?? trial.blank;
  sheet = new Sheet(byId("questions"), trial.asked, choices, keepDraft);
  byId("comment").value = comment;
  say("shown", trial.shown.map(([column, text]) => `${column}: ${text}`).join(" · "));
}

async function fetchImage(url) {
  const image = make("img", { src: URL.createObjectURL(await request(url, { as: "blob" })) });
  await image.decode();
  return image;
}

async function open(position) {
  if (state.busy === "loading") return;
  if (position >= study.total) return update({ started: true, trial: null, busy: null, paused: false });
  update({ busy: "loading" });
  try {
    const about = await request(`trial/${position}`);
    const images = await Promise.all(about.captions.map((_, side) => fetchImage(`trial/${position}/${side}`)));
    const blank = { choices: about.asked.map((questions) => questions.map(() => null)), comment: "" };
    state.trial = { position, blank, ...about };
    display(state.trial, images);
    clock.spent = 0;
    update({ started: true, busy: null, loadError: null, saveError: null, paused: state.paused || document.hidden });
  } catch (error) {
    update({ busy: null, loadError: Object.assign(error, { position }) });
  }
}

async function save() {
  const { position, earlier } = state.trial;
  // An earlier try may have arrived although its reply did not, and then this is a revision.
  const method = !study.timed && (earlier || wasSent()) ? "PUT" : "POST";
  drafts.set(position, { ...entered(), sent: true });
  update({ busy: "saving" });
  const body = JSON.stringify({ ...entered(), seconds: clock.spent / 1000 });
  const options = {
    method,
    body,
    headers: { "Content-Type": "application/json" },
    signal: AbortSignal.timeout(SAVE_MS),
  };
  try {
    study.answered = (await request(`trial/${position}`, options)).answered;
  } catch (error) {
    if (error.status !== 409) return update({ busy: null, saveError: error });
    drafts.set(position, { ...entered(), sent: false });
    return update({ busy: null, loadError: error });
  }
  drafts.set(position, null);
  await open(study.answered);
}

/** Where to go on: at the last answer, if it was changed since it was stored, else at the next. */
async function firstPosition() {
  drafts.restore();
  const last = study.answered - 1;
  const draft = !study.timed && drafts.all[last];
  const first = draft && textOf(draft) !== textOf((await load(`trial/${last}`)).earlier) ? last : study.answered;
  for (const position of Object.keys(drafts.all)) if (position < first) drafts.set(position, null);
  return first;
}

/** Returns whether the key was used. */
function pressed({ key, target, ctrlKey, metaKey, altKey, repeat }) {
  const submit = () => (sheet.complete ? byId("next").click() : sheet.activateFirstOpen());
  if (isTyping(target)) {
    const saves = key === "Enter" && (ctrlKey || metaKey);
    if (saves || key === "Escape") target.blur();
    if (saves) submit();
    return saves;
  }
  if (ctrlKey || metaKey || altKey) return false;
  if (repeat && /^(Enter|\d)$/.test(key)) return true;
  const cover = curtain();
  const onButton = target.matches("button:not(#next)");
  const editing = !isLocked() && {
    ...(/^\d$/.test(key) && { [key]: () => sheet.press(Number(key)) }),
    backspace: () => sheet.activate(sheet.active - 1),
    " ": !onButton && (() => sheet.activate(sheet.active + 1)),
    "/": () => sheet.find(),
    b: () => study.timed || byId("back").click(),
    c: () => byId("comment").focus(),
  };
  const actions = cover
    ? { enter: cover.button?.endsWith("(Enter)") && cover.go }
    : { ...editing, enter: !onButton && submit, f: () => linked.fit(), p: () => byId("pause").click() };
  const action = actions[key.toLowerCase()];
  if (action) action();
  return Boolean(action) || (!cover && linked.steer(key));
}

const first = await firstPosition();
document.title = byId("title").textContent = study.title;
say("reader", study.reader);
byId("simulated").hidden = !study.simulated;
byId("progress").max = study.total;
byId("comment").maxLength = study.maxComment;
byId("comment").oninput = keepDraft;
byId("back").hidden = study.timed;
byId("back").onclick = () => open(state.trial.position - 1);
byId("next").onclick = save;
byId("pause").onclick = () => update({ paused: true });
byId("button").onclick = () => curtain().go();
document.addEventListener("visibilitychange", () => document.hidden && state.trial && update({ paused: true }));
document.addEventListener("keydown", (event) => pressed(event) && event.preventDefault());
update({ started: first === study.total });
