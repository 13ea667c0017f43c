// Progress and errors, as every page shows them.
import { formatPercent, h, setChildren } from "./dom.js";

// The labels of the form fields for the parameters that the library's messages name in backticks.
export const FIELD_LABELS = {
  title: "Title",
  description: "Description",
  context: "Industry",
  sheet: "Sheet",
  header_row: "Header row",
  separator: "Separator",
  encoding: "Encoding",
  code_column: "Code column",
  title_column: "Title column",
  parent_column: "Parent column",
  description_column: "Description column",
  taxonomy: "Taxonomy",
  level: "Level",
  by: "Group by",
  period: "Period",
  date_order: "Date order",
  weight: "Weight",
  decimal: "Decimal mark",
};
// Advice that only applies to the command or the library, and its replacement.
const ADVICE_REPLACEMENTS = [
  [/^A string is the text of a résumé.*/, "That is the name of a file. Drop in the file, or paste its text."],
  [/ when you show or install the taxonomy/g, ""],
  [/(, or|\. Or) choose [\w ]+ with --from and --to .*?Crosswalk\.load/g, ""],
  [/Choose one with --crosswalk-sheet .*?Crosswalk\.load/g, "Save the one to read as a file of its own"],
];

/** Rewrite a message from the server in terms of the pages' fields. */
export function formatMessage(message) {
  const text = ADVICE_REPLACEMENTS.reduce((result, entry) => result.replace(...entry), message);
  return text.replace(/`(\w+)`/g, (_, name) => `“${FIELD_LABELS[name] ?? name}”`);
}

/** Render `error.message`, and a button that calls `onretry` if it is given. */
export function renderError(error, onretry, retryLabel = "Try again") {
  return h(
    ".failure",
    h("p.error", { role: "alert" }, error.message),
    onretry && h("button", { type: "button", onclick: () => onretry() }, retryLabel),
  );
}

/** Create a labelled progress bar. `update(text, fraction)` makes it indeterminate if `fraction` is 0. */
export function createProgressBar() {
  const label = h("small");
  const bar = h("progress");
  const update = (text, fraction) => {
    setChildren(label, text, fraction > 0 && ` · ${formatPercent(fraction)}`);
    bar.ariaLabel = text;
    if (fraction > 0) bar.value = fraction;
    else bar.removeAttribute("value");
  };
  return { element: h(".job-progress", bar, label), update };
}
