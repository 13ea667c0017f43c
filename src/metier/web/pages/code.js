// The Code page: codes one title as it is typed, or an uploaded file.
import { encodePath, getJson, postJson } from "./api.js";
import {
  dropStaleResponses,
  formatPercent,
  h,
  renderField,
  renderSelect,
  setChildren,
  sleep,
} from "./dom.js";
import { renderError } from "./feedback.js";
import { renderFileCard } from "./file.js";
import {
  STATUSES,
  getCandidates,
  renderBadge,
  renderEvidence,
  renderMeter,
  renderNodeLabel,
  renderPath,
  renderSection,
  renderTextList,
} from "./components.js";

const EXPLAIN_DEBOUNCE_MS = 200;
const EXAMPLES = ["night shift ICU RN", "Sr. Java Dev", "i cut people's hair", "analyst"];
const NO_CODE_MESSAGES = {
  no_match: "Nothing in this text reads as an occupation.",
  not_working: "This says only that the person is not working.",
  empty: "There is no job in this text.",
};

/** With `failedReviewId`, the file card starts with that review's upload and settings. */
export async function showCodePage({ root, catalogue, signal }, failedReviewId) {
  const failedReview = failedReviewId && (await getJson(encodePath`reviews/${failedReviewId}`));
  const modelSelector = createModelSelector(catalogue.models, failedReview?.settings);
  const title = renderTitleCard(modelSelector);
  const file = renderFileCard(modelSelector, catalogue.limits.upload_bytes, signal, failedReview);
  setChildren(
    root,
    h(".heading", h("h1", "Code job titles"), modelSelector.element),
    h(".columns.even", title, file),
  );
  title.querySelector("input").focus();
}

function createModelSelector(models, settings) {
  const levelField = h("span");
  const renderLevels = (level) => {
    const selectedModel = models[modelSelect.selectedIndex];
    setChildren(
      levelField,
      renderField("Level", renderSelect("level", selectedModel.levels, level ?? selectedModel.default_level)),
    );
  };
  const modelSelect = renderSelect(
    "model",
    models.map((entry) => entry.name),
    settings?.model,
    () => renderLevels(),
  );
  renderLevels(settings?.level);
  const element = h(".row", renderField("Taxonomy", modelSelect), levelField);
  return {
    element,
    value: () => ({ model: modelSelect.value, level: levelField.querySelector("select").value }),
  };
}

function renderTitleCard(modelSelector) {
  const title = h("input.large", {
    placeholder: "Type a job title",
    "aria-label": "Job title",
    autocomplete: "off",
  });
  const description = h("textarea", { rows: 4 });
  const context = h("input", { placeholder: "high school, supermarket, …" });
  const result = h(".result", { "aria-live": "polite" });
  const renderExample = (text) =>
    h("button.chip", { onclick: () => ((title.value = text), refreshAnswer()) }, text);
  const examples = renderSection("Try", h(".chips", EXAMPLES.map(renderExample)));
  let currentJob;
  // A model's first use can take a minute. Waiting on one request keeps keystrokes from queueing more.
  const modelLoads = new Map();
  const loadModel = (model) => {
    if (!modelLoads.has(model)) {
      setChildren(result);
      const request = postJson("code", { model });
      modelLoads.set(model, request);
      request.catch(() => modelLoads.delete(model));
    }
    return modelLoads.get(model);
  };

  const refreshAnswer = dropStaleResponses(
    async () => {
      const job = {
        title: title.value,
        description: description.value || null,
        context: context.value || null,
        ...modelSelector.value(),
      };
      currentJob = job;
      if (!job.title.trim() && !job.description) return null;
      await loadModel(job.model);
      if (job !== currentJob) return null;
      return { job, answer: await postJson("code", { ...job, top: 5, all_levels: true }) };
    },
    async (response) => {
      setChildren(result, response ? renderAnswer(response.answer) : examples);
      // Debounce the explanation, which is much slower than the answer.
      await sleep(EXPLAIN_DEBOUNCE_MS);
      if (!response?.answer.code || response.job !== currentJob) return;
      const explanation = await postJson("explain", response.job);
      if (response.job === currentJob) setChildren(result, renderAnswer(response.answer, explanation));
    },
    (error) => setChildren(result, renderError(error, refreshAnswer)),
  );
  modelSelector.element.addEventListener("change", refreshAnswer);
  refreshAnswer();
  const optionalFields = h(
    "details",
    h("summary", "Add a description or an industry"),
    renderField("Description", description),
    renderField("Industry", context),
  );
  return h("section.card", { oninput: refreshAnswer }, h("h2", "One title"), title, optionalFields, result);
}

function renderAnswer(answer, explanation) {
  const status = renderBadge(...STATUSES[answer.status]);
  if (!answer.code) return h(".answer", h("p", status, " ", NO_CODE_MESSAGES[answer.status]));
  const renderCandidate = (entry) =>
    h(
      "li",
      h("span", renderNodeLabel(entry), h("small", renderTextList(explanation?.examples[entry.code]))),
      renderMeter(entry.confidence),
    );
  const likelyCandidates = getCandidates(answer).filter((entry) => entry.confidence >= 0.001);
  return [
    h(
      ".answer",
      h("div", h("span.code", answer.code), h("strong", h("bdi", answer.title))),
      h(".confidence", h("strong", formatPercent(answer.confidence)), status),
    ),
    renderSection("Path", renderPath(answer.path)),
    renderSection("Candidates", h("ol.ranked", likelyCandidates.map(renderCandidate))),
    explanation?.evidence.length > 0 &&
      renderSection("What each word adds", renderEvidence(explanation.evidence)),
    h("p.footnote", `Model: ${answer.model}`),
  ];
}
