// The filter lives in the address's fragment, so a link to the page can carry it.

/** @typedef {Partial<Record<'q' | 'severity' | 'confidence' | 'order' | 'rule' | 'device' | 'from' | 'to' | 'page', string>>} Filter */

/** @returns {Filter} */
function filterFromAddress() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** @param {Filter} filter */
function filterToAddress(filter) {
  const set = Object.entries(filter).filter(([, value]) => value);
  try {
    history.replaceState(null, '', `#${new URLSearchParams(set)}`);
  } catch {
    // A sandboxed preview has no history, and the page works without it.
  }
}

/**
 * @param {Row} row
 * @returns {string} all that a search may match, in lower case
 */
function haystack(row) {
  row.haystack ??= [row.id, row.rule, row.sender, row.device, row.message, row.terms].join(' ').toLowerCase();
  return row.haystack;
}

/**
 * @param {Row[]} rows
 * @param {Filter} filter
 * @returns {Row[]} those that match every part of the filter, in the same order
 */
function matching(rows, filter) {
  const words = (filter.q ?? '').toLowerCase().split(/\s+/).filter(Boolean);
  const severity = Number(filter.severity) || 0;
  const from = Number(filter.from) || 0;
  const to = Number(filter.to) || Infinity;
  return rows.filter((row) =>
    row.severity >= severity && row.time >= from && row.time < to &&
    (!filter.confidence || row.confidence === filter.confidence) &&
    (!filter.rule || row.rule === filter.rule) &&
    (!filter.device || row.device === filter.device) &&
    words.every((word) => haystack(row).includes(word)));
}

/**
 * @param {Filter} filter
 * @param {(change: Filter) => void} update
 * @returns {HTMLElement[]} a button that lifts each part of the filter that has no control of its own
 */
function chips(filter, update) {
  /** @type {[string | undefined, Filter][]} */
  const parts = [
    [filter.rule && `rule ${filter.rule}`, { rule: '' }],
    [filter.device && `device ${filter.device}`, { device: '' }],
    [filter.to && `${duration(Number(filter.to) - Number(filter.from))} of time`, { from: '', to: '' }],
  ];
  return parts.filter(([label]) => label).map(([label, change]) => {
    const chip = button('chip', () => update(change), el('span', '', label), '×');
    chip.setAttribute('aria-label', `Stop filtering by ${label}`);
    return chip;
  });
}
