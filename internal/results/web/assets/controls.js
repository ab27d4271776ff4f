// The controls of a list: its search, choices, chips and pager. Each reads and writes the state.

/**
 * @param {string} label
 * @param {string} placeholder
 */
function searchBox(label, placeholder) {
  return keyed('q', attrs(el('input', ''), {
    id: 'q', type: 'search', 'data-state': 'q', 'aria-label': label, placeholder, autocomplete: 'off', spellcheck: 'false', maxlength: '500',
  }));
}

/**
 * @param {string} name its part of the state
 * @param {string} label
 * @param {[string, string][]} options the value and the text of each
 */
function choice(name, label, options) {
  const select = el('select', '', ...options.map(([value, text]) => attrs(el('option', '', text), { value })));
  return keyed(name, attrs(select, { id: name, 'data-state': name, 'aria-label': label }));
}

function findingChoices() {
  return [
    choice('severity', 'Severity', [['', 'Any severity'], ['medium', 'Medium or worse'], ['high', 'High or worse'], ['critical', 'Critical']]),
    choice('confidence', 'Confidence', [['', 'Any confidence'], ['certain', 'Certain'], ['suspected', 'Suspected']]),
  ];
}

/**
 * @param {[string | false | undefined, State][]} parts a label for each part of the filter that is set, and the change that lifts it
 */
function chips(parts) {
  return keyed('chips', el('div', 'chips', ...parts.map(([label, change]) => label && keyed(Object.keys(change)[0],
    attrs(link('chip', refiltered(change), wire(label), el('span', 'cross', '×')), { 'aria-label': `Stop filtering by ${label}` })))));
}

/**
 * @param {string} name the part of the state that holds the page's number
 * @param {number} pages
 */
function pageNumber(name, pages) {
  return Math.max(1, Math.min(pages, Math.floor(Number(state[name])) || 1));
}

/**
 * @param {string} name as for pageNumber
 * @param {number} page
 * @param {number} pages
 */
function pager(name, page, pages) {
  /** @type {(label: string, to: number) => HTMLElement} */
  const turn = (label, to) => {
    const possible = to !== page && to >= 1 && to <= pages;
    const element = link(`button ${label.toLowerCase()}`, possible ? { ...state, open: '', [name]: String(to) } : state, label);
    // A link that leads nowhere keeps the focus, which a disabled button would lose.
    return attrs(element, { 'aria-disabled': !possible && 'true' });
  };
  const position = el('span', 'muted', `${number(page)} / ${number(pages)}`);
  return pages > 1 && attrs(el('nav', 'pager', turn('First', 1), turn('Previous', page - 1), position, turn('Next', page + 1), turn('Last', pages)),
    { 'aria-label': 'Pages' });
}

/**
 * A list under its heading, with a pager above and below.
 * @param {string} id
 * @param {string} heading
 * @param {{name: string, page: number, pages: number}} paging
 * @param {Child[]} children
 */
function pagedList(id, heading, { name, page, pages }, ...children) {
  const below = pager(name, page, pages);
  if (below) {
    // The next page is read from its top, so the focus goes to the same link there.
    below.onclick = ({ target }) => {
      const above = byId(id).querySelector(`.list-head .${/** @type {Element} */ (target).classList[1]}`);
      if (above instanceof HTMLElement) above.focus();
    };
  }
  return keyed(id, attrs(el('section', 'list',
    el('div', 'list-head', el('h2', '', heading), pager(name, page, pages)), el('div', 'items', ...children), below), { id }));
}

/**
 * @param {string} className
 * @param {string[]} headings one that starts with # stands over numbers
 * @param {{key: string, cells: Child[]}[]} rows
 */
function table(className, headings, rows) {
  /** @param {number} i */
  const alignment = (i) => (headings[i].startsWith('#') ? 'number' : '');
  const labels = headings.map((heading) => heading.replace(/^#/, ''));
  return el('table', className,
    el('thead', '', el('tr', '', ...labels.map((label, i) => attrs(el('th', alignment(i), label), { scope: 'col' })))),
    el('tbody', '', ...rows.map(({ key, cells }) => keyed(key,
      el('tr', '', ...cells.map((cell, i) => attrs(el('td', alignment(i), cell), { 'data-label': labels[i] })))))));
}

/** @param {[string, Child][]} facts one with no value is left out */
function factList(facts) {
  return el('dl', 'facts', ...facts.flatMap(([name, value]) => (value ? [el('dt', '', name), el('dd', '', value)] : [])));
}

/** @param {Child[]} children */
function nothing(...children) {
  return el('p', 'nothing muted', ...children);
}
