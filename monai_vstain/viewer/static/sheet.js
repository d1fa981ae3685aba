// The questions of one trial, answered by mouse or by digits.

import { make } from "./maps.js";

const MAX_BUTTONS = 9;

export class Sheet {
  /** Asks each of `questions` about each of the `judged` images. `choices` are those given earlier, if any. */
  constructor(element, questions, judged, choices, onchange) {
    this.choices = choices ?? judged.map(() => questions.map(() => null));
    this.onchange = onchange;
    this.rows = judged.flatMap((letter, image) => questions.map((question, n) => ({ letter, image, n, ...question })));
    element.replaceChildren(...this.rows.map((row, index) => this.build(row, index)));
    element.scrollTop = 0;
    this.activate(0);
  }

  get complete() {
    return this.choices.flat().every((choice) => choice !== null);
  }

  build(row, index) {
    const text = make("b", {}, row.letter ? `Image ${row.letter}: ${row.text}` : row.text);
    row.element = make("div", { className: "question stack", role: "group", ariaLabel: text.textContent }, text);
    if (row.options.length > MAX_BUTTONS) {
      row.list = make(
        "select",
        { size: Math.min(row.options.length, 14), ariaLabel: row.text },
        ...row.options.map((option) => make("option", {}, option)),
      );
      row.list.onchange = () => this.choose(index, row.list.selectedIndex);
      row.element.append(row.list, make("span", { className: "faint" }, "Type to find a choice; Esc leaves the list."));
      return row.element;
    }
    const key = (n) => make("kbd", {}, `${row.digits[n]}`);
    const button = (option, n) =>
      make("button", { className: "row", onclick: () => this.choose(index, n) }, key(n), option);
    const words = row.options.flatMap((option) => option.split(" "));
    const compact = this.rows.length > 2 && row.options.length <= 4 && words.every((word) => word.length <= 12);
    row.buttons = row.options.map(button);
    row.element.append(make("div", { className: compact ? "options compact" : "options" }, ...row.buttons));
    return row.element;
  }

  press(digit) {
    const option = this.rows[this.active].digits.indexOf(digit);
    if (option >= 0) this.choose(this.active, option);
  }

  choose(index, option) {
    const row = this.rows[index];
    this.choices[row.image][row.n] = option;
    this.activate(row.list ? index : index + 1);
    this.onchange();
  }

  activate(index) {
    this.active = Math.max(0, Math.min(index, this.rows.length - 1));
    this.rows.forEach((row, n) => {
      const chosen = this.choices[row.image][row.n];
      row.element.classList.toggle("active", n === this.active);
      row.buttons?.forEach((button, option) => (button.ariaPressed = option === chosen));
      if (row.list) row.list.selectedIndex = chosen ?? -1;
    });
    const { element, list } = this.rows[this.active];
    element.scrollIntoView({ block: "nearest" });
    if (list) list.focus();
    else document.activeElement.blur();
  }

  activateFirstOpen() {
    this.activate(this.choices.flat().indexOf(null));
  }
}
