// State and controls shared by both review kinds: the current item, saving, undo, jobs and shortcuts.
import { encodePath, getJson, getReviewer, postJson, putJson } from "./api.js";
import {
  formatCount,
  formatNumber,
  formatPercent,
  formatTimestamp,
  h,
  revealElement,
  setChildren,
  showNotice,
} from "./dom.js";
import { renderEmptyState, renderKey } from "./components.js";
import { createDecisionList } from "./decisions.js";
import { formatMessage, renderError } from "./feedback.js";
import { pollReview } from "./reviews.js";

// Input within a human reaction time of rendering was aimed at the previous view.
const REACTION_TIME_MS = 250;
const DOUBLE_CLICK_MS = 500;
const DOUBLE_CLICK_PIXELS = 16;

export class ReviewSession {
  /** The displayed item, or null. */
  item = null;
  /** Whether the displayed item has been visible long enough to accept a decision. */
  isReady = false;
  #isLoading = false;
  #readyTimer;
  #lastClick;
  #isQueueReordered = false;

  /**
   * `view` has `picker`, `renderItem(item)`, `describeDecision(item)`, `shortcuts`, `itemNoun`, the API
   * `route`, the header's `toolbar`, `notes`, an optional `onrender()`, and `job`. That is the `label`, `hint`
   * and API `path` of the job that updates the proposals, whether it `reordersQueue`, and `onfinish(review)`.
   * `signal` removes the event listeners.
   */
  constructor(review, view, signal) {
    Object.assign(this, { review, view, signal });
    this.progress = h(".progress");
    this.itemPanel = h("div");
    this.jobPanel = h("div");
    this.decisionList = createDecisionList(review.id, view.describeDecision, async (itemNumber) => {
      await this.loadItem(itemNumber);
      this.itemPanel.scrollIntoView({ block: "nearest" });
    });
    this.jobButton = h("button", { onclick: () => this.#startJob(), title: view.job.hint }, view.job.label);
    const undoButton = h("button", { onclick: () => this.undoDecision() }, renderKey("U"), "Undo");
    const toolbar = h(".row", undoButton, this.jobButton, view.toolbar);
    const heading = h(".heading", h("h1", h("bdi", review.name)), this.progress, toolbar);
    this.elements = [heading, view.notes, this.jobPanel, this.itemPanel, this.decisionList.element];
    if (review.state === "working" || review.message) this.#followJob(async () => review);
    addEventListener("keydown", (event) => this.#handleKey(event), { signal });
    addEventListener("click", (event) => this.#filterClick(event), { signal, capture: true });
  }

  #startJob() {
    return this.#followJob(() =>
      postJson(encodePath`${this.view.route}/${this.review.id}/${this.view.job.path}`),
    );
  }

  /** Display the progress of the job of the review that `getReview` resolves to, and then its result. */
  async #followJob(getReview) {
    this.jobButton.disabled = true;
    try {
      const review = await pollReview(await getReview(), this.jobPanel, this.signal);
      if (this.signal.aborted) return;
      if (review.message) throw new Error(formatMessage(review.message));
      await this.view.job.onfinish(review);
      setChildren(this.jobPanel);
      this.#isQueueReordered = this.view.job.reordersQueue;
      // The item stays, because the reviewer may be about to decide it.
      await (this.item ? this.loadItem(this.item.number) : this.loadNextItem());
    } catch (error) {
      setChildren(
        this.jobPanel,
        renderError(error, () => this.#startJob()),
      );
    } finally {
      this.jobButton.disabled = false;
    }
  }

  /** Drop the second click of a double click or double tap, which may land on the next item. */
  #filterClick(event) {
    const button = event.target.closest("main button");
    const isKeyboardClick = event.detail === 0;
    if (!button || isKeyboardClick) return;
    // Otherwise Enter would activate this button again, instead of the selected candidate.
    button.blur();
    const previous = this.#lastClick;
    this.#lastClick = event;
    const isRepeat =
      previous &&
      event.timeStamp - previous.timeStamp < DOUBLE_CLICK_MS &&
      Math.hypot(event.clientX - previous.clientX, event.clientY - previous.clientY) < DOUBLE_CLICK_PIXELS;
    if (event.detail > 1 || isRepeat) event.stopPropagation();
  }

  #handleKey(event) {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    const isActivating = event.key === "Enter" && event.target.matches("button, a, summary");
    if (isTyping || isActivating || event.altKey || document.querySelector("dialog")) return;
    const keyName = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase();
    const undo = () => this.undoDecision();
    const skip = () => this.loadNextItem();
    const shortcuts = { u: undo, "ctrl+z": undo, s: skip, arrowright: skip, "/": () => this.#focusSearch() };
    const action = { ...shortcuts, ...(this.item && this.view.shortcuts) }[keyName];
    if (!action) return;
    event.preventDefault();
    // Auto-repeat must not decide unread items.
    if (!event.repeat || keyName.startsWith("arrow")) action();
  }

  /** Focus the search box even while an item loads, so that typed letters are never shortcuts. */
  #focusSearch() {
    const { searchBox, searchInput } = this.view.picker;
    if (!searchBox.isConnected && this.#isLoading) this.itemPanel.prepend(searchBox);
    searchInput.focus();
    searchInput.select();
  }

  #setReady(isReady) {
    clearTimeout(this.#readyTimer);
    this.isReady = isReady;
    this.itemPanel.ariaBusy = String(!isReady);
  }

  /** Display the `{item, tally}` that `fetchItem` resolves to. Calls made meanwhile are ignored. */
  async #replaceItem(fetchItem) {
    if (this.#isLoading) return;
    this.#isLoading = true;
    this.#setReady(false);
    try {
      const { item, tally } = await fetchItem();
      const content = item ? await this.view.renderItem(item) : this.#renderFinished(tally);
      const isSameItem = item?.number === this.item?.number;
      this.item = item;
      setChildren(this.itemPanel, content);
      // On a small screen, the reviewer has scrolled past the title to reach the buttons.
      if (!isSameItem) revealElement(this.itemPanel);
      this.view.picker.restoreFocus();
      this.#renderProgress(tally);
      this.decisionList.refresh();
      this.view.onrender?.();
    } catch (error) {
      if (this.progress.firstChild) showNotice(error.message, true);
      else
        setChildren(
          this.itemPanel,
          renderError(error, () => this.loadNextItem()),
        );
    } finally {
      this.#isLoading = false;
      this.#readyTimer = setTimeout(() => this.#setReady(true), REACTION_TIME_MS);
    }
  }

  async #fetchNextItem() {
    const after = this.#isQueueReordered ? null : this.item?.number;
    this.#isQueueReordered = false;
    return getJson(encodePath`reviews/${this.review.id}/next`, { reviewer: await getReviewer(), after });
  }

