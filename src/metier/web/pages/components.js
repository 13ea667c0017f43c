// UI components that several pages share.
import { formatDollars, formatNumber, formatPercent, h } from "./dom.js";

export const STATUSES = {
  coded: ["Coded", "good"],
  override: ["Override", "good"],
  broader: ["Broader group", "warn"],
  review: ["Unsure", "warn"],
  no_match: ["No match", "bad"],
  not_working: ["Not working", "plain"],
  empty: ["Empty", "plain"],
};

export const renderBadge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const renderKey = (text) => h("kbd", { "aria-hidden": "true" }, text);
export const renderNodeLabel = (node) => [h("span.code", node.code), " ", h("bdi", node.title)];
/** Join `texts` with dots, each isolated so that a right-to-left one does not reorder its neighbours. */
export const renderTextList = (texts = []) =>
  texts.map((text, index) => [index > 0 && " · ", h("bdi", text)]);
export const renderCheckbox = (label, attributes) =>
  h("label.check", h("input", { type: "checkbox", ...attributes }), label);
export const renderEmptyState = (heading, text, ...contents) =>
  h("section.card.finished", h("h2", heading), h("p.muted", text), contents);
export const renderChips = (texts, tone = "neutral") =>
  h(
    ".chips",
    texts.map((text) => h(`bdi.chip.${tone}`, text)),
  );
export const renderSection = (heading, ...contents) => h(".section", h("h3", heading), contents);
export const renderMeter = (fraction) =>
  h("span.meter", h("span.bar", { "--fraction": fraction }), h("span", formatPercent(fraction)));
export const getCandidates = (answer) => [answer, ...answer.alternatives].filter((node) => node.code);

/** Render each term with the percentage points of confidence that its removal costs. */
export function renderEvidence(terms) {
  const renderTerm = ({ text, effect }) => {
    const points = Math.round(effect * 100);
    const tone = points >= 5 ? "good" : points <= -5 ? "bad" : "plain";
    return h(`span.chip.${tone}`, h("bdi", text), h("small", `${points < 0 ? "−" : "+"}${Math.abs(points)}`));
  };
  const title = "The points of confidence that the first candidate loses without each word";
  return h(".chips.evidence", { title }, terms.map(renderTerm));
}

export function renderPath(nodes) {
  const renderAncestor = (node, depth) =>
    h(
      "li",
      { "--depth": depth },
      h("span", renderNodeLabel(node)),
      node.confidence != null && renderMeter(node.confidence),
    );
  return h("ol.path", nodes.map(renderAncestor));
}

/** Render a response of `codes/{code}`. */
export function renderProfile(node) {
  const statistics = [
    node.employment && `${formatNumber(node.employment)} jobs`,
    node.median_wage && `median pay ${formatDollars(node.median_wage)}`,
  ].filter(Boolean);
  return [
    h("h2", renderNodeLabel(node)),
    statistics.length > 0 && h("p.muted", statistics.join(" · ")),
    node.description && h("p.prose", { tabindex: 0 }, node.description),
    node.path.length > 1 && renderSection("Belongs to", renderPath(node.path.slice(0, -1))),
    node.titles.length > 0 && renderSection("Titles", h("p", renderTextList(node.titles.slice(0, 14)))),
    node.keywords.length > 0 && renderSection("Skills and duties", renderChips(node.keywords.slice(0, 12))),
    node.children.length > 1 &&
      renderSection(
        "Includes",
        h(
          "ul.plain-list",
          node.children.map((node) => h("li", renderNodeLabel(node))),
        ),
      ),
  ];
}

export function renderDropZone(label, hint, onfile) {
  const onchange = () => {
    if (input.files[0]) onfile(input.files[0]);
    input.value = "";
  };
  const input = h("input.visually-hidden", { type: "file", onchange });
  const createDragHandler = (isOver) => () => zone.classList.toggle("over", isOver);
  const ondrop = (event) => {
    createDragHandler(false)();
    if (event.dataTransfer.files[0]) onfile(event.dataTransfer.files[0]);
  };
  const events = { ondragover: createDragHandler(true), ondragleave: createDragHandler(false), ondrop };
  const zone = h("label.drop", events, input, h("strong", label), h("span.muted", hint));
  return zone;
}
