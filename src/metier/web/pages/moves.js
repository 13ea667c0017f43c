// Suggested moves, with filters that persist across occupations, and the path to another occupation.
import {
  dropStaleResponses,
  formatCount,
  formatDollars,
  formatNumber,
  h,
  renderSelect,
  setChildren,
} from "./dom.js";
import { renderBadge, renderCheckbox, renderChips } from "./components.js";
import { renderError } from "./feedback.js";

const filters = { by: "advice", into: false, higher_pay: false, no_barriers: false, max_zone_rise: "" };

export function renderMovesCard(occupation, fetchCareers, buildLink) {
  const list = h(".suggestions");
  const heading = h("h2", "Suggested moves");
  const refreshMoves = dropStaleResponses(
    () => {
      const { by, into, no_barriers, higher_pay, max_zone_rise } = filters;
      const limits = {
        higher_pay: occupation.median_wage && higher_pay,
        max_zone_rise: occupation.job_zone && max_zone_rise,
      };
      return fetchCareers("moves", {
        occupation: occupation.code,
        by,
        into,
        barriers: !no_barriers,
        ...limits,
      });
    },
    ({ basis, moves }) => {
      setChildren(heading, filters.into ? "Who could move into it" : "Suggested moves");
      const rows = moves.length
        ? renderMoves(moves, filters.into ? "source" : "target", buildLink)
        : h("p.muted", "No move fits these filters.");
      setChildren(list, rows, h("p.footnote", `These suggestions ignore a person's own skills. ${basis}`));
    },
    (error) => setChildren(list, renderError(error, refreshMoves)),
  );
  const onchange = ({ target }) => {
    filters[target.name] = target.type === "checkbox" ? target.checked : target.value;
    refreshMoves();
  };
  const renderFilterCheckbox = (name, label) => renderCheckbox(label, { name, checked: filters[name] });
  const renderFilterSelect = (name, label, options) =>
    h("label.check", label, renderSelect(name, options, filters[name]));
  const zones = [
    ["", "any"],
    ["0", "no more"],
    ["1", "one zone more"],
  ];
  const controls = h(
    ".row.filters",
    { onchange },
    occupation.median_wage && renderFilterCheckbox("higher_pay", "Higher pay"),
    renderFilterCheckbox("no_barriers", "No barriers"),
    renderFilterCheckbox("into", "Into this occupation"),
    occupation.job_zone && renderFilterSelect("max_zone_rise", "Preparation", zones),
    renderFilterSelect("by", "Rank by", ["advice", "likelihood", "similarity"]),
  );
  refreshMoves();
  return h("section.card", h(".row.between", heading, controls), list);
}

/** With `destination`, the card finds that path at once and scrolls into view. */
export function renderPathCard(occupation, fetchCareers, buildLink, destination) {
  const steps = h("div", { "aria-live": "polite" });
  const refreshPath = dropStaleResponses(
    () => {
      setChildren(steps);
      const { end, higher_pay, no_barriers } = Object.fromEntries(new FormData(form));
      return fetchCareers("path", { start: occupation.code, end, higher_pay, barriers: !no_barriers });
    },
    ({ moves }) => {
      const summary = h("p.muted", `${formatCount(moves.length, "step")} from `, h("bdi", occupation.title));
      setChildren(steps, summary, h(".steps", renderMoves(moves, "target", buildLink)));
    },
    (error) => setChildren(steps, renderError(error)),
  );
  const endInput = h("input", {
    name: "end",
    value: destination,
    required: true,
    maxlength: 300,
    placeholder: "A job title or a code",
    "aria-label": "Destination",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    refreshPath();
  };
  const renderLimit = (name, label) =>
    renderCheckbox(label, { name, onchange: () => endInput.value && refreshPath() });
  const limits = h(
    ".row.filters",
    occupation.median_wage && renderLimit("higher_pay", "A raise at each step"),
    renderLimit("no_barriers", "Avoid barriers"),
  );
  const search = h(".row.search-form", endInput, h("button", "Find a path"));
  const form = h("form.row", { onsubmit }, limits, search);
  const card = h("section.card.career-path", h(".row.between", h("h2", "Path to another job"), form), steps);
  if (destination) refreshPath().then(() => card.scrollIntoView());
  return card;
}

function renderMoves(moves, side, buildLink) {
  return h(
    "ol.moves",
    moves.map((move) => renderMove(move, side, buildLink)),
  );
}

/** Render the title, code, employment, job zone and barrier of the `side` occupation of a move or match. */
export function renderOccupationSummary(move, side, href) {
  const employment = move[`${side}_employment`];
  const zones =
    move.job_zone_change != null &&
    `job zone ${move.job_zone_change ? `${move.source_job_zone} to ` : ""}${move.target_job_zone}`;
  const details = [move[`${side}_code`], employment && `${formatNumber(employment)} jobs`, zones];
  return [
    h("a.title", { href }, h("bdi", move[`${side}_title`])),
    h("small", details.filter(Boolean).join(" · ")),
    move.barrier && h("small.barrier", `Barrier: ${move.barrier}`),
  ];
}

export function renderWageChange({ median_wage_change: change }) {
  if (change == null) return null;
  return change < 0
    ? renderBadge(`−${formatDollars(-change)}`, "bad")
    : renderBadge(`+${formatDollars(change)}`, "good");
}

function renderMove(move, side, buildLink) {
  const medianWage = move[`${side}_median_wage`];
  const shared = [...move.shared_skills, ...move.shared_activities];
  return h(
    "li",
    h("div", renderOccupationSummary(move, side, buildLink(move[`${side}_code`]))),
    h(
      "div",
      medianWage && [
        h("h3", "Median pay"),
        formatDollars(medianWage),
        side === "source" && move.target_median_wage && ` to ${formatDollars(move.target_median_wage)}`,
        " ",
        renderWageChange(move),
      ],
    ),
    h(
      "div",
      h("h3", "In common"),
      shared.length
        ? renderChips(shared, "good")
        : h("small", move.shared_group ? `Same group: ${move.shared_group}` : "Little of the work"),
    ),
    h("div", move.to_learn.length > 0 && [h("h3", "To learn"), renderChips(move.to_learn, "warn")]),
  );
}