  #fetchItem(itemNumber) {
    return getJson(encodePath`reviews/${this.review.id}/items/${itemNumber}`);
  }

  loadNextItem() {
    return this.#replaceItem(() => this.#fetchNextItem());
  }

  loadItem(itemNumber) {
    return this.#replaceItem(() => this.#fetchItem(itemNumber));
  }

  undoDecision() {
    return this.#replaceItem(async () => {
      const response = await postJson(encodePath`reviews/${this.review.id}/undo`, {
        reviewer: await getReviewer(),
      });
      showNotice("Undone");
      return response;
    });
  }

  /** Save `verdict` for the displayed item, then load the next one if `advance` is true. */
  saveDecision(verdict, { advance = true } = {}) {
    if (!this.isReady || !this.item) return;
    const { number: itemNumber, version } = this.item;
    return this.#replaceItem(async () => {
      try {
        const body = { ...verdict, version, reviewer: await getReviewer() };
        const response = await putJson(
          encodePath`${this.view.route}/${this.review.id}/items/${itemNumber}`,
          body,
        );
        return advance ? await this.#fetchNextItem() : response;
      } catch (error) {
        if (error.status !== 409) throw error;
        showNotice(error.message, true);
        return this.#fetchItem(itemNumber);
      }
    });
  }

  /** Render the reviewer, time and verdict of an item that already has a decision. */
  renderDecision(item) {
    if (!item.decision) return null;
    const { outcome } = this.view.describeDecision(item);
    return h(
      "p.decided",
      h("bdi", item.decision.reviewer),
      `, ${formatTimestamp(item.decision.decided_at)}: `,
      outcome,
    );
  }

  #renderProgress({ items, items_done, rows, rows_done }) {
    const rowProgress =
      rows > items && ` · ${formatPercent(rows_done / rows)} of ${formatNumber(rows)} unsure rows`;
    const label = h(
      "small",
      `${formatNumber(items_done)} of ${formatCount(items, this.view.itemNoun)}`,
      rowProgress,
    );
    setChildren(
      this.progress,
      h("progress", { value: rows ? rows_done / rows : 1, "aria-label": "Decided" }),
      label,
    );
  }

  #renderFinished({ items }) {
    const text = items ? "Your decisions are saved, and are in the downloads." : "No row was unsure.";
    return renderEmptyState("Nothing is left to review", text);
  }
}
