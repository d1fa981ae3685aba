// The questions of one trial, answered by mouse or by digits.

import { make } from "./page.js";

const MAX_SHORT_LIST = 9;
const NUMBER_MS = 1200;

export class Sheet {
  /** `asked` holds the questions on each image, and `choices` the options that are chosen; `onchange` gets new ones. */
  constructor(element, asked, choices, onchange) {
    this.choices = structuredClone(choices);
    this.onchange = onchange;
    this.rows = asked.flatMap((questions, image) => questions.map((question, n) => ({ image, n, ...question })));
    element.replaceChildren(...this.rows.map((row, index) => this.build(row, index)));
    element.scrollTop = 0;
    this.activate(0);
  }

  get complete() {
    return this.choices.flat().every((choice) => choice !== null);
  }

  build(row, index) {
    const text = make("b", {}, row.letter ? `Image ${row.letter}: ${row.text}` : row.text);
    const key = (n) => make("kbd", {}, `${row.digits[n]}`);
    const button = (option, n) =>
      make("button", { className: "row", onclick: () => this.choose(index, n) }, key(n), option);
    const words = row.options.flatMap((option) => option.split(" "));
    const compact = this.rows.length > 2 && row.options.length <= 4 && words.every((word) => word.length <= 12);
    row.buttons = row.options.map(button);
    if (row.options.length > MAX_SHORT_LIST) row.finder = this.buildFinder(row);
    const options = make(
      "div",
      { className: `options ${compact ? "compact" : row.finder ? "long" : ""}` },
      ...row.buttons,
    );
    const about = { className: "question stack", role: "group", ariaLabel: text.textContent };
    return (row.element = make("div", about, text, row.finder, options));
  }

  buildFinder(row) {
    const finder = make("input", { type: "search", placeholder: "Find a choice (/)", ariaLabel: "Find a choice" });
    finder.oninput = () =>
      row.options.forEach(
        (text, n) => (row.buttons[n].hidden = !text.toLowerCase().includes(finder.value.toLowerCase())),
      );
    finder.onkeydown = ({ key }) => {
      if (key === "Enter" && finder.value) row.buttons.find((button) => !button.hidden)?.click();
    };
    return finder;
  }

  /** In a long list, digits in quick succession are one number. */
  press(digit) {
    const row = this.rows[this.active];
    const follows = row.finder && performance.now() - row.pressedAt < NUMBER_MS;
    row.typed = follows && row.digits.includes(row.typed * 10 + digit) ? row.typed * 10 + digit : digit;
    row.pressedAt = performance.now();
    if (row.digits.includes(row.typed)) this.choose(this.active, row.digits.indexOf(row.typed));
  }

  find() {
    this.rows[this.active].finder?.select();
  }

  choose(index, option) {
    const row = this.rows[index];
    this.choices[row.image][row.n] = option;
    if (row.finder) Object.assign(row.finder, { value: "" }).oninput();
    row.buttons[option].scrollIntoView({ block: "nearest" });
    this.activate(row.finder ? index : index + 1);
    this.onchange(this.choices);
  }

  activate(index) {
    this.active = Math.max(0, Math.min(index, this.rows.length - 1));
    this.rows.forEach((row, n) => {
      row.element.classList.toggle("active", n === this.active);
      row.buttons.forEach((button, option) => (button.ariaPressed = option === this.choices[row.image][row.n]));
    });
    this.rows[this.active].element.scrollIntoView({ block: "nearest" });
    document.activeElement.blur();
  }

  activateFirstOpen() {
    this.activate(this.choices.flat().indexOf(null));
  }
}
