// The Careers page: an occupation's graph, the profile of any node in it, and suggested moves.
import { encodePath, getJson } from "./api.js";
import {
  dropStaleResponses,
  formatCount,
  formatDollars,
  formatNumber,
  formatPercent,
  h,
  renderField,
  renderForm,
  renderSelect,
  setChildren,
} from "./dom.js";
import { renderError } from "./feedback.js";
import { renderGraph } from "./graph.js";
import { renderMovesCard, renderPathCard } from "./moves.js";
import { renderBadge, renderChips, renderEmptyState, renderNodeLabel, renderSection } from "./components.js";

const EXAMPLES = ["dental assistant", "cashier", "welder", "data analyst"];
const GROUPS = {
  basic_skill: ["Skills", "good"],
  essential_skill: ["Essential skills", "good"],
  optional_skill: ["Optional skills", "teal"],
  keyword: ["Skills and duties", "good"],
  knowledge: ["Knowledge", "teal"],
  ability: ["Abilities", "violet"],
  task: ["Tasks", "warn"],
  related_occupation: ["Related occupations", "accent"],
};

/** With `destination`, the page opens at the path to that occupation. */
export const buildCareersLink = (occupation, taxonomy, destination) =>
  encodePath`#/careers/${occupation}/${taxonomy}` + (destination ? encodePath`/${destination}` : "");

/** Create the taxonomy field of the careers routes. The value "" selects the server's `--careers` model. */
export function createTaxonomySelector({ taxonomies, careers_model }, requestedTaxonomy) {
  // Default to O*NET if it is installed, because only it has every relation type.
  const defaultTaxonomy = careers_model ? "" : taxonomies.includes("onet") ? "onet" : "soc";
  const taxonomy = requestedTaxonomy || defaultTaxonomy;
  const options = careers_model ? [["", careers_model], ...taxonomies] : taxonomies;
  const select = renderSelect("within", options, taxonomy);
  return { element: renderField("Taxonomy", select), select, taxonomy };
}

export async function showCareersPage(context, occupation, requestedTaxonomy, destination) {
  const { root, catalogue, signal, reload } = context;
  const { element: taxonomyField, taxonomy } = createTaxonomySelector(catalogue, requestedTaxonomy);
  const buildLink = (text) => buildCareersLink(text, taxonomy);
  const occupationInput = h("input", {
    name: "text",
    value: occupation,
    required: true,
    maxlength: 300,
    placeholder: "A job title or a code",
    "aria-label": "Occupation",
  });
  const navigate = async ({ text, within }) => (location.hash = buildCareersLink(text, within));
  const body = h("div");
  setChildren(
    root,
    h(
      ".heading",
      h("h1", "Careers"),
      renderForm(
        navigate,
        h(".row.search-form", taxonomyField, occupationInput, h("button.primary", "Explore")),
      ),
    ),
    body,
  );
  if (!occupation) {
    const examples = EXAMPLES.map((text) => h("a.chip", { href: buildLink(text) }, text));
    const text = "See what an occupation asks for, and where it can lead.";
    setChildren(body, renderEmptyState("Start from any job title", text, h(".chips.centred", examples)));
    return occupationInput.focus();
  }
  const fetchCareers = (route, query) => getJson(`careers/${route}`, { taxonomy, ...query });
  try {
    const occupationData = await fetchCareers("occupation", { occupation });
    const groups = await loadNodeGroups(occupationData, fetchCareers);
    const detailPanel = h("section.card.detail", renderOccupation(occupationData, buildLink));
    const selectNode = dropStaleResponses(
      async (node, group) => {
        if (!node) return renderOccupation(occupationData, buildLink);
        if (group.tone !== "accent")
          return renderElement(
            node,
            group,
            await fetchCareers("element", { target: node.target }),
            buildLink,
          );
        const explore = h("p", h("a.button", { href: buildLink(node.target) }, "Explore from here"));
        const relatedData = await fetchCareers("occupation", { occupation: node.target });
        return [renderOccupation(relatedData, buildLink), explore];
      },
      (view) => setChildren(detailPanel, view).scrollIntoView({ block: "nearest" }),
    );
    const hasKeywords = occupationData.edges.some((edge) => edge.relation === "keyword");
    const note =
      hasKeywords &&
      h(
        "p.footnote",
        "Rated skills, knowledge, abilities and tasks come with O*NET: ",
        catalogue.taxonomies.includes("onet")
          ? "choose onet above."
          : h("code", "metier taxonomy install onet"),
      );
    const graphCard = h(
      "section.card",
      h("h2.visually-hidden", "Graph"),
      renderGraph(occupationData.title, groups, selectNode, signal),
      note,
    );
    setChildren(
      body,
      h(
        ".list",
        h(".columns.wide", graphCard, detailPanel),
        renderPathCard(occupationData, fetchCareers, buildLink, destination),
        renderMovesCard(occupationData, fetchCareers, buildLink),
      ),
    );
  } catch (error) {
    setChildren(body, renderError(error, reload));
  }
}

