// Builds elements and formats values. Text only ever becomes a text node.

const SEVERITIES = ['', 'low', 'medium', 'high', 'critical'];
const SECOND = 1e6;

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @typedef {Node | string | false | undefined} Child a false, empty or missing one is left out */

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
 * @param {string} className
 * @param {() => void} onClick
 * @param {Child[]} children
 */
function button(className, onClick, ...children) {
  const element = el('button', className, ...children);
  element.addEventListener('click', onClick);
  return element;
}

const NUMBERS = new Intl.NumberFormat('en-US');

/**
 * @param {number} n
 * @param {string} noun
 */
function plural(n, noun) {
  return `${NUMBERS.format(n)} ${noun}${n === 1 ? '' : 's'}`;
}

/**
 * @param {number} time Unix microseconds
 * @returns {string} such as "2026-03-01 10:00:02.114"
 */
function timestamp(time) {
  return new Date(Math.floor(time / 1000)).toISOString().slice(0, 23).replace('T', ' ');
}

/** @param {number} span microseconds */
function duration(span) {
  /** @type {[number, string][]} */
  const units = [[86400 * SECOND, 'd'], [3600 * SECOND, 'h'], [60 * SECOND, 'min'], [SECOND, 's']];
  const [size, name] = units.find(([unit]) => span >= unit) ?? [1000, 'ms'];
  return `${Number((span / size).toPrecision(3))} ${name}`;
}
