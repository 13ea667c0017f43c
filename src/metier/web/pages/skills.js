// The Skills page: a posting with the evidence of each skill highlighted.
import { postJson } from "./api.js";
import {
  dropStaleResponses,
  formatCount,
  h,
  renderField,
  renderSelect,
  revealElement,
  setChildren,
} from "./dom.js";
import { renderEmptyState, renderMeter } from "./components.js";
import { renderError } from "./feedback.js";

const EXAMPLE = `Data analyst, supply chain

You will build dashboards in Tableau, write SQL queries and forecast demand.

Requirements
• Python and statistical analysis
• Clear written communication
• No accounting experience is needed

What we offer
• Free Spanish lessons`;
const THRESHOLDS = [0.1, 0.25, 0.5, 0.75].map((fraction) => [fraction, `${fraction * 100}%`]);
const DEFAULT_THRESHOLD = 0.25;

export function showSkillsPage({ root, catalogue }) {
  const textInput = h("textarea", { rows: 7, required: true, placeholder: "Plain text or HTML" });
  const taxonomySelect = renderSelect("taxonomy", catalogue.taxonomies);
  const thresholdSelect = renderSelect("min_confidence", THRESHOLDS, DEFAULT_THRESHOLD);
  const result = h("div");
  const status = h("p.muted", { role: "status" });
  const refreshSkills = dropStaleResponses(
    async () => {
      setChildren(result);
      setChildren(status);
      const body = {
        text: textInput.value,
        taxonomy: taxonomySelect.value,
        min_confidence: Number(thresholdSelect.value),
        plain_text: true,
      };
      return postJson("skills", body);
    },
    ({ text, skills }) => {
      setChildren(status, `Found ${formatCount(skills.length, "skill")}.`);
      const advice = "The text must be in the taxonomy's language. Benefits and negations state no skill.";
      setChildren(
        result,
        skills.length ? renderPosting(text, skills) : renderEmptyState("No skills", advice),
      );
      revealElement(result);
    },
    (error) => setChildren(result, renderError(error, refreshSkills)),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    refreshSkills();
  };
  const showExample = () => {
    textInput.value = EXAMPLE;
    refreshSkills();
  };
  const options = h(
    ".row",
    { onchange: () => textInput.value && refreshSkills() },
    renderField("Taxonomy", taxonomySelect),
    renderField("Lowest confidence", thresholdSelect),
  );
  const actions = h(
    ".row",
    h("button.primary", "Find the skills"),
    h("button", { type: "button", onclick: showExample }, "Try an example"),
    status,
  );
  setChildren(
    root,
    h(".heading", h("h1", "Skills in a posting"), options),
    h(".list", h("form.card", { onsubmit }, renderField("Posting", textInput), actions), result),
  );
  textInput.focus();
}

/** Split `text` at every evidence boundary. Each segment has the `skills` whose evidence covers it. */
function splitAtEvidence(text, skills) {
  // The offsets count code points, and string indices count UTF-16 code units.
  const codePoints = [...text];
  const boundaries = skills.flatMap((skill) => [skill.evidence_start, skill.evidence_end]);
  const offsets = [...new Set([0, ...boundaries, codePoints.length])].sort((a, b) => a - b);
  return offsets.slice(1).map((end, index) => ({
    text: codePoints.slice(offsets[index], end).join(""),
    skills: skills.filter((skill) => skill.evidence_start < end && end <= skill.evidence_end),
  }));
}

/** Render the highlighted text beside the list of skills. A click in either selects in both. */
function renderPosting(text, skills) {
  const skillsByElement = new Map();
  const selectSkills = (selectedSkills, panelToScroll) => {
    for (const [element, elementSkills] of skillsByElement)
      element.ariaCurrent = elementSkills.some((skill) => selectedSkills.includes(skill)) ? "true" : null;
    panelToScroll.querySelector("[aria-current]").scrollIntoView({ block: "nearest" });
  };
  const renderSegment = (segment) => {
    if (!segment.skills.length) return segment.text;
    const title = segment.skills.map((skill) => skill.skill_title).join(" · ");
    const mark = h("mark", { title, onclick: () => selectSkills(segment.skills, list) }, segment.text);
    skillsByElement.set(mark, segment.skills);
    return mark;
  };
  const renderSkill = (skill) => {
    const button = h(
      "button.quiet",
      { onclick: () => selectSkills([skill], posting) },
      h("span.label", h("bdi", skill.skill_title), h("small", h("q", h("bdi", skill.skill_evidence)))),
      renderMeter(skill.skill_confidence),
    );
    skillsByElement.set(button, [skill]);
    return h("li", button);
  };
  const posting = h("p.prose.posting", { tabindex: 0 }, splitAtEvidence(text, skills).map(renderSegment));
  const list = h("ol.skills", skills.map(renderSkill));
  return h(
    ".columns",
    h("section.card", h("h2", "The text"), posting),
    h("section.card", h("h2", "Its skills"), list),
  );
}
