// Wires the filter to the charts and the list. Only one page of findings is ever in the document.

const PAGE_SIZE = 50;
const CONTROLS = /** @type {const} */ (['q', 'severity', 'confidence', 'order']);

class Explorer {
  /**
   * @param {Row[]} rows
   * @param {Map<string, Rule>} rules
   */
  constructor(rows, rules) {
    this.rows = rows;
    this.rules = rules;
    this.filter = filterFromAddress();
    for (const name of CONTROLS) {
      control(name).addEventListener('input', () => this.update({ [name]: control(name).value }));
    }
    addEventListener('hashchange', () => {
      this.filter = filterFromAddress();
      this.draw();
    });
  }

  /** @param {Filter} change */
  update(change) {
    this.filter = { ...this.filter, page: '', ...change };
    filterToAddress(this.filter);
    this.draw();
  }

  draw() {
    const { filter } = this;
    const rows = matching(this.rows, filter);
    for (const name of CONTROLS) control(name).value = filter[name] ?? '';
    byId('chips').replaceChildren(...chips(filter, (change) => this.update(change)));
    for (const key of /** @type {const} */ (['rule', 'device'])) {
      drawBars(byId(`by-${key}`), groupRows(rows, key), (name) => this.update({ [key]: filter[key] === name ? '' : name }));
    }
    const period = matching(this.rows, { from: filter.from, to: filter.to });
    drawTimeline(byId('timeline'), rows, period, (from, to) => this.update({ from: String(from), to: String(to) }));
    if (filter.order !== 'time') rows.sort(worstFirst);
    return this.drawList(rows);
  }

  /**
   * @param {Row[]} rows
   * @returns {Promise<void> | undefined} settles once the first finding shows its evidence
   */
  drawList(rows) {
    const pages = Math.ceil(rows.length / PAGE_SIZE);
    const page = Math.max(1, Math.min(pages, Math.floor(Number(this.filter.page)) || 1));
    const all = plural(totalFaults(this.rows), 'finding');
    byId('matches').textContent = rows.length === this.rows.length ? all : `${NUMBERS.format(totalFaults(rows))} of ${all}`;
    for (const nav of document.querySelectorAll('.pager')) nav.replaceChildren(...this.pager(page, pages));
    const entries = rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE)
      .map((row) => findingEntry(row, /** @type {Rule} */ (this.rules.get(row.rule))));
    byId('list').replaceChildren(...entries.map((entry) => entry.element));
    if (entries.length === 0) byId('list').append(el('p', 'card muted', 'No finding matches the filter.'));
    return entries[0]?.open();
  }

  /**
   * @param {number} page
   * @param {number} pages
   * @returns {HTMLElement[]}
   */
  pager(page, pages) {
    if (pages < 2) return [];
    /** @type {(label: string, to: number) => HTMLElement} */
    const turn = (label, to) => {
      const element = button(label.toLowerCase(), () => {
        this.update({ page: String(to) });
        byId('findings').scrollIntoView();
      }, label);
      element.disabled = to === page || to < 1 || to > pages;
      return element;
    };
    const position = el('span', 'muted', `${NUMBERS.format(page)} / ${NUMBERS.format(pages)}`);
    return [turn('First', 1), turn('Previous', page - 1), position, turn('Next', page + 1), turn('Last', pages)];
  }
}

/** @param {string} name */
function control(name) {
  return /** @type {HTMLInputElement | HTMLSelectElement} */ (byId(name));
}

/**
 * @param {Row} a
 * @param {Row} b
 */
function worstFirst(a, b) {
  return b.severity - a.severity || Number(b.confidence === 'certain') - Number(a.confidence === 'certain');
}

async function main() {
  const status = byId('status');
  status.textContent = 'Reading the findings…';
  try {
    await new Explorer(await loadRows(), await loadRules()).draw();
    byId('explorer').hidden = false;
    status.hidden = true;
  } catch (error) {
    status.textContent = `The findings cannot be read. The file is damaged, or this browser is older than 2023: ${error}`;
  }
}
