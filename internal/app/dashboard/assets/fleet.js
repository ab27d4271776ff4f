// The fleet at a glance.

/**
 * @typedef {{time: string, messages: number, bytes: number, findings: number, repairs: number, online: number}} Point
 * @typedef {{time: string, started: string, version: string, mode: string, dry_run: boolean, sensor: string,
 *   devices: Record<string, number>, step_seconds: number, series: Point[],
 *   rules: {rule: string, severity: string, sender: string, findings: number, devices: number}[],
 *   brokers: {listener: string, url: string, up: boolean, open: number, dials: number, failures: number}[],
 *   sinks: {name: string, up: boolean, queued: number, delivered: number, dropped: number}[],
 *   database: {state: string, error?: string, bytes: number, dropped: number}}} Fleet
 */

/** @type {Record<string, {label: string, seconds: number}>} */
const WINDOWS = { '10m': { label: '10 min', seconds: 600 }, '1h': { label: '1 hour', seconds: 3600 }, '24h': { label: '1 day', seconds: 86400 } };
const FEWEST_COLUMNS = 36;
const LATEST_FINDINGS = 6;

function chosenWindow() {
  return Object.keys(WINDOWS).find((name) => name === state.window) ?? '10m';
}

/** @type {View} */
const fleetView = {
  tab: 'Fleet',
  async load(ask, fleet) {
    const { body: latest } = await ask('findings', { limit: String(LATEST_FINDINGS) });
    return {
      title: 'Fleet',
      content: [
        el('h1', 'unseen', 'Fleet'),
        tiles(fleet.devices),
        fleet.devices.total === 0 && el('p', 'card', 'No device has connected yet. Point one at this proxy, and it appears here.'),
        el('div', 'list-head', el('h2', '', 'Over time (UTC)'), attrs(el('nav', 'tabs small', ...Object.entries(WINDOWS).map(([name, { label }]) =>
          attrs(link('', { window: name }, label), { 'aria-current': name === chosenWindow() && 'true' }))), { 'aria-label': 'Period' })),
        el('div', 'pair', ...timeCharts(fleet)),
        el('div', 'pair',
          card('Faults by rule', '', fleet.rules.length > 0 ? ruleBars(fleet.rules) : nothing('No fault has been found.'),
            fleet.devices.faulty > 0 && link('more', { view: 'groups' }, 'Devices that share their faults')),
          card('Latest findings', '', latest.length > 0 ? el('ol', 'feed', ...latest.map(feedItem)) : nothing('None so far.'),
            latest.length > 0 && link('more', { view: 'findings' }, 'All findings'))),
        el('div', 'pair', card('Brokers', '', brokerTable(fleet)), card('Sinks', '', sinkTable(fleet))),
      ],
    };
  },
};

/** @param {Fleet['devices']} counts */
function tiles(counts) {
  /** @type {(name: string, label: string, tone: string, detail: string) => HTMLElement} */
  const tile = (name, label, tone, detail) => {
    const share = el('i', '');
    share.style.width = `${(100 * counts[name]) / Math.max(counts.total, 1)}%`;
    return link(`card tile ${counts[name] > 0 ? tone : 'offline'}`, { view: 'devices', state: name },
      el('h2', '', label), el('b', '', number(counts[name])), el('span', 'detail', detail), el('span', 'share', counts[name] > 0 && share));
  };
  /** @type {(name: string, text: string) => Child} */
  const notice = (name, text) => counts[name] > 0 && link('dot doubt', { view: 'devices', state: name }, `${plural(counts[name], 'device')} ${text}`);
  return el('div', '',
    el('div', 'tiles',
      tile('online', 'Online', 'online', `of ${plural(counts.total, 'device')}`),
      tile('offline', 'Offline', 'offline', 'not connected now'),
      tile('faulty', 'Faulty', 'bad', 'with a finding'),
      tile('repaired', 'Repaired', 'repair', 'with a duplicate stopped')),
    el('p', 'notices',
      notice('refused', 'never got past the broker'),
      counts.clear_password > 0 && link('dot doubt', { view: 'devices', state: 'clear-password' },
        `${plural(counts.clear_password, 'device')} sent a password in the clear`),
      counts.forgotten > 0 && el('span', 'muted', `${plural(counts.forgotten, 'device')} forgotten, for lack of room or by age`)));
}

