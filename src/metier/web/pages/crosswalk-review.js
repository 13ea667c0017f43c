// A crosswalk review: one source at a time, with verdicts on its candidate targets.
import { encodePath, getJson } from "./api.js";
import { dropStaleResponses, formatNumber, h, setChildren, showDialog, showNotice } from "./dom.js";
import { renderBadge, renderKey, renderProfile } from "./components.js";
import { CandidatePicker, MAX_SEARCH_RESULTS } from "./picker.js";
import { renderDownloadMenu } from "./reviews.js";
import { ReviewSession } from "./session.js";

const RELATIONS = {
  exact: ["E", "The same occupation"],
  close: ["C", "Nearly the same"],
  broader: ["B", "The target is broader than the source"],
  narrower: ["N", "The target is narrower than the source"],
  related: ["R", "Related in some other way"],
};
const STATUSES = {
  sure: ["Sure", "good"],
  review: ["Unsure", "warn"],
  no_match: ["Probably no match", "bad"],
};

export function renderCrosswalkDownloads(review) {
  const formats = { "sssom.tsv": "SSSOM", xlsx: "Excel", csv: "CSV", ttl: "SKOS Turtle" };
  const path = encodePath`crosswalk-reviews/${review.id}/download`;
  return renderDownloadMenu(
    Object.entries(formats).map(([format, label]) => [label, path, () => ({ format })]),
  );
}

function describeDecision({ content, decision: { verdict } }) {
  const accepted = verdict.links.filter((link) => link.verdict !== "no");
  const links = accepted.map((link) => `${link.title} (${link.verdict})`).join("; ");
  const outcome = verdict.no_match ? "No match" : links || `${verdict.links.length} rejected`;
  return { subject: content.title, outcome };
}

function renderVerdictBadge(node, verdict) {
  if (!verdict) return renderBadge(node.relation);
  return verdict === "no" ? renderBadge("✕ rejected", "bad") : renderBadge(`✓ ${verdict}`, "good");
}

function formatCoverage({ sources, sources_matched, sources_without_match, targets, targets_matched }) {
  return (
    `Sources: ${formatNumber(sources_matched)} matched and ` +
    `${formatNumber(sources_without_match)} without a match, ` +
    `of ${formatNumber(sources)}. Targets used: ${formatNumber(targets_matched)} of ${formatNumber(targets)}.`
  );
}

