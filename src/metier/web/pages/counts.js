// The counts by occupation of a coded file: a bar chart for each group, and its downloads.
import { encodePath, getJson } from "./api.js";
import {
  dropStaleResponses,
  formatNumber,
  formatPercent,
  h,
  renderField,
  renderSelect,
  setChildren,
} from "./dom.js";
import { renderNodeLabel } from "./components.js";
import { FIELD_LABELS, renderError } from "./feedback.js";
import { TABLE_FORMATS, describeCoding, renderDownloadMenu } from "./reviews.js";

const UNGROUPED_BAR_COUNT = 20;
const GROUPED_BAR_COUNT = 8;
const BAR_COUNT_GROWTH = 5;
const MAX_BAR_COUNT = 10000;
const CAVEAT = "Undecided rows count under their best code, so the counts include coding errors.";
const DATE_ORDERS = [
  ["dmy", "day, month, year"],
  ["mdy", "month, day, year"],
  ["ymd", "year, month, day"],
];
const DECIMAL_MARKS = [
  [".", "point"],
  [",", "comma"],
];

export function showCounts(root, review) {
  const path = encodePath`code-reviews/${review.id}/counts`;
  const form = h("form.grid", { onchange: () => refreshCounts() });
  const result = h("div");
  let options;
  const readForm = () => {
    const { by, period, level, weight, date_order, decimal } = Object.fromEntries(new FormData(form));
    options = { level, weight, date_order, decimal, by: by && period ? `${by}:${period}` : by };
    const visibility = { period: by, date_order: by && period, decimal: weight };
    for (const control of form.elements)
      control.parentNode.hidden = control.name in visibility && !visibility[control.name];
  };
  const refreshCounts = dropStaleResponses(
    async (barCount) => {
      readForm();
      result.ariaBusy = "true";
      const top = barCount ?? (options.by ? GROUPED_BAR_COUNT : UNGROUPED_BAR_COUNT);
      return { top, ...(await getJson(path, { ...options, top })) };
    },
    (summary) => {
      if (!form.firstChild) setChildren(form, renderOptionFields(summary));
      readForm();
      const showMore = () => refreshCounts(Math.min(summary.top * BAR_COUNT_GROWTH, MAX_BAR_COUNT));
      const hasMore = summary.groups.some((group) => group.counts.length < group.occupation_count);
      setChildren(
        result,
        renderCharts(summary.groups, options),
        hasMore && h("p", h("button", { onclick: showMore }, "Show more occupations")),
        h("p.footnote", `${describeCoding(review)}. ${CAVEAT}`),
      ).ariaBusy = "false";
    },
    (error) => (setChildren(result, renderError(error, refreshCounts)).ariaBusy = "false"),
  );
  const buildEntry = ([format, label]) => [label, `${path}/download`, () => ({ ...options, format })];
  const downloads = renderDownloadMenu([
    ...Object.entries(TABLE_FORMATS).map(buildEntry),
    buildEntry(["html", "Report with charts"]),
  ]);
  const reviewLink = h("a.button", { href: encodePath`#/codes/${review.id}` }, "Review");
  setChildren(
    root,
    h(".heading", h("h1", "Counts in ", h("bdi", review.name)), h(".row", reviewLink, downloads)),
    h("section.card", form, result),
  );
  refreshCounts();
}

function renderOptionFields({ level, levels, columns }) {
  const optionsByName = {
    level: levels,
    by: [["", "(none)"], ...columns],
    period: [["", "(not dates)"], "month", "quarter", "year"],
    date_order: [["", "automatic"], ...DATE_ORDERS],
    weight: [["", "(none)"], ...columns],
    decimal: [["", "automatic"], ...DECIMAL_MARKS],
  };
  return Object.entries(optionsByName).map(([name, options]) =>
    renderField(FIELD_LABELS[name], renderSelect(name, options, name === "level" ? level : "")),
  );
}

/** Render a table with bars for each group. The bars show shares, on one scale for all groups. */
function renderCharts(groups, { by, weight }) {
  const maxShare = Math.max(...groups.map((group) => group.counts[0].share));
  const formatTotal = weight
    ? (value) => value.toLocaleString("en", { maximumFractionDigits: 2 })
    : formatNumber;
  const renderRow = ({ occupation_code: code, occupation_title: title, count, share }) =>
    h(
      "tr",
      h(
        "th",
        { scope: "row" },
        code ? renderNodeLabel({ code, title }) : title,
        h(`span.chart-bar.${code ? "accent" : "plain"}`, { "--fraction": share / maxShare || 0 }),
      ),
      h("td", formatTotal(count)),
      h("td", share == null ? "–" : formatPercent(share)),
    );
  const headings = ["Occupation", weight ? "Weight" : "Rows", "Share"];
  const renderChart = ({ name, total, counts }) =>
    h(
      "table.chart",
      h(
        "caption",
        h("bdi", by ? name || "(empty)" : "All rows"),
        " ",
        h("small", `${formatTotal(total)} in all`),
      ),
      h(
        "thead",
        h(
          "tr",
          headings.map((heading) => h("th", { scope: "col" }, heading)),
        ),
      ),
      h("tbody", counts.map(renderRow)),
    );
  return h(".charts", groups.map(renderChart));
}
