// The Review codes page: the list of coded files, and the review of one file's low-confidence rows.
import { encodePath, getJson, postJson } from "./api.js";
import { dropStaleResponses, formatCount, formatNumber, formatPercent, h, setChildren } from "./dom.js";
import {
  STATUSES,
  getCandidates,
  renderBadge,
  renderEmptyState,
  renderEvidence,
  renderKey,
  renderNodeLabel,
  renderTextList,
} from "./components.js";
import { showCounts } from "./counts.js";
import { CandidatePicker, MAX_SEARCH_RESULTS } from "./picker.js";
import { describeCoding, renderCodeExports, renderReviewList, waitForReview } from "./reviews.js";
import { ReviewSession } from "./session.js";

export async function showCodeReviewsPage(context, reviewId, subpage) {
  const { root, signal } = context;
  if (reviewId) {
    const review = await waitForReview(context, reviewId);
    return review && (subpage === "counts" ? showCounts : showCodeReview)(root, review, signal);
  }
  const startLink = h("a.button.primary", { href: "#/code" }, "Code a file");
  const emptyState = renderEmptyState("No files yet", "Code a file, and its unsure rows will wait here.");
  const list = renderReviewList(
    { kind: "codes", page: "codes", noun: "text", renderDownloads: renderCodeExports, empty: emptyState },
    signal,
  );
  setChildren(root, h(".heading", h("h1", "Review codes"), startLink), list);
}

function describeDecision({ content, decision: { verdict } }) {
  return {
    subject: content.title || (content.without_markup ?? content.description).slice(0, 200),
    outcome: verdict.code ? renderNodeLabel(verdict) : STATUSES[verdict.status][0],
  };
}

function describeLearning({ decisions, pending_before, pending_after, base_accuracy, accuracy }) {
  const change = pending_after < pending_before ? "shrank" : "grew";
  const queue =
    pending_after === pending_before
      ? `the queue stayed at ${formatCount(pending_after, "text")}`
      : `the queue ${change} from ${formatNumber(pending_before)} to ${formatCount(pending_after, "text")}`;
  return (
    `Learned from ${formatCount(decisions, "decision")}: ${queue}. Estimated accuracy on texts like these ` +
    `went from ${formatPercent(base_accuracy)} to ${formatPercent(accuracy)}.`
  );
}

/** Search the taxonomy's titles, and fall back on the model's candidates if none matches `query`. */
async function searchCodes(model, level, query) {
  const matches = await getJson(encodePath`taxonomies/${model}/search`, {
    q: query,
    level,
    limit: MAX_SEARCH_RESULTS,
  });
  return matches.length
    ? matches
    : getCandidates(await postJson("code", { model, level, title: query, top: 5 }));
}

async function showCodeReview(root, review, signal) {
  const toolbar = h(".row");
  const notes = h("p.muted.coverage", { role: "status" });
  /** The name of the model that proposes codes, and the identity of the one whose candidates are shown. */
  let model, displayedModel;
  const loadModel = async (currentReview) => {
    ({ model } = await getJson(encodePath`code-reviews/${review.id}/model`));
    const { learning } = currentReview.summary;
    setChildren(toolbar, renderCodeExports(currentReview));
    setChildren(notes, `${describeCoding(review)}. `, learning && describeLearning(learning));
  };
  await loadModel(review);
  const { level } = review.summary;
  const forTitleCheckbox = h("input", { type: "checkbox" });
  const saveVerdict = (verdict) =>
    session.saveDecision({ ...verdict, for_title: forTitleCheckbox.checked, model: displayedModel });
  const picker = new CandidatePicker({
    search: (query) => searchCodes(model, level, query),
    fetchProfile: (code) => getJson(encodePath`taxonomies/${model}/codes/${code}`),
    isReady: () => session.isReady,
    onaccept: ({ code }) => saveVerdict({ code }),
    selectOnHover: true,
  });
  const actions = [
    ["0", "No match", () => saveVerdict({ no_code: "no_match" })],
    ["W", "Not working", () => saveVerdict({ no_code: "not_working" })],
    ["S", "Skip", () => session.loadNextItem()],
  ];
  const evidencePanel = h(".evidence-panel");
  const loadExplanation = dropStaleResponses(
    (job) => postJson("explain", job),
    (explanation) => {
      setChildren(evidencePanel, renderEvidence(explanation.evidence));
      for (const node of picker.candidates) node.hint = renderTextList(explanation.examples[node.code]);
      // Update in place: a row that is replaced under the pointer loses its click.
      if (picker.visibleNodes !== picker.candidates) return;
      picker.list
        .querySelectorAll("small")
        .forEach((hint, index) => setChildren(hint, picker.candidates[index].hint));
    },
  );

  async function renderItem(item) {
    const { title, description, context } = item.content;
    const job = { model, level, title, description: description || null, context: context || null };
    const answer = await postJson("code", { ...job, top: 5 });
    displayedModel = answer.model;
    picker.setCandidates(getCandidates(answer));
    forTitleCheckbox.checked = Boolean(item.decision?.verdict.for_title);
    setChildren(evidencePanel);
    loadExplanation(job);
    const hasOtherFields = Boolean(title && (description || context));
    return h(
      ".columns",
      h(
        "section.card",
        h(
          ".row.between",
          h("h2.subject", { dir: "auto" }, title || "(no title)"),
          renderBadge(formatCount(item.rows, "row")),
        ),
        context && h("p.muted", "Industry: ", h("bdi", context)),
        description && h("p.prose.quoted", { tabindex: 0 }, item.content.without_markup ?? description),
        evidencePanel,
        session.renderDecision(item),
        picker.searchBox,
        picker.list,
        h(
          ".row",
          actions.map(([letter, label, onclick]) => h("button", { onclick }, renderKey(letter), label)),
          h("small.keys", renderKey("↑"), renderKey("↓"), " select  ", renderKey("Enter"), " accept"),
        ),
        hasOtherFields &&
          h(
            "label.check",
            forTitleCheckbox,
            renderKey("T"),
            "The title alone is enough: export this as an override",
          ),
      ),
      h("section.card.detail", picker.profilePanel),
    );
  }

  const shortcuts = {
    ...picker.shortcuts,
    ...Object.fromEntries(actions.map(([letter, , action]) => [letter.toLowerCase(), action])),
    t: () => (forTitleCheckbox.checked = !forTitleCheckbox.checked),
  };
  const view = {
    picker,
    renderItem,
    describeDecision,
    shortcuts,
    toolbar,
    notes,
    job: {
      label: "Learn from decisions",
      hint: "Adapt the model to the decisions so far, and code the undecided rows again",
      path: "learning",
      reordersQueue: true,
      onfinish: loadModel,
    },
    itemNoun: "text",
    route: "code-reviews",
  };
  const session = new ReviewSession(review, view, signal);
  setChildren(root, session.elements);
  await session.loadNextItem();
}