export async function showCrosswalkReview(root, review, signal) {
  const basePath = encodePath`crosswalk-reviews/${review.id}`;
  const fetchProfile = (side, code) => getJson(basePath + encodePath`/taxonomies/${side}/codes/${code}`);
  /** The displayed source's verdicts, by target code. */
  let verdicts = {};

  const saveDecision = (verdict, options) =>
    session.saveDecision({ ...verdict, model: session.item?.content.model }, options);
  const saveVerdict = (node, verdict, { advance = false } = {}) =>
    node && saveDecision({ links: { ...verdicts, [node.code]: verdict } }, { advance });
  const getRelation = (node) =>
    verdicts[node.code] in RELATIONS ? verdicts[node.code] : (node.relation ?? "close");
  const saveNoMatch = async () => {
    if (!session.isReady) return;
    const { rejected = [], accepted = [] } = Object.groupBy(Object.entries(verdicts), ([, verdict]) =>
      verdict === "no" ? "rejected" : "accepted",
    );
    if (accepted.length) {
      const text = `“No match” removes what was accepted: ${describeDecision(session.item).outcome}.`;
      if (!(await showDialog("Remove the accepted links?", text, "Remove"))) return;
    }
    saveDecision({ links: Object.fromEntries(rejected), no_match: true });
  };
  const renderVerdictButtons = (node) => {
    const renderButton = (verdict, letter, title, label = verdict) => {
      const attributes = {
        title,
        "aria-pressed": String(verdicts[node.code] === verdict),
        onclick: () => saveVerdict(node, verdict),
      };
      return h(`button.${verdict === "no" ? "bad" : "good"}`, attributes, renderKey(letter), label);
    };
    const relationButtons = Object.entries(RELATIONS).map(([name, labels]) => renderButton(name, ...labels));
    return [
      h("h3", `Target ${node.code} is`),
      h(".verdicts", relationButtons, renderButton("no", "X", "Reject this candidate", "wrong")),
    ];
  };
  const verdictPanel = h("div");
  const picker = new CandidatePicker({
    search: (query) =>
      getJson(`${basePath}/taxonomies/target/search`, { q: query, limit: MAX_SEARCH_RESULTS }),
    fetchProfile: (code) => fetchProfile("target", code),
    isReady: () => session.isReady,
    onaccept: (node) => saveVerdict(node, getRelation(node), { advance: true }),
    onselect: (node) => setChildren(verdictPanel, node && renderVerdictButtons(node)),
  });

  const coveragePanel = h("p.muted.coverage");
  const refreshCoverage = dropStaleResponses(
    () => getJson(`${basePath}/coverage`),
    (coverage) => setChildren(coveragePanel, formatCoverage(coverage)),
  );

  /** Return the index of the first unrejected candidate at or after `code`, wrapping round. */
  function findSelectionIndex(candidates, code) {
    const codes = candidates.map((node) => node.code);
    const start = Math.max(0, codes.indexOf(code));
    const unrejected = [...codes.keys()].filter((index) => verdicts[codes[index]] !== "no");
    return unrejected.find((index) => index >= start) ?? unrejected[0] ?? start;
  }

  async function renderItem(item) {
    const { content, decision } = item;
    const source = await fetchProfile("source", content.code);
    const links = decision?.verdict.links ?? [];
    const previousVerdicts = verdicts;
    const selectedCode = item.number === session.item?.number && picker.selectedNode?.code;
    verdicts = Object.fromEntries(links.map((link) => [link.code, link.verdict]));
    const addedLinks = links.filter((link) => !content.candidates.some((node) => node.code === link.code));
    const candidates = [...content.candidates, ...addedLinks].map((node) => ({
      ...node,
      badge: renderVerdictBadge(node, verdicts[node.code]),
    }));
    const changedCode =
      selectedCode && Object.keys(verdicts).find((code) => verdicts[code] !== previousVerdicts[code]);
    picker.setCandidates(candidates, findSelectionIndex(candidates, changedCode || selectedCode));
    const actions = h(
      ".row",
      h("button", { onclick: saveNoMatch }, renderKey("0"), "No match"),
      h("button", { onclick: () => session.loadNextItem() }, renderKey("S"), item.is_done ? "Next" : "Skip"),
      h("small.keys", renderKey("Enter"), " accept and continue"),
    );
    const status = content.status in STATUSES && renderBadge(...STATUSES[content.status]);
    return h(
      ".columns.three",
      h(
        "section.card.detail",
        h("h2.overline", "Source: ", h("bdi", review.summary.source)),
        renderProfile(source),
        session.renderDecision(item),
      ),
      h(
        "section.card",
        h(".row.between", h("h2.overline", "Candidates"), status),
        picker.searchBox,
        picker.list,
        verdictPanel,
        actions,
      ),
      h(
        "section.card.detail",
        h("h2.overline", "Target: ", h("bdi", review.summary.target)),
        picker.profilePanel,
      ),
    );
  }

  const relationShortcuts = Object.entries(RELATIONS).map(([name, [letter]]) => [
    letter.toLowerCase(),
    () => saveVerdict(picker.selectedNode, name),
  ]);
  const shortcuts = {
    ...picker.shortcuts,
    ...Object.fromEntries(relationShortcuts),
    x: () => saveVerdict(picker.selectedNode, "no"),
    0: saveNoMatch,
  };
  const view = {
    picker,
    renderItem,
    describeDecision,
    shortcuts,
    toolbar: renderCrosswalkDownloads(review),
    notes: [coveragePanel, (review.summary.notes ?? []).map((note) => h("p.muted", note))],
    job: {
      label: "Propose again",
      hint: "Learn from the verdicts so far",
      path: "proposals",
      reordersQueue: false,
      onfinish: () => showNotice("The proposals now follow the verdicts so far."),
    },
    itemNoun: "source",
    route: "crosswalk-reviews",
    onrender: refreshCoverage,
  };
  const session = new ReviewSession(review, view, signal);
  setChildren(root, session.elements);
  await session.loadNextItem();
}
