// Builds elements, and updates a page in place. A string always becomes text, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const HANDLER_NAMES = [
  "onclick",
  "oninput",
  "onsubmit",
  "onkeydown",
  "onfocus",
  "onblur",
  "onpointerdown",
  "onpointermove",
  "onpointerleave",
];

/** Return an element from "tag.class.class", optional attributes, and children. */
export const h = (...args) => buildElement((tag) => document.createElement(tag), ...args);
export const svg = (...args) =>
  buildElement((tag) => document.createElementNS(SVG_NAMESPACE, tag), ...args);

/** Render the page and any open dialog again, after a change to their state. */
export const requestRender = () => dispatchEvent(new Event("render"));

function buildElement(createElement, selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLER_NAMES.includes(name)) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  // An absent child becomes empty text, so that its siblings keep their indices between renders.
  element.append(...children.flat(Infinity).map((child) => (isPresent(child) ? child : "")));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;
const getKey = (node) => node.dataset?.key;

/** Make `parent` contain `children`, preserving focus, selection, scrolling and typed values. */
export function updateChildren(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function patchChildren(parent, template) {
  const targets = [...template.childNodes];
  const keys = new Set(targets.map(getKey));
  for (const node of [...parent.childNodes]) {
    if (getKey(node) && !keys.has(getKey(node))) node.remove();
  }
  targets.forEach((target, index) => {
    const node = parent.childNodes[index] ?? null;
    if (!node || getKey(node) !== getKey(target)) parent.insertBefore(target, node);
    else if (node.nodeName !== target.nodeName) node.replaceWith(target);
    else patchNode(node, target);
  });
  while (parent.childNodes.length > targets.length) parent.lastChild.remove();
}

function patchNode(node, target) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== target.data) node.data = target.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !target.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of target.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of HANDLER_NAMES) node[name] = target[name];
  patchChildren(node, target);
}
