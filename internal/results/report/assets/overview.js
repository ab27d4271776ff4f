// The findings by rule, by sender and over time. A bar is a link that narrows the filter.

const BARS_AT_FIRST = 6;
const BARS_AT_MOST = 200;
const TIME_BUCKETS = 40;

/**
 * @param {Listed[]} rows those that match
 * @param {Listed[]} all
 * @param {boolean} printing
 */
function overview(rows, all, printing) {
  const byRule = groupRows(rows, (row) => ['rule', row.rule]);
  const bySender = groupRows(rows, (row) => (row.broker ? ['broker', row.broker] : ['device', row.device]));
  return el('div', 'overview',
    attrs(card('By rule', '', ...someBars(byRule, 'rules', printing)), { id: 'by-rule' }),
    attrs(card(rows.some((row) => row.broker) ? 'By device or broker' : 'By device', '', ...someBars(bySender, 'senders', printing)),
      { id: 'by-device', 'data-key': 'senders' }),
    attrs(card('Over time (UTC)', '', ...overTime(rows, all.filter(inPeriod))), { id: 'timeline' }));
}

/** @typedef {{part: string, name: string, count: number, severity: number}} Group part is that of the state which chooses it */

/**
 * @param {Listed[]} rows
 * @param {(row: Listed) => [string, string]} groupOf gives the part and the name
 * @returns {Group[]} the worst first, then the most frequent
 */
function groupRows(rows, groupOf) {
  /** @type {Map<string, Group>} */
  const groups = new Map();
  for (const row of rows) {
    const [part, name] = groupOf(row);
    let group = groups.get(part + name);
    if (!group) groups.set(part + name, group = { part, name, count: 0, severity: 0 });
    group.count += faults(row);
    group.severity = Math.max(group.severity, row.severity);
  }
  return [...groups.values()].sort((a, b) => b.severity - a.severity || b.count - a.count);
}

/**
 * @param {Group[]} groups
 * @param {string} list the part of the state that asks for more of them
 * @param {boolean} printing
 * @returns {Child[]}
 */
function someBars(groups, list, printing) {
  const limit = printing || state[list] ? BARS_AT_MOST : BARS_AT_FIRST;
  const rest = groups.length > limit && `${number(groups.length - limit)} more`;
  return [
    bars(groups.slice(0, limit).map(({ part, name, count, severity }) => ({
      key: part + name, count, severity: SEVERITIES[severity], chosen: state[part] === name,
      label: [part === 'broker' && 'Broker ', wireName(name)], to: refiltered({ [part]: state[part] === name ? '' : name }),
    }))),
    rest && limit === BARS_AT_MOST && el('p', 'muted', `${rest}: use the filter to find one`),
    !printing && groups.length > BARS_AT_FIRST && link('more', { ...state, [list]: state[list] ? '' : 'all' }, state[list] ? 'Fewer' : rest),
  ];
}

/**
 * @param {number} span
 * @returns {number} a round width that cuts it into TIME_BUCKETS or fewer
 */
function bucketWidth(span) {
  const seconds = [0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
  const day = 86400 * SECOND;
  const round = seconds.map((s) => s * SECOND).find((width) => span / width < TIME_BUCKETS);
  return round ?? Math.ceil(span / TIME_BUCKETS / day) * day;
}

/**
 * @param {Row[]} rows
 * @param {Row[]} period all the findings of the time to show, oldest first, so that a filter keeps the axis still
 * @returns {Child[]}
 */
function overTime(rows, period) {
  if (rows.length === 0) return [];
  const first = period[0].time;
  const last = period[period.length - 1].time;
  const width = bucketWidth(last - first);
  const start = first - (first % width);
  const length = Math.max(TIME_BUCKETS / 4, Math.floor((last - start) / width) + 1);
  const buckets = Array.from({ length }, () => SEVERITIES.map(() => 0));
  for (const row of rows) buckets[Math.floor((row.time - start) / width)][row.severity] += faults(row);
  const list = buckets.map((counts, i) => {
    const [from, total] = [start + i * width, counts.reduce((sum, count) => sum + count)];
    return /** @type {Column} */ ({
      parts: counts.map((count, severity) => [SEVERITIES[severity], count]),
      title: `${plural(total, 'finding')} from ${timestamp(from)}`,
      to: total > 0 ? refiltered({ from: String(from), to: String(from + width) }) : undefined,
    });
  });
  const most = Math.max(...list.map(columnTotal));
  return [columns(list, start, width), el('p', 'muted', `Each bar is ${duration(width)}. The tallest has ${plural(most, 'finding')}.`)];
}
