// Draws the state. Only one page of each list is ever in the document.

const PAGE_SIZE = 50;
/** Paper takes this many findings, and five times as many devices and topics, from the page that is shown. */
const PRINTED = 200;

class Explorer {
  /**
   * @param {Listed[]} rows
   * @param {ListedDevice[]} devices
   * @param {Record<string, Advice>} advice
   */
  constructor(rows, devices, advice) {
    this.rows = rows;
    this.devices = devices;
    this.evidence = new EvidenceCache(advice);
    this.printing = false;
  }

  draw() {
    const showsDevices = state.view === 'devices' || this.rows.length === 0;
    const hasBoth = this.rows.length > 0 && this.devices.length > 0;
    /** @type {(label: string, view: string, current: boolean) => Child} */
    const tab = (label, view, current) => attrs(link('', { view, q: state.q }, label), { 'aria-current': current && 'page' });
    show(byId('filter'),
      hasBoth && el('nav', 'tabs', tab('Findings', '', !showsDevices), tab('Devices and topics', 'devices', showsDevices)),
      searchBox('Filter', 'Filter by device, topic, address or rule'),
      ...(showsDevices ? [] : [...findingChoices(), choice('order', 'Order', [['', 'Worst first'], ['time', 'By time']]), chips(chosenParts())]));
    fillControls();
    show(byId('view'),
      this.printing && attrs(el('p', '', wire(filterInWords())), { id: 'printed-filter' }),
      ...(this.rows.length > 0 ? this.findings(this.printing || !showsDevices) : []),
      ...(this.devices.length > 0 && (this.printing || showsDevices) ? this.fleet() : []));
    byId('announcement').textContent = document.querySelector('.list-head h2')?.textContent ?? '';
  }

  /**
   * @param {boolean} shown if not, their evidence is only made ready for printing
   * @returns {Child[]}
   */
  findings(shown) {
    const matches = matchingFindings(this.rows);
    const rows = state.order === 'time' ? matches : [...matches].sort(worstFirst);
    const pages = Math.ceil(rows.length / PAGE_SIZE);
    // A link may name a finding and no page.
    const [named] = openFindings();
    const position = named && !state.page ? rows.findIndex((row) => row.id === named) : -1;
    if (position >= PAGE_SIZE) state.page = String(Math.floor(position / PAGE_SIZE) + 1);
    const page = pageNumber('page', pages);
    const first = rows.length <= PRINTED && this.printing ? 0 : (page - 1) * PAGE_SIZE;
    const listed = rows.slice(first, first + (this.printing ? PRINTED : PAGE_SIZE));
    const open = this.printing ? listed.map((row) => row.id) : openFindings(listed[0]);
    if (!this.printing) {
      const opened = listed.filter((row) => open.includes(row.id));
      const printable = rows.length <= PRINTED ? rows : rows.slice(first, first + PRINTED);
      this.loadEvidence(opened, printable);
    }
    if (!shown) return [];
    const all = plural(totalFaults(this.rows), 'finding');
    const heading = rows.length === this.rows.length ? all : `${number(totalFaults(rows))} of ${all}`;
    return [
      keyed('overview', overview(matches, this.rows, this.printing)),
      pagedList('findings', heading + this.printedRange(first, listed.length, rows.length), { name: 'page', page, pages },
        ...listed.map((row) => findingEntry(row, open, () => this.evidence.body(row))),
        rows.length === 0 && nothing('No finding matches the filter.')),
    ];
  }

  /**
   * @param {Listed[]} opened are drawn as they come
   * @param {Listed[]} printable
   */
  loadEvidence(opened, printable) {
    const view = byId('view');
    view.ariaBusy = 'true';
    const loading = this.evidence.keep([...new Set([...opened, ...printable])], (row) => {
      if (opened.includes(row)) view.querySelector(`[data-key="${CSS.escape(row.id)}"] > .stand-in`)?.replaceWith(this.evidence.body(row));
    });
    const { turn } = this.evidence;
    loading.then(() => { if (turn === this.evidence.turn) view.ariaBusy = null; });
  }

  /** @returns {Child[]} */
  fleet() {
    const devices = matchingDevices(this.devices);
    const topics = sharedTopics(devices);
    const all = plural(this.devices.length, 'device');
    return [
      this.list('devices', devices.length === this.devices.length ? all : `${number(devices.length)} of ${all}`, devices, deviceTable),
      this.list('topics', plural(topics.length, 'topic'), topics, sharedTopicTable),
    ];
  }

  /**
   * @template T
   * @param {string} id
   * @param {string} heading
   * @param {T[]} items
   * @param {(items: T[]) => Child} draw
   */
  list(id, heading, items, draw) {
    const [name, pages] = [`${id}-page`, Math.ceil(items.length / PAGE_SIZE)];
    const page = pageNumber(name, pages);
    const size = this.printing ? 5 * PRINTED : PAGE_SIZE;
    const first = items.length <= size ? 0 : (page - 1) * PAGE_SIZE;
    const listed = items.slice(first, first + size);
    return pagedList(id, heading + this.printedRange(first, listed.length, items.length), { name, page, pages },
      items.length > 0 ? draw(listed) : nothing(state.q ? 'None matches the filter.' : 'None was seen.'));
  }

  /**
   * @param {number} first
   * @param {number} count
   * @param {number} of
   */
  printedRange(first, count, of) {
    return this.printing && count < of ? `: entries ${number(first + 1)} to ${number(first + count)} of ${number(of)} are printed` : '';
  }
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
    const explorer = new Explorer(await loadRows(), (await unpackAll('script.devices')).flat(), await unpack(byId('advice')));
    for (const event of ['beforeprint', 'afterprint']) {
      addEventListener(event, () => {
        explorer.printing = event === 'beforeprint';
        for (const folded of /** @type {NodeListOf<HTMLDetailsElement>} */ (document.querySelectorAll('.sources details'))) folded.open = explorer.printing;
        explorer.draw();
      });
    }
    followAddress(() => explorer.draw());
    explorer.draw();
    byId('explorer').hidden = false;
    status.hidden = true;
    scrollClearOf(byId('filter'));
    revealOpenFinding();
  } catch (error) {
    status.textContent = `The findings cannot be read. The file is damaged, or this browser is older than 2023: ${error}`;
  }
}
