// What all pages share: building elements, asking the server, and saying what went wrong.

export const byId = (id) => document.getElementById(id);

/** An element. Strings among `children` become text nodes, so users' text is never read as markup. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Set an element's text, and hide it if there is none. */
export function say(id, text) {
  Object.assign(byId(id), { textContent: text || "", hidden: !text });
}

/**
 * The server's answer, as "json" or as a "blob", which is null if empty.
 * Otherwise throws an error in words, with the server's `status`, or 0 where it was not reached.
 */
export async function request(url, { as = "json", ...options } = {}) {
  let response, body;
  try {
    response = await fetch(url, options);
    body = response.status === 204 ? null : await response[response.ok ? as : "text"]();
  } catch {
    response = null;
  }
  if (response?.ok) return body;
  if (response && ![502, 504].includes(response.status))
    throw Object.assign(new Error(body), { status: response.status });
  const cause = navigator.onLine ? "it has stopped, or the connection is cut" : "this device is offline";
  throw Object.assign(new Error(`The server cannot be reached: ${cause}.`), { status: 0 });
}

/** The one message over a page's images. Without an `error`, it goes away. */
export function showError(error, advice, ...controls) {
  const banner =
    byId("error") ?? document.querySelector("main").appendChild(make("div", { id: "error", role: "alert" }));
  const text = error ? `${error.message} ${advice ?? ""}`.trim() : "";
  if (banner.firstChild?.textContent !== text) banner.replaceChildren(make("p", {}, text), ...controls);
  banner.hidden = !error;
}

/** What a page is built from. Waits for it, for as long as the server is away. */
export async function load(url) {
  for (;;) {
    try {
      const content = await request(url);
      showError(null);
      return content;
    } catch (error) {
      showError(error, "Trying again.");
      await new Promise((resolve) => setTimeout(resolve, 2000));
    }
  }
}

/** Whether keys now write text, so that none is a shortcut. */
export const isTyping = (target) => target.matches("textarea, input:is([type=text], [type=search], [type=number])");
