// The file card of the Code page: upload, column selection, progress and summary.
import { encodePath, getJson, postJson, uploadFile } from "./api.js";
import {
  dropStaleResponses,
  formatCount,
  formatNumber,
  h,
  renderField,
  renderForm,
  renderSelect,
  setChildren,
} from "./dom.js";
import { STATUSES, renderBadge, renderDropZone } from "./components.js";
import { FIELD_LABELS, createProgressBar, formatMessage, renderError } from "./feedback.js";
import { deleteFailedReview, describeCoding, pollReview, renderCodeExports } from "./reviews.js";

const COLUMN_ROLES = ["title", "description", "context"];
const READ_OPTIONS = ["sheet", "header_row", "separator", "encoding"];

/** `failedReview`, if given, provides the upload and the settings. The next review of it replaces it. */
export function renderFileCard(modelSelector, maxBytes, signal, failedReview) {
  const body = h("div");
  const showColumnForm = (upload, settings = {}) => {
    zone.classList.add("small");
    setChildren(body, renderColumnForm(upload, settings, startCoding));
  };
  let currentFile;
  const sendFile = dropStaleResponses(
    (file) => {
      currentFile = file;
      const progressBar = createProgressBar();
      const showFraction = (fraction) => progressBar.update(`Sending ${file.name}`, fraction);
      showFraction(0);
      setChildren(body, progressBar.element);
      return uploadFile(file, maxBytes, showFraction);
    },
    showColumnForm,
    (error) =>
      setChildren(
        body,
        renderError(error, () => sendFile(currentFile)),
      ),
  );
  const startCoding = async (settings) => {
    const newReview = await postJson("code-reviews", { ...settings, ...modelSelector.value() });
    if (failedReview?.settings.uploads[0] === settings.upload) deleteFailedReview(failedReview);
    failedReview = null;
    const columnForm = body.firstChild;
    const progressPanel = h("div");
    setChildren(body, progressPanel);
    try {
      const review = await pollReview(newReview, progressPanel, signal);
      if (!progressPanel.isConnected) return;
      if (review.state === "ready") return setChildren(body, renderSummary(review));
      failedReview = review;
      throw new Error(formatMessage(review.message));
    } catch (error) {
      if (progressPanel.isConnected) setChildren(body, columnForm);
      throw error;
    }
  };
  const zone = renderDropZone(
    "Drop a file here, or choose one",
    "CSV, Excel, Parquet, JSON Lines, Stata, SPSS or text",
    sendFile,
  );
  if (failedReview)
    showColumnForm({ id: failedReview.settings.uploads[0], name: failedReview.name }, failedReview.settings);
  return h("section.card", h("h2", "A whole file"), zone, body);
}

function renderColumnForm(upload, settings, startCoding) {
  // The columns that the user chose, by role. They take precedence over each new preview's guesses.
  const chosenColumns = Object.fromEntries(
    COLUMN_ROLES.filter((role) => settings[role] != null).map((role) => [role, settings[role]]),
  );
  const onchange = ({ target }) => {
    chosenColumns[target.name] = target.value;
    target.setCustomValidity("");
  };
  const columns = h("div", { onchange }, h("progress", { "aria-label": "Reading the file" }));
  const readOptionInputs = READ_OPTIONS.map((name) => {
    const numberAttributes = name === "header_row" && { type: "number", min: 0 };
    return h("input", { name, value: settings[name], placeholder: "automatic", ...numberAttributes });
  });
  const getReadOptions = () =>
    Object.fromEntries(readOptionInputs.map((input) => [input.name, input.value || null]));
  const refreshPreview = dropStaleResponses(
    () => getJson(encodePath`uploads/${upload.id}/preview`, getReadOptions()),
    (preview) => setChildren(columns, renderPreview(preview, chosenColumns)),
    (error) => {
      setChildren(columns, renderError(error, refreshPreview));
      readOptionsPanel.open = true;
    },
  );
  const fields = readOptionInputs.map((input) => renderField(FIELD_LABELS[input.name], input));
  const readOptionsPanel = h(
    "details",
    { onchange: refreshPreview },
    h("summary", "How to read the file"),
    h(".grid", fields),
  );
  const submitForm = ({ title, description, context, review_below, top }) =>
    startCoding({
      upload: upload.id,
      title,
      description,
      context,
      ...chosenColumns,
      review_below,
      top,
      ...getReadOptions(),
    });
  const thresholds = [0.3, 0.5, 0.7, 0.8, 0.9].map((fraction) => [
    fraction,
    `below ${fraction * 100}% confidence`,
  ]);
  const options = h(
    ".grid",
    renderField("Send to review", renderSelect("review_below", thresholds, settings.review_below ?? 0.5)),
    renderField("Candidates in the result", renderSelect("top", [1, 3, 5], settings.top ?? 1)),
  );
  refreshPreview();
  return renderForm(
    submitForm,
    h("h3.name", h("bdi", upload.name)),
    columns,
    options,
    readOptionsPanel,
    h("button.primary", "Code the file"),
  );
}

/** A chosen column that is missing from `columns` stays selected, and blocks submission until replaced. */
function renderColumnSelect(role, columns, selectedColumn) {
  const options = [["", "(none)"], ...columns];
  const isMissing = selectedColumn && !columns.includes(selectedColumn);
  if (isMissing) options.push([selectedColumn, `${selectedColumn} (not found)`]);
  const element = renderSelect(role, options, selectedColumn);
  if (isMissing) {
    element.lastChild.disabled = true;
    element.setCustomValidity(
      `The file has no column "${selectedColumn}" with these settings. Choose another.`,
    );
  }
  return element;
}

function renderPreview(preview, chosenColumns) {
  const renderRole = (role) =>
    renderField(
      FIELD_LABELS[role],
      renderColumnSelect(role, preview.columns, chosenColumns[role] ?? preview[role] ?? ""),
    );
  const createRowRenderer = (tag) => (cells) =>
    h(
      "tr",
      cells.slice(0, 50).map((cell) => h(cell ? tag : "td", { title: cell, dir: "auto" }, cell)),
    );
  return [
    h(
      ".scroll",
      { tabindex: 0 },
      h("table.preview", createRowRenderer("th")(preview.columns), preview.rows.map(createRowRenderer("td"))),
    ),
    preview.notes.map((note) => h("p.footnote", formatMessage(note))),
    h(".grid", COLUMN_ROLES.map(renderRole)),
  ];
}

function renderSummary(review) {
  const { rows, statuses, items, item_rows, notes } = review.summary;
  const statusCounts = Object.entries(statuses);
  const renderStatusCount = ([status, rowCount]) =>
    renderBadge(`${formatNumber(rowCount)} ${STATUSES[status][0].toLowerCase()}`, STATUSES[status][1]);
  return [
    h("h3.name", h("bdi", review.name), `: ${formatCount(rows, "row")}`),
    h("p.muted", describeCoding(review)),
    h(
      ".stack",
      statusCounts.map(([status, rowCount]) =>
        h(`span.${STATUSES[status][1]}`, { "--fraction": rowCount / rows }),
      ),
    ),
    h(".chips", statusCounts.map(renderStatusCount)),
    notes.map((note) => h("p.footnote", formatMessage(note))),
    h(
      "p",
      items
        ? `${formatCount(items, "text")} to review, covering ${formatCount(item_rows, "row")}.`
        : "Nothing needs review.",
    ),
    h(
      ".row",
      items > 0 && h("a.button.primary", { href: encodePath`#/codes/${review.id}` }, "Review them"),
      renderCodeExports(review),
    ),
  ];
}
