// The Résumé page: the occupations that fit a pasted or uploaded résumé, with matched and missing skills.
import { postJson } from "./api.js";
import {
  dropStaleResponses,
  formatCount,
  formatDollars,
  h,
  renderField,
  revealElement,
  setChildren,
} from "./dom.js";
import { buildCareersLink, createTaxonomySelector } from "./careers.js";
import {
  renderCheckbox,
  renderChips,
  renderDropZone,
  renderEmptyState,
  renderNodeLabel,
} from "./components.js";
import { renderError } from "./feedback.js";
import { renderOccupationSummary, renderWageChange } from "./moves.js";

const EXAMPLE = `Experience
Certified Nursing Assistant, Lakeside Care Home, 2021 to present
- Took vital signs, and helped residents with bathing and meals
Cashier, Corner Market, 2018 to 2021

Skills
CPR, phlebotomy, patient care, medical records`;

// Kept only in memory, so that the matches are still there after following a link and going back.
const draft = { text: "", taxonomy: undefined, higher_pay: false, barriers: true };

export function showResumePage({ root, catalogue }) {
  const selector = createTaxonomySelector(catalogue, draft.taxonomy);
  // Browsers save autocompleted fields to disk, and some spelling checkers send text to their vendor.
  const privacyAttributes = { autocomplete: "off", spellcheck: "false" };
  const textInput = h("textarea", { rows: 7, required: true, ...privacyAttributes }, draft.text);
  const higherPayField = renderCheckbox("Higher pay", { checked: draft.higher_pay });
  const noBarriersField = renderCheckbox("No barriers", { checked: !draft.barriers });
  const result = h("div");
  const status = h("p.muted", { role: "status" });
  const clearResult = () => [result, status].forEach((element) => setChildren(element));
  const showError = (error) => revealElement(setChildren(result, renderError(error)));
  const refreshMatches = dropStaleResponses(
    async () => {
      clearResult();
      Object.assign(draft, {
        text: textInput.value,
        taxonomy: selector.select.value,
        higher_pay: higherPayField.control.checked,
        barriers: !noBarriersField.control.checked,
      });
      return draft.text ? (await postJson("careers/matches", draft)).matches : null;
    },
    (matches) => {
      if (!matches) return;
      setChildren(status, `Found ${formatCount(matches.length, "occupation")}.`);
      revealElement(setChildren(result, renderMatches(matches, draft.taxonomy)));
    },
    showError,
  );
  const matchText = (text) => {
    textInput.value = text;
    refreshMatches();
  };
  const matchFile = dropStaleResponses(
    (file) => {
      clearResult();
      return readResume(file, catalogue.limits.resume_bytes);
    },
    matchText,
    showError,
  );
  const onsubmit = (event) => {
    event.preventDefault();
    refreshMatches();
  };
  const renderTextButton = (label, text) =>
    h("button", { type: "button", onclick: () => matchText(text) }, label);
  const form = h(
    "form.card",
    { onsubmit },
    h(
      ".columns",
      renderField("Résumé or list of skills", textInput),
      h(
        ".upload",
        renderDropZone("Drop a résumé here, or choose one", "PDF, Word (.docx) or text", matchFile),
        h("p.footnote", "The server stores and logs nothing of it. Names, gender and age are not scored."),
      ),
    ),
    h(
      ".row",
      h("button.primary", "Find matches"),
      renderTextButton("Try an example", EXAMPLE),
      renderTextButton("Clear", ""),
      h(".row.filters", { onchange: refreshMatches }, higherPayField, noBarriersField),
      status,
    ),
  );
  setChildren(
    root,
    h(".heading", h("h1", "Match a résumé"), h(".row", { onchange: refreshMatches }, selector.element)),
    h(".list", form, result),
  );
  if (draft.text) refreshMatches();
  else textInput.focus();
}

async function readResume(file, maxBytes) {
  if (file.size > maxBytes)
    throw new Error(`${file.name} is larger than ${maxBytes / 2 ** 20} MB, the limit for a résumé.`);
  return (await postJson("careers/resume-text", file)).text;
}

function renderMatches(matches, taxonomy) {
  if (!matches.length) return renderEmptyState("No matches", "No occupation fits these filters.");
  const [{ source_code: code, source_title: title }] = matches;
  const basis = code
    ? ["The latest job was read as ", renderNodeLabel({ code, title }), "."]
    : "No job title was recognised, so the skills decide.";
  return h(
    "section.card",
    h("h2", "Occupations that fit"),
    h("p.muted", basis),
    h(
      "ol.moves",
      matches.map((match) => renderMatch(match, taxonomy)),
    ),
    h("p.footnote", "These are suggestions for the person, and are not validated for screening applicants."),
  );
}

function renderMatch(match, taxonomy) {
  const { source_code, target_code, target_median_wage } = match;
  const isMove = source_code && source_code !== target_code;
  const renderSkills = (heading, skills, tone) =>
    h("div", skills.length > 0 && [h("h3", heading), renderChips(skills, tone)]);
  const pathLinkAttributes = {
    href: buildCareersLink(source_code, taxonomy, target_code),
    "aria-label": `Find a path to ${match.target_title}`,
  };
  return h(
    "li",
    h(
      "div",
      renderOccupationSummary(match, "target", buildCareersLink(target_code, taxonomy)),
      isMove && h("small", h("a", pathLinkAttributes, "Find a path")),
    ),
    h(
      "div",
      target_median_wage && [h("h3", "Median pay"), formatDollars(target_median_wage), " "],
      isMove && renderWageChange(match),
      h("small", match.target_preparation),
    ),
    renderSkills("Has", match.matched_skills, "good"),
    renderSkills("To learn", match.missing_skills, "warn"),
  );
}
