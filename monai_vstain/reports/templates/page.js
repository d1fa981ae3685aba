const dialog = document.querySelector("dialog");

function enlarge(...parts) {
  dialog.lastElementChild.replaceChildren(...parts);
  if (!dialog.open) dialog.showModal();
}

document.addEventListener("click", ({ target }) => {
  const opened = target.closest("[data-opens]");
  if (target === dialog) dialog.close();
  else if (opened) enlarge(document.getElementById(opened.dataset.opens).content.cloneNode(true));
  else if (target.matches("[data-copies]")) {
    getSelection().selectAllChildren(target.previousElementSibling);
    navigator.clipboard?.writeText(target.previousElementSibling.textContent);
  } else if (target.matches("img")) {
    const whole = target.cloneNode();
    whole.width = target.naturalWidth * Math.ceil(512 / target.naturalWidth);
    enlarge(Object.assign(document.createElement("p"), { textContent: target.alt }), whole);
  }
});

// Paper cannot be unfolded.
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((folded) => (folded.open = true)));
