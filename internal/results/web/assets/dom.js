// Builds elements, and brings the document in line with them. Text only ever becomes a text node.

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @typedef {Node | string | false | 0 | null | undefined} Child a false, empty or missing one is left out */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | false | undefined>} attributes a false or missing one is left out
 */
function attrs(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) if (typeof value === 'string') element.setAttribute(name, value);
  return element;
}

/**
 * @template {Element} E
 * @param {string} key tells it from its siblings, so that it keeps its focus when the page is drawn again
 * @param {E} element
 */
function keyed(key, element) {
  return attrs(element, { 'data-key': key });
}

/**
 * @param {string} className
 * @param {(event: MouseEvent) => void} onClick
 * @param {Child[]} children
 */
function button(className, onClick, ...children) {
  const element = el('button', className, ...children);
  element.type = 'button';
  element.onclick = onClick;
  return element;
}

/**
 * @param {string} heading
 * @param {string} className
 * @param {Child[]} children
 */
function card(heading, className, ...children) {
  return keyed(heading, el('section', `card ${className}`, el('h2', '', heading), ...children));
}

/**
 * @param {string} text
 * @param {string} className
 */
function tag(text, className = '') {
  return el('span', `tag ${className}`, text);
}

const FOCUSABLE = 'a[href], button, input, select, summary';

/**
 * Makes an element hold these children, and changes no more than it must: focus, selection and scrolling
 * stay. If what had the focus is gone, the focus goes to what is now nearest.
 * @param {HTMLElement} into
 * @param {Child[]} children
 */
function show(into, ...children) {
  /** @type {HTMLElement[]} */
  const focused = [];
  for (let e = document.activeElement; e instanceof HTMLElement && e !== document.body; e = e.parentElement) focused.push(e);
  patchChildren(into, el('div', '', ...children));
  if (focused.length === 0 || document.activeElement === focused[0]) return;
  for (const e of focused) {
    const next = e.matches(FOCUSABLE) ? e : e.querySelector(FOCUSABLE);
    if (next instanceof HTMLElement) next.focus({ preventScroll: next === focused[0] });
    if (document.activeElement === next) return;
  }
}

/**
 * @param {Element} parent
 * @param {Element} model gives up its children
 */
function patchChildren(parent, model) {
  /** @param {Node} node */
  const identity = (node) => `${node.nodeName} ${node instanceof HTMLElement ? node.dataset.key : ''}`;
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const node of parent.childNodes) unused.get(identity(node))?.push(node) ?? unused.set(identity(node), [node]);
  const wanted = [...model.childNodes].map((next) => {
    const old = unused.get(identity(next))?.shift();
    if (old) patch(old, next);
    return old ?? next;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/**
 * @param {Node} old
 * @param {Node} next
 */
function patch(old, next) {
  if (!(old instanceof HTMLElement && next instanceof HTMLElement)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content policy refuses the attribute, and allows the property.
    if (name === 'style') old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = next.onclick;
  patchChildren(old, next);
}

/**
 * Keeps what has the focus clear of a bar that stays at the top of the window.
 * @param {HTMLElement} bar
 */
function scrollClearOf(bar) {
  new ResizeObserver(() => {
    const height = getComputedStyle(bar).position === 'sticky' ? bar.offsetHeight : 0;
    document.documentElement.style.setProperty('--covered', `${height}px`);
  }).observe(bar);
}
