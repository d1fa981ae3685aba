// The list of a cohort's results.

import { byId, load, make } from "./page.js";
import { verdictCard, VERDICTS } from "./verdict.js";

const { name, entries } = await load("cohort");
const counts = Object.entries(VERDICTS).map(
  ([level, words]) => `${words}: ${entries.filter(({ verdict }) => verdict.level === level).length}`,
);
document.title = byId("title").textContent = name;
byId("counts").textContent = `${counts.join(" · ")}. The worst come first.`;
byId("cohort").append(
  ...entries.map((entry) => verdictCard(entry.verdict, make("a", { href: `${entry.number}/` }, entry.name))),
);
