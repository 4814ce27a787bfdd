// Builds and updates elements. Text only ever becomes text nodes and attribute values, never markup.

const SVG = new Set(["svg", "path", "line", "text"]);

function set(element, name, value) {
  if (name === "style") element.style.cssText = value; // The content security policy forbids the attribute.
  else element.setAttribute(name, value === true ? "" : value);
}

const given = (value) => value !== null && value !== undefined && value !== false;

/** `h("a.chip", {href}, child, [more])`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) if (given(value)) set(element, name, value);
  if (classes.length) element.classList.add(...classes);
  for (const child of children.flat(Infinity)) if (given(child)) element.append(child);
  return element;
}

/** Makes the children of `old` like those of `fresh`, in place, so that focus, scrolling and selections stay. */
export function update(old, fresh) {
  const present = [...old.childNodes];
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const known = present[index];
    if (!known) old.append(node);
    else if (known.nodeName !== node.nodeName) known.replaceWith(node);
    else if (known.nodeType === Node.TEXT_NODE) known.data === node.data || (known.data = node.data);
    else if (!known.isEqualNode(node)) updateElement(known, node);
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}

function updateElement(old, fresh) {
  const value = fresh.value;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const each of fresh.attributes) if (old.getAttribute(each.name) !== each.value) set(old, each.name, each.value);
  update(old, fresh);
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}