/** @param {Fleet} fleet */
function timeCharts({ series, step_seconds: seconds, time }) {
  const step = seconds * SECOND;
  const end = series.length > 0 ? micros(series[series.length - 1].time) : micros(time);
  // A proxy that has just started fills its chart sooner.
  const known = series.length > 0 ? Math.round((end - micros(series[0].time)) / step) + 1 : 0;
  const length = Math.min(Math.max(known, FEWEST_COLUMNS), Math.ceil(WINDOWS[chosenWindow()].seconds / seconds));
  const start = end - (length - 1) * step;
  const byColumn = new Map(series.map((point) => [Math.round((micros(point.time) - start) / step), point]));
  /** @type {(parts: (point: Point) => Column['parts'], words: (point: Point) => string) => HTMLElement} */
  const chart = (parts, words) => {
    const list = Array.from({ length }, (_, i) => {
      const point = byColumn.get(i);
      return { parts: point ? parts(point) : [], title: `${timestamp(start + i * step).slice(11, 19)}: ${point ? words(point) : 'not running'}` };
    });
    const scale = el('span', 'scale muted', `up to ${number(Math.max(...list.map(columnTotal)))} in ${duration(step)}`);
    return el('div', '', scale, columns(list, start, step));
  };
  /** @param {'messages' | 'bytes' | 'findings' | 'repairs'} name */
  const sum = (name) => series.reduce((total, point) => total + point[name], 0);
  return [
    card('Traffic', 'plot',
      el('dl', 'totals', counted(sum('messages'), 'message', 'dot accent'), figure(bytes(sum('bytes')), 'of MQTT')),
      chart((p) => [['accent', p.messages]], (p) => `${plural(p.messages, 'message')}, ${bytes(p.bytes)}, ${number(p.online)} online`)),
    card('Findings', 'plot',
      el('dl', 'totals', counted(sum('findings'), 'finding', 'dot bad'), counted(sum('repairs'), 'repair', 'dot repair')),
      // Most repairs are findings too, so they are drawn as a part of them.
      chart((p) => [['repair', p.repairs], ['bad', Math.max(0, p.findings - p.repairs)]],
        (p) => `${plural(p.findings, 'finding')}, ${number(p.repairs)} repaired`)),
  ];
}

/**
 * @param {string} value
 * @param {string} label
 * @param {string} className of the label
 */
function figure(value, label, className = '') {
  return el('div', '', el('dt', className, label), el('dd', '', value));
}

/**
 * @param {number} n
 * @param {string} noun
 * @param {string} className
 */
function counted(n, noun, className = '') {
  return figure(number(n), n === 1 ? noun : `${noun}s`, className);
}

/** @param {Fleet['rules']} rules */
function ruleBars(rules) {
  return bars(rules.map(({ rule, severity, sender, findings, devices }) => ({
    key: `${rule} ${sender}`, severity, count: findings, to: { view: 'findings', rule, sender },
    label: [wireName(rule), el('small', 'muted', sender === 'broker' ? ' by the broker' : ` by ${plural(devices, 'device')}`)],
  })));
}

/** @param {Finding} finding */
function feedItem(finding) {
  const row = rowOf(finding);
  return keyed(row.id, el('li', '', link('', { view: 'findings', device: finding.device, open: row.id },
    el('time', 'muted', timestamp(row.time).slice(11, 19)),
    el('span', 'headline', el('b', `dot ${finding.severity}`, row.rule), wireName(row.device), actionTag(row), row.broker && tag("broker's fault")))));
}

/**
 * @param {string} name
 * @param {boolean} up
 */
function endpoint(name, up) {
  return el('span', `dot ${up ? 'good' : 'bad'}`, wireName(name), ' ', up ? el('span', 'unseen', 'up') : tag('down', 'toned bad'));
}

/** @param {Fleet} fleet */
function brokerTable({ brokers }) {
  if (brokers.length === 0) return nothing('Each device reaches the broker that it asked for.');
  return table('endpoints', ['Broker', '#Dials', '#Failures'], brokers.map((broker) => ({
    key: `${broker.listener} ${broker.url}`,
    cells: [
      el('span', '', endpoint(broker.url, broker.up), wire(`behind ${broker.listener}, with ${number(broker.open)} open`, 'detail')),
      number(broker.dials), number(broker.failures),
    ],
  })));
}

/** @param {Fleet} fleet */
function sinkTable({ sinks }) {
  if (sinks.length === 0) return nothing('None is set. ', el('code', '', '--sink'), ' sends the findings to a SIEM.');
  return table('endpoints', ['Sink', '#Delivered', '#Queued', '#Dropped'], sinks.map((sink) => ({
    key: sink.name, cells: [endpoint(sink.name, sink.up), number(sink.delivered), number(sink.queued), number(sink.dropped)],
  })));
}
