// Review lists, the progress and failures of their jobs, and download menus.
import { deleteResource, downloadFile, encodePath, getJson, postJson } from "./api.js";
import { formatCount, formatNumber, formatTimestamp, h, setChildren, showDialog, sleep } from "./dom.js";
import { createProgressBar, formatMessage, renderError } from "./feedback.js";

export const TABLE_FORMATS = {
  xlsx: "Excel",
  csv: "CSV",
  parquet: "Parquet",
  jsonl: "JSON Lines",
  dta: "Stata",
  sav: "SPSS",
};

const JOB_POLL_MS = 300;
const LIST_POLL_MS = 1000;

export const describeCoding = ({ summary }) =>
  `Coded to ${summary.taxonomy}, at the level “${summary.level}”`;

const describeJob = (review) => review.message || "Waiting to start";

/**
 * Display the job's progress in `element` until it ends or `signal` aborts. Returns the updated review.
 * A failed poll is displayed and repeated, unless the server refuses it.
 */
export async function pollReview(review, element, signal) {
  const progressBar = createProgressBar();
  const errorPanel = h("div");
  if (review.state === "working") setChildren(element, progressBar.element, errorPanel);
  while (review.state === "working" && !signal.aborted) {
    progressBar.update(`${review.name}: ${describeJob(review)}`, review.progress);
    await sleep(errorPanel.firstChild ? LIST_POLL_MS : JOB_POLL_MS);
    try {
      review = await getJson(encodePath`reviews/${review.id}`);
      setChildren(errorPanel);
    } catch (error) {
      if (error.status < 500) throw error;
      if (!errorPanel.firstChild)
        setChildren(errorPanel, renderError({ message: `${error.message} Retrying…` }));
    }
  }
  return review;
}

/** Delete a failed review that a new one replaces, unless someone has started it again meanwhile. */
export const deleteFailedReview = (review) =>
  deleteResource(encodePath`reviews/${review.id}`, { only_failed: true });

/** Render a failed review's cause and the two ways to start it again. `onretry()` follows a restart. */
function renderFailedReview(review, onretry) {
  const retryReview = () => postJson(encodePath`reviews/${review.id}/retry`).finally(onretry);
  const href =
    review.kind === "codes"
      ? encodePath`#/code/${review.id}`
      : encodePath`#/crosswalks/${review.id}/settings`;
  const element = renderError({ message: formatMessage(review.message) }, retryReview, "Start again");
  element.append(h("a.button", { href }, "Change the settings"));
  return element;
}

/** Return the review once it has items. Otherwise its failure is displayed, and the result is null. */
export async function waitForReview({ root, signal, reload }, reviewId) {
  let review = await getJson(encodePath`reviews/${reviewId}`);
  if (review.summary.model) return review;
  const panel = h("section.card");
  setChildren(root, h(".heading", h("h1", h("bdi", review.name))), panel);
  review = await pollReview(review, panel, signal);
  if (review.state === "failed") setChildren(panel, renderFailedReview(review, reload));
  return review.state === "ready" && !signal.aborted ? review : null;
}

/** Each of `entries` is a [label, path, getQuery] array, or a string for a heading. */
export function renderDownloadMenu(entries) {
  const closeMenu = ({ restoreFocus }) => {
    menu.open = false;
    if (restoreFocus) menu.firstChild.focus();
  };
  const renderEntry = (entry) => {
    if (typeof entry === "string") return h("p.overline", entry);
    const [label, path, getQuery] = entry;
    const onclick = ({ detail: clickCount }) => {
      closeMenu({ restoreFocus: !clickCount });
      return downloadFile(path, getQuery?.());
    };
    return h("button.quiet", { onclick }, label);
  };
  const menu = h("details.menu", h("summary.button", "Download"), h(".options", entries.map(renderEntry)));
  menu.addEventListener("keydown", (event) => event.key === "Escape" && closeMenu({ restoreFocus: true }));
  menu.addEventListener("focusout", ({ relatedTarget }) => {
    if (relatedTarget?.matches(":not(main, .menu[open] *)")) menu.open = false;
  });
  return menu;
}

addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
});

/** Render the link to a coded file's counts, and its download menu. */
export function renderCodeExports(review) {
  const buildPath = (exportName) => encodePath`code-reviews/${review.id}/downloads/${exportName}`;
  const menu = renderDownloadMenu([
    "The coded file",
    ...Object.entries(TABLE_FORMATS).map(([format, label]) => [
      label,
      buildPath("coded"),
      () => ({ format }),
    ]),
    "Decisions",
    ["Overrides", buildPath("overrides")],
    ["Training data", buildPath("training")],
    ...(review.summary.learning ? [["Adapted model", buildPath("model")]] : []),
  ]);
  return [h("a.button", { href: encodePath`#/codes/${review.id}/counts` }, "Counts"), menu];
}

/** Render the reviews of one `kind`, polling while any has a running job. */
export function renderReviewList({ kind, page, noun, renderDownloads, empty }, signal) {
  const list = h(".list");
  const errorPanel = h("div");
  let renderedJson, pollTimer;
  const confirmDeletion = async (review) => {
    const text = `This deletes it from the server for everyone, with its decisions on ${formatCount(review.tally.items_done, noun)}.`;
    if (!(await showDialog(`Delete ${review.name}?`, text, "Delete"))) return;
    await deleteResource(encodePath`reviews/${review.id}`);
    await refreshList();
  };
  const renderCard = (review) => {
    const { items, items_done } = review.tally;
    const isReady = Boolean(review.summary.model);
    const progressBar = createProgressBar();
    progressBar.update(describeJob(review), review.progress);
    const state = {
      ready: [
        h("progress", { value: items ? items_done / items : 1, "aria-label": "Decided" }),
        h("small", `${formatNumber(items_done)} of ${formatCount(items, noun)} decided`),
      ],
      working: progressBar.element,
      failed: renderFailedReview(review, refreshList),
    }[review.state];
    const name = isReady ? h("a", { href: encodePath`#/${page}/${review.id}` }, review.name) : review.name;
    const details = [
      formatTimestamp(review.created),
      review.summary.model,
      review.summary.level && `level “${review.summary.level}”`,
    ];
    return h(
      "section.card.entry",
      h("div", h("h2", h("bdi", name)), h("small", details.filter(Boolean).join(" · "))),
      h("div", state),
      h(
        ".row.end",
        isReady && renderDownloads(review),
        h("button.quiet", { onclick: () => confirmDeletion(review) }, "Delete"),
      ),
    );
  };
  const refreshList = async () => {
    clearTimeout(pollTimer);
    if (signal.aborted) return;
    let reviews;
    try {
      reviews = (await getJson("reviews")).filter((review) => review.kind === kind);
      setChildren(errorPanel);
    } catch (error) {
      // Without a status the server is unreachable, and may come back.
      if (!error.status) pollTimer = setTimeout(refreshList, LIST_POLL_MS);
      return errorPanel.firstChild ?? setChildren(errorPanel, renderError(error, refreshList));
    }
    const isMenuOpen = list.querySelector(".menu[open]");
    if (!isMenuOpen && renderedJson !== JSON.stringify(reviews)) {
      renderedJson = JSON.stringify(reviews);
      setChildren(list, reviews.length ? reviews.map(renderCard) : empty);
    }
    if (isMenuOpen || reviews.some((review) => review.state === "working"))
      pollTimer = setTimeout(refreshList, LIST_POLL_MS);
  };
  refreshList();
  return h("div", errorPanel, list);
}
