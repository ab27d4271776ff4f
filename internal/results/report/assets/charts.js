// The findings by rule, by device and over time. A click on a bar narrows the filter.

const BARS_AT_FIRST = 6;
const BARS_AT_MOST = 200;
const TIME_BUCKETS = 40;

/** @typedef {{name: string, count: number, severity: number}} Group */

/**
 * @param {Row[]} rows
 * @param {'rule' | 'device'} key
 * @returns {Group[]} the worst first, then the most frequent
 */
function groupRows(rows, key) {
  /** @type {Map<string, Group>} */
  const groups = new Map();
  for (const row of rows) {
    let group = groups.get(row[key]);
    if (!group) groups.set(row[key], group = { name: row[key], count: 0, severity: 0 });
    group.count += faults(row);
    group.severity = Math.max(group.severity, row.severity);
  }
  return [...groups.values()].sort((a, b) => b.severity - a.severity || b.count - a.count);
}

/**
 * @param {HTMLElement} into
 * @param {Group[]} groups
 * @param {(name: string) => void} choose
 * @param {number} limit
 */
function drawBars(into, groups, choose, limit = BARS_AT_FIRST) {
  const most = groups.reduce((max, group) => Math.max(max, group.count), 0);
  into.replaceChildren(...groups.slice(0, limit).map((group) => {
    const bar = button(`bar ${SEVERITIES[group.severity]}`, () => choose(group.name),
      el('bdi', '', group.name), el('b', '', NUMBERS.format(group.count)));
    bar.title = `${group.name}: ${SEVERITIES[group.severity]} at worst`;
    bar.style.setProperty('--share', `${(100 * group.count) / most}%`);
    return bar;
  }));
  if (groups.length <= limit) return;
  const rest = `${NUMBERS.format(groups.length - limit)} more`;
  into.append(limit < BARS_AT_MOST
    ? button('link', () => drawBars(into, groups, choose, BARS_AT_MOST), rest)
    : el('p', 'muted', `${rest}: use the filter to find one`));
}

/**
 * @param {number} span microseconds
 * @returns {number} a round width that cuts it into TIME_BUCKETS or fewer
 */
function bucketWidth(span) {
  const seconds = [0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
  const day = 86400 * SECOND;
  const round = seconds.map((s) => s * SECOND).find((width) => span / width < TIME_BUCKETS);
  return round ?? Math.ceil(span / TIME_BUCKETS / day) * day;
}

/**
 * @param {HTMLElement} into
 * @param {Row[]} rows
 * @param {Row[]} period all the findings of the time to show, oldest first, so that a filter keeps the axis still
 * @param {(from: number, to: number) => void} choose
 */
function drawTimeline(into, rows, period, choose) {
  into.replaceChildren();
  if (rows.length === 0) return;
  const first = period[0].time;
  const last = period[period.length - 1].time;
  const width = bucketWidth(last - first);
  const start = first - (first % width);
  const length = Math.max(TIME_BUCKETS / 4, Math.floor((last - start) / width) + 1);
  const buckets = Array.from({ length }, () => SEVERITIES.map(() => 0));
  for (const row of rows) buckets[Math.floor((row.time - start) / width)][row.severity] += faults(row);
  const totals = buckets.map((counts) => counts.reduce((sum, count) => sum + count));
  const most = Math.max(...totals);

  const columns = buckets.map((counts, i) => {
    const from = start + i * width;
    const column = button('column', () => choose(from, from + width), ...counts.map((count, severity) => {
      const part = el('i', SEVERITIES[severity]);
      part.style.height = `${(100 * count) / most}%`;
      return count > 0 && part;
    }));
    column.title = `${plural(totals[i], 'finding')} from ${timestamp(from)}`;
    column.disabled = totals[i] === 0;
    return column;
  });
  const sameDay = timestamp(start).slice(0, 10) === timestamp(last).slice(0, 10);
  /** @param {number} time */
  const label = (time) => el('span', '', timestamp(time).slice(sameDay ? 11 : 0, width < SECOND ? 23 : 19));
  into.append(
    el('div', 'columns', ...columns),
    el('div', 'axis muted', label(start), label(start + buckets.length * width)),
    el('p', 'muted', `Each bar is ${duration(width)}. The tallest has ${plural(most, 'finding')}.`));
}
