// How a verdict looks, wherever it is shown.

import { make } from "./page.js";

export const VERDICTS = { ok: "OK", review: "Review", unknown: "Verdict unknown" };

export const verdictBadge = ({ level, reason }) =>
  make("span", { className: `badge ${level}`, title: reason }, VERDICTS[level]);

/** The verdict on `subject`, an element, with its reason and the model's measured quality. */
export function verdictCard(verdict, subject) {
  return make(
    "section",
    { className: `verdict stack ${verdict.level}` },
    make("div", { className: "row" }, verdictBadge(verdict), subject),
    verdict.quality.length && make("p", {}, make("b", {}, verdict.quality.join(" "))),
    make("p", {}, verdict.reason),
  );
}