async function loadNodeGroups(occupationData, fetchCareers) {
  const getNodes = (relation) =>
    occupationData.edges.filter((edge) => edge.relation === relation && edge.label);
  const groups = Object.entries(GROUPS).map(([relation, [name, tone]]) => ({
    name,
    tone,
    nodes: getNodes(relation),
  }));
  if (!getNodes("related_occupation").length) {
    const { moves } = await fetchCareers("moves", { occupation: occupationData.code, by: "similarity" });
    const nodes = moves.map((move) => ({ target: move.target_code, label: move.target_title }));
    groups.push({ name: "Similar occupations", tone: "accent", nodes });
  }
  return groups.filter((group) => group.nodes.length);
}

function renderStatistics(pairs) {
  return h(
    "dl.figures",
    pairs.filter(([, value]) => value).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

function renderOccupation(occupationData, buildLink) {
  const skills = occupationData.edges.filter(
    (edge) => /skill|keyword|knowledge/.test(edge.relation) && edge.label,
  );
  // Each of `others` has the form "title (code)".
  const [alternative] = occupationData.others;
  const alternativeCode = alternative?.match(/\(([^()]*)\)$/)?.[1];
  const suggestion = alternativeCode && [
    " Or did you mean ",
    h("a", { href: buildLink(alternativeCode) }, alternative),
    "?",
  ];
  return [
    h("h2", renderNodeLabel(occupationData)),
    occupationData.confidence != null &&
      h(
        "p.footnote",
        `Matched with ${formatPercent(occupationData.confidence)} confidence.`,
        occupationData.confidence < 0.7 && suggestion,
      ),
    renderStatistics([
      ["Median pay", occupationData.median_wage && formatDollars(occupationData.median_wage)],
      ["Jobs", occupationData.employment && formatNumber(occupationData.employment)],
      ["Job zone", occupationData.job_zone && `${occupationData.job_zone} of 5`],
    ]),
    occupationData.licence && h("p", renderBadge(`Usually needs: ${occupationData.licence}`, "warn")),
    occupationData.description && h("p.prose", { tabindex: 0 }, occupationData.description),
    skills.length > 0 &&
      renderSection("Asks for", renderChips(skills.slice(0, 10).map((edge) => edge.label))),
  ];
}

function renderElement(node, group, { occupations, largest, activities }, buildLink) {
  const occupationLinks = largest.map((summary) =>
    h("li", h("a", { href: buildLink(summary.code) }, h("bdi", summary.title))),
  );
  return [
    h("h3", group.name),
    h("h2", h("bdi", node.label)),
    renderStatistics([
      ["Importance", node.importance && `${node.importance.toFixed(1)} of 5`],
      ["Level", node.level && `${node.level.toFixed(1)} of 7`],
    ]),
    activities.length > 0 && renderSection("Involves", renderChips(activities)),
    renderSection(
      `In ${formatCount(occupations, "occupation")}${occupations > largest.length ? ", such as" : ""}`,
      h("ul.links", occupationLinks),
    ),
  ];
}
