// A review's decisions, newest first, with a search box. Clicking one reopens its item.
import { encodePath, getJson } from "./api.js";
import { dropStaleResponses, formatTimestamp, h, setChildren } from "./dom.js";
import { renderError } from "./feedback.js";

const INITIAL_COUNT = 8;
const PAGE_SIZE = 50;

/** `describeDecision(item)` returns `{subject, outcome}`. Call `refresh()` after each change. */
export function createDecisionList(reviewId, describeDecision, onopen) {
  const rows = h("div");
  const footer = h("div");
  let rowCount = 0;
  const renderRow = (item) => {
    const { subject, outcome } = describeDecision(item);
    const author = h(
      "small",
      { title: formatTimestamp(item.decision.decided_at) },
      h("bdi", item.decision.reviewer),
    );
    const onclick = () => onopen(item.number);
    return h("button.quiet.decision", { onclick }, h("span", h("bdi", subject)), h("span", outcome), author);
  };
  const loadPage = dropStaleResponses(
    async (skip, limit) => {
      const query = { q: searchInput.value, skip, limit: limit + 1 };
      const items = await getJson(encodePath`reviews/${reviewId}/items`, query);
      return { skip, items: items.slice(0, limit), hasMore: items.length > limit };
    },
    ({ skip, items, hasMore }) => {
      if (!skip) setChildren(rows);
      rows.append(...items.map(renderRow));
      rowCount = skip + items.length;
      element.hidden = !rowCount && !searchInput.value;
      const moreButton = h("button", { onclick: () => loadPage(rowCount, PAGE_SIZE) }, "Show more");
      setChildren(footer, hasMore && moreButton, !rowCount && h("p.muted", "No decision matches."));
    },
    (error) => {
      element.hidden = false;
      setChildren(footer, renderError(error, refresh));
    },
  );
  const refresh = () => loadPage(0, INITIAL_COUNT);
  const searchInput = h("input", {
    type: "search",
    maxlength: 200,
    placeholder: "Text, code or reviewer",
    "aria-label": "Search the decisions",
    oninput: refresh,
    onkeydown: (event) => event.key === "Escape" && searchInput.blur(),
  });
  const heading = h(".row.between", h("h2.overline", "Decisions"), searchInput);
  const element = h("section.recent", { hidden: true }, heading, rows, footer);
  return { element, refresh };
}
