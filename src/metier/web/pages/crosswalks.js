// The Review a crosswalk page: the list of crosswalk reviews, and the form that starts one.
import { encodePath, getJson, postJson, uploadFile } from "./api.js";
import { h, renderField, renderForm, renderSelect, setChildren } from "./dom.js";
import { renderCrosswalkDownloads, showCrosswalkReview } from "./crosswalk-review.js";
import { renderDropZone } from "./components.js";
import { FIELD_LABELS, createProgressBar, formatMessage, renderError } from "./feedback.js";
import { deleteFailedReview, renderReviewList, waitForReview } from "./reviews.js";

const SIDES = { source: "From", target: "To" };
const LAYOUT_FIELDS = ["sheet", "code_column", "title_column", "parent_column", "description_column"];

/** With `subpage` "settings", the form starts with the settings of the failed review `reviewId`. */
export async function showCrosswalksPage(context, reviewId, subpage) {
  const { root, catalogue, signal } = context;
  if (reviewId && subpage !== "settings") {
    const review = await waitForReview(context, reviewId);
    return review && showCrosswalkReview(root, review, signal);
  }
  const failedReview = reviewId ? await getJson(encodePath`reviews/${reviewId}`) : null;
  const settings = failedReview?.settings ?? { target: "soc" };
  const submitForm = async (fields) => {
    const body = { known: fields.known || null };
    for (const side of Object.keys(SIDES)) {
      const layout = LAYOUT_FIELDS.map((name) => [name, fields[`${side}_${name}`] || null]);
      body[side] = fields[side];
      body[`${side}_level`] = fields[`${side}_level`] || null;
      body[`${side}_layout`] = Object.fromEntries(layout);
    }
    const review = await postJson("crosswalk-reviews", body);
    if (failedReview) deleteFailedReview(failedReview);
    location.hash = encodePath`#/crosswalks/${review.id}`;
  };
  const sides = Object.keys(SIDES).map((side) => renderTaxonomyFields(side, catalogue, settings));
  const formCard = h(
    "section.card",
    h("h2", "Align two taxonomies"),
    failedReview && renderError({ message: formatMessage(failedReview.message) }),
    renderForm(
      submitForm,
      h(".columns.even", sides),
      renderKnownPairsField(catalogue, settings),
      h("p", h("button.primary", "Propose links")),
    ),
  );
  const list =
    !failedReview &&
    renderReviewList(
      { kind: "crosswalk", page: "crosswalks", noun: "source", renderDownloads: renderCrosswalkDownloads },
      signal,
    );
  setChildren(root, h(".heading", h("h1", "Review a crosswalk")), h(".list", list, formCard));
}

/** Render a select of `options`, and of the upload that `settings[name]` refers to. */
function renderSourceSelect(name, options, settings) {
  const value = settings[name] ?? "";
  const isUpload = settings.uploads?.includes(value);
  const uploads = isUpload ? [[value, settings.upload_names?.[value] ?? "The uploaded file"]] : [];
  return renderSelect(name, [...options, ...uploads], value);
}

function renderTaxonomyFields(side, { taxonomies, limits }, settings) {
  const selectElement = renderSourceSelect(side, [["", "Choose…"], ...taxonomies], settings);
  selectElement.required = true;
  const level = h("input", {
    name: `${side}_level`,
    value: settings[`${side}_level`],
    placeholder: "occupations",
    title: "A level's name, or its number from 1 at the top",
  });
  const layoutFields = LAYOUT_FIELDS.map((name) => {
    const value = settings[`${side}_layout`]?.[name];
    return renderField(
      FIELD_LABELS[name],
      h("input", { name: `${side}_${name}`, value, placeholder: "automatic" }),
    );
  });
  const isUpload = settings.uploads?.includes(settings[side]);
  return h(
    "div",
    h(".grid", renderField(SIDES[side], selectElement), renderField("Level", level)),
    renderUploadZone(
      selectElement,
      "A table of titles, with or without codes, or a publisher's release",
      limits,
    ),
    h("details", { open: isUpload }, h("summary", "How to read the file"), h(".grid", layoutFields)),
  );
}

function renderKnownPairsField({ crosswalks, limits }, settings) {
  const selectElement = renderSourceSelect("known", [["", "None"], ...crosswalks], settings);
  const zone = renderUploadZone(selectElement, "A crosswalk, or the download of an earlier review", limits);
  return h(".section", h(".grid", renderField("Known pairs to start from", selectElement)), zone);
}

/** Render a drop zone that uploads a file and selects it in `selectElement`. */
function renderUploadZone(selectElement, hint, limits) {
  const statusPanel = h("div");
  const onfile = async (file) => {
    const progressBar = createProgressBar();
    const showFraction = (fraction) => progressBar.update(`Sending ${file.name}`, fraction);
    showFraction(0);
    setChildren(statusPanel, progressBar.element);
    try {
      const upload = await uploadFile(file, limits.upload_bytes, showFraction);
      selectElement.append(h("option", { value: upload.id }, upload.name));
      selectElement.value = upload.id;
      setChildren(statusPanel);
    } catch (error) {
      setChildren(
        statusPanel,
        renderError(error, () => onfile(file)),
      );
    }
  };
  const zone = renderDropZone("Or upload a file", hint, onfile);
  zone.classList.add("small");
  return [zone, statusPanel];
}
