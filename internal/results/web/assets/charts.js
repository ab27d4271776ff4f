// Bars and columns. They are boxes with a width or a height, so they follow the page's colours and size.

/** @typedef {{key: string, label: Child[], count: number, severity: string, to: State, chosen?: boolean}} Bar */

/** @param {Bar[]} list */
function bars(list) {
  const most = list.reduce((max, bar) => Math.max(max, bar.count), 1);
  return el('div', 'bars', ...list.map(({ key, label, count, severity, to, chosen }) => {
    const bar = link(`bar ${severity}`, to, el('span', '', ...label), el('b', '', number(count)));
    bar.style.setProperty('--share', `${(100 * count) / most}%`);
    return keyed(key, attrs(bar, { title: `${severity} at worst`, 'aria-current': chosen && 'true' }));
  }));
}

/** @typedef {{parts: [string, number][], title: string, to?: State}} Column each part has a class and a count */

/** @param {Column} column */
function columnTotal({ parts }) {
  return parts.reduce((sum, [, count]) => sum + count, 0);
}

/**
 * @param {Column[]} list
 * @param {number} start when the first column begins
 * @param {number} width the time that each stands for
 */
function columns(list, start, width) {
  const most = Math.max(1, ...list.map(columnTotal));
  const end = start + list.length * width;
  const sameDay = timestamp(start).slice(0, 10) === timestamp(end - 1).slice(0, 10);
  /** @param {number} time */
  const label = (time) => el('span', '', timestamp(time).slice(sameDay ? 11 : 0, width < SECOND ? 23 : 19));
  return el('div', 'chart',
    el('div', 'columns', ...list.map(({ parts, title, to }) => {
      const boxes = parts.map(([className, count]) => {
        const box = el('i', className);
        box.style.height = `${(100 * count) / most}%`;
        return count > 0 && box;
      });
      return attrs(to ? link('column', to, ...boxes) : el('span', 'column', ...boxes), { title });
    })),
    el('div', 'axis muted', label(start), label(end)));
}
