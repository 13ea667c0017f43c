// DOM construction and formatting. Strings become text nodes or attribute values, never markup.

function initializeElement(element, classes, contents) {
  element.classList.add(...classes);
  const hasAttributes = contents[0]?.constructor === Object;
  for (const [name, value] of Object.entries(hasAttributes ? contents.shift() : {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, contents);
}

/** Hyperscript element builder: `h("p.note", {title}, "text", child)`. Skips null, false and "". */
export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  // Typed text takes the direction of its own script.
  if (tag === "input" || tag === "textarea") element.dir = "auto";
  return initializeElement(element, classes, contents);
}

export function svg(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  return initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, contents);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const renderField = (label, control) => h("label.field", h("span", label), control);

/** Each of `options` is a value or a [value, label] pair. */
export function renderSelect(name, options, selectedValue, onchange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const optionElements = pairs.map(([value, label]) =>
    h("option", { value, selected: value === selectedValue }, label),
  );
  return h("select", { name, onchange }, optionElements);
}

/** Render a form that disables its button while `submit(fields)` runs, and displays any error. */
export function renderForm(submit, ...contents) {
  const errorElement = h("p.error", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    const button = event.submitter ?? {};
    button.disabled = true;
    setChildren(errorElement);
    await submit(Object.fromEntries(new FormData(event.target))).catch((submitError) =>
      setChildren(errorElement, submitError.message),
    );
    button.disabled = false;
  };
  return h("form", { onsubmit }, contents, errorElement);
}

/** Wrap `loader` so that only its most recent call reaches `onresult` or `onerror`. */
export function dropStaleResponses(loader, onresult, onerror = (error) => showNotice(error.message, true)) {
  let latestCallId = 0;
  return async (...args) => {
    const callId = ++latestCallId;
    try {
      const result = await loader(...args);
      if (callId === latestCallId) await onresult(result);
    } catch (error) {
      if (callId === latestCallId) onerror(error);
    }
  };
}

/** Scroll to `element` unless it starts in the upper three quarters of the viewport. */
export function revealElement(element) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > 0.75 * innerHeight) element.scrollIntoView();
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let noticeTimer;
export function showNotice(message, isError = false) {
  const notice = setChildren(document.getElementById("notice"), message);
  notice.className = isError ? "failed" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => setChildren(notice), isError ? 10000 : 3500);
}

/** Show a modal dialog. Resolves to the entered text, true if it has no input, or null if cancelled. */
export function showDialog(heading, text, confirmLabel, inputAttributes) {
  const inputElement =
    inputAttributes && h("input", { required: true, "aria-label": heading, ...inputAttributes });
  const cancelButton = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h(".row.end", cancelButton, h("button.primary", { value: "yes" }, confirmLabel));
  const dialog = h(
    "dialog",
    { "aria-labelledby": "dialog-heading" },
    h(
      "form",
      { method: "dialog" },
      h("h2", { id: "dialog-heading" }, heading),
      h("p.muted", text),
      inputElement,
      buttons,
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? (inputElement ? inputElement.value.trim() : true) : null);
    }),
  );
}

export const formatNumber = (value) => Math.round(value).toLocaleString("en");
export const formatDollars = (value) => `$${formatNumber(value)}`;
export const formatCount = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
export const formatPercent = (fraction) =>
  fraction > 0 && fraction < 0.005
    ? "<1%"
    : fraction >= 0.995 && fraction < 1
      ? ">99%"
      : `${Math.round(fraction * 100)}%`;
export const formatTimestamp = (timestamp) =>
  new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
