// A list of candidates with one selected, and a search box whose results replace the list.
import { dropStaleResponses, h, setChildren, showNotice, sleep } from "./dom.js";
import { renderKey, renderMeter, renderNodeLabel, renderProfile } from "./components.js";

export const MAX_SEARCH_RESULTS = 9;
const SEARCH_DEBOUNCE_MS = 80;

export class CandidatePicker {
  candidates = [];
  /** The candidates, or the search results. */
  visibleNodes = [];
  #selectedIndex = 0;
  #profileCode;
  #displayedQuery = "";
  #pendingSearch;
  #hadFocus = false;

  /**
   * `search(query)` resolves to nodes and `fetchProfile(code)` to a profile. `onaccept(node)` saves a
   * decision, which `isReady()` must allow. `onselect(node)` follows the selection. `selectOnHover` must be
   * false if any button acts on the selection, because the pointer crosses other rows to reach it.
   */
  constructor({ search, fetchProfile, isReady, onaccept, onselect = () => {}, selectOnHover = false }) {
    Object.assign(this, { isReady, onaccept, onselect, selectOnHover });
    this.list = h("ol.candidates", { "aria-label": "Candidates" });
    this.profilePanel = h("div");
    this.loadProfile = dropStaleResponses(
      (node) => node && fetchProfile(node.code),
      (node) =>
        setChildren(
          this.profilePanel,
          node ? renderProfile(node) : h("p.muted", "Search the taxonomy to find a code."),
        ),
    );
    this.runSearch = dropStaleResponses(
      async (query) => {
        await sleep(SEARCH_DEBOUNCE_MS);
        return {
          query,
          nodes: query.trim() && query === this.searchInput.value ? await search(query) : null,
        };
      },
      ({ query, nodes }) => {
        if (query === this.searchInput.value) this.#renderList(nodes ?? this.candidates, 0, query);
      },
      (error) => {
        // Enter must not accept a row of the previous list.
        this.#renderList([], 0, this.searchInput.value);
        showNotice(error.message, true);
      },
    );
    this.searchInput = h("input", {
      type: "search",
      maxlength: 200,
      placeholder: "Search by title or code",
      "aria-label": "Search the taxonomy",
      oninput: () => (this.#pendingSearch = this.runSearch(this.searchInput.value)),
      onkeydown: (event) => this.#handleSearchKey(event),
    });
    this.searchBox = h(".search", this.searchInput, renderKey("/"));
    this.shortcuts = {
      arrowdown: () => this.#selectRow(this.#selectedIndex + 1, { scroll: true }),
      arrowup: () => this.#selectRow(this.#selectedIndex - 1, { scroll: true }),
      enter: () => this.#acceptRow(this.#selectedIndex),
      ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => this.#acceptRow(digit - 1)])),
    };
  }

  get selectedNode() {
    return this.visibleNodes[this.#selectedIndex];
  }

  /** Display an item's candidates. A search that the reviewer is still typing is kept. */
  setCandidates(candidates, selectedIndex = 0) {
    this.candidates = candidates;
    this.#hadFocus = document.activeElement === this.searchInput;
    if (!this.#hadFocus) this.searchInput.value = "";
    const hasCurrentResults = this.#displayedQuery.trim() && this.#displayedQuery === this.searchInput.value;
    if (!hasCurrentResults) this.#renderList(candidates, selectedIndex, "");
  }

  /** Refocus the search input, which loses focus when it is moved into a new item's view. */
  restoreFocus() {
    if (this.#hadFocus) this.searchInput.focus();
  }

  #renderList(nodes, selectedIndex, query) {
    this.visibleNodes = nodes;
    this.#displayedQuery = query;
    const rows = nodes.map((node, index) => this.#renderRow(node, index));
    setChildren(
      this.list,
      rows.length ? rows : h("li.muted.empty", query ? "Nothing found." : "No candidates."),
    );
    this.#selectRow(selectedIndex);
  }

  #renderRow(node, index) {
    const hint = node.match && node.match !== node.title ? h("bdi", node.match) : node.hint;
    const acceptButton = h(
      "button.accept",
      { onclick: () => this.#acceptRow(index) },
      renderKey(index < 9 ? index + 1 : "·"),
      h("span.label", renderNodeLabel(node), h("small", node.badge ?? hint)),
      node.confidence != null && renderMeter(node.confidence),
    );
    const selectButton = h(
      "button.quiet.select",
      { onclick: () => this.#selectRow(index), title: "Select this candidate without accepting it" },
      "Select",
    );
    // Browsers also send mousemove when the layout changes under a stationary pointer.
    const onmousemove = (event) => {
      const hasMoved = event.movementX || event.movementY;
      if (this.selectOnHover && hasMoved && index !== this.#selectedIndex) this.#selectRow(index);
    };
    return h("li", { onmousemove }, acceptButton, selectButton);
  }

  #selectRow(index, { scroll = false } = {}) {
    this.#selectedIndex = Math.max(0, Math.min(index, this.visibleNodes.length - 1));
    const rows = this.list.querySelectorAll("li:not(.empty)");
    rows.forEach((row, rowIndex) => (row.ariaCurrent = String(rowIndex === this.#selectedIndex)));
    if (scroll) rows[this.#selectedIndex]?.scrollIntoView({ block: "nearest" });
    const node = this.selectedNode;
    // While the profile loads, the panel must not describe another candidate.
    if (node && node.code !== this.#profileCode)
      setChildren(this.profilePanel, h("h2", renderNodeLabel(node)));
    this.#profileCode = node?.code;
    this.loadProfile(node);
    this.onselect(node);
  }

  #acceptRow(index) {
    const node = this.visibleNodes[index];
    if (!node || !this.isReady()) return;
    this.#clearSearch();
    this.onaccept(node);
  }

  #clearSearch() {
    this.searchInput.value = "";
    this.searchInput.blur();
  }

  async #handleSearchKey(event) {
    // A plain digit is part of the query. `code` is used because Alt changes `key` on macOS.
    const digit = event.altKey && !event.ctrlKey && event.code.match(/^Digit([1-9])$/)?.[1];
    if (digit) {
      event.preventDefault();
      if (!event.repeat && this.searchInput.value === this.#displayedQuery) this.#acceptRow(digit - 1);
      return;
    }
    if (!["Escape", "Enter", "ArrowDown", "ArrowUp"].includes(event.key) || event.isComposing) return;
    event.preventDefault();
    // The input may lose focus below, and the page's shortcuts must not handle the same event.
    event.stopPropagation();
    if (event.key === "Escape") {
      this.#clearSearch();
      this.setCandidates(this.candidates);
    } else if (event.key !== "Enter") {
      await this.#pendingSearch;
      this.shortcuts[event.key.toLowerCase()]();
    } else if (!event.repeat && this.isReady()) {
      await this.#acceptSearchResult();
    }
  }

  /** Accept the selected result. One that is not yet displayed must equal the query, by code or title. */
  async #acceptSearchResult() {
    const query = this.searchInput.value;
    if (query === this.#displayedQuery) return this.#acceptRow(this.#selectedIndex);
    const { candidates } = this;
    await this.#pendingSearch;
    const node = this.selectedNode;
    if (!node || candidates !== this.candidates || query !== this.#displayedQuery) return;
    const names = [node.code, node.title].map((name) => name.toLowerCase());
    if (names.includes(query.trim().toLowerCase())) this.#acceptRow(this.#selectedIndex);
  }
}
