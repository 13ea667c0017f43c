// The entry point: routes the URL fragment to a page.
import { getJson, getReviewer, renderReviewer } from "./api.js";
import { showCareersPage } from "./careers.js";
import { showCodePage } from "./code.js";
import { showCodeReviewsPage } from "./codes.js";
import { showCrosswalksPage } from "./crosswalks.js";
import { h, setChildren, showNotice } from "./dom.js";
import { renderError } from "./feedback.js";
import { showResumePage } from "./resume.js";
import { showSkillsPage } from "./skills.js";

const PAGES = {
  code: showCodePage,
  codes: showCodeReviewsPage,
  crosswalks: showCrosswalksPage,
  skills: showSkillsPage,
  resume: showResumePage,
  careers: showCareersPage,
};
let pageController;

async function showCurrentPage() {
  pageController?.abort();
  pageController = new AbortController();
  const { signal } = pageController;
  const [, requestedPage, ...pathSegments] = location.hash.split("/");
  const pageName = Object.hasOwn(PAGES, requestedPage) ? requestedPage : "code";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${pageName}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · Metier`;
  }
  const root = h(".page");
  // Focus leaves the link that was followed, so that Tab and screen readers continue in the new page.
  setChildren(document.querySelector("main"), root).focus({ preventScroll: true });
  scrollTo(0, 0);
  try {
    const catalogue = await getJson("catalogue");
    const context = { root, catalogue, signal, reload: showCurrentPage };
    await PAGES[pageName](context, ...pathSegments.map(decodeURIComponent));
  } catch (error) {
    setChildren(
      root,
      h(".heading", h("h1", "This page could not be opened")),
      renderError(error, showCurrentPage),
    );
  }
}

addEventListener("hashchange", showCurrentPage);
addEventListener("unhandledrejection", (event) => showNotice(event.reason.message, true));
// By default, the browser navigates to a file that is dropped outside a drop zone.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
document.getElementById("reviewer").onclick = (event) => getReviewer(true).then(() => event.target.blur());
renderReviewer();
showCurrentPage();
