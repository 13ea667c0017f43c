// An occupation's graph. CSS lays out the nodes, and SVG edges are redrawn on each resize.
import { h, setChildren, svg } from "./dom.js";

const COLLAPSED_NODE_COUNT = 6;

/** `groups` are `{name, tone, nodes}`. Calls `onselect(node, group)`, with no arguments for the hub. */
export function renderGraph(title, groups, onselect, signal) {
  const edges = svg("svg", { "aria-hidden": "true" });
  const renderNodeButton = (selector, label, ...selection) => {
    const onclick = ({ currentTarget }) => {
      for (const child of element.querySelectorAll("[aria-pressed]"))
        child.ariaPressed = String(child === currentTarget);
      onselect(...selection);
    };
    return h(
      selector,
      { onclick, title: label, "aria-pressed": String(!selection.length) },
      h("span", { dir: "auto" }, label),
    );
  };
  const renderGroup = (group) => {
    const view = h(`.group.${group.tone}`);
    const renderNodes = (limit) => {
      const hiddenCount = group.nodes.length - limit;
      // The button is removed, so its focus moves to the first node that it revealed.
      const expandGroup = () => renderNodes(Infinity).querySelectorAll(".node")[limit].focus();
      const expandButton =
        hiddenCount > 0 && h("button.quiet.more", { onclick: expandGroup }, `${hiddenCount} more`);
      return setChildren(
        view,
        h("h3", group.name),
        group.nodes.slice(0, limit).map((node) => renderNodeButton("button.node", node.label, node, group)),
        expandButton,
      );
    };
    return renderNodes(groups.length > 2 ? COLLAPSED_NODE_COUNT : 2 * COLLAPSED_NODE_COUNT);
  };
  const hub = renderNodeButton("button.hub", title);
  const half = Math.ceil(groups.length / 2);
  const sides = [groups.slice(0, half), groups.slice(half)].map((sideGroups) =>
    h(".side", sideGroups.map(renderGroup)),
  );
  const element = h(".graph", edges, sides[0], hub, sides[1]);

  const drawEdges = () => {
    const [graphRect, hubRect] = [element.getBoundingClientRect(), hub.getBoundingClientRect()];
    const renderEdge = (node) => {
      const nodeRect = node.getBoundingClientRect();
      const [x1, x2] = (
        nodeRect.left < hubRect.left ? [hubRect.left, nodeRect.right] : [hubRect.right, nodeRect.left]
      ).map((x) => x - graphRect.left);
      const [y1, y2] = [hubRect, nodeRect].map((child) => child.top + child.height / 2 - graphRect.top);
      const middle = (x1 + x2) / 2;
      return svg(`path.${node.parentNode.classList[1]}`, {
        d: `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`,
      });
    };
    setChildren(edges, [...element.querySelectorAll(".node")].map(renderEdge));
  };
  const observer = new ResizeObserver(drawEdges);
  for (const child of [element, ...sides]) observer.observe(child);
  signal.addEventListener("abort", () => observer.disconnect());
  return element;
}
