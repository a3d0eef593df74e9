// Describes elements, and changes the page only where it differs. So focus, selections and typed text stay.
// Strings only ever become text nodes.

export const ui = Object.fromEntries(
  [...document.querySelectorAll("[id]")].map((found) => [found.id, found]),
);

const described = new WeakMap();

// `properties` are those of the DOM element, and a `key` that tells it from its siblings.
export const h = (tag, properties, ...children) => ({ tag, properties, children });

// The second half of a double click may land on whatever has moved under the pointer.
export const button = (label, action, properties = {}) =>
  h(
    "button",
    { key: label, type: "button", onclick: (event) => event.detail > 1 || action(), ...properties },
    label,
  );

export function draw(parent, ...children) {
  const wanted = children
    .flat(Infinity)
    .map((child, place) =>
      child && typeof child === "string" ? { text: child, place } : child && { ...child, place },
    )
    .filter(Boolean);
  const keyOf = ({ tag, properties, place }) => `${tag} ${properties?.key ?? [properties?.className, place]}`;
  // A browser's translation adds nodes of its own.
  const present = new Map(
    [...parent.childNodes].map((node) => [described.has(node) ? keyOf(described.get(node)) : node, node]),
  );
  const nodes = wanted.map((child) => {
    const node = present.get(keyOf(child)) ?? (child.tag ? document.createElement(child.tag) : new Text());
    present.delete(keyOf(child));
    update(node, child);
    return node;
  });
  for (const node of present.values()) node.remove();
  nodes.forEach(
    (node, at) => parent.childNodes[at] === node || parent.insertBefore(node, parent.childNodes[at] ?? null),
  );
}

function update(node, child) {
  const before = described.get(node);
  described.set(node, child);
  if (!child.tag) return void (before?.text === child.text || (node.data = child.text));
  for (const [name, value] of Object.entries(child.properties)) {
    if (name !== "key" && before?.properties[name] !== value) node[name] = value;
  }
  if (!("innerHTML" in child.properties)) draw(node, child.children);
}

// Safari ends a composition before the Enter that confirms it, and marks that key with 229.
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

// A form around one text box. `submitted` gets its text.
export function textForm(properties, field, submitted, ...buttons) {
  const onsubmit = (event) => {
    event.preventDefault();
    submitted(event.target.querySelector("textarea").value);
  };
  const box = h("textarea", { rows: 1, dir: "auto", onkeydown: submitOnEnter, ...field });
  return h("form", { ...properties, onsubmit }, box, h("div", { className: "row" }, buttons));
}
