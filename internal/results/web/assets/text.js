// Formats numbers, times and text from the wire.

const SEVERITIES = ['', 'low', 'medium', 'high', 'critical'];
/** Times and spans are in microseconds. */
const SECOND = 1e6;
const NUMBERS = new Intl.NumberFormat('en-US');

/** @param {number} n */
function number(n) {
  return NUMBERS.format(n);
}

/**
 * @param {number} n
 * @param {string} noun
 */
function plural(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
}

/** @param {number} n */
function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(n, 1)) / 3));
  return `${Number((n / 1000 ** power).toPrecision(3))} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

/** @param {string} time as in RFC 3339 */
function micros(time) {
  return (Date.parse(time) || 0) * 1000;
}

/**
 * @param {number} time
 * @returns {string} such as "2026-03-01 10:00:02.114", in UTC
 */
function timestamp(time) {
  return new Date(Math.floor(time / 1000)).toISOString().slice(0, 23).replace('T', ' ');
}

/** @param {number} span */
function duration(span) {
  /** @type {[number, string][]} */
  const units = [[86400 * SECOND, 'd'], [3600 * SECOND, 'h'], [60 * SECOND, 'min'], [SECOND, 's']];
  const [size, name] = units.find(([unit]) => span >= unit) ?? [1000, 'ms'];
  return `${Number((span / size).toPrecision(3))} ${name}`;
}

const RIGHT_TO_LEFT = '[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}]+';
/** Matches, in this order: what cannot be seen, spaces that are easy to miss, and right-to-left words. */
const AWKWARD = new RegExp('((?! )[\\p{C}\\p{Z}\\p{Default_Ignorable_Code_Point}])|(^ +| +$| {2,})|' +
  `(${RIGHT_TO_LEFT}(?: ${RIGHT_TO_LEFT})*)`, 'gu');

/**
 * Shows text that a device chose, so that two texts which differ look different, and none reorders its neighbours.
 * @param {string} text
 * @param {string} className
 */
function wire(text, className = '') {
  const element = el('span', `wire ${className}`);
  let done = 0;
  for (const { 0: match, 1: unseen, 2: spaces, index } of text.matchAll(AWKWARD)) {
    element.append(text.slice(done, index),
      unseen ? el('span', 'escape', escapeCharacter(unseen)) : spaces ? el('span', 'spaces', spaces) : el('bdi', '', match));
    done = index + match.length;
  }
  element.append(text.slice(done));
  return element;
}

/**
 * @param {string} text a client identifier, topic or address
 * @param {string} className
 */
function wireName(text, className = '') {
  return wire(text, `name ${className}`);
}

/** @param {string} character */
function escapeCharacter(character) {
  const code = character.codePointAt(0) ?? 0;
  const [letter, digits] = code < 0x80 ? ['x', 2] : code < 0x10000 ? ['u', 4] : ['U', 8];
  return `\\${letter}${code.toString(16).padStart(digits, '0')}`;
}
